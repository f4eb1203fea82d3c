"""Runs one action's code, as `python3` would run a script, or as Jupyter would run a cell."""

from __future__ import annotations

import functools
import importlib.util
import io
import linecache
import os
import signal
import sys
import traceback
from types import CodeType, ModuleType, TracebackType

import _cordon

from . import figures, magics, notebook, screen, tools

BLOCKED = 126
OWN_FOLDER = os.path.dirname(__file__)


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


class History:
    """The actions that have run in one namespace. Each has a file name of its own, under which its source
    stays, since its functions outlive it."""

    def __init__(self) -> None:
        self.module: ModuleType | None = None
        self.filenames: set[str] = set()

    def add(self, source: bytes, filename: str, module: ModuleType) -> str:
        if module is not self.module:
            self.module, self.filenames = module, set()
        if filename in self.filenames:
            number = len(self.filenames) + 1
            filename = f"<action {number}>" if filename == "<action>" else f"{filename} (action {number})"
        self.filenames.add(filename)
        linecache.cache[filename] = SourceLines(source, filename)  # type: ignore[assignment]
        return filename


history = History()


def evaluate(code: CodeType, module: ModuleType) -> None:
    awaitable = eval(code, module.__dict__)
    if awaitable is not None:
        import asyncio

        asyncio.run(awaitable)


def run_script(source: bytes, filename: str, module: ModuleType) -> None:
    if b".show(" in source or b"savefig" in source or b"matplotlib" in source:
        figures.watch_pyplot()
    try:
        evaluate(tools.compile_action(source, filename), module)
    finally:
        figures.show_remaining()


def run_cell(source: bytes, filename: str, module: ModuleType) -> None:
    code = tools.compile_action(source, filename, notebook.parse(source, filename))
    with notebook.showing_results(module):
        evaluate(code, module)


def action_frames(trace: TracebackType | None, from_first_action: bool) -> TracebackType | None:
    """The traceback without Cordon's own frames, and if asked without those before any action's."""
    entries: list[TracebackType] = []
    while trace:
        path = trace.tb_frame.f_code.co_filename
        if not path.startswith(OWN_FOLDER) and (
            entries or not from_first_action or path in history.filenames
        ):
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace


def report(error: BaseException) -> None:
    error.__traceback__ = action_frames(error.__traceback__, True)
    seen = {id(error)}
    cause = error
    while (earlier := cause.__cause__ or cause.__context__) and id(earlier) not in seen:
        seen.add(id(earlier))
        cause = earlier.with_traceback(action_frames(earlier.__traceback__, False))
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


def outcome(source: bytes, filename: str, module: ModuleType, screen_settings: str, is_notebook: bool) -> int:
    """The exit code, or the negative of the signal to die of."""
    try:
        filename = history.add(source, filename, module)
        _cordon.name_action(filename)
        if is_notebook:
            source = magics.translate(source)
        if screen_settings and not screen.check(source, filename, screen_settings):
            return BLOCKED
        (run_cell if is_notebook else run_script)(source, filename, module)
    except SystemExit as request:
        return exit_code(request) & 0xFF
    except BaseException as error:
        report(error)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0
