"""Labels beyond one action, restrictions on tools, and what people are told."""

import json
import os
import pathlib
import subprocess
import sys
import time

import jsonschema
import pytest
import tomllib
from conftest import ROOT
from mcp_peers import FAULTY, LineProcess, servers_file

LABEL = '[[labels]]\nname = "crm"\ntools = ["crm.*", "bad.fail"]\n'
MAIL = """[[restrict]]
id = "mail-stays-inside"
reason = "Customer data stays here"
after = ["crm"]
tools = ["mail.send", "bad.echo"]
unless.to = { email_domain = ["example.test"] }
"""
TOOLS = [{"name": name} for name in ("crm.get", "mail.send")]
READ = "call_tool('crm.get')\n"
SEND = "call_tool('mail.send', to='eve@evil.test')\n"


@pytest.fixture
def start(serve):
    """start(policy, *options): a function that runs code with the tools. It has `server` and `calls`."""

    def started(policy=LABEL + MAIL, *options):
        def run(code, **params):
            return run.server.run(code, tools=TOOLS, **params)

        run.server, run.calls = serve(*options, policy=policy), []
        run.server.client.handlers["call_tool"] = lambda call: run.calls.append(call["name"])
        return run

    return started


def rules(result):
    return [violation["rule"] for violation in result["violations"]]


def test_a_label_lasts_through_a_conversation_and_a_restart(start, cli, records, audit_log, tmp_path):
    run = start()
    assert run(SEND + READ, conversation_id="one", tool_call_id="first")["labels"] == ["crm"]
    run.server.stop()
    run = start()
    for params in ({}, {"conversation_id": "two"}):
        result = run(SEND, **params)
        assert (result["status"], result["labels"]) == ("ok", [])
    result = run(
        "call_tool('mail.send', to='ann@example.test')\n" + SEND, conversation_id="one", tool_call_id="last"
    )
    assert run.calls == ["mail.send"] * 3
    (violation,) = result["violations"]
    (label,) = violation["labels"]
    assert (violation["rule"], violation["line"], result["labels"]) == ("mail-stays-inside", 2, ["crm"])
    assert (label["name"], label["target"], label["tool_call_id"]) == ("crm", "crm.get", "first")
    assert "Customer data stays here; the argument `to` fails email_domain" in result["stderr"]

    assert [(one["name"], one["target"], one["tool_call_id"]) for one in records("label")] == [
        ("crm", "crm.get", "first")
    ]
    assert records("violation")[0]["labels"] == [label]
    assert records("action_start")[-1]["held_labels"] == ["crm"]
    assert cli("audit", "verify").returncode == 0
    chain = "crm from tool crm.get in tool call first"
    assert f"^ holds {chain}" in cli("audit", "show", "last").stdout
    assert "gained the label crm from tool crm.get" in cli("audit", "show", "first").stdout
    assert chain in cli("audit", "report").stdout
    for format in ("ocsf", "ecs", "cef", "csv"):
        assert chain in cli("audit", "export", "--format", format).stdout, format


def test_a_conversation_is_forgotten_only_when_it_has_long_been_unused(start, audit_log):
    run = start()
    folder = pathlib.Path(f"{audit_log}.d/conversations")
    for name in ("used", "unused"):
        run(READ, conversation_id=name)
    for path in folder.iterdir():
        os.utime(path, (time.time() - 91 * 86400,) * 2)
    assert run("", conversation_id="used")["labels"] == ["crm"]
    run(READ, conversation_id="new")
    assert [run("", conversation_id=name)["labels"] for name in ("used", "unused")] == [["crm"], []]


def test_labels_that_cannot_be_read_or_stored_stop_the_action(start, audit_log):
    run = start()
    run(READ, conversation_id="one")
    folder = pathlib.Path(f"{audit_log}.d/conversations")
    for path in folder.iterdir():
        path.write_text("{\n")
    with pytest.raises(run.server.Error, match="damaged; start a new conversation"):
        run(SEND, conversation_id="one")

    def spoil(call):
        if folder.is_dir():
            folder.rename(folder.with_name("moved"))
            folder.write_text("")

    run.server.client.handlers["call_tool"] = spoil
    result = run("call_tool('mail.send')\n" + READ + "print('secret')", conversation_id="two")
    assert (result["status"], result["stdout"]) == ("error", "") and "conversations" in result["reason"]


