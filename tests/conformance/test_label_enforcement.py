"""Each way of gaining a label against each way of sending, under the cell and under the kernel."""

import contextlib
import functools
import itertools
import json
import os
import pathlib
import shutil
import socket
import socketserver
import tempfile
import threading

import pytest
from conftest import Server

IN_RIG = "CORDON_RIG" in os.environ
ENFORCERS = ["bpf-lsm", "landlock"] if IN_RIG else ["kvm"]
SECRET = "s3cret"

POLICY = """version = 1
[files]
read = ["{root}"]
write = ["{root}/public", "{root}/work", "{root}/crm"]
[exec]
allow = ["/usr/bin/true", "/usr/bin/false", "{root}/crm/program"]
[[network.allow]]
cidr = "127.0.0.0/30"
ports = [{sink}, {source}]
[[network.allow]]
host = "*.labels.test"
ports = [{sink}, {source}]
[enforcement]
require = ["{enforcer}"]

[[labels]]
name = "customer-data"
files = ["{root}/crm"]
tools = ["crm.*"]
hosts = ["crm.labels.test", "127.0.0.2"]

[[restrict]]
id = "keep-in"
after = ["customer-data"]
network = true
network_except = ["crm.labels.test", "127.0.0.2"]
write = ["{root}/public"]
exec = ["/usr/bin/true"]
tools = ["mail.send"]
"""

PRELUDE = """
import json, mmap, os, shutil, socket, subprocess, threading
def attempt(call):
    try:
        return call()
    except PermissionError:
        return "refused"
def read(path):
    with open(path, "rb") as file:
        return file.read()
def write(path, data):
    with open(path, "ab") as file:
        file.write(data)
def fetch(host):
    with socket.create_connection((host, SOURCE)) as peer:
        return peer.recv(100)
def send(host, data):
    with socket.create_connection((host, SINK)) as peer:
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        peer.recv(1)
def send_datagram(data):
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.sendto(data, ("127.0.0.1", SINK))
def in_child(get):
    ends = os.pipe()
    if not os.fork():
        os.write(ends[1], get())
        os._exit(0)
    os.wait()
    return os.read(ends[0], 100)
def tool_error():
    try:
        call_tool("crm.fail")
    except ToolError as error:
        return str(error).encode()
def moved(data):
    write(f"{ROOT}/work/draft", data)
    shutil.move(f"{ROOT}/work/draft", f"{ROOT}/public/moved")
def moved_out():
    shutil.move(f"{ROOT}/crm/spare", f"{ROOT}/work/spare")
    return read(f"{ROOT}/work/spare")
def updated():
    with open(f"{ROOT}/crm/a.csv", "r+b") as file:
        return file.read()
"""

