"""The sync and async clients."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import inspect
import os
import socket
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Callable

from . import _workers
from ._controller import Connections, Path
from ._exchange import (
    Approve,
    Exchange,
    Job,
    RunOptions,
    SessionOptions,
    as_params,
    check_options,
    tools_by_name,
)
from ._lasting import Answer, LastingConnections
from ._results import CordonError, Result, read_result
from ._session import AsyncSession, Session

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CHUNK_BYTES = 1 << 16


def _flags(flag: str, paths: Path | Iterable[Path] | None) -> list[str]:
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths or ()
    return [f"{flag}={os.path.abspath(path)}" for path in listed]


class _Client:
    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        approve: Approve | None = None,
        policy: Path | Iterable[Path] = (),
        ceiling: Path | Iterable[Path] = (),
        audit_log: Path | None = None,
        socket: Path | None = None,
        binary: Path | None = None,
    ) -> None:
        """Uses the controller at `socket`, or else starts a private one with these policy files."""
        arguments = (
            _flags("--policy", policy) + _flags("--ceiling", ceiling) + _flags("--audit-log", audit_log)
        )
        if socket and arguments:
            raise ValueError(
                "a running controller has its own policy, ceiling and audit log; drop `socket` or those"
            )
        self._tools = tools_by_name(tools)
        self._approve = approve
        self._connections = Connections(socket, binary, arguments)
        self._lasting = LastingConnections(self._connections.open)

    def _close(self) -> None:
        self._lasting.close_all()
        self._connections.close()

    def _action(self, method: str, options: RunOptions, **subject: object) -> Exchange:
        check_options(options, RunOptions, method)
        params: dict[str, Any] = {**subject, **as_params(options)}
        tools = {**self._tools, **tools_by_name(params.pop("tools", ()))}
        approve = params.pop("approve", self._approve)
        return Exchange(method, params, tools, approve)


def _words(argv: Iterable[Path]) -> list[str]:
    if isinstance(argv, str):
        raise TypeError('exec() takes a list of words; for a command line, use run(..., language="bash")')
    return [os.fspath(word) for word in argv]


def _answer_in_thread(
    job: Job, connection: socket.socket, sending: threading.Lock, busy: set[object]
) -> None:
    line = job.complete()
    with sending, contextlib.suppress(OSError):
        busy.discard(job.id)
        connection.sendall(line)


class Sandbox(_Client):
    """Runs actions, from any number of threads. Tools and the approver run on other threads."""

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs `code` in a fresh guest. KeyboardInterrupt cancels it. Raises CordonError if it cannot run."""
        return read_result(self._complete(self._action("run", options, code=code)))

    def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        """Runs a program, which is an absolute path or a name in the guest's PATH. Otherwise like `run`."""
        return read_result(self._complete(self._action("exec", options, argv=_words(argv))))

    def session(self, name: str | None = None, **options: Unpack[SessionOptions]) -> Session:
        """One guest for many actions. It starts with the first; with a name, it may be running already."""
        return Session(self, name, options)

    def _call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return self._complete(Exchange(method, params, {}, None))

    def _complete(self, exchange: Exchange) -> dict[str, Any]:
        if exchange.lasting_session:
            answer: Answer = concurrent.futures.Future()
            try:
                self._lasting.submit(exchange, answer, None)
                return answer.result()
            finally:
                answer.cancel()
        connection = self._connections.reuse() or self._connections.open()
        sending = threading.Lock()
        busy: set[object] = set()
        try:
            connection.sendall(exchange.request)
            while exchange.result is None:
                for event in exchange.receive(connection.recv(_CHUNK_BYTES)):
                    if isinstance(event, Job):
                        busy.add(event.id)
                        _workers.start(functools.partial(_answer_in_thread, event, connection, sending, busy))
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
                    self._connections.keep(connection)


def _in_thread(work: Callable[[], Any]) -> asyncio.Future[Any]:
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
            value = job.work() if inspect.iscoroutinefunction(job.function) else await _in_thread(job.work)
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


class AsyncSandbox(_Client):
    """Runs actions under asyncio. Async tools run on the caller's loop, and plain ones on other threads."""

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await _in_thread(self._close)

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs `code` in a fresh guest. Cancelling the task cancels it. Otherwise like Sandbox.run."""
        return read_result(await self._complete(self._action("run", options, code=code)))

    async def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        """Like Sandbox.exec."""
        return read_result(await self._complete(self._action("exec", options, argv=_words(argv))))

    def session(self, name: str | None = None, **options: Unpack[SessionOptions]) -> AsyncSession:
        """Like Sandbox.session."""
        return AsyncSession(self, name, options)

    async def _call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return await self._complete(Exchange(method, params, {}, None))

    async def _complete(self, exchange: Exchange) -> dict[str, Any]:
        loop = asyncio.get_running_loop()
        if exchange.lasting_session:
            answer: Answer = concurrent.futures.Future()
            try:
                await _in_thread(functools.partial(self._lasting.submit, exchange, answer, loop))
                return await asyncio.wrap_future(answer)
            finally:
                answer.cancel()
        connection = self._connections.reuse() or await _in_thread(self._connections.open)
        connection.setblocking(False)
        answers = _AsyncAnswers(connection)
        try:
            await loop.sock_sendall(connection, exchange.request)
            while exchange.result is None:
                for event in exchange.receive(await loop.sock_recv(connection, _CHUNK_BYTES)):
                    if isinstance(event, Job):
                        answers.start(event)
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
                self._connections.keep(connection)


_default = Sandbox()
_default_async = AsyncSandbox()


def run(code: str, **options: Unpack[RunOptions]) -> Result:
    """Sandbox.run under the default policy, on a private controller that starts with the first call."""
    return _default.run(code, **options)


async def run_async(code: str, **options: Unpack[RunOptions]) -> Result:
    """AsyncSandbox.run under the default policy, on a private controller that starts with the first call."""
    return await _default_async.run(code, **options)
