"""Gives each clone its own copy of whatever preloaded modules drew at random, as a new process would have.

OpenSSL and tempfile need no help: they see that the process id has changed."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

renewals: list[Callable[[], object]] = [random.seed]


def renew() -> None:
    for renewal in renewals:
        renewal()


@contextlib.contextmanager
def observing(owner: object, name: str, observer: Callable[..., object]) -> Iterator[None]:
    """Tells `observer` the result and the arguments of each call of `owner.name`."""
    original = getattr(owner, name)

    def observed(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        observer(result, *arguments, **options)
        return result

    setattr(owner, name, observed)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextlib.contextmanager
def watching_imports() -> Iterator[None]:
    """Plans the renewals. A generator that was given a seed keeps it."""
    unseeded: dict[int, random.Random] = {}
    entropy: set[int] = set()
    fork_hooks: list[dict[str, Callable[[], object]]] = []

    def note_seed(_: None, generator: random.Random, a: object = None, version: int = 2) -> None:
        unseeded.pop(id(generator), None)
        if a is None:
            unseeded[id(generator)] = generator

    observers: list[tuple[object, str, Callable[..., object]]] = [
        (random.Random, "seed", note_seed),
        (random, "_urandom", lambda drawn, size: entropy.add(int.from_bytes(drawn, "big"))),
        (os, "register_at_fork", lambda _, **hooks: fork_hooks.append(hooks)),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, observer in observers:
            stack.enter_context(observing(owner, name, observer))
        yield
    renewals.extend(generator.seed for generator in unseeded.values())
    plan_numpy(entropy)
    plan_multiprocessing()
    close_duckdb()
    # The hooks assume that threads are gone, and a clone keeps them.
    if threading.active_count() == 1:
        renewals.extend(hooks["before"] for hooks in reversed(fork_hooks) if "before" in hooks)
        renewals.extend(hooks["after_in_child"] for hooks in fork_hooks if "after_in_child" in hooks)


def instances_of(kind: type) -> list[Any]:
    """Through their holders, since the collector does not list every native object."""
    found = {
        id(value): value for value in gc.get_referents(*gc.get_objects()) if issubclass(type(value), kind)
    }
    return list(found.values())


def plan_numpy(entropy: set[int]) -> None:
    def reseed(bits: Any) -> None:
        bits.__init__()

    if numpy_random := sys.modules.get("numpy.random"):
        renewals.append(numpy_random.seed)
        for bits in instances_of(numpy_random.BitGenerator):
            seed = getattr(bits._seed_seq, "entropy", None)
            is_global = bits is numpy_random.mtrand._rand._bit_generator
            if isinstance(seed, int) and seed in entropy and not is_global:
                renewals.append(functools.partial(reseed, bits))


def plan_multiprocessing() -> None:
    if module := sys.modules.get("multiprocessing.process"):
        current_process = module.current_process
        renewals.append(lambda: setattr(current_process(), "authkey", os.urandom(32)))


def close_duckdb() -> None:
    """Each connection has a generator that cannot be given a full seed. The default one reopens when used."""
    if duckdb := sys.modules.get("duckdb"):
        if instances_of(duckdb.DuckDBPyConnection) or duckdb.execute("show all tables").fetchall():
            sys.exit(
                "a preloaded module uses a DuckDB connection, whose uuid() and random() would repeat in "
                "every action; connect in the action instead"
            )
        duckdb.close()
