"""`cordon mcp` on the wire, and Cordon as a client of servers that misbehave."""

import contextlib
import json
import os
import pathlib
import pty
import subprocess
import sys

import jsonschema
import pytest
from mcp_peers import ATTEMPT, CAPABILITIES, FAULTY, MODERN, PEERS, VERSION, Host, LineProcess, servers_file
from receivers import wait_until

YES = {"action": "accept", "content": {"approve": True}}
ASK = '[tools]\nask = ["bad.slow"]\n'


@pytest.fixture
def host(cordon, tmp_path, policy_file):
    with contextlib.ExitStack() as stack:

        def start(policy="", **servers):
            options = ["-p", policy_file(policy), "--servers", servers_file(tmp_path, **servers)]
            return stack.enter_context(Host(cordon, "mcp", *options))

        yield start


@pytest.fixture
def with_faulty(run, tmp_path):
    def lines(code, server=FAULTY, **options):
        result = run(ATTEMPT + code, "--servers", servers_file(tmp_path, bad=server), **options)
        assert result["status"] == "ok", result["stderr"]
        return result["stdout"].splitlines()

    return lines


def test_messages_fit_the_published_schemas(host):
    if "CORDON_SCHEMAS" not in os.environ:
        pytest.skip("set CORDON_SCHEMAS to the folder that holds mcp/REVISION.json")

    def check(revision, name, value):
        schema = json.loads(pathlib.Path(os.environ["CORDON_SCHEMAS"], "mcp", f"{revision}.json").read_text())
        jsonschema.Draft202012Validator({**schema, "$ref": f"#/$defs/{name}"}).validate(value)

    server = host(ASK, bad=FAULTY)
    code = (
        r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n'); open('b', 'wb').write(b'\0'); open('/etc/shadow')"
    )
    check("2026-07-28", "DiscoverResult", server.request("server/discover")["result"])
    check("2026-07-28", "InputRequiredResult", server.execute("call_tool('bad.slow')")["result"])
    check(
        "2026-07-28", "UnsupportedProtocolVersionError", server.request("x", meta={**MODERN, VERSION: "3000"})
    )
    check("2025-11-25", "InitializeResult", server.initialize()["result"])
    for revision, meta in [("2026-07-28", MODERN), ("2025-11-25", None)]:
        check(revision, "ListToolsResult", server.request("tools/list", meta=meta)["result"])
        check(revision, "CallToolResult", server.execute(code, meta=meta)["result"])
    check("2025-11-25", "ElicitRequest", server.execute("call_tool('bad.slow')", meta=None))


def test_bad_requests_get_their_errors_and_the_server_goes_on(host):
    server = host()
    assert server.ask(b"{not json")["error"]["code"] == -32700
    assert server.ask(b"[" * 100_000)["error"]["code"] == -32700
    assert server.ask([server.message("tools/list")])["error"]["code"] == -32600
    assert server.request("tools/list", meta=None)["error"]["code"] == -32602
    assert server.request("tools/list", meta={VERSION: "2026-07-28"})["error"]["code"] == -32602
    assert server.request("tools/list", cursor="x")["error"]["code"] == -32602
    assert server.request("prompts/list")["error"]["code"] == -32601
    assert server.request("tools/call", name="other")["error"]["code"] == -32602
    assert server.request("tools/call", name="execute_code", arguments={"code": 1})["result"]["isError"]
    assert "2026-07-28" in server.request("x", meta={**MODERN, VERSION: "3000"})["error"]["data"]["supported"]
    assert server.initialize("2025-03-26")["result"]["protocolVersion"] == "2025-03-26"
    assert server.initialize("1999-01-01")["result"]["protocolVersion"] == "2025-11-25"
    text = server.execute("print('first', 'é' * 3_000_000, 'last')")["result"]["content"][0]["text"]
    assert (
        text.startswith("first é") and "é last\n" in text and "bytes left out" in text and len(text) < 200_000
    )


def test_the_hosts_own_ids_reach_the_log(host, records):
    server = host()
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    for meta in [
        {"claudecode/toolUseId": "a", "traceparent": trace, "threadId": "first"},
        {"callId": "b", "threadId": "thread"},
        {"vscode.requestId": "c", "vscode.conversationId": "chat", "traceparent": "nonsense"},
    ]:
        assert not server.execute("pass", meta={**MODERN, **meta})["result"]["isError"]
    starts = records("action_start")
    assert [start["tool_call_id"] for start in starts] == ["a", "b", "c"]
    assert [start["claimed"].get("conversation_id") for start in starts] == ["first", "thread", "chat"]
    assert "0af7651916cd43dd8448eb211c80319c" in json.dumps(starts[0])


