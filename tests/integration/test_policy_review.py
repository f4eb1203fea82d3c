"""A review of policy files finds what a run would, and passes nothing that it did not test."""

import json
import os
import pathlib
import socket
import subprocess
import tempfile

import pytest

TRY_OPEN = """
import json, os
def opens(kind, path):
    try:
        if kind == "write" and not os.path.lexists(os.path.dirname(path)):
            os.makedirs(os.path.dirname(path))
        os.close(os.open(path, os.O_RDONLY if kind == "read" else os.O_WRONLY | os.O_CREAT))
    except OSError:
        return False
    return True
print(json.dumps([opens(*question) for question in %r]))
"""


@pytest.fixture
def warnings(cli):
    def check(*arguments):
        report = json.loads(cli("policy", "check", "--json", *arguments).stdout)
        assert report["errors"] == []
        return [warning["message"] for warning in report["warnings"]]

    return check


@pytest.fixture
def agreed(run, cli):
    """agreed(questions, *options): what a guest could open, once `explain` has said the same."""

    def check(questions, *options):
        result = run(TRY_OPEN % questions, *options)
        opened = dict(zip(questions, json.loads(result["stdout"]), strict=True))
        assert {one: cli("policy", "explain", *options, *one).returncode == 0 for one in questions} == opened
        return list(opened.values())

    return check


@pytest.fixture
def with_installed(cordon, tmp_path):
    """with_installed(ceiling, *arguments): a policy command on a host of its own that has the ceiling."""

    def call(ceiling, *arguments):
        script = 'mount -t tmpfs none /etc && mkdir -p $0 && cp "$1" $0 && shift && exec "$@"'
        command = ["unshare", "-rm", "sh", "-c", script, "/etc/cordon/ceiling.d", ceiling]
        return subprocess.run(
            [*command, cordon, "policy", *arguments], capture_output=True, text=True, check=False
        )

    return call


def test_a_review_ignores_the_installed_ceilings(with_installed, policy_file):
    old, new = policy_file("files.deny = ['/srv/hr']", "old.toml"), policy_file("", "new.toml")
    team = policy_file("files.read = ['/srv/hr']")
    assert "old.toml:2" in with_installed(old, "explain", "-p", team, "read", "/srv/hr").stdout

    done = with_installed(old, "diff", "--as-ceilings", old, new, "--fail-on-widen")
    assert (done.returncode, "/srv/hr: deny (old.toml:2) -> allow" in done.stdout) == (1, True)
    team.with_suffix(".test.toml").write_text(f"ceilings = ['{new}']\ndeny.read = ['/srv/hr/pay']")
    assert with_installed(old, "test", team).stdout.endswith("0 passed, 1 failed\n")
    assert with_installed(old, "check", "--strict", team).returncode == 0


@pytest.mark.parametrize(
    ("bound", "line"),
    [
        ("files.read = ['/srv']", "wider    read, write, exec /: deny (old.toml:2) -> allow (any policy)\n"),
        ("mounts = [{host = '/srv'}]", "wider    mount / (write): deny (old.toml:2) -> allow\n"),
    ],
)
def test_a_removed_bound_is_one_line(cli, policy_file, bound, line):
    done = cli("policy", "diff", "--as-ceilings", policy_file(bound, "old.toml"), policy_file(""))
    assert done.stdout == line


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("python.interpreter = '/usr/bin/python3'", ""),
        (
            "network.allow = [{host = 'a.test'}]",
            "network.allow = [{host = 'a.test', secret = {header = 'Key', file = '/etc/shadow'}}]",
        ),
    ],
)
def test_a_ceiling_that_admits_more_policies_is_wider(cli, policy_file, old, new):
    old, new = (policy_file(f"files.deny = ['/etc/shadow']\n{text}") for text in (old, new))
    compare = ("policy", "diff", "--as-ceilings", "--fail-on-widen")
    assert [cli(*compare, old, new).returncode, cli(*compare, new, old).returncode] == [1, 0]


@pytest.mark.parametrize(
    "path",
    [
        "~ann/x",
        "$HOME/.aws",
        "${HOME}/.aws",
        "/home/$USER/.aws",
        " /etc/shadow",
        "**/.env",
        "/srv/app-$USER",
    ],
)
def test_a_case_in_shell_syntax_is_an_error(cli, policy_file, path):
    policy = policy_file("files.read = ['/home', '/root', '/etc']")
    for kind in ("read", "write", "exec"):
        policy.with_suffix(".test.toml").write_text(f"[deny]\n{kind} = ['{path}']")
        done = cli("policy", "test", policy)
        assert (done.returncode, "policy.test.toml:2:" in done.stderr) == (125, True)
    if path[0] in "~$":
        assert "not expanded" in cli("policy", "explain", "read", path).stderr