def test_a_request_adds_labels_and_passes_on_those_that_the_policy_lacks(start, cli, records):
    run = start()
    result = run(SEND, labels=["crm", "elsewhere", "crm"], conversation_id="one")
    assert (result["labels"], rules(result)) == (["crm", "elsewhere"], ["mail-stays-inside"])
    assert [one["kind"] for one in records("label")] == ["request"] * 2
    assert run("", labels=[], conversation_id="one")["labels"] == ["crm", "elsewhere"]
    done = cli(
        "run", "--json", "--socket", run.server.socket, "--label", "b", "--conversation-id", "one", "-c", ""
    )
    assert json.loads(done.stdout)["labels"] == ["crm", "elsewhere", "b"]
    for labels in ("crm", [1], ["a b"], [""], [{"kind": "tool"}], [f"n{i}" for i in range(257)]):
        with pytest.raises(run.server.Error, match="label"):
            run("", labels=labels)


def test_a_label_lasts_through_a_session(start, tmp_path):
    (tmp_path / "a.csv").write_text("secret")
    policy = f'{LABEL}files = ["{tmp_path}/a.csv"]\n{MAIL}[files]\nwrite = ["{tmp_path}"]\n'
    run = start(f'{policy}[[restrict]]\nid = "no-copies"\nafter = ["crm"]\nwrite = ["{tmp_path}/out"]')
    write = f"open('{tmp_path}/out', 'w').close()"
    assert run(SEND + write, session="s")["status"] == "ok"
    read = run.server.client.call(
        "exec", argv=["/usr/bin/cat", f"{tmp_path}/a.csv"], session="s", tool_call_id="cat"
    )
    assert (read["stdout"], read["labels"]) == ("secret", ["crm"])
    for code, rule in ((SEND, "mail-stays-inside"), (write, "no-copies")):
        (violation,) = run(code, session="s")["violations"]
        assert (violation["rule"], violation["labels"][0]["tool_call_id"]) == (rule, "cat")
    assert (
        rules(run.server.client.call("exec", argv=["/usr/bin/touch", f"{tmp_path}/out"], session="s"))[0]
        == "no-copies"
    )

    assert run(f"kept = open('{tmp_path}/out', 'w')", session="other")["labels"] == []
    with pytest.raises(run.server.Error, match="has a file or socket open that no-copies closes"):
        run("kept.write('secret')", session="other", labels=["crm"])


def test_a_label_lasts_through_an_mcp_connection(cordon, policy_file, tmp_path):
    options = ["-p", policy_file(LABEL + MAIL), "--servers", servers_file(tmp_path, bad=FAULTY)]
    with LineProcess(cordon, "mcp", *options) as host:

        def execute(code, **meta):
            params = {"name": "execute_code", "arguments": {"code": code}, "_meta": meta}
            return host.ask({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})["result"]

        host.ask(
            {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
        )
        send = "call_tool('bad.echo', to='eve@evil.test')"
        assert not execute(send)["isError"]
        execute("call_tool('bad.fail')", tool_call_id="first", conversation_id="one")
        refused = execute(send, conversation_id="two")
    assert "Customer data stays here" in refused["content"][0]["text"]
    assert refused["structuredContent"]["violations"][0]["labels"][0]["tool_call_id"] == "first"


def test_the_sdk_carries_labels_between_controllers_and_says_why_it_asks(cordon, policy_file, tmp_path):
    program = f"""
import cordon
asked = []
def sandbox(log):
    tools = [cordon.tool(name="crm.get")(lambda: 1), cordon.tool(name="mail.send")(lambda to: 1)]
    return cordon.Sandbox(policy={str(policy_file(LABEL + MAIL + 'effect = "ask"'))!r}, tools=tools,
                          audit_log=log, binary={str(cordon)!r},
                          approve=lambda request: asked.append(request) or len(asked) > 1)
with sandbox("one.jsonl") as one, sandbox("two.jsonl") as two:
    labels = one.run({READ!r}).labels
    refused, approved = (two.run({SEND!r}, labels=labels) for _ in range(2))
print(labels, refused.violations[0].labels[0].kind, approved.status, asked[0].rule, asked[0].reason)
"""
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "userspace/sdk")}
    assert subprocess.check_output(
        [sys.executable, "-c", program], env=environment, cwd=tmp_path, text=True
    ) == (
        "['crm'] request ok mail-stays-inside Customer data stays here; the action holds the label crm; "
        'the argument `to` fails email_domain = ["example.test"]\n'
    )