def test_a_parked_action_resumes_once_and_only_for_its_own_code(host, records):
    server = host(ASK, bad=FAULTY)
    code = "call_tool('bad.echo')\nprint(call_tool('bad.slow', to='ann\\x1b[2J', body='x' * 9000, cc='eve'))"
    parked = server.execute(code)["result"]
    ((key, question),) = parked["inputRequests"].items()
    assert 'cc = "eve"' in question["params"]["message"] and "\x1b" not in question["params"]["message"]
    again = {"requestState": parked["requestState"], "inputResponses": {key: YES}}

    assert "error" in server.execute(code + "\n", **again)
    assert "error" in server.execute(code, **{**again, "requestState": "guess"})
    assert "error" in server.execute(code, inputResponses={key: YES})
    assert "'cc': 'eve'" in server.execute(code, **again)["result"]["structuredContent"]["stdout"]
    assert "not run again" in server.execute(code, **again)["error"]["message"]
    assert [(call["tool"], call.get("approval")) for call in records("tool_call")] == [
        ("bad.echo", None),
        ("bad.slow", "approved"),
    ]


def test_only_an_explicit_yes_approves(host):
    server = host(ASK, bad=FAULTY)
    code = "call_tool('bad.slow')"
    for answer in [
        {"action": "accept"},
        {**YES, "action": "cancel"},
        {**YES, "content": {"approve": "no"}},
        None,
    ]:
        parked = server.execute(code)["result"]
        responses = dict.fromkeys(parked["inputRequests"], answer)
        result = server.execute(code, requestState=parked["requestState"], inputResponses=responses)["result"]
        assert result["structuredContent"]["tool_calls"][0]["status"] == "denied"
    unasked = server.execute(code, meta={**MODERN, CAPABILITIES: {}})["result"]
    assert unasked["isError"] and "nobody to ask" in unasked["content"][0]["text"]


