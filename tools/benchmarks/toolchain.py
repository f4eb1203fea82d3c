"""A developer's everyday commands, in a guest and under bubblewrap and gVisor."""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import pathlib
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Callable
from unittest import mock

from measuring import BUBBLEWRAP, GVISOR, PYTHON, Client, controller, timings

COMMITS = """
import os, sqlite3
db = sqlite3.connect(f"{os.environ['SCRATCH']}/db")
db.execute("pragma synchronous = off"), db.execute("create table t(a)")
for n in range(1000): db.execute("insert into t values(?)", [n]), db.commit()
"""
# Each starts in the project's folder, and may write to the empty folder $SCRATCH.
WORK = {
    "`make -j2`, 21 C files": "make -s -j2 -C c",
    "pytest, 200 tests": f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTHON} -m pytest -q -p no:cacheprovider suite",
    "`git status`, 3,000 files": "git -C tree --no-optional-locks status --short",
    "`grep -r`, the same": "grep -rc line tree/src",
    "`tar x` and `rm -r`, the same": 'tar xf tree.tar --no-same-owner -C "$SCRATCH" && rm -r "$SCRATCH/src"',
    "100 shell pipelines of three": "for n in $(seq 100); do echo $n | cat | wc -c; done",
    "starting `node`": "node -e 0",
    "starting `python3` with three imports": f"{PYTHON} -c 'import json, re, subprocess'",
    "1,000 SQLite commits": f"{PYTHON} commits.py",
}
MAKEFILE = """
$(SCRATCH)/program: $(patsubst %.c,$(SCRATCH)/%.o,$(wildcard *.c)); cc -o $@ $^
$(SCRATCH)/%.o: %.c; cc -O1 -c -o $@ $<
"""
PATH = "/usr/local/bin:/usr/bin:/bin"


def write_project(root: pathlib.Path) -> None:
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "unistd"))
    files = {"commits.py": COMMITS, "c/Makefile": MAKEFILE, "c/main.c": "int main(void) { return 0; }\n"}
    files["suite/pytest.ini"] = "[pytest]\n"
    for n in range(20):
        files[f"c/part{n}.c"] = f'{headers}int part{n}(char* s) {{ return printf("%zu", strlen(s)); }}\n'
        files[f"suite/test_{n}.py"] = "".join(f"def test_{m}(): assert {m} < 10\n" for m in range(10))
    for n in range(3000):
        files[f"tree/src/folder{n % 30}/file{n}.txt"] = f"line {n}\n" * 50
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    # Git reads again any file that is as new as its index or, as root's are in a guest, has another owner.
    script = """find . -type f -exec touch -d 2020-01-01 {} + && tar cf ../tree.tar src
        git init -q && git config core.checkStat minimal && git add .
        git -c user.name=bench -c user.email=bench@example.test commit -qm files"""
    subprocess.run(["sh", "-ec", script], cwd=root / "tree", check=True)


class Project:
    def __init__(self, root: pathlib.Path) -> None:
        self.root = root
        write_project(root)
        self.policy = f'[files]\nread = ["/usr", "/etc"]\nwrite = ["{root}"]\n[exec]\nallow = ["/usr"]'

    def best_seconds(self, work: str, *starters: Callable[[list[str]], object], repeats: int = 3) -> float:
        """Runs the work through each of the starters at once."""

        def turn() -> float:
            with contextlib.ExitStack() as stack:
                pool = stack.enter_context(concurrent.futures.ThreadPoolExecutor())
                scratches = [
                    stack.enter_context(tempfile.TemporaryDirectory(dir=self.root)) for _ in starters
                ]
                scripts = [f"cd {self.root}; export SCRATCH={at} PATH={PATH}; {work}" for at in scratches]

                def start(starter: Callable[[list[str]], object], script: str) -> None:
                    starter(["/bin/sh", "-c", f"{script}; exit $?"])

                times = timings(lambda: list(pool.map(start, starters, scripts)), 1, pause=0.1)
            return times[0]

        return min(turn() for _ in range(repeats))


def under(*sandbox: str) -> Callable[[list[str]], object]:
    return lambda argv: subprocess.run(
        [*sandbox, *argv],
        env={"PATH": PATH, "LANG": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )


def two_at_once(project: Project, work: str, usual: Client, forced: Client) -> float:
    """The first controller's time against the second's. They take turns, since the machine's speed drifts."""
    pairs = [(first.execute, Client(first.path, first.controller).execute) for first in (usual, forced)]
    rounds = [[project.best_seconds(work, *pair, repeats=1) for pair in pairs] for _ in range(3)]
    return min(ours for ours, _ in rounds) / min(theirs for _, theirs in rounds)


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        project, ratios = Project(pathlib.Path(root)), []
        bubblewrap = under(*BUBBLEWRAP, "--bind", root, root, "--tmpfs", "/tmp")
        with controller(cordon, project.policy) as client:
            for label, work in WORK.items():
                peer, ours = (
                    project.best_seconds(work, bubblewrap),
                    project.best_seconds(work, client.execute),
                )
                gvisor = project.best_seconds(work, under(*GVISOR), repeats=1)
                ratios.append(ours / peer)
                yield (
                    label,
                    f"{ours / peer:.1f}x bubblewrap's {peer * 1e3:.0f} ms; gVisor {gvisor / peer:.1f}x",
                )
        yield "geometric mean", f"{statistics.geometric_mean(ratios):.1f}x bubblewrap's time"

        exits = mock.patch.dict(os.environ, CORDON_SYSCALLS="exits")
        with controller(cordon, project.policy) as usual, exits, controller(cordon, project.policy) as forced:
            ratios = [two_at_once(project, work, usual, forced) for work in WORK.values()]
        mean, (worst, label) = statistics.geometric_mean(ratios), max(zip(ratios, WORK))
        yield "two at once", f"{mean:.2f}x the time with exits forced; {worst:.2f}x at worst, for {label}"
