"""What tools expect of files: searches that end quietly, an ordinary owner, and the newer calls."""

import io
import json
import os
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

BASELINE = Path(__file__).parents[2] / "policies/org-baseline.toml"
TOOLS = '[exec]\nallow = ["/usr/bin", "/usr/lib/git-core"]'


def clean(result):
    assert (result["status"], result["violations"]) == ("ok", []), result
    return result["stdout"]


def test_a_search_of_every_folder_above_finds_nothing(run):
    code = """
from pathlib import Path
for folder in Path.home().joinpath("project").parents:
    print(Path(folder, "pytest.ini").exists(), Path(folder, "no/such/file").is_file())
"""
    assert clean(run(code)) == "False False\n" * 3


def test_a_name_that_was_only_examined_has_low_severity(run, cli):
    result = run("import os; print(os.path.exists('/etc/shells')); open('/etc/shells')")
    assert result["stdout"] == "False\n"
    events = map(
        json.loads, cli("audit", "export", "--format", "ocsf", "--type", "violation").stdout.splitlines()
    )
    assert [event["severity_id"] for event in events] == [2, 3]


def test_explain_says_which_refusals_are_silent(cli):
    for path, is_silent in (
        ("/pytest.ini", True),
        ("/etc/gitconfig", True),
        ("/etc/shells", False),
        ("/root/no", False),
    ):
        done = cli("policy", "explain", "read", path)
        assert (done.returncode, "no violation" in done.stdout) == (1, is_silent), path


def test_git_and_ls_work_beside_a_denied_file(run, tmp_path):
    def git(*arguments):
        subprocess.run(["git", "-C", tmp_path, *arguments], check=True, capture_output=True)

    for name in (".env", ".env.example", "notes"):
        (tmp_path / name).write_text("one\n")
    # git reads any file that is as young as its index.
    os.utime(tmp_path / ".env", (1e9, 1e9))
    git("init")
    git("add", ".")
    git("-c", "user.name=Sam", "-c", "user.email=sam@example.test", "commit", "-m", "first")
    (tmp_path / "notes").write_text("other\n")
    script = "ls -la >/dev/null && git status --short && git stash -q && cat notes"
    result = run(["/usr/bin/sh", "-c", script], "--ceiling", BASELINE, "--output", tmp_path, policy=TOOLS)
    assert (clean(result), result["stderr"]) == (" M notes\none\n", "")


def test_pip_installs_what_the_same_action_imports(run, tmp_path):
    with zipfile.ZipFile(tmp_path / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "answer = 42")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    code = """
import importlib.util, subprocess, sys
assert not importlib.util.find_spec("tiny")
pip = "-m pip install -q --break-system-packages --no-index --find-links /input tiny"
subprocess.run([sys.executable, *pip.split()], check=True)
import tiny
print(tiny.answer)
"""
    assert clean(run(code, "--input", tmp_path, "--timeout", 120)) == "42\n"


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_the_guest_is_an_ordinary_user_in_every_call(run, tmp_path):
    with tarfile.open(tmp_path / "foreign.tar", "w") as archive:
        member = tarfile.TarInfo("theirs")
        member.uid, member.gid, member.mode, member.mtime = 1234, 1234, 0o751, 10**9
        archive.addfile(member, io.BytesIO())
    code = """
import ctypes, grp, os, pwd, socket, struct, subprocess, tarfile
subprocess.run(["tar", "xf", "foreign.tar"], check=True)
tarfile.open("foreign.tar").extractall("/tmp")
os.chown("theirs", os.getuid(), os.getgid())
made = [os.stat("theirs"), os.stat("/tmp/theirs")]
assert [(oct(each.st_mode), each.st_mtime) for each in made] == [("0o100751", 10**9)] * 2
peer = struct.unpack("3i", socket.socketpair()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
auxiliary, entry = ctypes.CDLL(None).getauxval, pwd.getpwnam("cordon")
ids = {(os.getuid(), os.getgid()), peer[1:], (auxiliary(11), auxiliary(13)), (entry.pw_uid, entry.pw_gid)}
ids |= {(each.st_uid, each.st_gid) for each in [*made, os.stat("."), os.stat("/tmp")]}
print(len(ids), os.getuid() != 0, pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name)
"""
    assert clean(run(code, "--output", tmp_path, "--timeout", 120, policy=TOOLS)) == "1 True cordon cordon\n"
    assert (tmp_path / "theirs").stat().st_uid == os.getuid()


def test_a_nameless_host_file_can_be_linked(run, tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        if "/#" not in os.readlink(f"/proc/self/fd/{file.fileno()}"):
            pytest.skip("this file system has no O_TMPFILE")
    code = """
import ctypes, os
linkat = ctypes.CDLL(None).linkat
one, other = (os.open(".", os.O_TMPFILE | os.O_WRONLY) for _ in range(2))
os.write(one, b"whole")
print(linkat(-100, b"/proc/self/fd/%d" % one, -100, b"one", 0x400))
print(linkat(other, b"", -100, b"other", 0x1000))
"""
    assert clean(run(code, "--output", tmp_path)) == "0\n0\n"
    assert [(tmp_path / name).read_text() for name in ("one", "other")] == ["whole", ""]


def test_fchmodat2_changes_a_file_and_never_a_link(run):
    code = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
held = os.open("file", os.O_CREAT)
os.symlink("file", "link")
for arguments in (-100, b"file", 0o600, 0x100), (held, b"", 0o640, 0x1000), (-100, b"link", 0o700, 0x100):
    failed = libc.syscall(452, *arguments)
    print(errno.errorcode[ctypes.get_errno()] if failed else "done", oct(os.stat("file").st_mode & 0o777))
"""
    assert clean(run(code)) == "done 0o600\ndone 0o640\nENOTSUP 0o640\n"


def test_splice_stops_at_the_disk_limit(run, tmp_path):
    code = """
import os
reader, writer = os.pipe()
target = os.open("large", os.O_WRONLY | os.O_CREAT)
for _ in range(200):
    os.splice(reader, target, os.write(writer, bytes(32768)))
"""
    result = run(code, "--output", tmp_path, policy="limits.disk = '2MiB'")
    assert "No space left" in result["stderr"]
    assert 1 << 20 < (tmp_path / "large").stat().st_size <= 2 << 20


def test_an_action_leaves_inotify_instances_and_watches_to_others(cordon):
    code = """
import ctypes, os
libc = ctypes.CDLL(None)
watchers = list(iter(libc.inotify_init, -1))
for name in map(str, range(200)):
    os.mkdir(name)
added = [libc.inotify_add_watch(each, b"%d" % n, 2) > 0 for each in watchers for n in range(200)]
print(len(watchers), sum(added))
"""
    # A namespace has a quota of its own, so the user's other programs keep theirs.
    script = """
echo 40 > /proc/sys/user/max_inotify_instances && echo 1000 > /proc/sys/user/max_inotify_watches &&
exec setpriv --ambient-caps=-all --inh-caps=-all "$0" run -c "$1"
"""
    done = subprocess.run(
        ["unshare", "--map-user=1", "--map-group=1", "--keep-caps", "sh", "-c", script, cordon, code],
        capture_output=True,
        text=True,
        check=True,
        input="",
    )
    assert done.stdout == "9 500\n"
