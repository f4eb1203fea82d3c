"""The native module that extension.c builds."""

from typing import Any

def write_output(data: Any, /) -> int:
    """Prints bytes to standard output, without leaving the VM if they fit the ring."""

def write_error(data: Any, /) -> int:
    """The same, to standard error."""

def save_template() -> bool:
    """Returns in each clone of the saved process: true if it has time to rehearse."""

def next_action() -> bytes:
    """Waits for the action, and returns its fields. There are none if the cell is to be a session, and each
    later call then returns a turn's folder and fields."""

def begin_session() -> None:
    """Makes this the thread that takes turns."""

def end_turn(code: int, /) -> bool:
    """Reports the exit code, or the negative of a signal. Returns whether the turn used its input."""

def action_number() -> int:
    """Which action of a session this thread acts for, or 0 outside one."""

def request(message: bytes, /) -> bytes:
    """One round trip to the broker."""

def name_action(filename: str, /) -> None:
    """Says which frames are the action's own."""

def line() -> int:
    """The action's current source line, or 0."""

def flush_libc() -> None:
    """Writes what C code has printed."""

def note_libraries() -> None:
    """Any library that is loaded from now on has its destructors run by `finish`."""

def finish(code: int, /) -> None:
    """Ends the process, unless open descriptors call for a full shutdown."""

def die_after_shutdown(signal: int, /) -> None:
    """Makes the interpreter's shutdown end in that signal."""
