"""Everyday Python that no target names, in a guest and natively, at a usual size and at ten times that."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator

from measuring import controller, inside_and_outside

# The set-up, and the work to time. Both may use N, which is 1 or 10.
WORK = {
    "copying a CSV file": (
        "import csv\nopen('in', 'w').write('123456,some text\\n' * 30_000 * N)",
        "csv.writer(open('out', 'w')).writerows(csv.reader(open('in')))",
    ),
    "hashing a file in 4 KiB reads": (
        "import hashlib\nopen('in', 'wb').write(bytes(N * 10 << 20))\n"
        "file, digest = open('in', 'rb'), hashlib.sha256()",
        "while block := file.read(4096): digest.update(block)",
    ),
    "logging": ("import logging\nlogging.basicConfig()", "for n in range(500 * N): logging.error('%d', n)"),
    "deep recursion": ("def depth(n): return n and depth(n - 1)", "for _ in range(50 * N): depth(900)"),
    "NumPy arithmetic": (
        "import numpy\nones = numpy.ones(200_000 * N)",
        "for _ in range(30): (ones * 2 + 1).sum()",
    ),
    "SQLite transactions": (
        "import sqlite3\ndb = sqlite3.connect('db')\ndb.execute('create table t(a)')",
        "for _ in range(10 * N): db.executemany('insert into t values(?)', zip(range(500))), db.commit()",
    ),
    "a thread pool": (
        "from concurrent.futures import ThreadPoolExecutor",
        "list(ThreadPoolExecutor(8).map(sum, map(range, [1000] * 200 * N)))",
    ),
    "a process pool": (
        "import multiprocessing",
        "with multiprocessing.Pool(2) as pool: pool.map(abs, range(10_000 * N))",
    ),
    "`fork`": ("", "for _ in range(N): os.waitpid(os.fork() or os._exit(0), 0)"),
    "`stat` of many files": ("", "for _ in range(300 * N): os.stat(os.__file__)"),
    "turns of an asyncio loop": (
        "import asyncio\nasync def turns():\n for _ in range(300 * N): await asyncio.sleep(0)",
        "asyncio.run(turns())",
    ),
    "`uuid4`": ("import uuid", "for _ in range(500 * N): uuid.uuid4()"),
}


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with controller(cordon) as client:
        for label, (setup, work) in WORK.items():
            times = [inside_and_outside(client, work, f"N = {size}\n{setup}", 3) for size in (1, 10)]
            yield (
                label,
                "; ".join(f"{ours * 1e3:.1f} ms, {ours / native:.1f}x native" for ours, native in times),
            )