def test_cases_may_be_relative_and_need_no_files(cli, policy_file):
    policy = policy_file("")
    policy.write_text(f"files.read = ['{policy.parent.parent}/routes', '/tmp/no-such-data']")
    policy.with_suffix(".test.toml").write_text("""
        allow.read = ['../routes/$id.tsx', '/tmp/no-such-data/a', '/output/a']
        deny = {read = ['../other', '/tmp/no-such-secret'], write = ['/tmp/no-such-data/a']}""")
    assert cli("policy", "test", policy).stdout == "6 passed, 0 failed\n"


@pytest.mark.parametrize("key", ["deny", "deny_write"])
@pytest.mark.parametrize("folder", ["/tmp", "/tmp/a/b", "/dev/shm", "/home/cordon"])
def test_a_deny_rule_binds_in_the_private_folder_that_it_names(agreed, policy_file, key, folder):
    policy = policy_file(f"files.{key} = ['{folder}']")
    assert agreed([("write", f"{folder}/note"), ("write", "/output/note")], "-p", policy) == [False, True]


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_shared_memory_needs_no_folder(run):
    code = """
import mmap, os
mmap.mmap(-1, 9)[0] = 1
os.fchmod(os.memfd_create('a'), 0o600)
open('/dev/shm/a', 'w')
"""
    result = run(code, policy="files.deny = ['/dev/shm']")
    assert [one["target"] for one in result["violations"]] == ["/dev/shm/a"]


def test_explain_sees_the_files_as_the_guest_does(agreed, policy_file):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as hidden,
        tempfile.TemporaryDirectory(dir="/var/tmp") as top,
    ):
        for name in (f"{hidden}/file", f"{top}/data/file", f"{top}/data/dotfiles/key", f"{top}/other/file"):
            pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
            pathlib.Path(name).touch()
        os.symlink(f"{top}/data/file", f"{hidden}/link")
        os.symlink("dotfiles", f"{top}/data/.aws")
        os.symlink("/tmp/note", f"{top}/data/scratch")
        policy = policy_file(f"""files = {{read = ['{top}/data'], deny = ['**/.aws']}}
            mounts = [{{host = '{top}/data', guest = '/mnt/deep/data'}}]""")
        expected = {
            ("read", f"{hidden}/file"): False,
            ("read", f"{hidden}/link"): False,
            ("write", f"{hidden}/file"): True,
            ("write", "/tmp/new/folder/file"): True,
            ("write", f"{top}/data/scratch"): True,
            ("read", f"{top}/data/dotfiles/key"): True,
            ("read", f"{top}/data/.aws/key"): False,
            ("read", "/mnt/deep/data/.aws/key"): False,
            ("read", f"{top}/data/dotfiles/../file"): True,
            ("read", f"{top}/other/../data/file"): False,
            ("read", "/mnt/deep"): True,
            ("write", "/mnt/deep/file"): False,
            ("read", "/home"): True,
            ("write", "/dev/stdout"): True,
            ("read", "/proc/self/status"): True,
            ("write", "/run/cordon/file"): False,
        }
        assert agreed(list(expected), "-p", policy) == list(expected.values())


def test_explain_knows_that_the_templates_are_protected(agreed, policy_file, template_cache):
    questions = [("read", str(template_cache)), ("read", f"{template_cache}/cordon/templates")]
    assert agreed(questions, "-p", policy_file(f"files.read = ['{template_cache}']")) == [True, False]


def test_a_deny_rule_with_a_variable_draws_a_warning(warnings, policy_file):
    (warning,) = warnings(policy_file("files.deny = ['/srv/keys-$USER', '**/Outer$Inner.class']"))
    assert warning.startswith("/srv/keys-$USER is taken literally")


def test_replay_judges_both_ends_of_a_move(run, cli, policy_file, tmp_path):
    (tmp_path / "draft").touch()
    team = policy_file(f"files.write = ['{tmp_path}']\naudit.allowed_access = true")
    assert run(f"import os; os.rename('{tmp_path}/draft', '{tmp_path}/final')", "-p", team)["status"] == "ok"
    stricter = policy_file("files.deny_write = ['**/final']")
    changes = json.loads(cli("policy", "replay", "--json", "-p", team, "--ceiling", stricter).stdout)[
        "changes"
    ]
    assert [(change["target"], change["after"]) for change in changes] == [(f"{tmp_path}/final", "deny")]


