"""A request's workspace, starting folder and environment."""

import json
import os
import pathlib
import subprocess
import tempfile

import cordon as sdk
import pytest
from conftest import ROOT

CODING_AGENT = ROOT / "policies/coding-agent.toml"
WHERE = "import os; print(os.getcwd())"
SECRET = "s3cret-value"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/src").mkdir(parents=True)
    return tmp_path / "project"


@pytest.fixture
def refusal(cli):
    def refused(*options):
        done = cli("run", *options, "-c", "print('ran')")
        assert (done.returncode, done.stdout) == (125, "")
        return done.stderr

    return refused


def writes(*paths):
    return f"""
for path in {list(map(str, paths))}:
    try:
        open(path, "a").close()
        print("yes")
    except PermissionError:
        print("no")
"""


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_a_workspace_is_writable_under_its_own_path_and_nothing_beside_it(run, project, records):
    result = run(WHERE + writes("made", project.parent / "beside"), "--workspace", project)
    assert result["stdout"].split() == [str(project), "yes", "no"]
    assert (project / "made").exists()
    assert records("action_start")[0]["workspace"] == str(project)


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_listing_the_folders_above_it_is_refused_without_an_alarm(run, project):
    beside = project.parent / "beside"
    beside.mkdir()
    folders = ["/", "/usr", str(project.parent), str(beside)]
    code = f"""
import os
for folder in {folders}:
    try:
        os.listdir(folder)
    except PermissionError:
        print(folder)
"""
    result = run(code, "--workspace", project)
    assert result["stdout"].split() == folders
    assert [violation["target"] for violation in result["violations"]] == [str(beside)]


@pytest.mark.parametrize("name", ["a*", "**", "[id] {x}", "${workspace}", "back\\slash"])
def test_the_variable_is_a_path_and_never_a_pattern(run, tmp_path, name):
    for folder in (name, "ab"):
        (tmp_path / folder).mkdir()
    policy = f'files.write = ["{tmp_path}"]\nfiles.deny_write = ["${{workspace}}/*.lock"]'
    result = run(writes("x.lock", "x.txt", "../ab/x.lock"), "--workspace", tmp_path / name, policy=policy)
    assert result["stdout"].split() == ["no", "yes", "yes"]


def test_without_a_workspace_its_rules_grant_nothing(run):
    result = run("open('/etc/shells')", policy='files.read = ["${workspace}", "${workspace}/etc"]')
    assert [violation["target"] for violation in result["violations"]] == ["/etc/shells"]


@pytest.mark.parametrize("rule", ["${workspace}x", "/srv/${workspace}", "${home}/x", "${workspace}/../x"])
def test_a_misplaced_variable_is_an_error(cli, policy_file, rule):
    assert cli("policy", "check", policy_file(f'files.deny = ["{rule}"]')).returncode == 1


def test_workspaces_share_one_template(serve, tmp_path, records):
    server = serve(policy='files.deny_write = ["${workspace}/kept"]')
    builds = len(records("template_build"))
    for folder in (tmp_path / "a", tmp_path / "b"):
        folder.mkdir()
        result = server.run(WHERE + writes("kept", "other"), workspace=str(folder))
        assert result["stdout"].split() == [str(folder), "no", "yes"]
    assert len(records("template_build")) == builds


def test_ceilings_and_profiles_bound_it(refusal, run, serve, policy_file, project, tmp_path):
    ceiling = policy_file(f'files.write = ["{project}/src"]', "org.toml")
    assert "org.toml:2 forbids it" in refusal("--ceiling", ceiling, "--workspace", project)
    assert run(writes("x"), "--ceiling", ceiling, "--workspace", project / "src")["stdout"] == "yes\n"

    policy = policy_file(f'files.write = ["{project}/src", "${{workspace}}"]')
    config = tmp_path / "cordon.toml"
    config.write_text(f'[profiles.team]\npolicies = ["{policy}"]\neveryone = true\n')
    server = serve("--config", config)
    with pytest.raises(server.Error, match="a request cannot widen it"):
        server.run("pass", profile="team", workspace=str(project))
    assert server.run(writes("x"), profile="team", workspace=str(project / "src"))["stdout"] == "yes\n"


def test_a_workspace_that_the_action_would_not_see_is_refused(refusal, policy_file, project):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert "another folder under that name" in refusal("--workspace", folder)
    hiding = policy_file(f'mounts = [{{host = "/usr/share", guest = "{project}"}}]')
    assert "another folder under that name" in refusal("-p", hiding, "--workspace", project)
    assert "No such file" in refusal("--workspace", project / "missing")


def test_cwd_says_where_to_start_and_grants_nothing(run, refusal, project):
    assert run(WHERE, "--workspace", project, "--cwd", "src")["stdout"] == f"{project}/src\n"
    assert run(["pwd"], "--input", project, "--cwd", "/input/src")["stdout"] == "/input/src\n"
    assert "cannot start in missing: No such file" in refusal("--workspace", project, "--cwd", "missing")
    assert "cannot start in /var/log" in refusal("--cwd", "/var/log")


def test_a_program_is_found_from_where_the_action_starts(run, project):
    script = project / "src/hello"
    script.write_text("#!/bin/sh\necho hello\n")
    script.chmod(0o755)
    assert run(["./hello"], "--workspace", project, "--cwd", "src")["stdout"] == "hello\n"
    assert run(["hello"], "--workspace", project, "--env", f"PATH={script.parent}")["stdout"] == "hello\n"


