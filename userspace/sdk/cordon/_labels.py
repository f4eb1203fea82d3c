"""A controller knows only the labels that it saw given, so the client takes them from one to the next."""

from __future__ import annotations

import collections
import dataclasses
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

Holder = tuple[str, str]

_KEPT_SECONDS = 90 * 24 * 3600  # as long as a controller keeps those of a conversation


class _Held(NamedTuple):
    sources: dict[str, dict[str, str]]  # by the label's name; replaced, never changed
    used: float


def holders_of(params: dict[str, Any]) -> list[Holder]:
    return [(kind, params[kind]) for kind in ("conversation_id", "session") if params.get(kind)]


class CarriedLabels:
    def __init__(self) -> None:
        # Only holders that have a label, with the longest unused first.
        self._held: collections.OrderedDict[Holder, _Held] = collections.OrderedDict()
        self._changing = threading.Lock()

    def add_to(self, params: dict[str, Any]) -> None:
        """Makes `labels` what the request's conversation and session hold, and what it adds."""
        labels: dict[str, object] = {}
        for holder in holders_of(params):
            if held := self._held.get(holder):
                labels.update(held.sources)
        for label in params.pop("labels", ()):
            source = dataclasses.asdict(label) if dataclasses.is_dataclass(label) else label
            labels.setdefault(source["name"] if isinstance(source, dict) else source, source)
        if labels:
            params["labels"] = list(labels.values())

    def note(self, holders: list[Holder], sources: Sequence[dict[str, str]]) -> None:
        if not sources:
            return
        gained, now = {source["name"]: dict(source) for source in sources}, time.time()
        with self._changing:
            for holder in holders:
                earlier = self._held.get(holder)
                self._held[holder] = _Held(gained | earlier.sources if earlier else gained, now)
                self._held.move_to_end(holder)
            while self._held and now - next(iter(self._held.values())).used > _KEPT_SECONDS:
                self._held.popitem(last=False)

    def end_session(self, name: str) -> None:
        with self._changing:
            self._held.pop(("session", name), None)
