"""Fixtures that drive the real binary: `cordon`, `cli`, `run` and `serve`."""

import contextlib
import itertools
import json
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile

import pytest
from network_world import World

ROOT = pathlib.Path(__file__).resolve().parent.parent
# The rig emulates its processor, so nothing here may assume speed.
PATIENCE = 300
ASK = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendall(sys.argv[2].encode() + b'\\n')
print(connection.makefile().readline())
"""


def pytest_addoption(parser):
    parser.addoption("--reloads", type=int, default=30, help="how often the reload test changes the policy")
    parser.addoption("--python", help="the guests' interpreter, under the fixtures `run` and `serve`")


def pytest_configure(config):
    config.addinivalue_line("markers", "rig: also runs in the QEMU rig, on each kernel")
    config.addinivalue_line("markers", "slow_in_rig: runs there only for `tools/test rig-all`")


@pytest.fixture(scope="session")
def cordon():
    """The binary under test."""
    return pathlib.Path(os.environ.get("CORDON_BINARY", ROOT / "build" / "cordon"))


@pytest.fixture(scope="session")
def template_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def audit_log(tmp_path_factory, template_cache, monkeypatch):
    """Keeps each test's state private, outside tmp_path. Gives the default audit log."""
    state = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    monkeypatch.setenv("XDG_CACHE_HOME", str(template_cache))
    return state / "cordon" / "audit.jsonl"


@pytest.fixture
def records(audit_log):
    """records(type=None): the default audit log, parsed."""

    def read(type=None):
        parsed = [json.loads(line) for line in audit_log.read_text().splitlines()]
        return [record for record in parsed if type in (None, record["type"])]

    return read


@pytest.fixture
def policy_file(tmp_path_factory):
    """policy_file(toml): writes a policy, adding `version = 1`, and gives its path."""

    def write(text, name="policy.toml"):
        path = tmp_path_factory.mktemp("policy") / name
        path.write_text(text if text.lstrip().startswith("version") else f"version = 1\n{text}")
        return path

    return write


@pytest.fixture
def python_options(pytestconfig, policy_file):
    """Cordon's options for --python."""
    chosen = pytestconfig.getoption("python")
    return ("-p", policy_file(f"python.interpreter = '{chosen}'", "python.toml")) if chosen else ()


@pytest.fixture
def cli(cordon):
    """cli(*arguments, **subprocess_options): the finished process, with text output."""

    def call(*arguments, **options):
        defaults = {"capture_output": True, "text": True, "timeout": PATIENCE, "check": False}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        return subprocess.run([cordon, *map(str, arguments)], **{**defaults, **options})

    return call


@pytest.fixture
def run(cli, policy_file, python_options):
    """run(code, *options, policy=toml): the result of one action. A list for `code` is a program's argv."""

    def action(code, *arguments, policy=None, **options):
        if policy is not None:
            arguments = (*arguments, "-p", policy_file(policy))
        arguments = (*arguments, *python_options)
        if isinstance(code, list):
            done = cli("exec", "--json", *arguments, "--", *code, **options)
        else:
            done = cli("run", "--json", *arguments, "-c", code, **options)
        assert done.stdout, f"exit {done.returncode}: {done.stderr}"
        result = json.loads(done.stdout)
        assert done.returncode == result["exit_code"]
        return result

    return action


@pytest.fixture
def public_folder(cordon):
    """Where another user can run a copy of the binary."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        try:
            os.link(cordon, f"{name}/cordon")
        except OSError:
            shutil.copy(cordon, f"{name}/cordon")
        yield pathlib.Path(name)


@pytest.fixture
def folder():
    """Not under /tmp, where a path that nothing grants is the action's own."""
    with tempfile.TemporaryDirectory(
        dir="/run/rig/ext4" if "CORDON_RIG" in os.environ else "/var/tmp"
    ) as path:
        yield pathlib.Path(path)


@pytest.fixture
def world(tmp_path, serve):
    with contextlib.ExitStack() as stack:
        yield World(tmp_path, serve, stack)


@pytest.fixture
def report(cli):
    """report(*arguments): the JSON that a policy command prints."""
    return lambda *arguments: json.loads(cli("policy", *arguments, "--json").stdout)


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code = error["code"]


class Client:
    """A small JSON-RPC client. `handlers` maps the controller's methods to functions of their params."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.socket.settimeout(PATIENCE)
        self.lines = self.socket.makefile("rb")
        self.handlers = {}
        self.ids = itertools.count(1)
        self.replies = {}

    def write(self, **message):
        self.socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def read(self):
        line = self.lines.readline()
        assert line, "the controller closed the connection"
        return json.loads(line)

    def send(self, method, **params):
        """Sends a request and gives its id, for `wait`."""
        request = next(self.ids)
        self.write(id=request, method=method, params=params)
        return request

    def wait(self, request):
        while request not in self.replies:
            message = self.read()
            if "method" not in message:
                self.replies[message["id"]] = message
            elif "id" in message:
                self.write(id=message["id"], result=self.handlers[message["method"]](message["params"]))
            elif message["method"] in self.handlers:
                self.handlers[message["method"]](message["params"])
        reply = self.replies.pop(request)
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def call(self, method, **params):
        return self.wait(self.send(method, **params))

    def run(self, code, **params):
        return self.call("run", code=code, **params)

    def close(self):
        self.lines.close()
        self.socket.close()


class Server:
    """A running `cordon serve`, with `process`, `socket`, and a first connection in `client`."""

    Error = RpcError

    def __init__(self, cordon, arguments, options):
        # A socket's path must be short, which pytest's folders are not.
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="cordon-"))
        self.socket = self.folder / "api.sock"
        self.stderr = self.folder / "stderr"
        self.clients = []
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, self.stderr.open("w") as stderr:
            notices.bind(str(self.folder / "notify"))
            notices.settimeout(0.05)
            environment = {**options.pop("env", os.environ), "NOTIFY_SOCKET": notices.getsockname()}
            command = [cordon, "serve", "--socket", self.socket, *map(str, arguments)]
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=stderr, env=environment, **options
            )
            while not self._reported_ready(notices):
                assert self.process.poll() is None, self.stderr.read_text()
        self.client = self.connect()

    @staticmethod
    def _reported_ready(notices):
        try:
            return b"READY=1" in notices.recv(256)
        except TimeoutError:
            return False

    def connect(self):
        self.clients.append(Client(self.socket))
        return self.clients[-1]

    def run(self, code, **params):
        return self.client.run(code, **params)

    def ask_as(self, uid, method, **params):
        """The whole reply to one request from another user. Only root can be one."""
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        command = [sys.executable, "-c", ASK, self.socket, request]
        return json.loads(subprocess.check_output(command, user=uid, group=uid, extra_groups=[], cwd="/"))

    def stop(self):
        for client in self.clients:
            client.close()
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            shutil.rmtree(self.folder, ignore_errors=True)


@pytest.fixture
def serve(cordon, policy_file, python_options):
    """serve(*options, policy=toml, **popen_options): a Server that stops with the test."""
    servers = []

    def start(*arguments, policy=None, **options):
        if policy is not None:
            arguments = (*arguments, "-p", policy_file(policy))
        servers.append(Server(cordon, (*arguments, *python_options), options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
