"""How fast code runs inside a guest, beside the same code outside."""

from __future__ import annotations

import pathlib
import subprocess
from collections.abc import Iterator

from measuring import PYTHON, controller

WORK = {
    "pure compute": "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(32)",
    "allocation-heavy code": "for _ in range(3): rows = [{'n': n, 'text': str(n)} for n in range(400_000)]",
    "1 million clock reads": "for _ in range(1_000_000): time.monotonic()",
    "100,000 prints": "for n in range(100_000): print(n)\nsys.stdout.flush()",
    "an import that is not preloaded": "import email.mime.multipart, xml.dom.minidom, sqlite3",
    "importing NumPy": "import numpy",
    "1,000 small files written and read": """os.chdir(tempfile.mkdtemp())
for n in range(1000):
    with open(str(n), "w") as file: file.write("text")
    with open(str(n)) as file: file.read()
shutil.rmtree(os.getcwd())""",
    "20 starts of /usr/bin/true": "for _ in range(20): subprocess.run(['/usr/bin/true'], check=True)",
    "5 starts of python3": "for _ in range(5): subprocess.run([sys.executable, '-c', ''], check=True)",
}
TIMED = """import os, shutil, subprocess, sys, tempfile, time
began = time.perf_counter()
{}
print(time.perf_counter() - began)"""
REPEATS = 7
CALLS = 900


def last_number(output: str) -> float:
    return float(output.split()[-1])


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with controller(cordon, '[exec]\nallow = ["/usr/bin/true"]') as client:
        for label, work in WORK.items():
            code = TIMED.format(work)
            natively, confined = [], []
            for _ in range(REPEATS):
                natively.append(
                    last_number(
                        subprocess.check_output([PYTHON, "-c", code], text=True, env={"LANG": "C.UTF-8"})
                    )
                )
                confined.append(last_number(client.run(code)))
            yield label, f"{min(confined) * 1e3:.1f} ms, {min(confined) / min(natively):.2f}x native time"

        def each(call: str) -> float:
            code = TIMED.format(f"for _ in range({CALLS}): {call}")
            return min(last_number(client.run(code, tools=[{"name": "one"}])) for _ in range(REPEATS)) / CALLS

        bare, tool = each("os.getppid()"), each("call_tool('one')")
        yield "a bare VM exit (`getppid`)", f"{bare * 1e6:.0f} µs"
        yield "one `call_tool` over the socket", f"{tool * 1e6:.0f} µs, {tool / bare:.1f}x a bare exit"
