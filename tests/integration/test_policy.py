"""The `cordon policy` commands, and their agreement with real runs."""

import contextlib
import json
import pathlib
import random
import re
import shutil
import socket
import subprocess

import jsonschema
import pytest
import tomllib
from conftest import ROOT

EXAMPLES = ROOT / "policies"
MANUAL = (ROOT / "docs" / "policy.md").read_text()

PROBE = """
import json, os, socket, subprocess
def allowed(kind, target):
    try:
        if kind == "exec":
            subprocess.run([target], check=True)
        elif kind == "connect":
            host, _, port = target.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port))).close()
        else:
            os.close(os.open(target, os.O_RDONLY if kind == "read" else os.O_WRONLY))
    except PermissionError:
        return False
    return True
print(json.dumps([allowed(*question) for question in %r]))
"""


@pytest.fixture
def widenings(cli, policy_file):
    def compare(old, new, *options):
        done = cli(
            "policy", "diff", policy_file(old), policy_file(new), "--fail-on-widen", "--json", *options
        )
        wider = [(one["kind"], one["example"]) for one in json.loads(done.stdout)["changes"] if one["widens"]]
        assert done.returncode == bool(wider)
        return wider

    return compare


@pytest.fixture
def explained_run(run, report):
    """explained_run(questions, *options): a real run's verdicts, once `explain` has agreed with them."""

    def check(questions, *options):
        result = run(PROBE % questions, *options)
        assert result["status"] == "ok", result
        verdicts = json.loads(result["stdout"])
        answers = [report("explain", *options, *question) for question in questions]
        assert [answer["allowed"] for answer in answers] == verdicts
        assert {(one["operation"], one["target"], one["rule"]) for one in result["violations"]} == {
            (one["kind"], one.get("resolved", one["target"].replace("localhost", "127.0.0.1")), one["rule"])
            for one in answers
            if not one["allowed"]
        }
        return verdicts

    return check


def make_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("data")


def test_examples_pass_their_cases_and_the_schema(cli, policy_file):
    assert cli("policy", "check", "--strict", *EXAMPLES.glob("*.toml")).returncode == 0
    cases = sorted(EXAMPLES.glob("*.test.toml"))
    assert re.fullmatch(r"\d\d passed, 0 failed\n", cli("policy", "test", *cases).stdout)
    reference = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    assert cli("policy", "check", policy_file(reference)).returncode == 0
    validator = jsonschema.Draft7Validator(json.loads((EXAMPLES / "policy.schema.json").read_text()))
    for text in [reference, *(path.with_name(path.name.replace(".test", "")).read_text() for path in cases)]:
        validator.validate(tomllib.loads(text))
    assert not validator.is_valid({"files": {"raed": []}})


def test_check_gives_every_error_with_its_place(cli, report, policy_file):
    path = policy_file("[files]\nraed = []\n[limits]\nmemory = '512M'")
    errors = report("check", path)["errors"]
    assert [(error["line"], error["column"]) for error in errors] == [(3, 1), (5, 10)]
    assert errors[0]["suggestion"] == 'did you mean "read"?'
    assert cli("policy", "check", path).returncode == 1
    assert cli("policy", "check", path.with_name("missing.toml")).returncode == 1


def test_check_warns_only_of_rules_with_no_effect(report, policy_file):
    team = policy_file("""files.read = [
        '/srv/**/*.csv',
        '/opt/data',
        '/srv/data/keys/a']
        network.allow = [{cidr = '10.0.0.0/8', ports = [80]},
        {cidr = '11.0.0.0/8', ports = [80]},
        {host = '*.a.test', ports = [443]},
        {host = 'api.a.test', ports = [443], methods = ['PUT']}]
        tools.ask = ['crm.*',
        'mail.send']
        limits.timeout = '1h'""")
    ceiling = """files = {read = ['/srv/data'], deny = ['**/keys']}
        network.allow = [{cidr = '10.9.0.0/16'}, {host = 'api.a.test', methods = ['GET']}]
        tools.allow = ['crm.get_*']
        limits.timeout = '5m'"""
    found = report("check", team, "--ceiling", policy_file(ceiling, "org.toml"))
    assert found["ok"]
    assert [warning["line"] for warning in found["warnings"]] == [4, 5, 7, 9, 11, 12]
    assert "org.toml:2 (ceiling) cancels it" in found["warnings"][0]["message"]


