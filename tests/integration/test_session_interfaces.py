"""Sessions as users reach them: the CLI, MCP, the SDK and HTTP, and what operators see of them."""

import asyncio
import concurrent.futures
import json
import random
import threading
import urllib.request

import cordon as sdk
import jsonschema
import pytest
from mcp_peers import FAULTY, LineProcess, servers_file
from receivers import free_port, wait_until
from test_remote import TOKEN, Remote, behind_nginx, modern
from web_servers import make_certificate

# More than one part, and no text.
LARGE = random.Random(1).randbytes((4 << 20) + 4321)
LATE_CALL = """
import threading
go, answers = threading.Event(), []
late = threading.Thread(target=lambda: go.wait() and answers.append(call_tool({!r}, n=1)))
late.start()
"""


@pytest.fixture
def sandbox(cordon):
    with sdk.Sandbox(binary=cordon) as sandbox:
        yield sandbox


def test_the_command_line(serve, cli):
    server = serve()
    socket = ("--socket", server.socket)
    here = (*socket, "--session", "a")
    assert cli("run", *here, "-c", "x = 6; open('/tmp/f', 'w').write('kept');").stdout == ""
    assert cli("run", *here, "-c", "x * 7").stdout == "42\n"
    assert cli("run", *here, "--no-notebook", "-c", "x * 7").stdout == ""
    assert cli("exec", *here, "--", "cat", "/tmp/f").stdout == "kept"
    cli("run", *here, "--language", "bash", "-c", "cd /tmp; export A=1")
    assert cli("run", *here, "--language", "bash", "-c", "echo $PWD $A").stdout == "/tmp 1\n"

    (listed,) = json.loads(cli("session", "list", *socket, "--json").stdout)["sessions"]
    assert (listed["name"], listed["actions"], listed["running"]) == ("a", 6, 0)
    assert (
        listed["id"] in cli("session", "list", *socket).stdout and listed["id"] in cli("ps", *socket).stdout
    )
    assert [cli("session", "close", "a", *socket).returncode for _ in range(2)] == [0, 1]
    after = cli("run", *here, "-c", "x")
    assert "NameError" in after.stderr and "this is a new session" in after.stderr

    wait_until(lambda: "ended session a" in cli("audit", "show", listed["id"]).stdout)
    shown = json.loads(cli("audit", "show", listed["id"], "--json").stdout)
    assert [record["type"] for record in shown["session"]] == ["session_start", "session_end"]
    assert len(shown["actions"]) == 6
    assert f"session    {listed['id']}" in cli("audit", "show", shown["actions"][0]["action_id"]).stdout

    for arguments, message in [
        (("--session", "a"), "--session needs a controller"),
        (("--language", "cobol"), "the languages are: python"),
    ]:
        refused = cli("run", *arguments, "-c", "1")
        assert refused.returncode == 125 and message in refused.stderr


def test_files_move_by_the_command_line_under_the_policy(serve, cli, records, tmp_path):
    server = serve(policy='limits.output = "3MiB"')

    def session(verb, *arguments, **options):
        return cli("session", verb, "--socket", server.socket, "a", *arguments, cwd=tmp_path, **options)

    (tmp_path / "data é.bin").write_bytes(LARGE)
    assert session("put", "data é.bin", "/tmp/new/").returncode == 0
    assert session("put", "-", "note", input="").returncode == 0
    result = server.run("import os; os.path.getsize('/tmp/new/data é.bin'), os.listdir()", session="a")
    assert result["results"] == [{"text/plain": f"({len(LARGE)}, ['note'])"}]
    assert result["session"]["new"] and result["files"] == []
    assert session("get", "/tmp/new/data é.bin", "copy").returncode == 0
    assert session("get", "note", "-").stdout == ""

    for arguments, message in [
        (("get", "absent", "copy"), "cannot read absent: No such file"),
        (("get", "/tmp", "copy"), "Not a regular file"),
        (("get", "/etc/shells", "copy"), "Permission denied"),
        (("put", "copy", "/usr/escaped"), "cannot write /usr/escaped: Permission denied"),
    ]:
        refused = session(*arguments)
        assert refused.returncode == 125 and message in refused.stderr
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert "/etc/shells" in [record["target"] for record in records("violation")]
    with pytest.raises(server.Error, match="the file has 0 bytes"):
        server.client.call("put_file", session="a", path="note", offset=5, content="")


