"""Warms the interpreter up and saves it. Each clone then carries on from here, with its own action."""

from __future__ import annotations

import contextlib
import errno
import gc
import importlib
import io
import os
import sys
import threading

import _cordon

from . import randomness, runner, session, shutdown, tools, transfer, user_site, web

COMMON_MODULES = (
    "base64 collections copy csv dataclasses datetime enum functools glob heapq itertools json math operator "
    "pathlib re string struct textwrap time typing encodings.utf_8_sig encodings.latin_1"
)

# Their libraries have nothing to write at exit, and running the destructors would cost each action 2 ms.
QUIET_PACKAGES = {"numpy", "pandas"}

# Run before the save to fill the interpreter's caches, and by each waiting clone to touch its pages.
REHEARSAL = b"""
import io, json, math, re
def describe(row):
    return f"{row['name']}: {row['value'] * 1.5:.2f}"
rows = [{"name": str(n), "value": math.sqrt(n)} for n in range(3) if n >= 0]
try:
    text = json.dumps({"total": sum(row["value"] for row in rows), "names": sorted(map(describe, rows))})
    print(len(json.loads(text)), re.sub("a", "b", text).upper().split(","), 2 + 2, file=io.StringIO())
    print(end="")
except ValueError:
    pass
"""


class OutputWriter(io.BufferedWriter):
    write = staticmethod(_cordon.write_output)


class ErrorWriter(io.BufferedWriter):
    write = staticmethod(_cordon.write_error)


def print_through_ring(name: str) -> None:
    number, writer = (1, OutputWriter) if name == "stdout" else (2, ErrorWriter)
    old = getattr(sys, f"__{name}__")
    if not old.closed:
        old.flush()
    raw = io.FileIO(number, "wb", closefd=False)
    raw.name = f"<{name}>"
    new = io.TextIOWrapper(writer(raw), old.encoding, old.errors, "\n", write_through=True)
    new.mode = "w"  # type: ignore[misc]
    setattr(sys, name, new)
    setattr(sys, f"__{name}__", new)


def rehearse() -> None:
    runner.run(b"\0".join([b"0", b"1", b"", b"rehearsal", b"", b"", b"", b"-c", REHEARSAL]))
    shutdown.flush_streams()
    _cordon.flush_libc()


def forget_rehearsal() -> None:
    runner.new_main_module("")
    gc.collect()


def wait_for(child: int) -> None:
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) & 0xFF)


def preload(names: list[str]) -> None:
    with randomness.watching_imports():
        for name in names:
            try:
                importlib.import_module(name)
            except Exception as error:
                sys.exit(f"cannot preload {name}: {type(error).__name__}: {error}")
    # OpenBLAS stops its threads at a fork and starts them when needed, which spares each clone their vCPUs.
    if names and len(os.listdir("/proc/self/task")) > 1:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(os.fork() or os._exit(0), 0)


def save() -> bool:
    try:
        return _cordon.save_template()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        sys.exit(
            "a preloaded module keeps a pipe, socket or writable file open; import it in the action instead"
        )


def main() -> None:
    # A clone is always process 2. Saving process 3 lets libraries see each clone as a fork.
    if child := os.fork():
        wait_for(child)
    del sys.path[:2]
    if (
        "apport_python_hook" in sys.modules
    ):  # Ubuntu's crash reporter, whose tracebacks lack an action's lines
        sys.excepthook = sys.__excepthook__
    for name in COMMON_MODULES.split():
        importlib.import_module(name)
    print_through_ring("stdout")
    print_through_ring("stderr")
    tools.install()
    transfer.install()
    web.install()
    _cordon.note_libraries()
    preload(sys.argv[1:])
    if QUIET_PACKAGES.issuperset(sys.argv[1:]):
        _cordon.note_libraries()
    user_site.watch()
    sys.path.insert(0, "")
    for _ in range(10):
        rehearse()
    shutdown.freeze_template()
    for _ in range(10):
        shutdown.close_forgotten_files()

    has_time = save()
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    randomness.renew()
    if has_time:
        rehearse()
        shutdown.close_forgotten_files()
        forget_rehearsal()
    fields = _cordon.next_action()
    shutdown.shut_down(runner.run(fields) if fields else session.serve(print_through_ring))