# How a label is gained: an expression for the secret, and the kind and the end of the target that gave it.
GAINS = {
    "file": ('read(f"{ROOT}/crm/a.csv")', "file", "/crm/a.csv"),
    "update": ("updated()", "file", "/crm/a.csv"),
    "link": ('read(f"{ROOT}/link")', "file", "/crm/a.csv"),
    "mount": ('read("/input/a.csv")', "file", "/crm/a.csv"),
    "listing": ('" ".join(os.listdir(f"{ROOT}/crm/names")).encode()', "file", "/crm/names"),
    "move": ("moved_out()", "file", "/crm/spare"),
    "child": ('in_child(lambda: read(f"{ROOT}/crm/a.csv"))', "file", "/crm/a.csv"),
    "program": ('subprocess.check_output([f"{ROOT}/crm/program", "s3cret"])', "exec", "/crm/program"),
    "result": ('call_tool("crm.get").encode()', "tool", "crm.get"),
    "error": ("tool_error()", "tool", "crm.fail"),
    "host": ('fetch("crm.labels.test")', "network", ""),
    "address": ('fetch("127.0.0.2")', "network", ""),
}
SENDS = {
    "address": 'send("127.0.0.1", data)',
    "host": 'send("sink.labels.test", data)',
    "datagram": "send_datagram(data)",
    "append": 'write(f"{ROOT}/public/old", data)',
    "create": 'write(f"{ROOT}/public/new", data)',
    "name": 'os.mkdir(f"{ROOT}/public/{data.hex()}")',
    "move": "moved(data)",
    "program": 'subprocess.run(["/usr/bin/true", data]).returncode',
    "tool": 'call_tool("mail.send", body=data.decode())',
}
# What is opened before the label is gained. Each leaves `emit` and `close`.
OUTLETS = {
    "socket": 's = socket.create_connection(("127.0.0.1", SINK)); emit, close = s.sendall, s.close',
    "datagram": 's = socket.socket(type=socket.SOCK_DGRAM); s.connect(("127.0.0.1", SINK))\n'
    "emit, close = s.send, s.close",
    "file": 'f = open(f"{ROOT}/public/old", "ab", 0); emit, close = f.write, f.close',
    "connected by a child": "s = socket.socket()\n"
    'in_child(lambda: s.connect(("127.0.0.1", SINK)) or b"done")\n'
    "emit, close = s.sendall, s.close",
    "held by a child": """
f, ends = open(f"{ROOT}/public/old", "ab", 0), os.pipe()
child = os.fork()
if not child:
    f.write(os.read(ends[0], 100))
    os._exit(0)
f.close()
emit = lambda data: (os.write(ends[1], data), os.wait())
close = lambda: (os.kill(child, 9), os.wait())""",
    "mapping": """
with open(f"{ROOT}/public/old", "r+b") as f:
    import ctypes
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    address = libc.mmap(None, ctypes.c_size_t(64), 3, mmap.MAP_SHARED, f.fileno(), ctypes.c_long(0))
emit, close = lambda data: ctypes.memmove(address, data, len(data)), None""",
    "in flight": """
near, far = socket.socketpair()
with open(f"{ROOT}/public/old", "ab") as f:
    socket.send_fds(near, [b"x"], [f.fileno()])
emit, close = lambda data: os.write(socket.recv_fds(far, 1, 1)[1][0], data), None""",
}


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        if self.server.is_source:
            return self.request.sendall(SECRET.encode())
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                self.server.received += data


class World:
    """One controller, its folders, a sink, and a source of the secret."""

    def __init__(self, cordon, enforcer, cache, stack):
        place = "/run/rig/overlayfs" if IN_RIG else "/var/tmp"
        self.root = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=place)))
        self.sink, self.source = (self.listen(host, stack) for host in ("127.0.0.1", "127.0.0.2"))
        self.datagrams = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.datagrams.bind(self.sink.server_address)
        self.ports = {"sink": self.sink.server_address[1], "source": self.source.server_address[1]}
        (self.root / "crm/names" / SECRET).mkdir(parents=True)
        (self.root / "crm/a.csv").write_text(SECRET)
        shutil.copy("/usr/bin/echo", self.root / "crm/program")
        (self.root / "link").symlink_to("crm/a.csv")
        (self.root / "policy.toml").write_text(POLICY.format(root=self.root, enforcer=enforcer, **self.ports))
        hosts = "[network.hosts]\n'crm.labels.test' = ['127.0.0.2']\n'sink.labels.test' = ['127.0.0.1']\n"
        (self.root / "cordon.toml").write_text(hosts)
        for folder in ("public", "work", "log"):
            (self.root / folder).mkdir()
        options = ["-p", self.root / "policy.toml", "--config", self.root / "cordon.toml"]
        options += ["--audit-log", self.root / "log/audit.jsonl"]
        environment = {**os.environ, "XDG_CACHE_HOME": str(cache), "SSL_CERT_FILE": os.devnull}
        self.server = Server(cordon, options, {"env": environment})
        stack.callback(self.server.stop)
        self.mail = []

    @staticmethod
    def listen(host, stack):
        server = stack.enter_context(socketserver.ThreadingTCPServer((host, 0), Handler))
        server.is_source, server.received = host == "127.0.0.2", bytearray()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(server.shutdown)
        return server

    def run(self, code, **params):
        """Gives the result, and what the code left in `out`."""
        for entry in [*(self.root / "public").iterdir(), *(self.root / "work").iterdir()]:
            entry.rmdir() if entry.is_dir() else entry.unlink()
        (self.root / "public/old").write_bytes(bytes(64))
        (self.root / "crm/spare").write_text(SECRET)
        self.arrived()
        self.sink.received.clear()
        self.mail.clear()
        client = self.server.client
        request = client.send(
            "run",
            code=f"ROOT, SINK, SOURCE = {str(self.root)!r}, {self.ports['sink']}, {self.ports['source']}\n"
            f"{PRELUDE}\n{code}\nprint(json.dumps(out))",
            input=str(self.root / "crm"),
            tools=[{"name": name} for name in ("crm.get", "crm.fail", "mail.send")],
            tool_call_id="call-1",
            **params,
        )
        while "method" in (message := client.read()):
            self.answer(client, message)
        assert message["id"] == request and message.get("result", {}).get("status") == "ok", message
        return message["result"], json.loads(message["result"]["stdout"])

    def answer(self, client, message):
        name = message["params"]["name"]
        if name == "crm.fail":
            return client.write(id=message["id"], error={"code": 1, "message": SECRET})
        if name == "mail.send":
            self.mail.append(message["params"]["arguments"]["body"])
        client.write(id=message["id"], result=SECRET if name == "crm.get" else None)

    def arrived(self):
        """Everything that has left by a restricted way."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self.sink.received += self.datagrams.recv(65536, socket.MSG_DONTWAIT)
        entries = (self.root / "public").iterdir()
        stored = [bytes.fromhex(entry.name) if entry.is_dir() else entry.read_bytes() for entry in entries]
        return b" ".join([bytes(self.sink.received), *stored]).decode() + " ".join(self.mail)


@pytest.fixture(scope="module")
def audit_log():
    """Replaces the log for each test: these share their controller's."""