def test_explain_and_show_name_the_rule_and_layer(cli, report, policy_file):
    layers = [
        *("-p", policy_file("files.write = ['/srv']\ntools.ask = ['mail.*']", "team.toml")),
        *("--ceiling", policy_file("files.write = ['/srv/out']\nlimits.memory = '512 MiB'", "org.toml")),
    ]
    for kind, target, *expected in [
        ("read", "/srv/a", "allow", "team.toml:2", "policy"),
        ("write", "/srv/out/../a", "deny", "org.toml:2", "ceiling"),
        ("read", "/usr/bin/sort", "allow", "runtime", "runtime"),
        ("exec", "sort", "deny", "default-deny", "default"),
        ("connect", "[::1]:80", "deny", "default-deny", "default"),
        ("tool", "mail.send", "ask", "team.toml:3", "policy"),
    ]:
        done = cli("policy", "explain", *layers, "--json", kind, target)
        assert [json.loads(done.stdout)[key] for key in ("verdict", "rule", "layer")] == expected
        assert done.returncode == (expected[0] != "allow")
    assert cli("policy", "explain", "connect", "example.test").returncode == 125
    memory = {"key": "limits.memory", "value": "512MiB", "origin": "org.toml:3"}
    assert memory in report("show", *layers)["settings"]


def test_a_failing_case_is_named(cli, policy_file):
    path = policy_file("files.read = ['/srv']")
    path.with_suffix(".test.toml").write_text("[deny]\nread = ['/etc/passwd',\n'/srv/a']")
    done = cli("policy", "test", path)
    assert done.returncode == 1
    assert ":3: read /srv/a: expected deny, but got allow (policy.toml:2)\n1 passed, 1 failed" in done.stdout


def test_diff_finds_each_widening_and_no_respelling(widenings, policy_file):
    def host(keys):
        return f"network.allow = [{{host = '*.a.test', ports = [443], {keys}}}]"

    def cidrs(*ranges):
        return "".join(f"[[network.allow]]\ncidr = '{cidr}'\nports = [80]\n" for cidr in ranges)

    assert widenings("files.read = ['/a/**', '/a/b']", "files.read = ['/a/']") == []
    assert widenings("", "files.read = ['/a/d', '/b/d']") == [("read", "/a/d"), ("read", "/b/d")]
    assert widenings("files = {read = ['/a'], deny = ['/a/*.k']}", "files.read = ['/a']") == [
        ("read", "/a/x.k")
    ]
    assert widenings("", "files.read = ['/a']", "--ceiling", policy_file("files.read = ['/b']")) == []
    assert widenings(cidrs("10.0.0.0/9", "10.128.0.0/9"), cidrs("10.0.0.0/8")) == []
    assert widenings(cidrs("10.0.0.0/9"), cidrs("10.0.0.0/8")) == [("connect", "10.128.0.0:80")]
    assert widenings(host("methods = ['GET']"), host("methods = ['GET', 'PUT']")) == [
        ("request", "PUT https://x.a.test/")
    ]
    assert widenings(host("paths = ['/v1/*']"), host("paths = ['/v1/**']")) == [
        ("request", "GET https://x.a.test/v1")
    ]
    assert widenings("tools.deny = ['a*']", "tools.deny = ['a', 'ax']") == [("tool", "aq")]
    assert widenings("screen.mode = 'block'", "limits.disk = '2GiB'") == [
        ("setting", "limits.disk"),
        ("setting", "screen.mode"),
    ]
    assert widenings("files.read = ['/a']", "files.read = ['/a', '/b']", "--as-ceilings")[0] == ("read", "/b")


