"""What it costs to record what an action does, against recording nothing and against recording reads too."""

from __future__ import annotations

import contextlib
import io
import os
import pathlib
import tarfile
import tempfile
from collections.abc import Iterator

from measuring import controller, timed

REPEATS = 9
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


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    """The work is on a host folder in memory, where recording weighs most.

    Nothing turns the records off, so the peer is a build from before them, named by CORDON_BENCH_BEFORE.
    """
    with contextlib.ExitStack() as stack:
        inputs = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        write_inputs(inputs)
        host = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
        policy = f"files.read = ['{inputs}']\nexec.allow = ['/usr/bin', '/usr/lib/gcc', '/usr/libexec']\n"
        clients = {
            "": stack.enter_context(controller(cordon, policy)),
            "`allowed_access`": stack.enter_context(
                controller(cordon, policy + "audit.allowed_access = true")
            ),
        }
        if before := os.environ.get("CORDON_BENCH_BEFORE"):
            clients["no records"] = stack.enter_context(controller(pathlib.Path(before), policy))
        for label, work in WORK.items():
            code = timed(work.format(inputs=inputs), "import sqlite3")
            best, records = dict.fromkeys(clients, float("inf")), dict.fromkeys(clients, 0)
            for _ in range(REPEATS):
                for name, client in clients.items():
                    with tempfile.TemporaryDirectory(dir=host) as output:
                        logged = count_records() if best[name] == float("inf") else None
                        best[name] = min(best[name], float(client.run(code, output=output).split()[-1]))
                        if logged is not None:
                            records[name] = count_records() - logged
            figures = [f"{best[''] * 1e3:.0f} ms, {records['']} records"]
            figures += [
                f"{best[''] / best[name]:.2f}x the time with {name} ({records[name]:,} records)"
                for name in clients
                if name
            ]
            yield label, "; ".join(figures)
