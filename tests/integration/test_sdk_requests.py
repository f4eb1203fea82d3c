"""Both SDKs: streaming, the text for a model, HTTPS and carried labels."""

import asyncio
import json
import os
import random
import shutil
import ssl
import subprocess
import threading

import cordon as sdk
import jsonschema
import pytest
from conftest import ROOT
from mcp_peers import Host
from receivers import wait_until
from test_remote import TOKEN, Remote
from web_servers import make_certificate

POLICY = """version = 1
[files]
read = ["/etc/debian_version"]
[exec]
allow = ["/usr/bin/echo"]
[tools]
ask = ["pay"]
[[labels]]
name = "private"
files = ["/etc/debian_version"]
[[restrict]]
id = "keep-in"
after = ["private"]
tools = ["send"]
"""
READ = "open('/etc/debian_version').read()"
ENDLESS = "import time; print('begun', flush=True); time.sleep(600)"


@pytest.fixture
def remote(tmp_path, serve):
    remote = Remote(tmp_path, serve)
    (tmp_path / "reader.toml").write_text(POLICY)
    remote.start(size="16MiB", more='[profiles.default]\npolicies = ["reader.toml"]\neveryone = true')
    tls = ssl.create_default_context(cafile=remote.authority)
    remote.https = {"url": f"https://localhost:{remote.port}", "token": TOKEN, "tls": tls}
    remote.local = {"socket": remote.server.socket}
    return remote


def one() -> int:
    """Gives one."""
    return 1


def test_output_streams_and_is_whole_in_the_result(remote, records):
    pieces = [b"\xc3", b"\xa9", b"\xf0\x9f", b"\x98\x80", b"\xff", b"a\n", b"\xe2\x80\xa8", b"\r"]
    written = [*random.Random(1).choices(pieces, k=200), b"\xc3"]
    code = f"import os\nfor piece in {written}: os.write(1, piece)\nos.write(2, b'oh')"
    in_session = {"session": "s", "tools": [one]}

    def cancelled():
        return sum(record["status"] == "cancelled" for record in records("action_end"))

    def give_up(_):
        raise ZeroDivisionError

    async def under_asyncio(way, options):
        heard, begun = [], asyncio.Event()

        async def hear(text):
            heard.append(text)

        async with sdk.AsyncSandbox(**way) as box:
            result = await box.run(code, on_stdout=hear, **options)
            assert "".join(heard) == result.stdout != ""
            endless = asyncio.create_task(box.run(ENDLESS, on_stdout=lambda _: begun.set(), **options))
            await begun.wait()
            before = cancelled()
            endless.cancel()
            await asyncio.to_thread(wait_until, lambda: cancelled() > before)

    for way, options in [(remote.local, {}), (remote.local, in_session), (remote.https, {})]:
        with sdk.Sandbox(**way) as box:
            box.run("pass", **options)
            plain, heard = box.run(code, narrate=True, **options), []
            streamed = box.run(
                code,
                narrate=True,
                on_stdout=lambda text, to=heard: to.append((threading.get_ident(), text)),
                **options,
            )
            assert {thread for thread, _ in heard} == {threading.get_ident()}
            assert "".join(text for _, text in heard) == streamed.stdout
            for member in ("stdout", "stdout_base64", "stderr", "narration"):
                assert streamed.raw[member] == plain.raw[member]
            before = cancelled()
            with pytest.raises(ZeroDivisionError):
                box.run(ENDLESS, on_stdout=give_up, **options)
            wait_until(lambda before=before: cancelled() > before)
        asyncio.run(under_asyncio(way, options))


def test_a_model_reads_what_it_would_over_mcp(cordon, remote):
    code = "print('x' * 100_000); display([1]); open('a.bin', 'w').write('a'); open('/etc/shells')"
    with Host(cordon, "mcp", "-p", remote.folder / "reader.toml") as host:
        (listed,) = host.request("tools/list")["result"]["tools"]
        told = host.execute(code)["result"]["content"][0]["text"]
    assert "[refused by the policy]" in told and len(told) < 30_000
    with sdk.Sandbox(**remote.https) as box:
        result = box.run(code, narrate=True, notebook=True)
        assert (result.narration, len(result.stdout), result.files[0].content) == (told, 100_001, b"a")
        assert box.run("pass").narration is None
        described = box.describe_tool(notebook=True)
        assert described == sdk.ToolDescription(listed["name"], listed["description"], listed["inputSchema"])
        assert "notebook" not in box.describe_tool().description
        assert "one session" in box.session().describe_tool().description
    with sdk.Sandbox(**remote.local, tools=[one]) as box:
        text = box.describe_tool(input=remote.folder, profile="reader").description
        assert (
            "one() -> integer" in text
            and "Gives one" in text
            and "/input" in text
            and "debian_version" in text
        )
        assert "bash" in box.describe_tool(language="bash").description.lower()


