"""Ends an action as `python3` would end.

The interpreter's own shutdown frees every object, which takes several times as long as a small action. So it
is skipped, but only when no program could tell."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import gc
import io
import sys
import threading
import types
import weakref
from typing import Any, NoReturn

import _cordon

# Outermost first, which is the order to close them in.
FILE_TYPES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.BufferedReader, io.FileIO)
WEAK_TYPES: tuple[type, ...] = (weakref.ref, *weakref.ProxyTypes)
# Their weak references only tidy their own tables. `weakref.finalize` runs from atexit.
BOOKKEEPERS = ("weakref", "_weakrefset", "logging")
# What most of a small action's objects are, and so not worth asking about.
PLAIN_TYPES = {dict, list, tuple, set, types.FunctionType, types.ModuleType, types.CellType, types.MethodType}


class Marker:
    """One is made just after the template is frozen. If the collector does not list it, the action has frozen
    objects too."""


template_has_finalisers = False
marker: Marker | None = None


def would_act(value: Any) -> bool:
    """Whether freeing an object that has a finaliser, or is a weak reference, would run code that matters."""
    kind = type(value)
    if issubclass(kind, weakref.ref):
        callback = value.__callback__
        if callback is None or type(getattr(callback, "__self__", None)) is weakref.ref:
            return False
        # From 3.13, this is how threading.local tidies up after a thread.
        if type(weakref.ref.__call__(value)).__name__ == "_localdummy":
            return False
        return getattr(callback, "__module__", None) not in BOOKKEEPERS
    if kind is types.GeneratorType:
        return value.gi_frame is not None
    if getattr(kind, "__del__", None) is io.FileIO.__del__:  # a stream, which it closes
        return kind not in (io.StringIO, io.BytesIO) and not value.closed
    return True


def awaiting_finalisation(objects: list[Any], kinds: set[type]) -> list[Any]:
    kinds = {kind for kind in kinds - PLAIN_TYPES if hasattr(kind, "__del__") or issubclass(kind, WEAK_TYPES)}
    return [value for value in objects if type(value) in kinds and would_act(value)] if kinds else []


def is_standard_stream(value: Any) -> bool:
    return issubclass(type(value), FILE_TYPES) and value.name in ("<stdin>", "<stdout>", "<stderr>")


def freeze_template() -> None:
    """Hides all that exists from the collector, so that an action's objects are quick to go through."""
    global template_has_finalisers, marker
    gc.collect()
    objects = gc.get_objects()
    waiting = awaiting_finalisation(objects, set(map(type, objects)))
    template_has_finalisers = not all(map(is_standard_stream, waiting))
    gc.freeze()
    marker = Marker()


def close_forgotten_files() -> bool:
    """Closes the action's plain files, if nothing else awaits finalisation. Returns whether it did."""
    if template_has_finalisers:
        return False
    objects = gc.get_objects()
    try:
        kinds = set(map(type, objects))
        kinds.remove(Marker)
        waiting = awaiting_finalisation(objects, kinds)
    except Exception:  # no marker, an unhashable class or a detached stream
        return False
    if not waiting:
        return True
    # A daemon thread may be using them.
    if _thread._count() or any(type(value) not in FILE_TYPES for value in waiting):
        return False
    for file in sorted(waiting, key=lambda file: FILE_TYPES.index(type(file))):
        with contextlib.suppress(Exception):  # as its finaliser would
            file.close()
    return True


def flush_streams() -> bool:
    try:
        for stream in (sys.stdout, sys.stderr):
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
    except Exception:
        return False
    return True


def shut_down(code: int) -> NoReturn:
    """`code` is the exit code, or the negative of the signal to die of."""
    if _thread._count() or threading._threading_atexits:  # type: ignore[attr-defined]
        threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    if code < 0:
        _cordon.die_after_shutdown(-code)
    elif flush_streams() and close_forgotten_files():
        _cordon.finish(code)
    gc.unfreeze()
    sys.exit(code)