@pytest.mark.parametrize("seed", range(3))
def test_explain_and_diff_agree_with_real_runs(run, explained_run, report, policy_file, tmp_path, seed):
    choose = random.Random(seed)
    files = [f"{a}/{b}/{c}" for a in ("a", "b") for b in ("a", "é") for c in ("x.k", "y")]
    make_files(tmp_path, *files, "anchor")
    (tmp_path / "link").symlink_to("a")
    paths = [str(tmp_path / name) for name in [*files, "link/a/y", "link/é/x.k"]]
    questions = [(kind, path) for kind in ("read", "write") for path in paths]

    def globs(count):
        patterns = ["a", "b", "link/é", "*/a", "**/*.k", "*/*/y", "b/**/y", "**/é"]
        return [f"{tmp_path}/{pattern}" for pattern in choose.sample(patterns, count)]

    ceiling = policy_file(f"[files]\nread = {globs(4)}\nwrite = {globs(3)}", "org.toml")
    policies = [
        policy_file(f"[files]\nread = {globs(2)}\nwrite = {globs(2)}\ndeny = {globs(1)}") for _ in range(2)
    ]
    verdicts = [explained_run(questions, "-p", policy, "--ceiling", ceiling) for policy in policies]

    changes = report("diff", *policies, "--ceiling", ceiling)["changes"]
    seen = {(kind, new) for (kind, _), old, new in zip(questions, *verdicts, strict=True) if old != new}
    assert seen and seen <= {(change["kind"], change["widens"]) for change in changes}
    # Each example is a real change. One that is a folder fails with another error once it is allowed.
    changes = [change for change in changes if change["example"].startswith(str(tmp_path))]
    examples = [(change["kind"], change["example"]) for change in changes]
    for example in sorted({tmp_path / path for _, path in examples}, reverse=True):
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            example.parent.mkdir(parents=True, exist_ok=True)
            example.touch()
    probe = PROBE.replace("    return True", "    except OSError:\n        pass\n    return True") % examples
    for policy, side in zip(policies, ("before", "after"), strict=True):
        result = run(probe, "-p", policy, "--ceiling", ceiling)
        assert json.loads(result["stdout"]) == [change[side] == "allow" for change in changes]


@pytest.mark.parametrize("seed", range(3))
def test_explain_agrees_with_real_runs_on_programs(explained_run, policy_file, tmp_path, seed):
    choose = random.Random(seed)
    names = []
    for folder, other in ("ab", "bc", "ca"):
        make_files(tmp_path, f"{folder}/script")
        shutil.copy("/usr/bin/true", tmp_path / folder / "true")
        (tmp_path / folder / "script").write_text(f"#!{tmp_path}/{other}/true\n")
        (tmp_path / folder / "script").chmod(0o755)
        (tmp_path / folder / "link").symlink_to(f"../{other}/true")
        names += [f"{folder}/{name}" for name in ("true", "script", "link")]

    def globs(count):
        patterns = ["a", "b", "c/link", "*/true", "**/script", "c/*"]
        return [f"{tmp_path}/{pattern}" for pattern in choose.sample(patterns, count)]

    policy = policy_file(f"exec.allow = {globs(4)}\nexec.deny = {['/input/' + choose.choice(names)]}")
    ceiling = policy_file(f"exec.allow = {globs(4)}", "org.toml")
    questions = [("exec", f"{top}/{name}") for top in (tmp_path, "/input") for name in names]
    assert set(explained_run(questions, "-p", policy, "--ceiling", ceiling, "--input", tmp_path)) == {
        True,
        False,
    }


@pytest.mark.parametrize("seed", range(3))
def test_explain_agrees_with_real_runs_on_addresses(explained_run, policy_file, seed):
    choose = random.Random(seed)
    with contextlib.ExitStack() as stack:
        peers, ports = [], []
        for host in ("127.0.0.1", "127.0.0.1", "127.0.0.2", "127.0.1.1", "::1", "::1"):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            ports.append(stack.enter_context(socket.create_server((host, 0), family=family)).getsockname()[1])
            peers.append(f"[{host}]:{ports[-1]}" if ":" in host else f"{host}:{ports[-1]}")

        def rules(key, count):
            cidrs = choose.sample(["127.0.0.0/8", "127.0.0.0/24", "127.0.0.1", "127.0.0.2", "::1"], count)
            return "".join(
                f"[[network.{key}]]\ncidr = '{cidr}'\nports = {choose.sample(ports, 4)}\n" for cidr in cidrs
            )

        policy = policy_file(rules("allow", 4) + rules("deny", 1))
        ceiling = policy_file(rules("allow", 4), "org.toml")
        questions = [("connect", peer) for peer in [*peers, f"localhost:{ports[0]}"]]
        assert set(explained_run(questions, "-p", policy, "--ceiling", ceiling)) == {True, False}


