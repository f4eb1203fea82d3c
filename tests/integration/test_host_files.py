"""What happens to host files that are linked, mapped or replaced, and what the log says of them."""

import os
import stat
import subprocess

import pytest
from conftest import PATIENCE, ROOT

ENFORCERS = ["bpf-lsm", "landlock"] if "CORDON_RIG" in os.environ else ["kvm"]
ATTEMPT = """
import errno, os
def attempt(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def test_a_linked_dotfile_is_denied_like_a_real_one(run, folder):
    (folder / "dotfiles/aws").mkdir(parents=True)
    (folder / "dotfiles/gcloud").mkdir()
    for name in ("aws/credentials", "gcloud/token", "editor"):
        (folder / "dotfiles" / name).write_text("text")
    (folder / ".aws").symlink_to("dotfiles/aws")
    (folder / ".config").symlink_to("dotfiles")
    names = [".aws/credentials", ".config/gcloud/token", ".config/editor"]
    code = f"{ATTEMPT}print(*[attempt(open, '/input/' + name) for name in {names}])"
    result = run(code, "--input", folder, "--ceiling", ROOT / "policies/org-baseline.toml")
    assert result["stdout"] == "EACCES EACCES None\n"
    assert [one["target"] for one in result["violations"]] == [f"{folder}/{name}" for name in names[:2]]
    assert all(one["rule"].startswith("baseline-") for one in result["violations"])


def test_deny_write_and_trials_bind_a_link_and_a_pinned_link_can_be_used(run, policy_file, records, folder):
    (folder / "real").mkdir()
    (folder / "real/file").write_text("text")
    for name in ("hooks", "tried", "current"):
        (folder / name).symlink_to("real")
    policy = f"[files]\nwrite = ['{folder}']\ndeny_write = ['**/hooks']\ndeny = ['{folder}/current/secret']"
    trial = policy_file("report_only = true\nfiles.deny = ['**/tried']", "trial.toml")
    code = f"""{ATTEMPT}os.chdir('{folder}')
print(attempt(open, 'hooks/file'), attempt(open, 'hooks/file', 'w'))
print(attempt(open, 'tried/file'), attempt(os.utime, 'current'))"""
    assert run(code, "--ceiling", trial, policy=policy)["stdout"] == "None EACCES\nNone None\n"
    assert {(one["target"], one.get("trial", False)) for one in records("violation")} == {
        (f"{folder}/hooks/file", False),
        (f"{folder}/tried/file", True),
    }


def test_a_file_edited_through_a_mapping_loses_its_set_id_bits(run, folder):
    names = ["shared", "protected_later", "read", "copied"]
    for name in names:
        (folder / name).write_text("text")
        (folder / name).chmod(0o6755)
    code = """
import ctypes, mmap, os
mmap.mmap(os.open("shared", os.O_RDWR), 4)[:] = b"edit"
mmap.mmap(os.open("protected_later", os.O_RDWR), 4, prot=mmap.PROT_READ)
mmap.mmap(os.open("read", os.O_RDONLY), 4, prot=mmap.PROT_READ)
mmap.mmap(os.open("copied", os.O_RDWR), 4, flags=mmap.MAP_PRIVATE)[:] = b"edit"
"""
    assert run(code, "--output", folder)["exit_code"] == 0
    assert (folder / "shared").read_text() == "edit"
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in names] == [0o755, 0o755, 0o6755, 0o6755]


@pytest.mark.rig
@pytest.mark.slow_in_rig
@pytest.mark.parametrize("enforcer", ENFORCERS)
def test_access_records_tell_what_happened_in_order(run, records, folder, enforcer):
    (folder / "full/inner").mkdir(parents=True)
    (folder / "old").write_text("text")
    code = f"""{ATTEMPT}at = '{folder}/'
attempt(open, at + 'missing')
attempt(os.rmdir, at + 'full')
os.rename(at + 'old', at + 'new')
os.link(at + 'new', at + 'also')
attempt(os.readlink, at + 'new')
attempt(os.chdir, at + 'also')
os.unlink(at + 'also')
"""
    policy = f"files.write = ['{folder}']\naudit.allowed_access = true\nenforcement.require = ['{enforcer}']"
    assert run(code, policy=policy)["exit_code"] == 0
    told = [
        " ".join(one[key] for key in ("operation", "target", "new_target", "error") if key in one)
        for one in records("access")
        if one["target"].startswith(f"{folder}/")
    ]
    assert [line.replace(f"{folder}/", "") for line in told] == [
        "read missing ENOENT",
        "remove full ENOTEMPTY",
        "rename old new",
        "link new also",
        "stat new EINVAL",
        "stat also ENOTDIR",
        "remove also",
    ]


@pytest.mark.rig
@pytest.mark.slow_in_rig
@pytest.mark.parametrize("enforcer", ENFORCERS)
def test_grants_outlast_the_hosts_replacing_what_they_name(cordon, policy_file, folder, enforcer):
    def release(version):
        for name in ("config", "data/file", "above/data/file", "work/file", "hidden/file"):
            (folder / version / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / version / name).write_text(version)

    release("live")
    release("next")
    live = folder / "live"
    policy = policy_file(
        f"files.read = ['{live}/config', '{live}/data', '{live}/above/data']\nfiles.write = ['{live}/work']\n"
        f"enforcement.require = ['{enforcer}']"
    )
    code = f"""{ATTEMPT}import sys, threading
print(open('{live}/config').read(), flush=True)
sys.stdin.readline()
os.chdir('{live}')
print(*[open(name).read() for name in ('config', 'data/file', 'above/data/file')], os.listdir('data'))
print(attempt(open, 'hidden/file'), attempt(open, 'config', 'w'), attempt(os.link, 'work/file', '/tmp/f'))
os.chdir('work')
os.umask(0o027)
os.mkdir('made')
os.mkfifo('made/fifo')
threading.Thread(target=lambda: os.close(os.open('made/fifo', os.O_WRONLY))).start()
open('made/fifo').read()
with open('made/file', 'x') as file:
    file.write('written')
os.truncate('made/file', 5)
os.link('made/file', 'linked')
os.symlink('linked', 'link')
os.rename('made/file', 'file')
os.unlink('made/fifo')
os.rmdir('made')
"""
    command = [cordon, "run", "-p", policy, "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as action:
        assert action.stdout.readline() == "live\n"
        for name in ("config", "data", "above", "work"):
            (live / name).rename(folder / f"old-{name}")
            (folder / "next" / name).rename(live / name)
        assert action.communicate("\n", PATIENCE)[0] == "next next next ['file']\nEACCES EACCES EXDEV\n"
    assert action.returncode == 0
    assert {path.name: path.read_text() for path in (live / "work").iterdir()} == dict.fromkeys(
        ("file", "link", "linked"), "writt"
    )
    assert stat.S_IMODE((live / "work/file").stat().st_mode) == 0o640
