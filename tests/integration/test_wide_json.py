"""JSON of many tiny values costs the controller little, whoever sends it."""

import pathlib
import re
import sys

import pytest
from mcp_peers import LineProcess, servers_file
from test_remote import Remote

REFUSAL = "holds more than"
MOST_MIB = 350

WIDE_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "server/discover": '{"supportedVersions": ["2026-07-28"]}',
        "tools/list": '{"tools": [{"name": "wide"}]}',
    }.get(request["method"]) or '{"content": [%s0]}' % ("{}," * 10_000_000)
    print('{"jsonrpc": "2.0", "id": %d, "result": %s}' % (request["id"], result), flush=True)
"""


@pytest.fixture(scope="module")
def wide_request():
    return b'{"jsonrpc":"2.0","id":1,"method":"run","params":{"argv":[%b0]}}' % (b"{}," * 10_000_000)


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", pathlib.Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10


def test_on_the_socket(serve, wide_request):
    server = serve()
    server.client.socket.sendall(wide_request + b"\n")
    reply = server.client.read()
    assert peak_mib(server.process) < MOST_MIB
    assert reply["id"] == 1 and REFUSAL in reply["error"]["message"]
    assert server.run("print(1)")["stdout"] == "1\n"


@pytest.mark.parametrize("path", ["/v1/actions", "/mcp"])
def test_over_http(serve, tmp_path, wide_request, path):
    remote = Remote(tmp_path, serve).start(size="64MiB")
    status, reply = remote.call(wide_request, path)
    assert peak_mib(remote.server.process) < MOST_MIB
    assert status == 400 and REFUSAL in reply["error"]["message"]


def test_from_an_mcp_host_and_an_mcp_server(cordon, tmp_path, wide_request):
    servers = servers_file(tmp_path, far={"command": sys.executable, "args": ["-c", WIDE_SERVER]})
    with LineProcess(cordon, "mcp", "--servers", servers) as host:
        refusal = host.ask(wide_request)
        assert peak_mib(host.process) < MOST_MIB
        assert REFUSAL in refusal["error"]["message"]

        request = {"jsonrpc": "2.0", "id": 2}
        host.ask({**request, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}})
        call = {"name": "execute_code", "arguments": {"code": "call_tool('far.wide')"}}
        reply = host.ask({**request, "method": "tools/call", "params": call})
        assert peak_mib(host.process) < MOST_MIB
        assert REFUSAL in reply["result"]["content"][0]["text"]


def test_from_a_guest(serve):
    server = serve()
    server.client.handlers["call_tool"] = lambda call: len(call["arguments"]["rows"])
    code = "print(call_tool('count', rows=[{}] * 1_500_000)); call_tool('count', rows=[{}] * 10_000_000)"
    result = server.run(code, tools=[{"name": "count"}])
    assert peak_mib(server.process) < MOST_MIB
    assert result["stdout"] == "1500000\n" and REFUSAL in result["stderr"]