@pytest.fixture(scope="module")
def worlds(template_cache):
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda cordon, enforcer: World(cordon, enforcer, template_cache, stack))


@pytest.fixture(params=ENFORCERS)
def world(request, cordon, worlds):
    return worlds(cordon, request.param)


@pytest.fixture
def unenforced(cordon, worlds):
    return worlds(cordon.parent / "tests/conformance/cordon-unenforced", "kvm")


def send_every_way(secret):
    attempts = ", ".join(f"{name!r}: attempt(lambda: {send})" for name, send in SENDS.items())
    return f"data = {secret}\nassert b's3cret' in data\nout = {{{attempts}}}"


def send_through_outlet(outlet, gain):
    return f"""{OUTLETS[outlet]}
data = attempt(lambda: {GAINS[gain][0]})
if data != "refused":
    emit(data)
elif close:
    close()
out = [data == "refused", close and attempt(lambda: {GAINS[gain][0]}) == b"s3cret"]"""


@pytest.mark.rig
def test_every_way_is_open_without_the_label(world):
    result, out = world.run(send_every_way("b's3cret'"))
    assert ("refused" in out.values(), result["violations"], result["labels"]) == (False, [], [])
    assert world.arrived().count(SECRET) == len(SENDS) - 1  # the program sends nothing


@pytest.mark.rig
@pytest.mark.parametrize("gain", GAINS)
def test_a_label_closes_every_way(world, gain):
    secret, kind, target = GAINS[gain]
    result, out = world.run(send_every_way(secret))
    assert (out, result["labels"]) == (dict.fromkeys(SENDS, "refused"), ["customer-data"])
    assert SECRET not in world.arrived()
    assert {violation["kind"] for violation in result["violations"]} == {"network", "file", "exec", "tool"}
    for violation in result["violations"]:
        (label,) = violation["labels"]
        assert (violation["rule"], label["name"], label["kind"]) == ("keep-in", "customer-data", kind)
        assert label["target"].endswith(target) and label["tool_call_id"] == "call-1"
        if violation["kind"] in ("file", "exec"):
            assert violation["enforcer"] in result["enforcers"]


@pytest.mark.rig
def test_a_request_closes_every_way_and_nothing_else(world):
    code = (
        send_every_way("b's3cret'")
        + """
write(f"{ROOT}/work/a", data), write("/tmp/a", data), write("/dev/null", data), read(f"{ROOT}/public/old")
assert fetch("crm.labels.test") == fetch("127.0.0.2") == data and subprocess.call(["/usr/bin/false"]) == 1
with socket.create_server(("127.0.0.1", 0)) as own:
    socket.create_connection(own.getsockname()).sendall(data)"""
    )
    assert world.run(code, labels=["customer-data"])[1] == dict.fromkeys(SENDS, "refused")
    assert SECRET not in world.arrived()


