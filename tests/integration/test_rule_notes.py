"""A rule's id, reason, owner and end."""

import datetime
import pathlib
import signal
import socket
import time

import pytest
from dated_rules import before_expiry, in_seconds
from receivers import wait_until

PAST, FUTURE = "2020-01-01", "2999-01-01"
TOOL = {"name": "crm.delete", "description": "Deletes.", "input_schema": {"type": "object"}}


@pytest.fixture
def data(tmp_path):
    for name in ("finance", "open"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").write_text(name)
    return tmp_path


def test_a_violation_has_its_rules_id_reason_and_owner(run, records, data):
    policy = f"""files.read = ['{data}']
        [[files.deny]]
        path = '{data}/finance'
        id = 'finance'
        reason = "Ask /finance"
        owner = 'data-team'"""
    [violation] = run(f"open('{data}/finance/a')", policy=policy)["violations"]
    for said in (violation, *records("violation")):
        assert (said["rule"], said["reason"], said["rule_owner"]) == ("finance", "Ask /finance", "data-team")


def test_rules_on_one_line_keep_their_own_reasons(run, data, policy_file):
    ceiling = policy_file(
        f"files = {{read = [{{path = '{data}/*/a', reason = 'bound'}}], deny = ["
        f"{{path = '{data}/finance', reason = 'one'}}, "
        f"{{path = ['/x', '{data}/open'], reason = 'two'}}, '{data}/b']}}"
    )
    (data / "b").touch()
    (data / "c").touch()
    code = (
        f"for name in ('finance/a', 'open/a', 'b', 'c'):\n try: open('{data}/' + name)\n except OSError: pass"
    )
    result = run(code, "--ceiling", ceiling, policy=f"files.read = ['{data}']")
    assert [one.get("reason") for one in result["violations"]] == ["one", "two", None, None]


def test_the_code_is_told_why_a_tool_or_peer_is_refused(serve, records):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = serve(
            policy="""tools.deny = [{name = 'crm.*', id = 'no-deletes', reason = 'Archive it'}]
            network.deny = [{cidr = '127.0.0.0/8', id = 'no-loopback', reason = 'Use staging'}]"""
        )
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        results = [server.run(code, tools=[TOOL]) for code in ("call_tool('crm.delete')", connect)]
    assert "refused by the rule no-deletes: Archive it." in results[0]["stderr"]
    assert records("tool_call")[0]["rule_reason"] == "Archive it"
    assert [(one["rule"], one["reason"]) for result in results for one in result["violations"]] == [
        ("no-deletes", "Archive it"),
        ("no-loopback", "Use staging"),
    ]


def test_the_log_says_why_a_connection_was_allowed(run, records):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        policy = f"network.allow = [{{host = 'localhost', ports = [{port}], id = 'db', reason = 'Orders'}}]"
        run(f"import socket; socket.create_connection(('localhost', {port})).send(b'x')", policy=policy)
    assert [(one["rule"], one["rule_reason"]) for one in records("egress")] == [("db", "Orders")]


def test_a_request_cannot_pass_a_rule_off_as_the_profiles(serve, data):
    server = serve(
        policy=f"files = {{read = ['{data}'], deny = [{{path = '{data}/finance', id = 'a', owner = 'us'}}]}}"
    )
    ceiling = f"files.deny = [{{path = '{data}/open', id = 'a', owner = 'claimed'}}]"
    code = f"for name in ('finance', 'open'):\n try: open(f'{data}/{{name}}/a')\n except OSError: pass"
    violations = server.run(code, ceilings=[ceiling])["violations"]
    assert [(one["rule"], one["rule_owner"]) for one in violations] == [
        ("a", "us"),
        ("request:1", "claimed"),
    ]


def test_check_refuses_an_id_that_is_used_twice(report, policy_file):
    rule = "files.deny = [{path = '/a', id = 'same'}]\n"
    [error] = report("check", policy_file(rule + "tools.deny = [{name = 'a', id = 'same'}]"))["errors"]
    assert (error["line"], error["message"]) == (3, "the rule on line 2 has the id same too")
    [error] = report("check", policy_file(rule), "--ceiling", policy_file(rule, "org.toml"))["errors"]
    assert error["message"] == "org.toml:2 has the id same too"
    trial = policy_file("report_only = true\n" + rule, "next.toml")
    assert report("check", "--ceiling", trial, "--ceiling", policy_file(rule))["ok"]


def test_check_warns_ahead_of_a_date(report, policy_file):
    soon = datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(days=10)
    policy = policy_file(f"""files.read = [{{path = '/a', id = 'far', expires = {FUTURE}}},
        {{path = '/b', id = 'near', owner = 'ann', expires = {soon}}},
        {{path = '/c', id = 'gone', expires = {PAST}}}]
        files.deny = [{{path = '/d', id = 'stays', expires = {PAST}}}]""")
    assert [one["message"] for one in report("check", policy)["warnings"]] == [
        f"near expires on {soon} (owner: ann)",
        f"gone expired on {PAST}",
        f"stays was due for review on {PAST}",
    ]
    shown = {row["origin"]: row for row in report("show", policy)["rules"]}
    assert (shown["gone"]["expired"], shown["near"]["owner"], shown["far"]["expires"]) == (
        True,
        "ann",
        FUTURE,
    )


def test_an_expired_grant_is_named_and_not_learned_again(run, report, policy_file):
    data = pathlib.Path("/mnt/finance")
    policy = policy_file(f"files.read = [{{path = '{data}', id = 'q1', owner = 'ann', expires = {PAST}}}]")
    [violation] = run(f"open('{data}/open/a')", "-p", policy)["violations"]
    reason = f"the grant q1 expired on {PAST}"
    assert (violation["rule"], violation["reason"], violation["rule_owner"]) == (
        "default-deny",
        reason,
        "ann",
    )
    assert report("explain", "-p", policy, "read", data / "open/a")["reason"] == reason
    [violation] = run(f"import os; os.getxattr('{data}/open/a', 'user.a')", "-p", policy)["violations"]
    assert violation["reason"] == reason
    learned = report("learn")
    assert str(data) not in learned["policy"]
    assert reason in learned["notes"][0]
    renewed = policy_file(policy.read_text().replace(PAST, FUTURE))
    assert [one["after"] for one in report("replay", "-p", renewed)["changes"]] == ["allow"]


def test_an_expiry_opens_nothing(run, data, policy_file):
    """Not a denied file, a secret, what was denied through a mount, nor a link where actions wrote."""
    for name in ("denied", "token", "mounted"):
        (data / "open" / name).write_text(name)
    (data / "was-writable").mkdir()
    (data / "was-writable/link").symlink_to(data / "finance")
    policy = f"""files.read = ['{data}/open', '{data}/was-writable/link']
        files.write = [{{path = '{data}/was-writable', expires = {PAST}}}]
        files.deny = [{{path = '{data}/open/denied', expires = {PAST}}}, '/input/m/mounted']
        mounts = [{{host = '{data}/open', guest = '/input/m', expires = {PAST}}}]
        [[network.allow]]
        host = 'api.example.test'
        ports = [443]
        secret = {{header = 'Authorization', file = '{data}/open/token'}}
        expires = {PAST}"""
    names = ["open/a", "open/denied", "open/token", "open/mounted", "finance/a"]
    code = f"import os; print([name for name in {names} if os.access('{data}/' + name, os.R_OK)])"
    assert run(code, policy=policy)["stdout"] == "['open/a']\n"


def test_a_mount_ends_with_the_bound_that_admitted_it(run, data, policy_file):
    ceiling = policy_file(f"mounts = [{{host = '{data}', expires = {PAST}}}]")
    policy = f"mounts = [{{host = '{data}/open', guest = '/input/m'}}]"
    code = "import os; print(os.path.exists('/input/m/a'))"
    assert run(code, "--ceiling", ceiling, policy=policy)["stdout"] == "False\n"


@pytest.mark.parametrize(
    ("old", "new", "wider"),
    [
        ("expires = 2998-01-01", f"expires = {FUTURE}", ["2998-01-01"]),
        ("expires = 2998-01-01", "reason = 'For good'", ["2998-01-01"]),
        (f"expires = {PAST}", f"expires = {FUTURE}", [None]),
        ("reason = 'For good'", f"expires = {FUTURE}", []),
        ("id = 'a'", "id = 'b', owner = 'ann'", []),
    ],
)
def test_diff_counts_a_later_date_as_wider(report, policy_file, old, new, wider):
    files = [policy_file(f"files.read = [{{path = '/srv/a', {keys}}}]") for keys in (old, new)]
    for role in ([], ["--as-ceilings"]):
        changes = report("diff", *files, *role)["changes"]
        assert sorted({one.get("from") for one in changes if one["widens"]}) == wider


def test_a_grant_ends_on_time_in_all_that_holds_it_and_in_nothing_else(serve, data, tmp_path_factory):
    def start(expires):
        folder = tmp_path_factory.mktemp("service")
        (folder / "org.toml").write_text(
            f"files.read = ['{data}/open', {{path = '{data}/finance', id = 'q1', expires = {expires}}}]"
        )
        (folder / "finance.toml").write_text(f"files.read = ['{data}']")
        (folder / "web.toml").write_text(f"files.read = ['{data}/open']")
        (folder / "cordon.toml").write_text(
            "service.ceilings = ['org.toml']\n"
            + "".join(
                f"profiles.{t} = {{policies = ['{t}.toml'], everyone = true}}\n" for t in ("finance", "web")
            )
        )
        server = serve("--config", folder / "cordon.toml")
        assert (
            server.run(f"held = open('{data}/finance/a')", profile="finance", session="f")["status"] == "ok"
        )
        assert server.run("x = 7", profile="web", session="w")["status"] == "ok"
        running = server.client.send("run", code="import time; time.sleep(250)", profile="finance")
        wait_until(
            lambda: [one for one in server.client.call("ps")["actions"] if one["state"] == "running"], 20
        )
        return server, running

    moment, (server, running) = before_expiry(start)
    ended = server.client.wait(running)
    assert time.time() >= moment
    assert ended["status"] == "error"
    assert ended["reason"].startswith("the grant q1 expired on ")
    later = server.run(f"print('held' in dir()); open('{data}/finance/a')", profile="finance", session="f")
    assert (later["stdout"], later["session"]["new"]) == ("False\n", True)
    assert later["session"]["previous_ended"] == later["violations"][0]["reason"] == ended["reason"]
    assert server.run(f"print(open('{data}/open/a').read())", profile="finance")["stdout"] == "open\n"
    assert server.run("print(x)", profile="web", session="w")["stdout"] == "7\n"


def test_a_grant_ends_on_time_while_the_controller_is_stopped(serve, data):
    def beat(name):
        return f"import time\nwhile True: open('{data}/open/{name}', 'a').write('.'); time.sleep(0.01)"

    def size(name):
        return (data / "open" / name).stat().st_size

    def start(expires):
        for name in ("action", "turn", "spared"):
            (data / "open" / name).write_text("")
        server = serve(
            policy=f"files.write = ['{data}/open']\n"
            f"files.read = [{{path = '{data}/finance', id = 'q1', expires = {expires}}}]"
        )
        requests = [
            server.client.send("run", code=beat("action")),
            server.client.send("run", code=beat("turn"), session="held"),
        ]
        # It never had that grant.
        server.client.send("run", code=beat("spared"), ceilings=[f"files.read = ['{data}/open']"])
        wait_until(lambda: size("action") and size("turn") and size("spared"), 20)
        return server, requests

    def only_the_spared_one_goes_on():
        before = size("action"), size("turn")
        enough = size("spared") + 30
        wait_until(lambda: size("spared") > enough, 20)
        return (size("action"), size("turn")) == before

    moment, (server, requests) = before_expiry(start, shortest=3)
    server.process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(max(moment - time.time(), 0))
        wait_until(only_the_spared_one_goes_on, 10)
    finally:
        server.process.send_signal(signal.SIGCONT)
    for result in map(server.client.wait, requests):
        assert (result["status"], result["exit_code"]) == ("error", 137)
        assert "the grant q1 expired on " in result["reason"]
    assert server.run("pass", session="held")["session"]["previous_ended"].startswith("the grant q1 expired")


def test_a_grant_ends_in_a_run_with_no_service(run, data):
    code = f"import time\nwhile True: open('{data}/open/a'); time.sleep(0.01)"
    for margin in (1, 5, 60):
        policy = f"files.read = [{{path = '{data}', id = 'q1', expires = {in_seconds(margin)[1]}}}]"
        result = run(code, policy=policy)
        if not result["violations"]:
            break
    assert (result["exit_code"], result["reason"][:23]) == (137, "the grant q1 expired on")
