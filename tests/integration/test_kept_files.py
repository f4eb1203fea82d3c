"""A command that shows no result keeps what its action left in a private /output."""

import pathlib
import re

import pytest

WRITE = r"""
import os
os.makedirs("a/b")
for name in "top.txt", "a/b/\x1b[2J\udcff":
    open(name, "w").write("data")
    os.chmod(name, 0o777)
os.symlink("/etc/passwd", "link")
print("done")
raise SystemExit(3)
"""


def kept_folder(done):
    return pathlib.Path(re.search(r"^cordon: kept \d+ files? from /output in (.*)$", done.stderr, re.M)[1])


@pytest.fixture(params=["alone", "socket"])
def options(request, serve, policy_file):
    policy = ("-p", policy_file("limits.output = '1MiB'"))
    return policy if request.param == "alone" else ("--socket", serve(*policy).socket)


def test_files_are_kept_in_a_new_private_folder(cli, options, tmp_path):
    done = cli("run", *options, "-c", WRITE, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "done\n")
    folder = kept_folder(done)
    found = {
        str(path.relative_to(folder)): (path.read_text(), path.lstat().st_mode & 0o777)
        for path in folder.rglob("*")
        if not path.is_dir()
    }
    assert found == {"top.txt": ("data", 0o600), "a/b/\x1b[2J\udcff": ("data", 0o600)}
    assert folder.stat().st_mode & 0o777 == 0o700
    assert not list(tmp_path.iterdir())
    assert (kept_folder(cli("exec", *options, "--", "touch", "empty")) / "empty").read_text() == ""


def test_a_file_that_cannot_be_kept_is_named_and_fails_nothing(cli, options):
    done = cli("run", *options, "-c", "open('big', 'wb').write(bytes(2 << 20)); open('small', 'w').close()")
    assert done.returncode == 0
    assert [path.name for path in kept_folder(done).iterdir()] == ["small"]
    assert "not kept, being past the output limit: /output/big; run it with --output" in done.stderr


def test_files_that_last_anyway_are_not_copied(cli, serve, tmp_path, audit_log):
    for place in ("--output", tmp_path), ("--socket", serve().socket, "--session", "work"), ("--json",):
        assert cli("run", *place, "-c", "open('a', 'w').close()").stderr == ""
    assert cli("run", "-c", "pass").stderr == ""
    assert not (audit_log.parent / "output").exists()


def test_only_the_latest_folders_stay(cli, audit_log):
    parent = audit_log.parent / "output"
    for number in range(120):
        (parent / f"{number:026}" / "inner").mkdir(parents=True)
    (parent / ".not ours").mkdir()
    newest = kept_folder(cli("exec", "--", "touch", "a"))
    latest = [parent / f"{number:026}" for number in range(21, 120)]
    assert sorted(parent.iterdir()) == [parent / ".not ours", *latest, newest]


def test_no_action_reaches_the_kept_files(cli, run, audit_log, tmp_path):
    kept = kept_folder(cli("exec", "--", "touch", "a")) / "a"
    policy = f"files.write = ['{audit_log.parent}']"
    result = run(f"open('{kept}')", "--audit-log", tmp_path / "elsewhere.jsonl", policy=policy)
    assert [(one["target"], one["rule"]) for one in result["violations"]] == [(str(kept), "protected")]


def test_a_folder_that_cannot_be_made_is_reported(cli, audit_log):
    audit_log.parent.mkdir()
    (audit_log.parent / "output").touch()
    done = cli("exec", "--", "touch", "a")
    assert done.returncode == 0
    assert "files in /output were not kept" in done.stderr
