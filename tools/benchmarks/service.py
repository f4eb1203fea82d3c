"""Requests of a usual size and ten times that, through the command, the socket and HTTPS."""

from __future__ import annotations

import concurrent.futures
import contextlib
import http.client
import json
import pathlib
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Callable

from measuring import Client, command, median_seconds

TOKEN = "a-token-for-the-benchmark"
CONFIG = """
[profiles.default]
everyone = true
request_grants = true
[profiles.remote]
[http]
listen = "127.0.0.1:{port}"
cert_file = "tls.crt"
key_file = "tls.key"
[[http.clients]]
name = "benchmark"
profile = "remote"
token_file = "token"
"""
CERTIFY = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout tls.key -out tls.crt"
ROW = "2031-05-17,north,Zoë,1250.75,shipped\n"


@dataclass
class Job:
    code: str
    stdin: str = ""
    folders: dict[str, str] = field(default_factory=dict)


def folder_of(scratch: pathlib.Path, count: int) -> str:
    folder = pathlib.Path(tempfile.mkdtemp(dir=scratch))
    for number in range(count):
        (folder / f"{number}.csv").write_text(ROW)
    return str(folder)


def jobs(scratch: pathlib.Path, scale: int) -> dict[str, Job]:
    """The names give the usual size."""
    rows = 500_000 * scale // len(ROW.encode())
    refused = f"for n in range({100 * scale}):\n try: open(f'/srv/{{n}}')\n except OSError: pass"
    return {
        "20 KB of code": Job("".join(f"value_{n:05} = [1, 2]\n" for n in range(1000 * scale))),
        "500 KB of stdin": Job("import sys; sys.stdin.buffer.read()", ROW * rows),
        "500 KB of stdout": Job(f"print({ROW!r} * {rows})"),
        "a file of 500 KB in the result": Job(f"open('a.csv', 'w').write({ROW!r} * {rows})"),
        "50 files in the result": Job(f"for n in range({50 * scale}): open(f'{{n}}.csv', 'wb', 0).close()"),
        "100 different violations": Job(refused),
        "`input` with 1,000 files": Job("pass", folders={"input": folder_of(scratch, 1000 * scale)}),
        "`output` with 1,000 older files": Job("pass", folders={"output": folder_of(scratch, 1000 * scale)}),
    }


class Service:
    def __init__(self, cordon: pathlib.Path, scratch: pathlib.Path, port: int) -> None:
        self.cordon, self.scratch, self.port = cordon, scratch, port
        self.client = self.connect()
        self.tls = ssl.create_default_context(cafile=scratch / "tls.crt")
        self.https = http.client.HTTPSConnection("localhost", port, context=self.tls)

    def connect(self) -> Client:
        return Client(str(self.scratch / "api"), 0)

    def by_command(self, job: Job, *options: str) -> Callable[[], object]:
        (self.scratch / "job.py").write_text(job.code)
        folders = [f"--{name}={path}" for name, path in job.folders.items()]
        argv = [str(self.cordon), "run", "--json", *options, *folders, str(self.scratch / "job.py")]
        return lambda: subprocess.run(argv, input=job.stdin.encode(), stdout=subprocess.DEVNULL, check=True)

    def by_socket(self, job: Job) -> Callable[[], object]:
        return lambda: self.client.run(job.code, stdin=job.stdin, **job.folders)

    def by_https(self, job: Job) -> Callable[[], object]:
        def post() -> None:
            body = json.dumps({"code": job.code, "stdin": job.stdin}).encode()
            self.https.request("POST", "/v1/actions", body, {"Authorization": f"Bearer {TOKEN}"})
            assert json.load(self.https.getresponse())["status"] == "ok"

        return post


