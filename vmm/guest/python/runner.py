"""Runs one action as `python3` would run a script."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import io
import linecache
import os
import signal
import sys
import time
import traceback
from types import ModuleType, TracebackType

import _cordon

from . import figures, screen, tools

BLOCKED = 126
OWN_FOLDER = os.path.dirname(__file__)


def new_main_module(path: str) -> ModuleType:
    module = ModuleType("__main__")
    module.__dict__.update(__file__=path, __cached__=None, __builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = module
    return module


class SourceLines:
    """An entry for linecache, so that tracebacks and `inspect` can show a file that the guest may not be
    able to open. Most actions never ask, so it decodes only when one does."""

    def __init__(self, source: bytes, filename: str) -> None:
        self.source, self.filename = source, filename

    @functools.cached_property
    def fields(self) -> tuple[int, None, list[str], str]:
        text = importlib.util.decode_source(self.source)
        return len(self.source), None, io.StringIO(text + "\n").readlines(), self.filename

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: int) -> object:
        return self.fields[index]


def execute(source: bytes, filename: str, module: ModuleType) -> None:
    code = tools.compile_action(source, filename)
    linecache.cache[filename] = SourceLines(source, filename)  # type: ignore[assignment]
    awaitable = eval(code, module.__dict__)
    if awaitable is not None:
        import asyncio

        asyncio.run(awaitable)


def action_frames(trace: TracebackType | None, filename: str | None) -> TracebackType | None:
    """The traceback from the action's first frame on, without Cordon's own."""
    entries: list[TracebackType] = []
    while trace:
        path = trace.tb_frame.f_code.co_filename
        if not path.startswith(OWN_FOLDER) and (entries or filename in (path, None)):
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def report(error: BaseException, filename: str) -> None:
    error.__traceback__ = action_frames(error.__traceback__, filename)
    seen = {id(error)}
    cause = error
    while (earlier := cause.__cause__ or cause.__context__) and id(earlier) not in seen:
        seen.add(id(earlier))
        cause = earlier.with_traceback(action_frames(earlier.__traceback__, None))
    if sys.excepthook is sys.__excepthook__:
        # The built-in hook would try to open the file.
        sys.stderr.write("".join(traceback.format_exception(type(error), error, error.__traceback__)))
    else:
        sys.excepthook(type(error), error, error.__traceback__)


def exit_code(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return request.code or 0
    print(request.code, file=sys.stderr)
    return 1


def outcome(source: bytes, filename: str, path: str, settings: str) -> int:
    """The exit code, or the negative of the signal to die of."""
    try:
        if settings and not screen.check(source, filename, settings):
            return BLOCKED
        try:
            execute(source, filename, new_main_module(path))
        finally:
            if "matplotlib.pyplot" in sys.modules:
                figures.save_open()
    except SystemExit as request:
        return exit_code(request) & 0xFF
    except BaseException as error:
        report(error, filename)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def take_environment(fields: bytes) -> bytes:
    """Sets the variables that `fields` start with, and gives the rest."""
    count, rest = fields.split(b"\0", 1)
    *variables, rest = rest.split(b"\0", int(count))
    for variable in variables:
        name, _, value = os.fsdecode(variable).partition("=")
        os.environ[name] = value
        # The interpreter read these as the template started.
        if name == "PYTHONPATH" and value:
            sys.path[1:1] = [os.path.abspath(folder) for folder in value.split(":")]
        elif name == "TZ":
            time.tzset()
        elif name == "TMPDIR" and "tempfile" in sys.modules:
            sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    return rest


def run(fields: bytes) -> int:
    """Runs the action that the cell has described. The result is for shut_down."""
    count, name, path, settings, rest = take_environment(fields).split(b"\0", 4)
    *arguments, source = rest.split(b"\0", int(count))
    filename = os.fsdecode(name) or "<action>"
    if name == path:
        sys.path[0] = os.path.dirname(filename)
    sys.argv = [os.fsdecode(argument) for argument in arguments] or ["-c"]
    _cordon.name_action(filename)
    return outcome(source, filename, os.fsdecode(path), settings.decode())