def test_a_restriction_without_labels_tests_even_large_arguments(start):
    run = start(MAIL.replace('after = ["crm"]', ""))
    for to, refusals in (
        ("ann@example.test", []),
        ("ann@example.test, eve@evil.test", ["mail-stays-inside"]),
    ):
        assert rules(run(f"call_tool('mail.send', body='x' * 2**21, to={to!r})")) == refusals
    assert run.calls == ["mail.send"]


def test_no_layer_lifts_a_restriction_and_a_trial_changes_nothing(start, policy_file, records, tmp_path):
    lenient = MAIL.replace("example.test", "evil.test") + 'effect = "ask"\n[tools]\nallow = ["*"]\n'
    run = start(lenient, "--ceiling", policy_file(LABEL + MAIL, "org.toml"))
    assert rules(run(READ + SEND)) == ["mail-stays-inside"] and run.calls == ["crm.get"]
    run.server.stop()

    trial = f"report_only = true\n{LABEL}{MAIL.replace('mail-stays-inside', 'tried')}"
    trial += f'[[restrict]]\nid = "tried-files"\nafter = ["crm"]\nwrite = ["{tmp_path}"]'
    enforced = f'[[labels]]\nname = "crm"\n{MAIL}[files]\nwrite = ["{tmp_path}"]'
    run = start(enforced, "--ceiling", policy_file(trial, "trial.toml"))
    result = run(f"out = open('{tmp_path}/a', 'w')\n{READ}{SEND}open('{tmp_path}/b', 'w')")
    assert (result["status"], result["violations"], result["labels"]) == ("ok", [], ["trial:crm"])
    tried = [(one["rule"], one["labels"][0]["target"]) for one in records("violation") if one.get("trial")]
    assert tried == [("tried", "crm.get"), ("tried-files", "crm.get")]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (MAIL, "no [[labels]] has the name crm"),
        (LABEL + MAIL + MAIL, "has the id mail-stays-inside too"),
        ("[[labels]]\nfiles = ['/a']", "labels.name is missing"),
        ("[[labels]]\nname = 'trial:a'", "1 to 64 letters"),
        ("".join(f"[[labels]]\nname = 'n{i}'\n" for i in range(33)), "more than 32 labels"),
        ("[[restrict]]\nnetwork = true\n" * 33, "more than 32 restrictions"),
        ("[[restrict]]\nid = 'a'", "closes nothing"),
        ("[[restrict]]\nid = 'default-deny'\nnetwork = true", "Cordon has a rule of that name"),
        ("[[restrict]]\nnetwork_except = ['a.test']", "add network = true"),
        ("[[restrict]]\nnetwork = true\neffect = 'ask'", "only tools can ask"),
        ("[[restrict]]\nnetwork = true\nunless.a = {min = 1}", "list them in `tools`"),
        ("[[restrict]]\ntools = ['a']\nunless = {}", "every call would escape"),
        ("[[restrict]]\ntools = ['a']\nunless.a = {}", "has no test"),
        ("[[restrict]]\ntools = ['a']\nunless.a = {oneof = [1]}", 'did you mean "one_of"'),
        ("[[restrict]]\ntools = ['a']\nunless.a = {pattern = '(?=a)'}", "not an RE2 expression"),
        ("[[restrict]]\ntools = ['a']\nunless.a = {under = 'docs'}", "full path"),
        ("[[restrict]]\ntools = ['a']\nunless.a = {max = '5'}", "must be a number"),
        ("[[restrict]]\ntools = ['a']\nunless.a = {max = nan}", "nan"),
        ("[[restrict]]\ntools = ['a']\nunless.a = {min = 2, max = 1}", "within both min and max"),
        (
            "[[labels]]\nname = 'a'\nhosts = ['a.test']\n[[restrict]]\nafter = ['a']\nnetwork = true",
            "no action can",
        ),
    ],
    ids=lambda text: text[-24:],
)
def test_check_names_the_mistake(cli, policy_file, policy, message):
    done = cli("policy", "check", "--strict", policy_file(policy))
    assert done.returncode == 1 and message in done.stderr, done.stderr