def test_over_https(remote, records):
    content = random.Random(2).randbytes(5 << 20)
    with sdk.Sandbox(**remote.https) as box:
        assert box.exec(["echo", "hi"], tool_call_id="call_1").stdout == "hi\n"
        assert box.run("import sys; print(sys.stdin.buffer.read())", stdin=b"\xff").stdout == "b'\\xff'\n"
        assert "timeout" in box.run("while True: pass", timeout=0.05).reason
        with box.session() as session:
            for path, written in [("/tmp/a b?#%/\u00e9", content), ("/tmp/empty", b"")]:
                session.put(path, written)
                assert session.get(path) == written
            session.run("x = 6")
            assert session.run("x * 7").text == "42"
            for path, cause in [("/tmp/missing", "No such file"), ("relative", "absolute")]:
                with pytest.raises(sdk.CordonError, match=cause):
                    session.get(path)
        assert remote.call(None, "/v1/sessions")[1] == {"sessions": []}
        for options, cause in [
            ({"tools": [one]}, "socket API"),
            ({"input": "/usr", "on_stdout": print}, "host paths"),
            ({"stdin": "x" * (17 << 20)}, "413"),
        ]:
            with pytest.raises(sdk.CordonError, match=cause):
                box.run("pass", **options)
    assert (records("action_start")[0]["tool_call_id"], records("action_start")[0]["principal"]) == (
        "call_1",
        "by-token",
    )

    for change, cause in [
        ({"token": "x" * 16}, "bearer token"),
        ({"tls": None}, "CERTIFICATE_VERIFY_FAILED"),
    ]:
        with pytest.raises(sdk.CordonError, match=cause):
            sdk.Sandbox(**remote.https | change).run("pass")
    for change in [
        {"url": f"http://localhost:{remote.port}"},
        {"policy": "p.toml"},
        {"url": None},
        {"token": "a\nb"},
    ]:
        with pytest.raises(ValueError):
            sdk.Sandbox(**remote.https | change)
    worker = make_certificate(remote.folder, "worker", issuer=remote.authority)
    remote.https["tls"].load_cert_chain(worker, worker.with_suffix(".key"))
    assert sdk.Sandbox(**remote.https | {"token": None}).run("pass").ok
    assert records("action_start")[-1]["principal"] == "by-certificate"

    description = remote.call(None, "/v1/openapi.json")[1]
    action = {"code": "print(1)", "stream": True, "narrate": True}
    lines = map(json.loads, remote.call(action)[1].splitlines())
    for value, schema in [
        (action, "Action"),
        (remote.call({}, "/v1/tool")[1], "Tool"),
        *((line, "Line") for line in lines),
    ]:
        jsonschema.validate(value, {**description, "$ref": f"#/components/schemas/{schema}"})


def test_labels_follow_a_conversation_and_a_session_to_another_controller(serve, tmp_path):
    first, second = (serve("--audit-log", tmp_path / name / "audit.jsonl", policy=POLICY) for name in "ab")
    link = first.folder.with_suffix(".sock")
    link.symlink_to(first.socket)
    send = "call_tool('send')"
    try:
        with sdk.Sandbox(socket=link, tools=[sdk.Tool(one, name="send")]) as box, box.session() as session:
            read = box.run(READ, conversation_id="c", tool_call_id="call_1")
            assert session.run(READ).labels == ["private"]
            first.stop()
            link.unlink()
            link.symlink_to(second.socket)
            (refusal,) = box.run(send, conversation_id="c").violations
            assert (refusal.rule, refusal.labels[0].tool_call_id) == ("keep-in", "call_1")
            anew = session.run(send)
            assert (anew.session.new, anew.violations[0].rule) == (True, "keep-in")
            assert box.run(send, conversation_id="another").ok and box.run(send).ok
            assert box.run(send, labels=read.label_sources).violations[0].labels == read.label_sources
    finally:
        link.unlink()


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm, to build the TypeScript SDK")
def test_typescript(cordon, remote, audit_log):
    subprocess.run([ROOT / "tools" / "build-typescript"], check=True)
    controller = {"url": remote.https["url"], "token": TOKEN, "ca": remote.authority, "log": audit_log}
    controller |= {"socket": remote.server.socket, "policy": remote.folder / "reader.toml"}
    environment = {**os.environ, "CORDON_BINARY": cordon, "CONTROLLER": json.dumps(controller, default=str)}
    tests = ROOT / "userspace" / "sdk" / "typescript" / "test" / "sandbox.test.mjs"
    subprocess.run(["node", tests], env=environment, check=True, timeout=600)
