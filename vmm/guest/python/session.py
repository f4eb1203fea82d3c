"""Runs a session's Python actions, one after another, in one `__main__`."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType, ModuleType

import _cordon

from . import runner, shutdown, tools

interruptible = False


def interrupt(number: int, frame: FrameType | None) -> None:
    """An interrupt that comes just as its turn ends must not reach the next."""
    if interruptible:
        raise KeyboardInterrupt


def take_turn(fields: bytes, module: ModuleType) -> int:
    global interruptible
    folder, fields = fields.split(b"\0", 1)
    try:
        if folder:
            os.chdir(folder)
    except OSError as error:
        print(f"cordon: cannot start in {os.fsdecode(folder)}: {error.strerror}", file=sys.stderr)
        return 1
    try:
        try:
            interruptible = True
            return runner.run(fields, module)
        finally:
            interruptible = False
    except KeyboardInterrupt:
        return -signal.SIGINT
    except Exception:  # the code has broken what reports its errors, such as sys.stderr
        return 1


def serve(renew_output: Callable[[str], None]) -> int:
    """Returns only in a forked child that reaches the end of its code, with the result for shut_down."""
    interpreter = os.getpid()
    module = runner.new_main_module("")
    del module.__file__
    _cordon.begin_session()
    while True:
        if signal.getsignal(signal.SIGINT) is not interrupt:
            signal.signal(signal.SIGINT, interrupt)
        code = take_turn(_cordon.next_action(), module)
        shutdown.flush_streams()
        try:
            used_input = _cordon.end_turn(code)
        except PermissionError:
            if os.getpid() != interpreter:
                return code
            raise
        tools.end_turn()
        if used_input or getattr(sys.__stdin__, "closed", False):
            # What one turn left unread is not the next one's input, and `exit()` closes the stream.
            runner.renew_input()
        for name in ("stdout", "stderr"):
            if getattr(getattr(sys, name, None), "closed", False) is True:
                with contextlib.suppress(Exception):  # the code has closed the descriptor too
                    renew_output(name)