def test_cancelling_reaches_the_tool_and_gets_no_answer(host, records):
    server = host(bad=FAULTY)
    code = "import asyncio\nawait asyncio.gather(call_tool('bad.hang'), call_tool('bad.slow'))"
    message = server.message("tools/call", name="execute_code", arguments={"code": code})
    server.request("tools/list")
    server.write(message)
    wait_until(lambda: records("tool_call"))
    server.write(
        {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
    )
    assert wait_until(lambda: records("action_end"))[0]["status"] == "cancelled"
    assert (
        server.execute("print(call_tool('bad.cancelled'))")["result"]["content"][0]["text"]
        == "{'count': 1}\n"
    )


def test_piped_requests_are_answered_before_exit(cli):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": MODERN}}
    done = cli("mcp", input=json.dumps(request))
    assert done.returncode == 0
    assert "1000 tool calls" in json.loads(done.stdout)["result"]["tools"][0]["description"]


def test_a_faulty_tool_fails_its_own_call_alone(with_faulty):
    code = """
import asyncio
for name in "garble", "fail", "noise":
    print(*await asyncio.gather(call_tool("bad.slow", n=1), asyncio.to_thread(attempt, "bad." + name)))
print(attempt("bad.flood"))
print(attempt("bad.crash"))
value = "é\\n" * 3_500_000
print(call_tool("bad.echo", value=value, n=2**80 + 1) == {"value": value, "n": 2**80 + 1})
"""
    garbled, failed, noisy, flooded, crashed, intact = with_faulty(code)
    assert garbled.startswith("{'n': 1} bad.garble failed") and "not valid JSON" in garbled
    assert failed == "{'n': 1} bad.fail failed: no such row"
    assert noisy == "{'n': 1} {}"
    assert "larger than" in flooded
    assert "exited with code 7" in crashed
    assert intact == "True"


def test_a_long_answer_outlives_its_server(with_faulty):
    assert with_faulty("print(len(call_tool('bad.farewell')['rows']))") == ["500000"]


@pytest.mark.parametrize("mode", ["silent", "fragile"])
def test_a_legacy_server_that_dislikes_the_probe_still_works(with_faulty, mode):
    assert with_faulty("print(attempt('bad.echo', a=1))", {**FAULTY, "args": [*FAULTY["args"], mode]}) == [
        "{'a': 1}"
    ]


def test_a_legacy_http_server_with_sessions(with_faulty, monkeypatch):
    monkeypatch.setenv("FAULTY_TOKEN", "sesame")
    with LineProcess(sys.executable, PEERS / "faulty_server.py", "http") as http:
        server = {
            "url": f"http://127.0.0.1:{http.read()}/",
            "headers": {"Authorization": "Bearer ${FAULTY_TOKEN}"},
        }
        code = "for name in 'garble', 'hang', 'forget', 'echo', 'crash': print(attempt('bad.' + name, a=1))"
        garbled, hung, _, renewed, crashed = with_faulty(
            code, server, policy='[limits]\ntool_call_timeout = "1s"'
        )
    assert "not valid JSON" in garbled
    assert "timed out" in hung
    assert renewed == "{'a': 1}"
    assert crashed.startswith("bad.crash failed")


def test_a_server_gets_only_the_variables_that_it_is_given(with_faulty, monkeypatch):
    monkeypatch.setenv("OTHER_TOKEN", "secret")
    code = "seen = call_tool('bad.variable'); print(seen['MINE'], 'OTHER_TOKEN' in seen)"
    assert with_faulty(code, {**FAULTY, "env": {"MINE": "${UNSET_NAME:-given}"}}) == ["given False"]


def test_a_command_is_found_in_the_servers_own_path(with_faulty, tmp_path):
    (tmp_path / "launcher").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"')
    (tmp_path / "launcher").chmod(0o755)
    server = {**FAULTY, "command": "launcher", "env": {"PATH": f"/no/such:{tmp_path}"}}
    assert with_faulty("print(attempt('bad.echo', a=1))", server) == ["{'a': 1}"]


def test_a_server_that_cannot_start_leaves_the_others(host):
    (tool,) = host(bad=FAULTY, gone={"command": "/no/such/server"}).request("tools/list")["result"]["tools"]
    assert "- bad.forget()" in tool["description"]
    assert "Unavailable server gone: cannot start /no/such/server" in tool["description"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\r\n  /* mine\r\n */ "mcpServers" {}}', "line 3, column 18"),
        ('```json\n{"mcpServers": {}}\n```', "Markdown fence"),
        ('{"mcpservers": {}}', 'no "mcpServers" or "servers"'),
        ("{\u201cmcpServers\u201d: {}}", "curly quote"),
    ],
)
def test_a_pasted_servers_file_names_its_slip(cli, tmp_path, text, cause):
    (tmp_path / "servers.json").write_text(text, encoding="utf-8-sig")
    done = cli("mcp", "--servers", tmp_path / "servers.json")
    assert done.returncode == 125 and cause in done.stderr


def test_approval_at_a_terminal(cordon, tmp_path, policy_file):
    code = ATTEMPT + "print(attempt('bad.slow', n=1)); print(attempt('bad.slow', n=2))"
    command = [
        cordon,
        "run",
        "--servers",
        servers_file(tmp_path, bad=FAULTY),
        "-p",
        policy_file(ASK),
        "-c",
        code,
    ]
    ours, theirs = pty.openpty()
    with subprocess.Popen(["setsid", "--ctty", *command], stdin=theirs, stdout=subprocess.PIPE) as process:
        os.close(theirs)
        for shown, answer in [(b"n = 1", b"y\n"), (b"n = 2", b"\n")]:
            question = b""
            while not question.endswith(b"[y/N] "):
                question += os.read(ours, 4096)
            assert shown in question
            os.write(ours, answer)
        approved, refused = process.stdout.read().splitlines()
    os.close(ours)
    assert approved == b"{'n': 1}"
    assert b"approval, which was not given" in refused


def test_tools_and_approvals_pass_through_a_running_controller(cordon, serve, tmp_path):
    options = ["--socket", serve(policy=ASK).socket, "--servers", servers_file(tmp_path, bad=FAULTY)]
    with Host(cordon, "mcp", *options) as server:
        server.initialize()
        assert "1000 tool calls" in server.request("tools/list")["result"]["tools"][0]["description"]
        question = server.execute("print(call_tool('bad.slow', n=1))", meta=None)
        reply = server.ask({"jsonrpc": "2.0", "id": question["id"], "result": YES})
        assert reply["result"]["content"][0]["text"] == "{'n': 1}\n"


def test_a_file_too_large_to_attach_is_reported(host):
    result = host().execute("open('/output/big.bin', 'wb').write(bytes(5 << 20))")["result"]
    assert result["structuredContent"]["files_truncated"]
    assert "a limit left out" in result["content"][0]["text"]
