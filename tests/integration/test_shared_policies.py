"""One file for every user and team: ~, ${user} and include."""

import json
import os
import pwd
import socket
import subprocess

import pytest
from conftest import ROOT
from receivers import wait_until

BASELINE = ROOT / "policies" / "org-baseline.toml"
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="it acts as other users")


def readable(*paths):
    return f"import os; print(*(int(os.access(path, os.R_OK)) for path in {[str(path) for path in paths]}))"


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_the_baseline_follows_a_linked_dotfile(run, tmp_path):
    write_files(tmp_path, {"dotfiles/aws/credentials": "key", "dotfiles/vimrc": ""})
    (tmp_path / ".aws").symlink_to("dotfiles/aws")
    code = f"open('{tmp_path}/dotfiles/vimrc'); open('{tmp_path}/dotfiles/aws/credentials')"
    home = {**os.environ, "HOME": str(tmp_path)}
    result = run(code, "--ceiling", BASELINE, policy="files.read = ['~']", env=home)
    assert [(one["target"], one["rule"]) for one in result["violations"]] == [
        (f"{tmp_path}/dotfiles/aws/credentials", "baseline-keys")
    ]


def test_home_cannot_move_a_ceiling(cli, policy_file, tmp_path):
    def allowed(path, ceiling):
        arguments = ["-p", policy_file("files.read = ['/']"), "--ceiling", policy_file(ceiling)]
        home = {**os.environ, "HOME": str(tmp_path)}
        return cli("policy", "explain", "read", path, *arguments, env=home).stdout.startswith("allow")

    (tmp_path / "a").touch()
    real = subprocess.check_output(["getent", "passwd", str(os.getuid())], text=True).split(":")[5]
    assert allowed(f"{real}/a", "files.read = ['~']")
    assert not allowed(tmp_path / "a", f"files.read = ['~', '{tmp_path}/b']")
    assert not allowed(f"{real}/a", "files.deny = ['~/a']")


def test_a_mount_does_not_tell_what_exists_outside_the_callers_folder(cli, policy_file, tmp_path):
    write_files(tmp_path, {"home/work/a": "", "present/a": ""})
    link = tmp_path / "home/data"
    policy = policy_file("mounts = [{host = '~/data', guest = '/input/data'}]")

    def outcome(target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        os.lchown(link, os.getuid() or 5001, -1)
        done = cli("run", "-p", policy, "-c", "", env={**os.environ, "HOME": str(link.parent)})
        return done.returncode, done.stderr

    [(code, error)] = {
        outcome(tmp_path / name)
        for name in ["present", "absent", "present/a/b", "present/../home/work", "absent/../home/work"]
    }
    assert code == 125 and "leads out of the caller's own folder" in error
    assert outcome("../home/work") == outcome("absent") == (0, "")


@needs_root
def test_one_profile_serves_each_user_their_own(serve, public_folder, cordon):
    """The second user's name and home look like patterns, and the third has no account."""
    folder = public_folder
    users = {5001: "ann", 5002: "*"}
    passwd = "root:x:0:0::/root:/bin/sh\n"
    for uid, name in users.items():
        write_files(
            folder, {f"home/{name}/{one}": "" for one in ("work/a", "work/key")} | {f"srv/u-{name}/a": ""}
        )
        passwd += f"{name}:x:{uid}:{uid}::{folder}/home/{name}:/bin/sh\n"
    write_files(
        folder,
        {
            "passwd": passwd,
            "all/a": "",
            "all/work/key": "",
            "elsewhere/a": "",
            "policy.toml": f"files.read = ['~/work', '~/linked', "
            f"'{folder}/srv/u-${{user}}', '{folder}/all']\n"
            "files.deny = ['~/work/key']\nmounts = [{host = '~/work', guest = '/input/work'}]",
            "cordon.toml": "service.socket_mode = '0666'\nservice.policies = ['policy.toml']",
            "start": f"#!/bin/sh\nexec unshare -m sh -ec 'mount --bind {folder}/passwd /etc/passwd; "
            f'exec "$@"\' - {cordon} "$@"',
        },
    )
    (folder / "start").chmod(0o755)
    (folder / "home/ann/linked").symlink_to(folder / "elsewhere")
    os.lchown(folder / "home/ann/linked", 5001, 5001)
    server = serve("--config", folder / "cordon.toml", executable=folder / "start")
    server.folder.chmod(0o755)
    names = "home/ann/work/a srv/u-ann/a home/*/work/a srv/u-*/a /input/work/a"
    names += " home/ann/work/key all/work/key elsewhere/a"

    def seen_by(uid):
        reply = server.ask_as(uid, "run", code=readable(*(folder / name for name in names.split())))
        return reply["result"]["stdout"].strip() if "result" in reply else reply

    assert [seen_by(uid) for uid in (5001, 5002, 5003, 5001)] == [
        "1 1 0 0 1 0 1 0",
        "0 0 1 1 1 0 1 0",
        "0 0 0 0 0 0 0 0",
        "1 1 0 0 1 0 1 0",
    ]


@pytest.mark.parametrize(
    ("old", "new", "example"),
    [
        ("files.read = ['~/a']", "files.read = ['~']", "~"),
        ("files.read = ['/srv/${user}']", "files.read = ['/srv/${user}', '/srv/root']", "/srv/root"),
        ("files = {read = ['/srv'], deny = ['~/.ssh']}", "files.read = ['/srv']", "~/.ssh"),
        ("files = {read = ['~'], deny = ['/home/*/.ssh']}", "files.read = ['~']", "~/.ssh"),
    ],
)
def test_diff_holds_for_any_user(report, policy_file, old, new, example):
    old, new = policy_file(old), policy_file(new)
    assert example in [one["example"] for one in report("diff", old, new)["changes"] if one["widens"]]
    assert not report("diff", new, old)["widens"]


def test_cases_have_a_caller_of_their_own(cli, tmp_path):
    write_files(
        tmp_path,
        {
            "a.toml": "files.read = ['~/work', '/srv/${user}']",
            "a.test.toml": "user = 'ann'\nallow.read = ['~/work/a', '/home/ann/work', '/srv/${user}']\n"
            "deny.read = ['~/a', '/srv/bob']",
        },
    )
    assert cli("policy", "test", tmp_path).stdout == "5 passed, 0 failed\n"
    assert cli("policy", "test", tmp_path, "--user", "bob").stdout.endswith("3 passed, 2 failed\n")


def test_an_included_file_binds_is_kept_and_cannot_be_edited(run, tmp_path, audit_log):
    write_files(
        tmp_path,
        {
            "teams/web.toml": "include = ['../common/a.toml', '../common/b.toml']",
            "common/a.toml": f"include = ['b.toml']\nfiles.write = ['{tmp_path}']",
            "common/b.toml": f"files.deny = [{{path = '{tmp_path}/x', id = 'no-x'}}] # kept",
            "x": "",
        },
    )
    code = "for name in ('x', 'y', 'common/b.toml'):\n"
    code += f" try: open('{tmp_path}/' + name, 'a')\n except OSError: pass"
    result = run(code, "-p", tmp_path / "teams/web.toml")
    assert [one["rule"] for one in result["violations"]] == ["no-x", "protected"]
    [kept] = audit_log.parent.rglob(result["policy_sha256"] + "*")
    assert kept.read_text().count("# kept") == 1


def test_a_ceilings_include_only_restricts_and_a_trials_refuses_nothing(report, policy_file, tmp_path):
    write_files(
        tmp_path,
        {
            "org.toml": "include = ['more.toml']\nfiles.read = ['/srv/a', '/srv/b']",
            "trial.toml": "report_only = true\ninclude = ['more.toml']",
            "more.toml": "files.read = ['/srv/b', '/srv/c']",
        },
    )
    policy = policy_file("files.read = ['/srv']")

    def allowed(ceiling):
        explain = ["explain", "-p", policy, "--ceiling", tmp_path / ceiling, "read"]
        return [name for name in "abc" if report(*explain, f"/srv/{name}")["allowed"]]

    assert (allowed("org.toml"), allowed("trial.toml")) == (["b"], ["a", "b", "c"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"0": "include = ['absent']"}, "No such file"),
        ({"0": "include = ['.']"}, "not a regular file"),
        ({"0": "include = ['*.toml']"}, "not expanded"),
        ({"0": "include = ['1']", "1": "include = ['0']"}, "it includes this file"),
        ({"0": "include = ['1']", "1": ""}, "is empty"),
        ({str(n): f"include = ['{n + 1}']" for n in range(12)}, "more than 8 deep"),
        (
            {str(n): "version = 1" for n in range(99)} | {"0": f"include = {list(map(str, range(1, 99)))}"},
            "64 files",
        ),
    ],
)
def test_a_bad_include_is_an_error(report, tmp_path, files, cause):
    write_files(tmp_path, files)
    [error] = report("check", "--as-ceilings", tmp_path / "0")["errors"]
    assert cause in error["message"]