@contextlib.contextmanager
def service(cordon: pathlib.Path) -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as name:
        scratch = pathlib.Path(name)
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            port = placeholder.getsockname()[1]
        subprocess.run(CERTIFY.split(), cwd=scratch, check=True, capture_output=True)
        (scratch / "token").write_text(TOKEN)
        (scratch / "cordon.toml").write_text(CONFIG.format(port=port))
        argv = [str(cordon), "serve", "--socket", "api", "--config", "cordon.toml", "--exit-with-stdin"]
        with subprocess.Popen(argv, cwd=scratch, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout and process.stdout.readline()
            yield Service(cordon, scratch, port)


def milliseconds(work: Callable[[], object]) -> str:
    work()
    return f"{median_seconds(work, 5) * 1e3:.1f}"


def sizes(served: Service) -> Iterator[tuple[str, str]]:
    ways: dict[str, Callable[[Job], Callable[[], object]]] = {
        "`run`": served.by_command,
        "`run --socket`": lambda job: served.by_command(job, "--socket", served.client.path),
        "socket": served.by_socket,
        "HTTPS": served.by_https,
    }
    larger = jobs(served.scratch, 10)
    for name, usual in jobs(served.scratch, 1).items():
        figures = [
            f"{way} {milliseconds(ask(usual))}, {milliseconds(ask(larger[name]))}"
            for way, ask in ways.items()
            if way != "HTTPS" or not usual.folders
        ]
        yield f"{name}, then 10x: ms", "; ".join(figures)


def callers(served: Service, count: int) -> str:
    clients, total = [served.connect() for _ in range(count)], 400
    began = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda client: [client.run("pass") for _ in range(total // count)], clients))
    return f"{total / (time.perf_counter() - began):.0f} actions a second"


def managing(served: Service, count: int) -> str:
    holder = served.connect()
    for number in range(count):
        holder.send(
            id=number, method="run", params={"code": "call_tool('hold')", "tools": [{"name": "hold"}]}
        )
    held = [holder.receive()["params"]["action_id"] for _ in range(count)]
    where = ["--socket", holder.path]
    listing = milliseconds(command(served.cordon, "ps", *where))
    killing = milliseconds(lambda: command(served.cordon, "kill", *where, held.pop())())
    holder.socket.shutdown(socket.SHUT_RDWR)
    return f"`ps` {listing} ms, `kill` {killing} ms"


def longest_stall(served: Service, params: dict[str, Any]) -> str:
    """The longest that `ps` on another connection waits during one request."""
    line = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "run", "params": params}).encode() + b"\n"
    bystander, longest = served.connect(), 0.0

    def ask() -> bytes:
        served.client.socket.sendall(line)
        first = last = served.client.socket.recv(1 << 16)
        while not last.endswith(b"\n"):
            last = served.client.socket.recv(1 << 16)
        return first

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        answer = pool.submit(ask)
        while not answer.done():
            began = time.perf_counter()
            bystander.send(id=0, method="ps")
            bystander.receive()
            longest = max(longest, time.perf_counter() - began)
            time.sleep(0.001)
    assert (b'"error":' in answer.result()[:64]) == ("unknown" in params), answer.result()[:500]
    return f"{longest * 1e3:.0f} ms"


def stalls(served: Service) -> Iterator[tuple[str, str]]:
    rules = [f"/srv/{number * 7919:x}/*.{number}" for number in range(10_000)]
    requests: dict[str, dict[str, Any]] = {
        "60 MB of stdin": {"code": "pass", "stdin": "x" * 60_000_000},
        "the refusal of 4 million values": {"code": "pass", "unknown": [[0]] * 2_000_000},
        "15 MB of code": {"code": "#" * 15_000_000},
        "8 MB of binary stdout": {"code": "import os, sys; sys.stdout.buffer.write(os.urandom(8_000_000))"},
        "a ceiling of 10,000 rules": {"code": "pass", "ceilings": [f"files.deny = {rules}"]},
        "`output` with 30,000 files": {"code": "pass", "output": folder_of(served.scratch, 30_000)},
    }
    for name, params in requests.items():
        yield f"others wait at most, during {name}", longest_stall(served, params)


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with service(cordon) as served:
        yield from sizes(served)
        for count in (10, 100):
            yield f"{count} connections, back to back", callers(served, count)
        yield from stalls(served)
        for count in (20, 200):
            yield f"{count} live actions", managing(served, count)
