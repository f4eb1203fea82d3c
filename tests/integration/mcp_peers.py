"""What the MCP tests share."""

import itertools
import json
import pathlib
import subprocess
import sys

PEERS = pathlib.Path(__file__).resolve().parent.parent / "mcp"
FAULTY = {"command": sys.executable, "args": [str(PEERS / "faulty_server.py")]}
LISTED = {"command": sys.executable, "args": [str(PEERS / "listed_server.py")]}
VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
MODERN = {VERSION: "2026-07-28", CAPABILITIES: {"elicitation": {}}}
ATTEMPT = """
def attempt(name, **arguments):
    try:
        return call_tool(name, **arguments)
    except (ToolError, PermissionError) as error:
        return str(error)
"""


class LineProcess:
    """A child that speaks JSON, one value a line."""

    def __init__(self, *command):
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def write(self, value):
        self.process.stdin.write((value if isinstance(value, bytes) else json.dumps(value).encode()) + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, value):
        self.write(value)
        return self.read()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        self.process.communicate()


class Host(LineProcess):
    ids = itertools.count(1)

    def message(self, method, meta=MODERN, **params):
        params = {**params, "_meta": meta} if meta else params
        return {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}

    def request(self, method, **params):
        return self.ask(self.message(method, **params))

    def execute(self, code, **params):
        return self.request("tools/call", name="execute_code", arguments={"code": code}, **params)

    def initialize(self, version="2025-11-25"):
        info = {"name": "test", "version": "1"}
        capabilities = {"elicitation": {}}
        return self.request(
            "initialize", meta=None, protocolVersion=version, capabilities=capabilities, clientInfo=info
        )


def listing(tools, **page):
    return {**LISTED, "env": {"TOOLS": json.dumps({"tools": tools, **page})}}


def servers_file(folder, **servers):
    path = folder / "servers.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path