def test_metrics_count_sessions(serve, tmp_path):
    port = free_port()
    (tmp_path / "cordon.toml").write_text(f'[metrics]\nlisten = "127.0.0.1:{port}"')
    serve("--config", tmp_path / "cordon.toml").run("1", session="a")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        lines = response.read().decode().splitlines()
    assert {"cordon_sessions 1", 'cordon_audit_records_total{type="session_start"} 1'} <= set(lines)


@pytest.mark.parametrize("through_socket", [False, True])
def test_mcp_says_when_state_is_gone(cordon, serve, tmp_path, through_socket):
    options = ["--servers", servers_file(tmp_path, bad=FAULTY)]
    options += ["--socket", serve().socket] if through_socket else []
    with LineProcess(cordon, "mcp", "--session", "a", *options) as server:

        def ask(method, **params):
            return server.ask({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})["result"]

        def execute(code):
            return ask("tools/call", name="execute_code", arguments={"code": code})["content"][0]["text"]

        ask("initialize", protocolVersion="2025-11-25")
        description = ask("tools/list")["tools"][0]["description"]
        assert "shares one session" in description and "Nothing lasts" not in description
        assert "started a new session" in execute(LATE_CALL.format("bad.slow"))
        assert execute("go.set(); late.join(); answers") == "[{'n': 1}]\n"
        assert "still in /output" in execute("open('big', 'wb').write(bytes(5 << 20));")
        assert "private files and processes are gone" in execute("import os; os._exit(1)")
        after = execute("answers")
        assert "NameError" in after and "The last session ended" in after and "started a new session" in after


def test_an_analysis_loads_its_file_once(sandbox, tmp_path):
    (tmp_path / "sales.csv").write_text("region,amount\n" + "north,1\nsouth,2\n" * 50_000)
    with sandbox.session(input=tmp_path) as session:
        first = session.run("import pandas as pd\nsales = pd.read_csv('/input/sales.csv')")
        (tmp_path / "sales.csv").unlink()
        assert session.run("sales.shape").text == "(100000, 2)"
        assert "<table" in session.run("sales.head()").results[0]["text/html"]
        assert (
            session.run("totals = sales.groupby('region').amount.sum(); int(totals.south)").text == "100000"
        )
        last = session.run("totals.to_csv('totals.csv')")
        assert [file.content for file in last.files] == [b"region,amount\nnorth,50000\nsouth,100000\n"]
    assert first.session.new and not last.session.new and first.session.id == last.session.id


def test_earlier_actions_keep_their_source(sandbox):
    with sandbox.session() as session:
        session.run("x = 1")
        session.run("class Point:\n    x = 1\n\ndef fail():\n    return 1 / 0")
        session.run("import inspect")
        assert 'File "<action 2>", line 5, in fail\n    return 1 / 0' in session.run("\nfail()").stderr
        printed = session.run("print(inspect.getsource(Point), inspect.getsource(fail), sep='', end='')")
        assert printed.stdout == "class Point:\n    x = 1\ndef fail():\n    return 1 / 0\n"


def test_the_sdk_moves_files_and_fetches_what_is_too_large_to_return(cordon, policy_file):
    policy = policy_file('limits.output = "1MiB"')
    with sdk.Sandbox(binary=cordon, policy=policy) as sandbox:
        with sandbox.session() as session:
            session.put("/tmp/in.bin", LARGE)
            copied = session.exec(["cp", "/tmp/in.bin", "/output/out.bin"])
            assert copied.ok and [(file.size, file.content) for file in copied.files] == [(len(LARGE), None)]
            assert session.get(copied.files[0].path) == LARGE
            with pytest.raises(sdk.CordonError, match="No such file"):
                session.get("absent")
        with pytest.raises(sdk.CordonError, match="closed"):
            session.run("1")
        assert sandbox.run("1", session=session.name).session.new


def test_background_work_calls_the_tools_of_its_own_action(sandbox):
    called = threading.Event()

    def mine(n: int) -> str:
        called.set()
        return "first"

    with sandbox.session() as session:
        assert session.run(LATE_CALL.format("mine"), tools=[mine]).ok
        other = sdk.tool(name="mine")(lambda n: "second")
        result = session.run("go.set(); late.join(); answers, call_tool('mine', n=1)", tools=[other])
        assert result.text == "(['first'], 'second')"
        called.clear()
        session.run("threading.Timer(0.2, call_tool, ['mine'], {'n': 1}).start()", tools=[mine])
        assert called.wait(60)


