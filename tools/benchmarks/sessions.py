"""What a turn in a session costs, beside a new guest and a Jupyter kernel."""

from __future__ import annotations

import pathlib
import subprocess
import tempfile
import time
from collections.abc import Iterator

from actions import SMALL, descendants
from measuring import PYTHON, Client, controller, median_seconds, timings

IDLE_SECONDS = 10
DATA_BYTES = 200_000_000
LOAD = "import pandas as pd; frame = pd.read_csv('/input/sales.csv')\n"
QUESTIONS = [
    "frame.shape",
    "frame.head()",
    "frame.amount.describe()",
    "frame.groupby('region').amount.sum()",
    "frame.nlargest(3, 'amount')",
]

# Times each request until its output and the kernel's idle notice have come.
JUPYTER = """
import sys, time
from jupyter_client.manager import KernelManager
manager = KernelManager(transport="ipc", ip=sys.argv[2] + "/kernel")
manager.start_kernel()
client = manager.client()
client.start_channels()
client.wait_for_ready(60)
times = []
for _ in range(200):
    time.sleep(0.02)
    began = time.perf_counter()
    reply = client.execute_interactive(sys.argv[1], output_hook=lambda message: None)
    times.append(time.perf_counter() - began)
    assert reply["content"]["status"] == "ok"
client.stop_channels()
manager.shutdown_kernel(now=True)
print(sorted(times)[100])
"""


def jupyter_seconds(code: str) -> float:
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "PYDEVD_DISABLE_FILE_VALIDATION": "1"}
        return float(subprocess.check_output([PYTHON, "-c", JUPYTER, code, home], env=environment))


def cpu_seconds(pids: list[int]) -> float:
    threads = (stat for pid in pids for stat in pathlib.Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(stat.read_text().split()[0]) for stat in threads) / 1e9


def idle_cost(client: Client) -> tuple[float, float]:
    """The CPU milliseconds a second of all the cells, and of the controller."""
    time.sleep(2)
    groups = list(descendants(client.controller)), [client.controller]
    before = [cpu_seconds(group) for group in groups]
    time.sleep(IDLE_SECONDS)
    cells, own = ((cpu_seconds(group) - was) * 1e3 / IDLE_SECONDS for group, was in zip(groups, before))
    return cells, own


def analysis(cordon: pathlib.Path) -> str:
    rows = "".join(f"{n},region-{n % 17},{n * 7919 % 100_000 / 100},{n % 365}\n" for n in range(100_000))
    with tempfile.TemporaryDirectory() as folder, controller(cordon, 'limits.memory = "4GiB"') as client:
        with open(f"{folder}/sales.csv", "w") as file:
            file.writelines(["order,region,amount,day\n", *[rows] * -(-DATA_BYTES // len(rows))])
        began = time.perf_counter()
        for question in QUESTIONS:
            client.run(LOAD + question, input=folder, notebook=True)
        fresh = time.perf_counter() - began
        began = time.perf_counter()
        for code in [LOAD + QUESTIONS[0], *QUESTIONS[1:]]:
            client.run(code, input=folder, session="analysis")
        return f"{time.perf_counter() - began:.1f} s in a session, {fresh:.1f} s in new guests"


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with controller(cordon) as client:
        _, without = idle_cost(client)
        fresh = median_seconds(lambda: client.run(SMALL), 300)
        turn = median_seconds(lambda: client.run(SMALL, session="bench"), 300)
        value = median_seconds(lambda: client.run("2 + 2", session="bench"), 300)
        fresh_rush = sum(timings(lambda: client.run(SMALL), 300, pause=0)) / 300
        turn_rush = sum(timings(lambda: client.run(SMALL, session="bench"), 300, pause=0)) / 300
        cells, own = idle_cost(client)
    jupyter = jupyter_seconds(SMALL)
    yield "small action in a session", f"{turn * 1e3:.2f} ms, {turn / fresh:.2f} of the time in a new guest"
    yield "the same in a new guest", f"{fresh * 1e3:.2f} ms"
    yield (
        "both back to back",
        f"{turn_rush * 1e3:.2f} ms, {turn_rush / fresh_rush:.2f} of the time in new guests",
    )
    yield "peer: the same in a Jupyter kernel", f"{jupyter * 1e3:.2f} ms, {jupyter / turn:.1f}x the session's"
    yield "`2 + 2` in a session, returned in `results`", f"{value * 1e3:.2f} ms"
    yield (
        "CPU of an idle session, each second",
        f"{cells:.3f} ms in cells; {own:.3f} ms in the controller, which takes {without:.3f} ms with none",
    )
    yield f"five questions about a {DATA_BYTES // 10**6} MB file", analysis(cordon)
