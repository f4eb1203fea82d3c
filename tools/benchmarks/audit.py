"""Reading one audit log or ten, against jq; how fast a sink delivers; what a dead one costs."""

from __future__ import annotations

import contextlib
import importlib
import os
import pathlib
import socket
import socketserver
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

RECORDS = int(os.environ.get("CORDON_BENCH_RECORDS", 1_000_000))
ACTIONS = 200
HOSTS = 10
# Cordon's conditions, and the jq filter that finds the same records.
SEARCHES = {
    "one tool call": (["--id", "toolu_1234"], '.tool_call_id == "toolu_1234"'),
    "a target glob": (
        ["--target", "/srv/*77/.env"],
        '.target // "" | startswith("/srv/") and endswith("77/.env")',
    ),
    "every violation": (["--type", "violation"], '.type == "violation"'),
}
READINGS = [
    "tail",
    "tail --type violation",
    "search --type violation",
    "show toolu_1234",
    "summary",
    "verify",
    "report",
    *(f"export --format {name}" for name in ("ocsf", "ecs", "cef", "csv")),
]


def timed(command: list[str | pathlib.Path], output: pathlib.Path) -> float:
    start = time.perf_counter()
    with output.open("wb") as file:
        subprocess.run(command, stdout=file, check=True)
    return time.perf_counter() - start


def cost(command: list[str | pathlib.Path]) -> tuple[float, float]:
    """Seconds, and the peak of memory in MiB."""
    start = time.perf_counter()
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )
    return time.perf_counter() - start, int(done.stderr) / 1024


def readings(cordon: pathlib.Path, *logs: pathlib.Path) -> list[tuple[str, str]]:
    figures = []
    for reading in READINGS:
        costs = [cost([cordon, "audit", *reading.split(), "--audit-log", log]) for log in logs]
        figure = "; ".join(f"{seconds:.2f} s in {mebibytes:.0f} MiB" for seconds, mebibytes in costs)
        figures.append((f"`audit {reading}`, {RECORDS // 10:,} and {RECORDS:,} records", figure))
    return figures


def fleet_readings(cordon: pathlib.Path, log: pathlib.Path, fleet: pathlib.Path) -> list[tuple[str, str]]:
    figures = []
    for reading in [*READINGS, "extract --type violation"]:
        command: list[str | pathlib.Path] = [cordon, "audit", *reading.split(), "--audit-log"]
        (alone, _), (seconds, mebibytes) = cost([*command, log]), cost([*command, fleet])
        figure = f"{seconds:.2f} s in {mebibytes:.0f} MiB, {seconds / alone:.2f}x the time for one log"
        figures.append((f"`audit {reading}`, {RECORDS:,} records across {HOSTS} logs", figure))
    return figures