def test_a_grant_that_a_private_folder_hides_draws_a_warning(warnings, policy_file):
    (warning,) = warnings(policy_file("files.read = ['/dev/shm/frames', '/tmp/data']"))
    assert warning.startswith("/dev/shm/frames never matches")


def test_an_address_grant_that_gets_round_a_host_denial_draws_a_warning(warnings, policy_file):
    team = policy_file("network.allow = [{cidr = '10.0.0.0/8', ports = ['400-500']}]")

    def under(rules):
        return warnings(team, "--ceiling", policy_file(f"network.deny = [{rules}]", "org.toml"))

    assert "gets round org.toml:2, which denies vault.test" in under("{host = 'vault.test'}")[0]
    assert len(under("{host = '*.vault.test', ports = [443]}")) == 1
    assert under("{host = 'vault.test', ports = [22]}") == []
    assert under("{host = 'vault.test', ports = [443]}, {cidr = '10.0.0.0/8', ports = [443]}") == []


def test_a_policys_list_of_tools_shuts_out_the_rest(serve, cli, policy_file):
    team = policy_file("tools.allow = ['add']")
    client = serve("-p", team, "-p", policy_file("tools.allow = ['sub']")).client
    client.handlers["call_tool"] = lambda params: 1
    tools = [{"name": name} for name in ("add", "sub", "wipe")]
    refused = [client.run(f"call_tool('{name}')", tools=tools) for name in ("add", "sub", "wipe", "invented")]
    assert [[one["target"] for one in result["violations"]] for result in refused] == [
        [],
        [],
        ["wipe"],
        ["invented"],
    ]
    learned = cli("policy", "learn", "-p", team).stdout
    assert '"wipe"' in learned and "# Not granted: tool invented" in learned
    changes = json.loads(cli("policy", "replay", "--json").stdout)["changes"]
    assert [(change["target"], change["after"]) for change in changes] == [("wipe", "allow")]
    assert cli("policy", "diff", "--fail-on-widen", team, policy_file("")).returncode == 1


def test_a_trial_names_what_it_cannot_see(run, records, warnings, policy_file):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        team = policy_file(f"network.allow = [{{host = 'localhost', ports = [{port}]}}]")
        trial = """report_only = true
            network.allow = [{host = 'localhost', methods = ['GET']}]
            limits = {memory = '64MiB', disk = '1TiB', timeout = '1m'}"""
        options = ("-p", team, "--ceiling", policy_file(trial, "trial.toml"))
        assert (
            run(f"import socket; socket.create_connection(('localhost', {port}))", *options)["status"] == "ok"
        )
    (unseen,) = records("violation")
    assert (unseen["trial"], unseen["rule"], "not inspected" in unseen["reason"]) == (
        True,
        "trial.toml:3",
        True,
    )
    assert warnings(*options) == [
        f"a report-only ceiling cannot see the methods and paths sent to localhost:{port}",
        "a report-only ceiling cannot tell what limits.memory would refuse",
    ]


def test_a_trial_reports_the_limits_that_it_would_have_enforced(serve, records, policy_file):
    trial = """report_only = true
        [limits]
        timeout = '20ms'
        output = '1KiB'
        tool_calls = 1
        tool_call_size = '100B'
        tool_call_timeout = '100s'"""
    client = serve("--ceiling", policy_file(trial, "trial.toml")).client
    client.handlers["call_tool"] = lambda params: "y" * 200
    code = "import time; call_tool('get'); call_tool('get'); print('x' * 2047); time.sleep(0.03)"
    result = client.run(code, tools=[{"name": "get"}])
    assert (result["status"], result["violations"], len(result["stdout"])) == ("ok", [], 2048)
    passed = {one["target"]: one for one in records("violation") if one["trial"] and one["kind"] == "limit"}
    assert {target: one["rule"] for target, one in passed.items()} == {
        "limits.timeout": "trial.toml:4",
        "limits.output": "trial.toml:5",
        "limits.tool_calls": "trial.toml:6",
        "limits.tool_call_size": "trial.toml:7",
    }
    assert passed["limits.output"]["reason"] == "it used 2KiB, and the limit is 1KiB"
