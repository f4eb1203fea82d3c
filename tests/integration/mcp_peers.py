"""What the MCP tests share."""

import json
import pathlib
import subprocess
import sys

PEERS = pathlib.Path(__file__).resolve().parent.parent / "mcp"
FAULTY = {"command": sys.executable, "args": [str(PEERS / "faulty_server.py")]}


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


def servers_file(folder, **servers):
    path = folder / "servers.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path