def write_fleet(logs: Any, folder: pathlib.Path) -> pathlib.Path:
    """Each record comes from another log than the last, which is the most work for a merge."""
    share = RECORDS // HOSTS
    for number in range(HOSTS):
        records = (
            {"host": f"host-{number}", **record} for record in logs.traffic(share, number * share // 4)
        )
        logs.write_log(folder / f"host-{number}" / "audit.jsonl", records)
    return folder


def searches(cordon: pathlib.Path, log: pathlib.Path) -> list[tuple[str, str]]:
    figures = []
    ours, theirs = log.with_name("ours"), log.with_name("theirs")
    for label, (conditions, condition) in SEARCHES.items():
        command: list[str | pathlib.Path] = [cordon, "audit", "search", "--json", "--audit-log", log]
        command += conditions
        seconds, jq_seconds = timed(command, ours), timed(["jq", "-c", f"select({condition})", log], theirs)
        if ours.read_bytes() != theirs.read_bytes():
            raise RuntimeError(f"Cordon and jq disagree about {label}")
        figure = f"{seconds:.2f} s in {cost(command)[1]:.0f} MiB, "
        figure += f"{jq_seconds / seconds:.0f}x faster than jq ({jq_seconds:.1f} s)"
        figures.append((f"Search {RECORDS:,} records for {label}", figure))
    return figures


def deliveries(cordon: pathlib.Path, log: pathlib.Path) -> list[tuple[str, str]]:
    """The receivers only count events, so that the sink is what is measured."""
    servers: Any = importlib.import_module("web_servers")

    class Syslog(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            server: Any = self.server
            # One byte, since a read may end anywhere. It opens each message and is in none of these events.
            while data := self.request.recv(1 << 20):
                server.seen.append(data.count(b"<"))

    successes = {
        "splunk": b'{"text":"Success","code":0}',
        "otlp": b'{"partialSuccess":{}}',
        "elasticsearch": b'{"errors":false}',
    }

    def count_post(request: Any) -> None:
        request.server.seen.append(request.body().count(b"01EVENT"))
        reply = successes[kind]
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        request.wfile.write(head % len(reply) + reply)

    collector = type("Collector", (servers.Site,), {"do_POST": count_post})
    certificate = servers.make_certificate(log.parent, "receiver", ["localhost"])
    figures = []
    # Elasticsearch's format gives each event's id twice.
    for kind, mentions in {"syslog": 1, "splunk": 1, "otlp": 1, "elasticsearch": 2}.items():
        with servers.LoopbackServer(Syslog if kind == "syslog" else collector, certificate) as server:
            url = f"{'tls' if kind == 'syslog' else 'https'}://localhost:{server.port}"
            config = log.with_name("cordon.toml")
            config.write_text(
                f'[[sinks]]\nname = "{kind}"\ntype = "{kind}"\nurl = "{url}"\nca_file = "{certificate}"'
            )
            seconds = timed(
                [cordon, "sink", "run", "--once", "--config", config, "--audit-log", log],
                log.with_name("ours"),
            )
            if sum(server.seen) != RECORDS * mentions:
                raise RuntimeError(f"the {kind} receiver counted {sum(server.seen)} events")
        figures.append(
            (f"Deliver to a loopback {kind} mock over TLS", f"{RECORDS / seconds:,.0f} events a second")
        )
    return figures


def beside_dead_sinks(cordon: pathlib.Path, folder: pathlib.Path) -> list[tuple[str, str]]:
    """Two controllers take turns. One has two sinks: a receiver refuses, and another never answers."""
    fixtures: Any = importlib.import_module("conftest")
    with contextlib.ExitStack() as stack:
        refusing = stack.enter_context(socket.socket())
        refusing.bind(("127.0.0.1", 0))
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        sinks = {
            "syslog": f"tcp://127.0.0.1:{refusing.getsockname()[1]}",
            "otlp": f"http://127.0.0.1:{silent.getsockname()[1]}",
        }
        dead = "".join(
            f'[[sinks]]\nname = "{kind}"\ntype = "{kind}"\nurl = "{url}"\n' for kind, url in sinks.items()
        )
        times: dict[Any, list[float]] = {}
        for name, settings in {"none": "", "dead": dead}.items():
            (folder / name).write_text(settings)
            server = fixtures.Server(
                cordon, ["--config", folder / name, "--audit-log", folder / f"{name}.jsonl"], {}
            )
            stack.callback(server.stop)
            times[server] = []
        for _ in range(ACTIONS):
            for server, taken in times.items():
                time.sleep(0.02)  # for the pool to refill
                start = time.perf_counter()
                server.run("pass")
                taken.append(time.perf_counter() - start)
    without, beside = (statistics.median(taken) for taken in times.values())
    return [
        (
            "A small action beside two dead sinks",
            f"{beside * 1000:.2f} ms, {beside / without:.2f}x the time with no sink",
        )
    ]


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "tests"))
    logs: Any = importlib.import_module("audit_logs")
    with tempfile.TemporaryDirectory() as folder:
        log = logs.write_log(pathlib.Path(folder, "audit.jsonl"), logs.traffic(RECORDS))
        tenth = logs.write_log(pathlib.Path(folder, "tenth.jsonl"), logs.traffic(RECORDS // 10))
        figures = searches(cordon, log) + readings(cordon, tenth, log)
        figures += fleet_readings(cordon, log, write_fleet(logs, pathlib.Path(folder, "fleet")))
        return figures + deliveries(cordon, log) + beside_dead_sinks(cordon, log.parent)
