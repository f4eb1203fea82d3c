"""`cordon mcp` between the official TypeScript clients and servers."""

import base64
import fcntl
import shutil
import subprocess

import pytest
from mcp_peers import PEERS, LineProcess, servers_file
from receivers import wait_until

PACKAGES = PEERS / "node_modules" / "@modelcontextprotocol"
# The other tools of server-everything reach the network or reveal its environment.
POLICY = '[tools]\nask = ["everything.echo"]\ndeny = ["files.write_file"]\n'
CEILING = '[tools]\nallow = ["everything.echo", "everything.get-sum", "files.*"]\n'


@pytest.fixture(scope="session", autouse=True)
def npm_packages():
    with (PEERS / "package.json").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (PEERS / "node_modules" / ".package-lock.json").exists():
            return
        if not shutil.which("npm"):
            pytest.skip("needs npm, to install the packages in tests/mcp/package.json")
        options = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options], cwd=PEERS, check=True)


def node_server(package, *arguments):
    return {"command": "node", "args": [str(PACKAGES / package / "dist" / "index.js"), *map(str, arguments)]}


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_official_client_chains_real_servers(era, cordon, tmp_path, policy_file, records):
    if (
        era == "modern"
        and int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 20
    ):
        pytest.skip("that client needs Node 20")
    data = tmp_path / "data"
    data.mkdir()
    (data / "numbers.txt").write_text("40 2")
    servers = servers_file(
        tmp_path,
        everything=node_server("server-everything", "stdio"),
        files=node_server("server-filesystem", data),
    )
    options = ["--servers", servers, "-p", policy_file(POLICY), "--ceiling", policy_file(CEILING)]
    with LineProcess("node", PEERS / "client.mjs", era, cordon, "mcp", *options) as client:
        (tool,) = client.ask("list")["tools"]
        assert "everything.get-sum" in tool["description"]
        assert "files.write_file" not in tool["description"]

        chain = f"""
a, b = map(int, call_tool("files.read_text_file", path="{data}/numbers.txt")["content"].split())
total = await call_tool("everything.get-sum", a=a, b=b)
print(call_tool("everything.echo", message="please: " + total))
for name in "everything.echo", "files.write_file":
    try:
        call_tool(name, message="now")
    except PermissionError:
        print("refused")
"""
        result = client.ask({"code": chain, "meta": {"claudecode/toolUseId": "toolu_7"}})
        assert (
            result["structuredContent"]["stdout"]
            == "Echo: please: The sum of 40 and 2 is 42.\nrefused\nrefused\n"
        )
        assert "policy.toml:4" in result["content"][0]["text"]
        assert len(records("action_start")) == 1, "an approval must not run the code again"
        assert [(call["tool"], call["status"], call["tool_call_id"]) for call in records("tool_call")] == [
            ("files.read_text_file", "ok", "toolu_7"),
            ("everything.get-sum", "ok", "toolu_7"),
            ("everything.echo", "ok", "toolu_7"),
            ("everything.echo", "denied", "toolu_7"),
            ("files.write_file", "denied", "toolu_7"),
        ]

        png = b"\x89PNG\r\n\x1a\nrest"
        drawn = client.ask({"code": f"open('a.png', 'wb').write({png}); open('b c.txt', 'w').write('words')"})
        assert base64.b64decode(drawn["content"][1]["data"]) == png
        assert drawn["content"][2]["resource"] == {
            "uri": drawn["content"][2]["resource"]["uri"].split("/output")[0] + "/output/b%20c.txt",
            "mimeType": "text/plain",
            "text": "words",
        }

        client.write({"code": "call_tool('everything.get-sum', a=1, b=1)\nwhile True: pass"})
        wait_until(lambda: len(records("tool_call")) == 6)
        assert "thrown" in client.ask("cancel")
        assert wait_until(lambda: records("action_end")[2:])[0]["status"] == "cancelled"


def test_modern_official_server_over_stdio_and_http(run, tmp_path):
    script = PEERS / "modern_server.mjs"
    with LineProcess("node", script, "http") as http:
        servers = servers_file(
            tmp_path,
            piped={"command": "node", "args": [str(script), "stdio"]},
            remote={"type": "http", "url": f"http://127.0.0.1:{http.read()}/mcp"},
        )
        code = "for name in 'piped', 'remote': print(call_tool(name + '.locate', region=' Zürich'))"
        result = run(code, "--servers", servers)
    assert result["stdout"] == "in  Zürich\n" * 2, result["stderr"]