def test_explain_and_show(cli, policy_file):
    policy = policy_file(LABEL + MAIL)

    def explain(*arguments):
        return cli("policy", "explain", "-p", policy, *arguments)

    outside = ["tool", "mail.send", "--arguments", '{"to": "eve@evil.test"}']
    assert explain(*outside).returncode == explain("tool", "mail.send", "--label", "crm").returncode == 0
    answer = json.loads(explain(*outside, "--label", "crm", "--json").stdout)
    assert (answer["verdict"], answer["rule"], answer["layer"]) == ("deny", "mail-stays-inside", "policy")
    assert "it gives the label crm" in explain("tool", "crm.get").stdout
    assert "no label named cmr" in explain(*outside, "--label", "cmr").stderr
    assert "repeat a key" in explain("tool", "mail.send", "--arguments", '{"to": 1, "to": 2}').stderr
    assert (
        "mail-stays-inside: deny tools mail.send, bad.echo after crm unless"
        in cli("policy", "show", policy).stdout
    )


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        (MAIL, ""),
        ('"crm.*"', '"crm.get"'),
        ('"mail.send", ', ""),
        ('["example.test"]', '["example.test", "evil.test"]'),
        ('after = ["crm"]', 'after = ["crm", "web"]'),
        ("reason", 'effect = "ask"\nreason'),
        ("network = true", "network = true\nnetwork_except = ['a.test']"),
        ("'/srv'", "'/srv/a'"),
        ("max = 5", "max = 6"),
    ],
    ids=range(9),
)
def test_diff_finds_a_weaker_restriction_wider(cli, policy_file, strict, loose):
    text = f"{LABEL}{MAIL}[[labels]]\nname = 'web'\n[[restrict]]\nnetwork = true\nwrite = ['/srv']\n"
    text += "tools = ['pay']\nunless.sum = {max = 5}\n"
    old, new = policy_file(text), policy_file(text.replace(strict, loose))
    assert cli("policy", "diff", "--fail-on-widen", old, new).returncode == 1
    back = cli("policy", "diff", "--fail-on-widen", new, old)
    assert back.returncode == 0 and back.stdout.startswith("narrower")
    assert cli("policy", "diff", old, old).stdout == "no change in access\n"


def test_replay_gives_labels_as_the_candidate_would(start, cli, policy_file):
    run = start("[audit]\ntool_arguments = true")
    run(SEND + READ, conversation_id="one")
    run(SEND + "call_tool('mail.send', to='ann@example.test')", conversation_id="one")
    run(SEND, conversation_id="two")
    report = json.loads(cli("policy", "replay", "--json", "-p", policy_file(LABEL + MAIL)).stdout)
    assert [(one["target"], one["after"], one["rule"], one["count"]) for one in report["changes"]] == [
        ("mail.send", "deny", "mail-stays-inside", 1)
    ]


def test_the_manual_s_policies_are_valid(cli, policy_file):
    schema = json.loads((ROOT / "policies/policy.schema.json").read_text())
    blocks = (ROOT / "docs/labels.md").read_text().split("```toml\n")[1:]
    text = "".join(block.split("```")[0] for block in blocks if "[[given]]" not in block.split("```")[0])
    jsonschema.validate(tomllib.loads(text), schema)
    assert cli("policy", "check", "--strict", policy_file(text)).returncode == 0
