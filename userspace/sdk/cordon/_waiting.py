"""Waiting for an exchange's result, on the caller's thread or under asyncio. To stop waiting is to cancel."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import queue
import socket
import threading
from collections.abc import Awaitable
from typing import Any, Callable

from . import _workers
from ._controller import Connections
from ._exchange import Cancel, Event, Exchange, Job, Output, Post
from ._results import CordonError

Hear = Callable[[Output], object]

_CHUNK_BYTES = 1 << 16


def _answer_in_thread(
    job: Job, connection: socket.socket, sending: threading.Lock, busy: set[object]
) -> None:
    line = job.complete()
    with sending, contextlib.suppress(OSError):
        busy.discard(job.id)
        connection.sendall(line)


def complete(connections: Connections, exchange: Exchange, hear: Hear) -> dict[str, Any]:
    """On a connection of its own."""
    request = exchange.take_request()
    connection = connections.reuse() or connections.open()
    if not connection.getblocking():
        connection.setblocking(True)
    sending = threading.Lock()
    busy: set[object] = set()
    try:
        connection.sendall(request)
        while exchange.result is None:
            for event in exchange.receive(connection.recv(_CHUNK_BYTES)):
                if isinstance(event, Job):
                    busy.add(event.id)
                    _workers.start(functools.partial(_answer_in_thread, event, connection, sending, busy))
                elif isinstance(event, Output):
                    hear(event)
        return exchange.result
    except ConnectionError as error:
        raise CordonError(f"the controller was lost: {error}") from None
    finally:
        if exchange.result is None or busy:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # frees a thread that is sending
            with sending:
                connection.close()
        else:
            with sending:
                connections.keep(connection)


def follow(start: Callable[[Post], Cancel], hear: Hear) -> dict[str, Any]:
    """Where another thread reads."""
    events: queue.SimpleQueue[Event] = queue.SimpleQueue()
    cancel = start(events.put)
    try:
        while isinstance(event := events.get(), Output):
            hear(event)
    finally:
        cancel()
    if isinstance(event, Exception):
        raise event
    return event


def in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def settle() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except StopIteration as error:  # which an asyncio future cannot hold
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    _workers.start(settle)
    return asyncio.wrap_future(future)


class _AsyncAnswers:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = asyncio.Lock()
        self._working: dict[object, asyncio.Task[None]] = {}
        self.tasks: set[asyncio.Task[None]] = set()

    def start(self, job: Job) -> None:
        task = self._working[job.id] = asyncio.create_task(self._answer(job))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    def abandon(self, id: object) -> None:
        """An answer that is partly sent is left to finish."""
        if id in self._working:
            self._working.pop(id).cancel()

    async def _answer(self, job: Job) -> None:
        try:
            value = job.work() if inspect.iscoroutinefunction(job.function) else await in_thread(job.work)
            line = job.answer(await value if inspect.isawaitable(value) else value)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            line = job.failure(error)
        if self._working.pop(job.id, None):
            async with self._sending:
                with contextlib.suppress(OSError):
                    await asyncio.get_running_loop().sock_sendall(self._connection, line)

    def cancel_all(self) -> None:
        self._working.clear()
        for task in self.tasks:
            task.cancel()


async def settled(value: Awaitable[object] | object) -> None:
    if inspect.isawaitable(value):
        await value


async def complete_async(connections: Connections, exchange: Exchange, hear: Hear) -> dict[str, Any]:
    loop = asyncio.get_running_loop()
    request = exchange.take_request()
    connection = connections.reuse() or await in_thread(connections.open)
    connection.setblocking(False)
    answers = _AsyncAnswers(connection)
    try:
        await loop.sock_sendall(connection, request)
        while exchange.result is None:
            for event in exchange.receive(await loop.sock_recv(connection, _CHUNK_BYTES)):
                if isinstance(event, Job):
                    answers.start(event)
                elif isinstance(event, Output):
                    await settled(hear(event))
                else:
                    answers.abandon(event.id)
        return exchange.result
    except ConnectionError as error:
        raise CordonError(f"the controller was lost: {error}") from None
    finally:
        if exchange.result is None or not all(task.done() for task in answers.tasks):
            answers.cancel_all()
            loop.remove_writer(connection)
            connection.close()
        else:
            connections.keep(connection)


async def follow_async(start: Callable[[Post], Cancel], hear: Hear) -> dict[str, Any]:
    loop = asyncio.get_running_loop()
    events: asyncio.Queue[Event] = asyncio.Queue()

    def post(event: Event) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(events.put_nowait, event)

    # Starting may block, and the task may be cancelled meanwhile.
    started: concurrent.futures.Future[Cancel] = concurrent.futures.Future()
    try:
        await in_thread(lambda: started.set_result(start(post)))
        while isinstance(event := await events.get(), Output):
            await settled(hear(event))
    finally:
        started.add_done_callback(lambda _: started.result()())
    if isinstance(event, Exception):
        raise event
    return event