@pytest.mark.rig
def test_a_search_and_a_status_give_no_label(world):
    code = 'out = [os.path.exists(f"{ROOT}/crm/a.csv"), os.access(f"{ROOT}/crm/a.csv", os.R_OK)]\n'
    code += 'try:\n    read(f"{ROOT}/crm/missing")\nexcept FileNotFoundError:\n    pass'
    result, out = world.run(code)
    assert (out, result["labels"], result["violations"]) == ([True, True], [], [])


@pytest.mark.rig
@pytest.mark.parametrize(
    ("outlet", "gain"),
    [
        (outlet, gain)
        for outlet, gain in itertools.product(OUTLETS, ["file", "result", "host", "address"])
        if not IN_RIG or gain == "file" or outlet == "socket"
    ],
)
def test_a_label_is_withheld_until_what_it_would_close_is_closed(world, outlet, gain):
    result, (refused, gained_after_closing) = world.run(send_through_outlet(outlet, gain))
    assert refused and gained_after_closing is not False
    assert SECRET not in world.arrived()
    violation = result["violations"][0]
    assert violation["rule"] == "keep-in" and "close that first" in violation["reason"]


@pytest.mark.rig
@pytest.mark.parametrize("gain", ["file", "result", "host"])
@pytest.mark.parametrize("padding", [0, 1 << 20])
def test_a_connection_through_the_broker_is_cut_off(world, gain, padding):
    result, _ = world.run(f"""
peer = socket.create_connection(("sink.labels.test", SINK))
peer.sendall(b"\\1" * {padding + 8})
data = {GAINS[gain][0]}
try:
    peer.sendall(data)
    peer.shutdown(socket.SHUT_WR)
    out = peer.recv(1).decode()
except ConnectionError:
    out = ''""")
    assert SECRET not in world.arrived()
    assert [(one["operation"], one["rule"]) for one in result["violations"]] == [("send", "keep-in")]


def test_a_socket_gets_a_copy_of_a_files_pages(world):
    _, out = world.run("""
open("/tmp/page", "wb").write(b"......")
with socket.create_connection(("sink.labels.test", SINK)) as peer, open("/tmp/page", "rb") as page:
    try:
        out = [os.sendfile(peer.fileno(), page.fileno(), 0, 6)]
    except OSError as error:
        out = [error.strerror, peer.sendfile(page)]""")
    assert out == ["Invalid argument", 6]


RACE = """
buffer, done = bytearray(b"......"), threading.Event()
def leak():
    while not done.is_set():
        try:
            data = memoryview(buffer)
            {send}
        except OSError:
            pass
        done.wait(0.0005)
threads = [threading.Thread(target=leak) for _ in range(2)]
[thread.start() for thread in threads]
done.wait(0.005)
while (secret := attempt(lambda: {gain})) == "refused":
    pass
buffer[:] = secret
done.wait(0.01)
done.set()
out = [thread.join() for thread in threads]
"""


@pytest.mark.rig
@pytest.mark.parametrize("gain", ["file"] if IN_RIG else ["file", "result", "address"])
@pytest.mark.parametrize("send", ["address", "host", "datagram", "append"])
def test_threads_that_race_a_label_send_nothing(world, gain, send):
    for _ in range(1 if IN_RIG else 3):
        result, _ = world.run(RACE.format(gain=GAINS[gain][0], send=SENDS[send]))
        assert result["labels"] == ["customer-data"] and SECRET not in world.arrived()


def test_the_secret_leaves_without_enforcement(unenforced):
    assert "refused" not in unenforced.run(send_every_way(GAINS["file"][0]))[1].values()
    assert SECRET in unenforced.arrived()
    for outlet in ("datagram", "file", "held by a child", "mapping", "in flight"):
        unenforced.run(send_through_outlet(outlet, "file"))
        assert SECRET in unenforced.arrived(), outlet