@needs_root
@pytest.mark.parametrize(
    ("includer", "owner", "mode", "cause"),
    [
        (0, 5001, 0o644, "belongs to uid 5001"),
        (0, 0, 0o666, "every user may write it"),
        (5001, 0, 0o600, "may not read it"),
        (5001, 5002, 0o644, "belongs to uid 5002"),
        (5001, 0, 0o644, None),
        (5001, 5001, 0o600, None),
    ],
)
def test_an_include_is_trusted_no_more_than_its_owner(report, public_folder, includer, owner, mode, cause):
    folder = public_folder
    write_files(folder, {"a.toml": "include = ['b.toml']", "b.toml": "version = 1"})
    os.chown(folder / "a.toml", includer, includer)
    os.chown(folder / "b.toml", owner, owner)
    (folder / "b.toml").chmod(mode)
    errors = report("check", folder / "a.toml")["errors"]
    assert [cause in one["message"] for one in errors] == ([True] if cause else [])


def test_a_ceilings_include_is_watched_and_a_request_can_include_nothing(serve, tmp_path):
    files = {"org.toml": "include = ['more.toml']", "more.toml": "version = 1", "team.toml": "", "data/a": ""}
    write_files(tmp_path, files | {"team.toml": f"files.read = ['{tmp_path}/data']"})
    server = serve("-p", tmp_path / "team.toml", "--ceiling", tmp_path / "org.toml")
    code = readable(tmp_path / "data/a")
    assert server.run(code)["stdout"] == "1\n"
    with pytest.raises(server.Error, match="only a file can include"):
        server.run(code, ceilings=[f"include = ['{tmp_path}/more.toml']"])
    # It binds even though the reload fails.
    write_files(tmp_path, {"team.toml": "[fils]", "more.toml": f"files.deny = ['{tmp_path}/data']"})
    wait_until(lambda: server.run(code)["stdout"] == "0\n")


@pytest.mark.parametrize("method", ["describe", "describe_tool"])
def test_a_description_waits_for_the_caller_to_be_looked_up(serve, method):
    client = serve(policy="files.read = ['/srv/${user}']").client
    request = client.send(method)
    client.socket.shutdown(socket.SHUT_WR)
    assert f"/srv/{pwd.getpwuid(os.getuid()).pw_name}" in json.dumps(client.wait(request))
    assert client.lines.readline() == b""