def test_an_async_session_survives_a_cancel(cordon):
    async def main():
        started = asyncio.Event()

        async def start() -> None:
            started.set()

        async with sdk.AsyncSandbox(binary=cordon) as sandbox, sandbox.session(tools=[start]) as session:
            await session.put("a.txt", "é")
            running = asyncio.create_task(
                session.run("x = 1; call_tool('start'); import time; time.sleep(600)")
            )
            await started.wait()
            running.cancel()
            assert (await session.run("x")).text == "1"
            assert (
                (await session.exec(["cat", "a.txt"])).stdout == (await session.get("a.txt")).decode() == "é"
            )

    asyncio.run(main())


def fetch(remote, method, path, body=None):
    connection = remote.connect()
    connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}"})
    response = connection.getresponse()
    return response.status, response.read()


def test_http(tmp_path, serve):
    remote = Remote(tmp_path, serve).start(size="3MiB")
    description = remote.call(None, "/v1/openapi.json")[1]

    def check(value, schema):
        jsonschema.validate(value, {**description, "$ref": f"#/components/schemas/{schema}"})

    action = {"code": "x = 42", "session": "a", "language": "python", "notebook": True}
    check(action, "Action")
    assert remote.call(action)[1]["session"]["new"]
    result = remote.call({"code": "x"}, "/v1/sessions/a/actions")[1]
    check(result, "Result")
    assert result["results"] == [{"text/plain": "42"}]
    call = {
        **modern("tools/call", name="execute_code", arguments={"code": "x"}),
        "path": "/v1/sessions/a/mcp",
    }
    assert remote.call(**call)[1]["result"]["content"][0]["text"] == "42\n"

    file = "/v1/sessions/a/files/tmp/a%20b.bin"
    assert fetch(remote, "PUT", file, LARGE[: 2 << 20])[0] == 204
    assert fetch(remote, "PUT", f"{file}?offset={2 << 20}", LARGE[2 << 20 :])[0] == 204
    assert fetch(remote, "GET", file) == (200, LARGE)
    assert fetch(remote, "GET", f"{file}?offset={len(LARGE)}") == (200, b"")
    for method, path, status in [
        ("GET", file + "x", 404),
        ("GET", "/v1/sessions/a/files/etc/shells", 403),
        ("GET", file + "?offset=-1", 400),
        ("GET", file + "%00", 400),
        ("GET", file + "%", 404),
        ("POST", file, 405),
        ("DELETE", "/v1/sessions/b", 404),
    ]:
        assert fetch(remote, method, path)[0] == status, path
    assert remote.call(action, "/v1/sessions/b/actions")[0] == 400

    other = {"token": None, "certificate": make_certificate(remote.folder, "worker", issuer=remote.authority)}
    assert remote.call(None, "/v1/sessions", **other)[1] == {"sessions": []}
    assert remote.call(None, file, **other)[0] == 404
    listed = remote.call(None, "/v1/sessions")[1]
    check(listed, "Sessions")
    assert [session["id"] for session in listed["sessions"]] == [result["session"]["id"]]
    assert fetch(remote, "DELETE", "/v1/sessions/a")[0] == 204
    assert remote.call({"code": "x"}, "/v1/sessions/a/actions")[1]["session"]["new"]


def test_nginx_keeps_each_session_on_its_controller(tmp_path, serve):
    remote = Remote(tmp_path, serve)

    def count(name):
        code = "n = globals().get('n', 0) + 1; n"
        status, result = remote.call({"code": code}, f"/v1/sessions/{name}/actions")
        return int(result["results"][0]["text/plain"]) if status == 200 else None

    def held(server):
        return {session["name"] for session in server.client.call("ps")["sessions"]}

    with behind_nginx(remote) as (servers, _), concurrent.futures.ThreadPoolExecutor(4) as pool:
        names = []
        while len(names) < 4 or not all(map(held, servers)):
            assert len(names) < 40
            names.append(f"s{len(names)}")
            assert count(names[-1]) == 1
        for turn in (2, 3):
            assert list(pool.map(count, names)) == [turn] * len(names)
        lost, kept = map(held, servers)
        for name in (min(lost), min(kept)):
            assert fetch(remote, "PUT", f"/v1/sessions/{name}/files/tmp/a", name)[0] == 204
            assert fetch(remote, "GET", f"/v1/sessions/{name}/files/tmp/a") == (200, name.encode())
        servers[0].process.terminate()
        assert servers[0].process.wait(60) == 0
        assert [count(name) for name in names] == [4 if name in kept else None for name in names]
        assert held(servers[1]) == kept