def test_env_reaches_the_guest_and_never_the_log(run, project, audit_log, records):
    (project / "src/helper.py").write_text("")
    options = ["--env", f"TOKEN={SECRET}=", "--env", "PASSED", "--env", "LANG=C", "--env", "TZ=EST5"]
    own = {**os.environ, "PASSED": SECRET}
    lines = run(["env"], *options, env=own)["stdout"].splitlines()
    assert {f"TOKEN={SECRET}=", f"PASSED={SECRET}", "LANG=C"} <= set(lines)
    assert "LANG=C.UTF-8" not in lines

    code = "import helper, os, time; print(os.environ['TOKEN'], time.timezone)"
    result = run(code, *options, "--workspace", project, "--env", "PYTHONPATH=src", env=own)
    assert result["stdout"] == f"{SECRET}= 18000\n"
    assert records("action_start")[0]["env_names"] == ["LANG", "PASSED", "TOKEN", "TZ"]
    assert not any(
        SECRET.encode() in file.read_bytes() for file in audit_log.parent.rglob("*") if file.is_file()
    )


def test_env_lasts_for_one_action_and_is_checked(serve):
    server = serve()
    code = "import os; print(os.environ.get('A'))"
    assert [server.run(code, env=env)["stdout"] for env in ({"A": "1"}, {})] == ["1\n", "None\n"]
    for env in ({"": "x"}, {"A=B": "x"}, {"A": "x\0y"}, {"A": 1}, ["A=1"], {"A": "x" * (2 << 20)}):
        with pytest.raises(server.Error, match="env"):
            server.run(code, env=env)


def test_the_sdk_passes_them(cordon, project):
    with sdk.Sandbox(binary=cordon) as sandbox:
        code = WHERE + "; print(os.environ['A'])"
        result = sandbox.run(code, workspace=project, cwd=pathlib.Path("src"), env={"A": "1"})
    assert result.stdout.split() == [f"{project}/src", "1"]


@pytest.mark.parametrize("guest", ["/home/cordon", "/home/cordon/.cache/build"])
def test_a_mount_in_the_home_folder_lasts(run, project, guest):
    policy = f'mounts = [{{host = "{project}", guest = "{guest}", mode = "write"}}]'
    code = """
import os
os.makedirs(os.path.expanduser("~/.cache/build"), exist_ok=True)
os.makedirs(os.path.expanduser("~/.cache/other"), exist_ok=True)
print(len(os.listdir("/home/cordon/.cache/build")))
open(os.path.expanduser("~/.cache/build/" + os.urandom(4).hex()), "w")
"""
    first, second = (run(code, policy=policy) for _ in range(2))
    assert int(second["stdout"]) == int(first["stdout"]) + 1
    assert first["violations"] == []


def test_running_programs_in_tmp_does_not_show_the_hosts(run, project):
    (project / "note").write_text("the host's")
    script = f"cp /usr/bin/true /tmp/mine && /tmp/mine && echo ran; cat {project}/note"
    assert run(["sh", "-c", script], "-p", CODING_AGENT)["stdout"] == "ran\n"


def test_the_example_keeps_what_git_would_run_later(run, project):
    git = ["git", "-C", project, "-c", "user.name=A", "-c", "user.email=a@example.test"]
    for command in (["init"], ["commit", "--allow-empty", "-m1"], ["worktree", "add", "../linked"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    changes = [
        "echo >.git/hooks/pre-commit",
        "git config core.pager x",
        "echo .. >.git/commondir",
        "mv .git old",
    ]
    script = "".join(
        f"({change}) && echo {change!r}; " for change in [*changes, "git init src", "touch fine"]
    )
    result = run(["sh", "-c", script], "-p", CODING_AGENT, "--workspace", project)
    assert result["stdout"] == "touch fine\n"
    linked = run(writes(".git", "fine"), "-p", CODING_AGENT, "--workspace", project.parent / "linked")
    assert linked["stdout"].split() == ["no", "yes"]


def test_explain_and_test_take_a_workspace(cli, project):
    def rule(path):
        done = cli("policy", "explain", "--json", "-p", CODING_AGENT, "--workspace", project, "write", path)
        return done.returncode, json.loads(done.stdout)["rule"].partition(":")[0]

    assert rule(project / "a") == (0, "--workspace")
    assert rule(project / ".git/config") == (1, "coding-agent.toml")
    assert cli("policy", "test", "--workspace", "/srv/other", CODING_AGENT).returncode == 0


def test_diff_sees_rules_about_the_workspace(cli, policy_file):
    def widens(old, new, *options):
        done = cli("policy", "diff", "--fail-on-widen", *options, policy_file(old), policy_file(new))
        return done.returncode == 1 and "${workspace}" in done.stdout

    guarded, bound = 'files.deny_write = ["${workspace}/.git"]', 'files.write = ["/srv"]'
    assert widens(guarded, "")
    assert widens(guarded, "", "--ceiling", policy_file(bound, "org.toml"))
    assert widens(bound, 'files.write = ["/srv", "${workspace}"]', "--as-ceilings")
    assert not widens("", guarded)
