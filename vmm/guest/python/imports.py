"""Adjusts a library once an action has imported it, so that no action pays for one that it does not use."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Watcher:
    def __init__(self, waiting: dict[str, Callable[[Any], None]]) -> None:
        self._waiting = waiting

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._waiting:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        load = loader.exec_module

        def load_and_adjust(module: ModuleType) -> None:
            load(module)
            if adjust := self._waiting.pop(module.__name__, None):
                adjust(module)

        loader.exec_module = load_and_adjust


def when_imported(adjustments: dict[str, Callable[[Any], None]]) -> None:
    """Calls each function with the module of that name: now, or as soon as it has loaded."""
    waiting = {}
    for name, adjust in adjustments.items():
        if name in sys.modules:
            adjust(sys.modules[name])
        else:
            waiting[name] = adjust
    sys.meta_path.insert(0, _Watcher(waiting))
