"""What one action costs, beside the other ways to run a small program."""

from __future__ import annotations

import concurrent.futures
import pathlib
import statistics
import subprocess
import time
from collections.abc import Iterator
from typing import Callable

from measuring import BUBBLEWRAP, GVISOR, PYTHON, Client, command, controller, median_seconds, timings

SMALL = 'import json; print(json.dumps({"sum": sum(range(100))}))'
PANDAS = """import pandas as pd
frame = pd.DataFrame({"key": [n % 7 for n in range(1000)], "value": range(1000)})
print(frame.groupby("key").value.sum().to_dict())"""
LIVE_ACTIONS = 500
EIGHT_LABELS = "".join(
    f'[[labels]]\nname = "l{n}"\nfiles = ["/srv/{n}"]\n[[restrict]]\nafter = ["l{n}"]\nnetwork = true\n'
    for n in range(8)
)

# Times each fork up to its output, and leaves its teardown out, as a ready pool does.
FORK_SERVER = """
import os, sys, time
source = sys.argv[1]
exec(source, {"print": repr})
times = []
for _ in range(100):
    time.sleep(0.02)
    began = time.perf_counter()
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.dup2(writer, 1)
        exec(source, {})
        sys.stdout.flush()
        os._exit(0)
    assert os.read(reader, 4096)
    times.append(time.perf_counter() - began)
    os.wait(), os.close(reader), os.close(writer)
print(sorted(times)[50])
"""


def fork_seconds(code: str) -> float:
    return float(subprocess.check_output([PYTHON, "-c", FORK_SERVER, code]))


def rate(work: Callable[[], object], count: int) -> float:
    return count / sum(timings(work, count, pause=0))


def rate_of_four(work: Callable[[], object], count: int) -> float:
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        return count / timings(lambda: list(pool.map(lambda _: work(), range(count))), 1)[0]


def against(seconds: float, peer: float, name: str) -> str:
    return f"{seconds * 1e3:.2f} ms, {peer / seconds:.1f}x the speed of {name}"


def descendants(pid: int) -> Iterator[int]:
    for listing in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, listing.read_text().split()):
            yield child
            yield from descendants(child)


def mebibytes(path: str, *fields: str) -> float:
    rows = (line.split() for line in pathlib.Path(path).read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0].rstrip(":") in fields) / 1024


def ready_cell_mebibytes(client: Client) -> float:
    time.sleep(0.5)
    rollups = [f"/proc/{pid}/smaps_rollup" for pid in descendants(client.controller)]
    return max(mebibytes(rollup, "Private_Clean", "Private_Dirty") for rollup in rollups)


def cost_of_labels(cordon: pathlib.Path) -> float:
    """The two controllers take turns, so that both meet the same noise."""
    with controller(cordon) as plain, controller(cordon, EIGHT_LABELS) as labelled:
        turns = [[timings(lambda: each.run(SMALL), 1)[0] for each in (plain, labelled)] for _ in range(200)]  # noqa: B023
    without, with_labels = (statistics.median(turn[side] for turn in turns) for side in (0, 1))
    return with_labels / without


def many_at_once(cordon: pathlib.Path) -> str:
    with controller(cordon) as client:
        before = mebibytes("/proc/meminfo", "MemAvailable")
        for number in range(LIVE_ACTIONS):
            client.send(
                id=number, method="run", params={"code": "call_tool('hold')", "tools": [{"name": "hold"}]}
            )
        calls = [client.receive() for _ in range(LIVE_ACTIONS)]
        used = before - mebibytes("/proc/meminfo", "MemAvailable")
        for call in calls:
            client.send(id=call["id"], result=1)
        finished = sum(client.receive()["result"]["status"] == "ok" for _ in calls)
    return f"{finished} finished; {used / LIVE_ACTIONS:.0f} MiB each, the kernel's share included"


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    sandboxed = command(*BUBBLEWRAP, PYTHON, "-c", SMALL)
    bubblewrap, fork = median_seconds(sandboxed, 100), fork_seconds(SMALL)
    peers = {
        "bubblewrap + python3": bubblewrap,
        "bubblewrap + python3 -S": median_seconds(command(*BUBBLEWRAP, PYTHON, "-S", "-c", SMALL), 50),
        "gVisor + python3": median_seconds(command(*GVISOR, PYTHON, "-c", SMALL), 10),
        "a new python3, no sandbox": median_seconds(command(PYTHON, "-c", SMALL), 50),
        "a fork of a warm interpreter, no sandbox": fork,
    }
    with controller(cordon) as client:
        times = timings(lambda: client.run(SMALL), 500)
        small, worst = statistics.median(times), times[len(times) * 99 // 100]
        yield (
            "small action, ready pool",
            f"{small * 1e3:.2f} ms; p99 {worst * 1e3:.2f} ms, {worst / small:.1f}x that",
        )
        for name, seconds in peers.items():
            yield f"peer: {name}", f"{seconds * 1e3:.2f} ms, {seconds / small:.1f}x Cordon's time"
        ours, theirs = rate(lambda: client.run(SMALL), 1000), rate(sandboxed, 200)
        yield (
            "back to back, with preparation and teardown",
            f"{ours:.0f} a second, {ours / theirs:.1f}x bubblewrap's",
        )
        ours = rate_of_four(lambda: Client(client.path, client.controller).run(SMALL), 1000)
        theirs = rate_of_four(sandboxed, 200)
        yield (
            "four clients, a connection each time",
            f"{ours:.0f} a second, {ours / theirs:.1f}x bubblewrap's",
        )
        yield "private memory of a ready cell", f"{ready_cell_mebibytes(client):.1f} MiB"
        remote = median_seconds(command(cordon, "run", "--socket", client.path, "-c", SMALL), 100)
        yield "`cordon run --socket`", against(remote, bubblewrap, "bubblewrap")
    for name in ("run", "safe-run"):
        alone = median_seconds(command(cordon, name, "-c", SMALL), 50, pause=0.05)
        yield f"`cordon {name}`, no controller", against(alone, bubblewrap, "bubblewrap")
    with controller(cordon, '[python]\npreload = ["pandas"]') as client:
        seconds = median_seconds(lambda: client.run(PANDAS), 100, pause=0.1)
        yield "pandas action, preloaded", against(seconds, fork_seconds(PANDAS), "a warm fork")
    yield "small action under eight labels", f"{cost_of_labels(cordon):.2f}x the time with none"
    yield f"{LIVE_ACTIONS} live actions", many_at_once(cordon)