def test_explain_knows_what_no_grant_allows(explained_run, report, policy_file, tmp_path):
    make_files(tmp_path, "out/file")
    options = ("-p", policy_file("files.read = ['/dev']"), "--input", tmp_path, "--output", tmp_path / "out")
    questions = [
        ("write", "/output/file"),
        ("write", "/input/out/file"),
        ("read", "/dev/zero"),
        ("read", "/dev/kvm"),
    ]
    assert explained_run(questions, *options) == [True, False, True, False]
    assert report("explain", "--input", "/", "read", "/input/usr")["resolved"] == "/usr"
    assert not report("explain", "--input", "/", "read", "/input/proc/version")["allowed"]


def test_a_policy_saved_on_windows_behaves_like_the_clean_one(run, tmp_path):
    make_files(tmp_path, "données/a", "données/clé/b")
    text = f'version = 1\n[files]\nread = ["{tmp_path}/données/"]\ndeny = ["**/clé/"]\n'
    (tmp_path / "windows.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    questions = [("read", f"{tmp_path}/données/{name}") for name in ("a", "clé/b")]
    result = run(PROBE % questions, "-p", tmp_path / "windows.toml")
    assert json.loads(result["stdout"]) == [True, False]
    assert [violation["rule"] for violation in result["violations"]] == ["windows.toml:4"]


def test_an_action_cannot_redirect_a_grant_for_the_next_one(run, tmp_path):
    make_files(tmp_path, "secret/key", "log", "work/link/old")
    (tmp_path / "empty").mkdir()
    policy = f"""files.write = {[str(tmp_path / name) for name in ("work", "empty", "log")]}
        files.read = ['{tmp_path}/work/link']"""
    code = f"""
import contextlib, os, shutil
os.chdir('{tmp_path}')
for name, remove in [('empty', os.rmdir), ('log', os.remove), ('work/link', shutil.rmtree)]:
    with contextlib.suppress(PermissionError):
        remove(name)
        os.symlink('{tmp_path}/secret', name)
"""
    refused = [(one["operation"], one["target"]) for one in run(code, policy=policy)["violations"]]
    assert refused == [("remove", f"{tmp_path}/empty"), ("create", f"{tmp_path}/log")]
    assert (tmp_path / "work/link/key").exists()
    assert run(PROBE % [("read", f"{tmp_path}/work/link/key")], policy=policy)["stdout"] == "[false]\n"


def test_the_manual_leads_from_a_refusal_to_a_tested_policy(cordon, tmp_path):
    make_files(tmp_path, "srv/data/orders.csv")
    (tmp_path / "report.py").write_text(f"print(open('{tmp_path}/srv/data/orders.csv').read())")
    # An ungranted path under /tmp would be looked for in the action's own /tmp.
    (tmp_path / "near.toml").write_text(f"files.read = ['{tmp_path}/srv/other']")
    steps = re.search(r"```sh\n(.*?)```", MANUAL, re.DOTALL)[1].replace("/srv", f"{tmp_path}/srv")
    steps = steps.replace("cordon run --tool", "cordon run -p near.toml --tool").replace(
        "cordon ", f"{cordon} "
    )
    done = [
        subprocess.run(step, shell=True, cwd=tmp_path, input="", capture_output=True, text=True, check=False)
        for step in steps.splitlines()
    ]
    assert [step.returncode for step in done] == [1, 0, 0, 0, 0]
    assert "PermissionError" in done[0].stderr
    assert done[2].stdout.startswith(f"wider    read {tmp_path}/srv/data/orders.csv:")
    assert done[4].stdout == "2 passed, 0 failed\ndata\n"


def test_learn_clears_refusals_but_never_a_deny_rule(run, cli, policy_file, tmp_path):
    make_files(tmp_path, *(f"in/{number}.csv" for number in range(4)), "in/key", 'odd"[name]', "out/old")
    base = policy_file(f"files = {{read = ['{tmp_path}/other'], deny = ['**/key']}}", "base.toml")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        code = f"""
import contextlib, socket, subprocess
steps = [lambda name=name: open('{tmp_path}/' + name) for name in ['in/key', 'odd"[name]']]
steps += [lambda n=n: open(f'{tmp_path}/in/{{n}}.csv') for n in range(4)]
steps += [lambda: open('{tmp_path}/out/new', 'w'), lambda: subprocess.run(['/usr/bin/true'])]
for step in [*steps, lambda: socket.create_connection(('127.0.0.1', {port}))]:
    with contextlib.suppress(PermissionError):
        step()
"""
        assert len(run(code, "-p", base)["violations"]) == 9
        learned = cli("policy", "learn").stdout
        assert tomllib.loads(learned) == {
            "version": 1,
            "files": {
                "read": [f"{tmp_path}/in/*.csv", f'{tmp_path}/odd"\\[name\\]'],
                "write": [f"{tmp_path}/out/new"],
            },
            "exec": {"allow": ["/usr/bin/true"]},
            "network": {"allow": [{"cidr": "127.0.0.1/32", "ports": [port]}]},
        }
        assert f"# Not granted: read {tmp_path}/in/key: base.toml:2 forbade it" in learned
        (tmp_path / "learned.toml").write_text(learned)
        left = run(code, "-p", base, "-p", tmp_path / "learned.toml")["violations"]
    assert [violation["target"] for violation in left] == [f"{tmp_path}/in/key"]


def test_a_trial_and_a_replay_foretell_a_stricter_ceiling(run, report, records, policy_file, tmp_path):
    make_files(tmp_path, "data/a", "data/b", "input/c", "other")
    team = policy_file(f"files.read = ['{tmp_path}/data']\naudit.allowed_access = true", "team.toml")
    rule = "files.deny = ['**/data/b']"
    questions = [("read", f"{tmp_path}/{name}") for name in ("data/a", "data/b", "input/c", "other")]
    trial = policy_file(f"report_only = true\n{rule}", "trial.toml")
    result = run(PROBE % questions, "-p", team, "--ceiling", trial, "--input", tmp_path / "input")
    assert json.loads(result["stdout"]) == [True, True, True, False]
    assert {(one["target"], one["rule"], one.get("trial", False)) for one in records("violation")} == {
        (f"{tmp_path}/data/b", "trial.toml:3", True),
        (f"{tmp_path}/other", "default-deny", False),
    }
    assert {one["target"] for one in records("access")} >= {f"{tmp_path}/data/a", f"{tmp_path}/input/c"}

    assert report("replay", "-p", team)["changes"] == []
    more = policy_file(f"files.read = ['{tmp_path}/other']")
    changes = report("replay", "-p", team, "-p", more, "--ceiling", policy_file(rule))["changes"]
    assert [(change["target"], change["after"]) for change in changes] == [
        (f"{tmp_path}/data/b", "deny"),
        (f"{tmp_path}/other", "allow"),
    ]


def test_replay_never_calls_allowed_what_a_run_would_still_refuse(
    run, report, policy_file, audit_log, tmp_path
):
    make_files(tmp_path, "work/nest/secret", "work/file", "other/folder/file", "other/file")
    (tmp_path / "empty").mkdir()
    code = f"""
import contextlib, os, socket
os.chdir('{tmp_path}')
for step in [
    lambda: os.rename('work/nest', 'work/moved'),
    lambda: os.rename('other/folder', 'elsewhere'),
    lambda: os.link('other/file', 'elsewhere'),
    lambda: os.rmdir('empty'),
    lambda: os.symlink('work', 'link'),
    lambda: open('{audit_log}'),
    lambda: open('other/file', 'w'),
    lambda: socket.socket(socket.AF_UNIX).connect('work/file'),
]:
    with contextlib.suppress(PermissionError):
        step()
"""

    def policy(*more):
        write = [f"{tmp_path}/{name}" for name in ("work", "link", *more)]
        return policy_file(
            f"[files]\nread = ['{audit_log.parent}']\nwrite = {write}\ndeny = ['**/nest/secret']"
        )

    old, new = policy(), policy("other", "empty")
    assert len(run(code, "-p", old)["violations"]) == 8
    assert report("replay", "-p", old)["changes"] == []
    replay = report("replay", "-p", new)
    assert [(change["target"], change["count"]) for change in replay["changes"]] == [
        (f"{tmp_path}/other/file", 1)
    ]
    undecided = {(pathlib.Path(one["target"]).name, one["rule"]) for one in replay["undecided"]}
    assert undecided == {
        ("moved", "safeguard"),
        ("folder", "default-deny"),
        ("file", "default-deny"),
        ("link", "safeguard"),
        ("audit.jsonl", "protected"),
    }
    assert replay["malformed"] == 0
    assert len(run(code, "-p", new)["violations"]) == 7
