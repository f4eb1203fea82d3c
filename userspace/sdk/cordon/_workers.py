"""Threads for tools. Unlike concurrent.futures', they never queue work, and a hung one cannot block exit."""

from __future__ import annotations

import contextvars
import os
import queue
import threading
from typing import Callable

_KEPT_THREADS = 16
_idle: list[queue.SimpleQueue[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_idle.clear)


def _serve(inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        inbox.get()()
        if len(_idle) >= _KEPT_THREADS:
            return
        _idle.append(inbox)


def start(work: Callable[[], None]) -> None:
    """Runs `work` on another thread at once, in a copy of the caller's context."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="cordon-tool", daemon=True).start()
    context = contextvars.copy_context()
    inbox.put(lambda: context.run(work))
