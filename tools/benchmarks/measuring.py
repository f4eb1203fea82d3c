"""What the benchmarks share: a clock, and a controller to ask."""

from __future__ import annotations

import contextlib
import json
import pathlib
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import Any, Callable

PYTHON = "/usr/bin/python3"
BUBBLEWRAP = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
GVISOR = ["runsc", "--network=none", "--ignore-cgroups", "do"]


def timings(work: Callable[[], object], repeats: int, pause: float = 0.02) -> list[float]:
    """Sorted seconds. The pause before each is what an agent leaves, in which the next cell gets ready."""
    times = []
    for _ in range(repeats):
        time.sleep(pause)
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return sorted(times)


def median_seconds(work: Callable[[], object], repeats: int = 200, pause: float = 0.02) -> float:
    return statistics.median(timings(work, repeats, pause))


def command(*words: object) -> Callable[[], object]:
    argv = list(map(str, words))
    return lambda: subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)


class Client:
    def __init__(self, path: str, controller: int) -> None:
        self.path, self.controller = path, controller
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.lines = self.socket.makefile("rb")

    def send(self, **message: Any) -> None:
        self.socket.sendall(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self) -> Any:
        return json.loads(self.lines.readline())

    def run(self, code: str, **params: Any) -> str:
        return self.output_of("run", code=code, **params)

    def execute(self, argv: list[str]) -> str:
        return self.output_of("exec", argv=argv)

    def output_of(self, method: str, **params: Any) -> str:
        """Every tool answers 1."""
        self.send(id=0, method=method, params=params)
        while "method" in (message := self.receive()):
            self.send(id=message["id"], result=1)
        assert message.get("result", {}).get("status") == "ok", str(message)[:2000]
        return str(message["result"]["stdout"])


@contextlib.contextmanager
def controller(cordon: pathlib.Path, policy: str = "") -> Iterator[Client]:
    with tempfile.TemporaryDirectory() as scratch:
        pathlib.Path(scratch, "policy.toml").write_text(f"version = 1\n{policy}")
        options = ["--socket", "api", "-p", "policy.toml", "--exit-with-stdin"]
        with subprocess.Popen(
            [str(cordon), "serve", *options], cwd=scratch, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            assert process.stdout and process.stdout.readline()
            client = Client(f"{scratch}/api", process.pid)
            client.run("pass")
            yield client


def timed(work: str, setup: str = "") -> str:
    """A program whose last line of output is how many seconds `work` took."""
    return (
        f"import os, shutil, subprocess, sys, tempfile, time\n{setup}\n"
        f"began = time.perf_counter()\n{work}\nprint(time.perf_counter() - began)"
    )


def inside_and_outside(client: Client, work: str, setup: str, repeats: int) -> tuple[float, float]:
    """The best seconds in a guest, and natively. Both start in an empty folder in memory."""
    code, inside, outside = timed(work, setup), [], []
    for _ in range(repeats):
        inside.append(float(client.run(code, file_content=False).split()[-1]))
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            done = subprocess.run(
                [PYTHON, "-c", code], cwd=folder, env={"LANG": "C.UTF-8"}, capture_output=True, check=True
            )
        outside.append(float(done.stdout.split()[-1]))
    return min(inside), min(outside)
