"""Takes an action from the cell, and sets the interpreter up for it."""

from __future__ import annotations

import builtins
import contextlib
import os
import sys
import time
from types import ModuleType

from . import execution


def new_main_module(path: str) -> ModuleType:
    module = ModuleType("__main__")
    module.__dict__.update(__file__=path, __cached__=None, __builtins__=builtins, __annotations__={})
    sys.modules["__main__"] = module
    return module


def take_environment(fields: bytes) -> bytes:
    """Sets the variables that `fields` start with, and gives the rest."""
    count, rest = fields.split(b"\0", 1)
    *variables, rest = rest.split(b"\0", int(count))
    for variable in variables:
        name, _, value = os.fsdecode(variable).partition("=")
        if os.environ.get(name) == value:
            continue
        os.environ[name] = value
        # The interpreter read these as the template started.
        if name == "PYTHONPATH" and value:
            sys.path[1:1] = [os.path.abspath(folder) for folder in value.split(":")]
        elif name == "TZ":
            time.tzset()
        elif name == "TMPDIR" and "tempfile" in sys.modules:
            sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    return rest


def renew_input() -> None:
    """A stream keeps what it has buffered, and whether it could seek when it was made."""
    old = sys.__stdin__
    if old is None:
        return
    with contextlib.suppress(OSError):  # the code has closed the descriptor
        new = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
        new.buffer.raw.name = "<stdin>"  # type: ignore[attr-defined]
        if sys.stdin is old:
            sys.stdin = new
        sys.__stdin__ = new


def run(fields: bytes, module: ModuleType | None = None) -> int:
    """Runs what the cell has described, in `module` or else a new one. The result is for shut_down."""
    count, name, path, settings, notebook, input_is_file, rest = take_environment(fields).split(b"\0", 6)
    if input_is_file:
        renew_input()
    *arguments, source = rest.split(b"\0", int(count))
    filename = os.fsdecode(name) or "<action>"
    if name == path:
        sys.path[0] = os.path.dirname(filename)
        if module:
            module.__file__ = filename
    sys.argv = [os.fsdecode(argument) for argument in arguments] or ["-c"]
    module = module or new_main_module(os.fsdecode(path))
    return execution.outcome(source, filename, module, settings.decode(), bool(notebook))
