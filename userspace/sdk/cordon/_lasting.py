"""A session's background work may call tools after its action's result. So a session with tools has one
connection for all its actions, which a thread reads for as long as the session lasts."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import json
import os
import socket
import threading
from typing import Any, Callable, NamedTuple

from . import _workers
from ._exchange import Cancel, Event, Exchange, Job, Output, Post, encode_message, wait_for
from ._results import CordonError


class _Action(NamedTuple):
    exchange: Exchange
    loop: asyncio.AbstractEventLoop | None  # on which its async tools run
    context: contextvars.Context


class _Connection:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._sending = threading.Lock()
        self._actions: dict[object, _Action] = {}
        self._awaited: dict[object, Post] = {}
        self._async_tools: dict[object, concurrent.futures.Future[Any]] = {}
        self.is_open = True
        threading.Thread(target=self._read, name="cordon-session", daemon=True).start()

    def submit(self, exchange: Exchange, post: Post, loop: asyncio.AbstractEventLoop | None) -> Cancel:
        def cancel() -> None:
            if self._awaited.pop(exchange.id, None):
                notice = encode_message(method="cancel", params={"id": exchange.id})
                _workers.start(functools.partial(self._send, notice))

        request = exchange.take_request()
        self._actions[exchange.id] = _Action(exchange, loop, contextvars.copy_context())
        self._awaited[exchange.id] = post
        self._send(request)
        if not self.is_open:
            self._fail_all("the controller closed the connection")
        return cancel

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _send(self, line: bytes) -> None:
        with self._sending:
            try:
                self._socket.sendall(line)
            except BaseException as error:  # half a message spoils the connection
                self.close()
                if not isinstance(error, OSError):
                    raise

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
                for line in lines:
                    self._take(json.loads(line))
        finally:
            self.is_open = False
            self.close()
            with self._sending:
                self._socket.close()
            self._fail_all("the controller closed the connection")

    def _settle(self, id: object, outcome: Event) -> None:
        if post := self._awaited.pop(id, None):
            post(outcome)

    def _fail_all(self, message: str) -> None:
        for id in list(self._awaited):
            self._settle(id, CordonError(message))

    def _take(self, message: dict[str, Any]) -> None:
        if "result" in message:
            self._settle(message["id"], message["result"])
        elif "error" in message and message["id"] is None:
            self._fail_all(message["error"]["message"])
        elif "error" in message:
            self._settle(message["id"], CordonError(message["error"]["message"], message["error"]["code"]))
        elif message["method"] == "output":
            if post := self._awaited.get(message["params"]["request_id"]):
                post(Output.read(message["params"]))
        elif message["method"] == "cancel_call":
            if running := self._async_tools.get(message["params"]["id"]):
                running.cancel()
        elif "id" in message:
            exchange, loop, context = self._actions[message["params"]["request_id"]]
            job = exchange.job(message["id"], message["method"], message["params"])
            context.run(_workers.start, functools.partial(self._answer, job, loop))

    def _answer(self, job: Job, loop: asyncio.AbstractEventLoop | None) -> None:
        on_loop = job._replace(work=functools.partial(self._finish_on, loop, job)) if loop else job
        self._send(on_loop.complete())

    def _finish_on(self, loop: asyncio.AbstractEventLoop, job: Job) -> Any:
        if not inspect.isawaitable(value := job.work()):
            return value
        running = self._async_tools[job.id] = asyncio.run_coroutine_threadsafe(wait_for(value), loop)
        try:
            return running.result()
        finally:
            del self._async_tools[job.id]


class LastingConnections:
    """By the session's name."""

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._open: dict[str | None, _Connection] = {}

    def submit(
        self,
        connect: Callable[[], socket.socket],
        loop: asyncio.AbstractEventLoop | None,
        exchange: Exchange,
        post: Post,
    ) -> Cancel:
        if self._owner != os.getpid():
            self._reset()
        with self._lock:
            connection = self._open.get(exchange.lasting_session)
            if connection is None or not connection.is_open:
                connection = self._open[exchange.lasting_session] = _Connection(connect())
        return connection.submit(exchange, post, loop)

    def close(self, session: str | None) -> None:
        if self._owner == os.getpid() and (connection := self._open.pop(session, None)):
            connection.close()

    def close_all(self) -> None:
        for session in list(self._open):
            self.close(session)
