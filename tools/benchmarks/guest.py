"""How fast code runs inside a guest, beside the same code outside."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator

from measuring import controller, inside_and_outside, timed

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
    "10,000 calls of `stat`": "for _ in range(10_000): os.stat(os.__file__)",
    "20 starts of /usr/bin/true": "for _ in range(20): subprocess.run(['/usr/bin/true'], check=True)",
    "5 starts of python3": "for _ in range(5): subprocess.run([sys.executable, '-c', ''], check=True)",
}
REPEATS = 7
CALLS = 900


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with controller(cordon, '[exec]\nallow = ["/usr/bin/true"]') as client:
        for label, work in WORK.items():
            ours, native = inside_and_outside(client, work, "", REPEATS)
            yield label, f"{ours * 1e3:.1f} ms, {ours / native:.2f}x native time"

        def each(call: str) -> float:
            code = timed(f"for _ in range({CALLS}): {call}")
            return min(float(client.run(code, tools=[{"name": "one"}])) for _ in range(REPEATS)) / CALLS

        bare, tool = each("os.getpgrp()"), each("call_tool('one')")
        yield "a bare VM exit (`getpgrp`)", f"{bare * 1e6:.0f} µs"
        yield "one `call_tool` over the socket", f"{tool * 1e6:.0f} µs, {tool / bare:.1f}x a bare exit"
