"""How many records an action's changes take, and what it costs to record its reads too."""

from __future__ import annotations

import io
import os
import pathlib
import tarfile
import tempfile
from collections.abc import Iterator

from measuring import Client, controller, timed

REPEATS = 3
SOURCES = 40
WORK = {
    "`tar x` of 3,000 files": "subprocess.run(['tar', 'xf', '{inputs}/3000.tar'], check=True)",
    "`tar x` of 30,000 files": "subprocess.run(['tar', 'xf', '{inputs}/30000.tar'], check=True)",
    "2,000 SQLite commits": "db = sqlite3.connect('db')\ndb.execute('create table t(a)')\n"
    "for n in range(2000): db.execute('insert into t values(?)', [n]), db.commit()",
    f"`make` of {SOURCES} C files": "subprocess.run(['make', '-s', 'VPATH={inputs}', "
    f"*(str(n) + '.o' for n in range({SOURCES}))], check=True)",
}


def write_inputs(folder: pathlib.Path) -> None:
    for count in (3000, 30000):
        with tarfile.open(folder / f"{count}.tar", "w") as archive:
            for number in range(count):
                member = tarfile.TarInfo(f"tree/{number // 30}/file-{number}.txt")
                member.size = 1000
                archive.addfile(member, io.BytesIO(bytes(member.size)))
    for number in range(SOURCES):
        (folder / f"{number}.c").write_text(f'#include <stdio.h>\nvoid f(void) {{ puts("{number}"); }}\n')


def count_records() -> int:
    return pathlib.Path(os.environ["XDG_STATE_HOME"], "cordon/audit.jsonl").read_bytes().count(b"\n")


def measure(client: Client, code: str) -> tuple[float, int]:
    """Seconds and records, on a host folder in memory, where recording weighs most."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as output:
        logged = count_records()
        return float(client.run(code, output=output).split()[-1]), count_records() - logged


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as inputs:
        write_inputs(pathlib.Path(inputs))
        policy = f"files.read = ['{inputs}']\nexec.allow = ['/usr/bin', '/usr/lib/gcc', '/usr/libexec']\n"
        with_reads = policy + "audit.allowed_access = true"
        with controller(cordon, policy) as usual, controller(cordon, with_reads) as thorough:
            for label, work in WORK.items():
                code = timed(work.format(inputs=inputs), "import sqlite3")
                rounds = [(measure(usual, code), measure(thorough, code)) for _ in range(REPEATS)]
                seconds, records = min(first for first, _ in rounds)
                longer, more = min(second for _, second in rounds)
                figure = f"{seconds * 1e3:.0f} ms, {records} records"
                yield label, f"{figure}; with `allowed_access`, {longer / seconds:.1f}x and {more:,} records"
