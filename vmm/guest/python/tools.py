"""call_tool and list_tools: the guest's end of the broker. broker/tool_access.cpp has the wire format."""

from __future__ import annotations

import _thread
import ast
import builtins
import contextlib
import itertools
import json
import opcode
import os
import sys

import _cordon

from . import awaited

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Coroutine
    from types import CodeType, FrameType
    from typing import Any

_COROUTINE_FLAGS = 0x80 | 0x200  # CO_COROUTINE, CO_ASYNC_GENERATOR
_GET_AWAITABLE = opcode.opmap["GET_AWAITABLE"]
_CACHE = opcode.opmap.get("CACHE")
_VALUE, _DENIED, _PENDING = b"VDP"


class ToolError(RuntimeError):
    """A tool failed, took too long or was given arguments that its schema refuses."""

    __module__ = "builtins"


def _plain(value: Any) -> Any:
    """Gives a JSON form to the values that data libraries hand out in place of plain ones."""
    for method in ("tolist", "isoformat", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a tool argument of type {type(value).__name__} has no JSON form")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode
_decode = json.JSONDecoder().decode


def _describe(name: str, arguments: dict[str, Any]) -> bytes:
    if not isinstance(name, str) or not name.isprintable():
        raise TypeError(f"call_tool() needs a tool's name first, not {name!r}")
    return f"{_cordon.line()}\n{name}\n{_encode(arguments)}".encode()


def _unwrap(reply: bytes) -> Any:
    text = reply[1:].decode(errors="replace")
    if reply[0] == _DENIED:
        raise PermissionError(text)
    if reply[0] != _VALUE:
        raise ToolError(text)
    try:
        return _decode(text)
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the tool's result cannot be read: {error}") from None


def request(message: bytes) -> Any:
    """One round trip to the broker."""
    return _unwrap(_cordon.request(message))


class _Mailbox:
    """One action's awaited calls in this process. However many are in flight, one thread waits for all."""

    def __init__(self) -> None:
        self._address = 0
        self._numbers = itertools.count(1)
        self._futures: dict[int, asyncio.Future[bytes]] = {}
        self._listening = False

    async def call(self, description: bytes) -> Any:
        import asyncio

        self._address = self._address or os.getpid()
        number = next(self._numbers)
        ticket = b"%d\n%d\n" % (self._address, number)
        future = self._futures[number] = asyncio.get_running_loop().create_future()
        try:
            reply = _cordon.request(b"start\n" + ticket + description)
            if reply[0] == _PENDING:
                if not self._listening:
                    _thread.start_new_thread(self._listen, ())
                    self._listening = True
                reply = await future
        except asyncio.CancelledError:
            _cordon.request(b"cancel\n" + ticket)
            raise
        finally:
            del self._futures[number]
        return _unwrap(reply)

    def _listen(self) -> None:
        while True:
            number, _, reply = _cordon.request(b"next\n%d\n" % self._address).partition(b"\n")
            if not reply:
                return
            future = self._futures.get(int(number))
            if future is not None:
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    future.get_loop().call_soon_threadsafe(self._settle, future, reply)

    def close(self) -> bool:
        """Ends the listening thread, unless a call is in flight."""
        if self._listening and not self._futures:
            with contextlib.suppress(OSError):  # an interrupt has ended it
                _cordon.request(b"leave\n%d\n" % self._address)
        return not self._futures

    @staticmethod
    def _settle(future: asyncio.Future[bytes], reply: bytes) -> None:
        if not future.done():
            future.set_result(reply)


# A thread reaches only the broker of the action that started it, so in a session each action has its own.
# No defaultdict: through its factory, the fork hook would keep this module's imports alive past Python 3.9's
# last collection, and with them whatever an action stored there.
_mailboxes: dict[int, _Mailbox] = {}


def _own_mailbox() -> _Mailbox:
    number = _cordon.action_number()
    return _mailboxes.get(number) or _mailboxes.setdefault(number, _Mailbox())


def end_turn() -> None:
    number = _cordon.action_number() if _mailboxes else 0
    if number in _mailboxes and _mailboxes[number].close():
        del _mailboxes[number]


def _awaits_result(caller: FrameType) -> bool:
    code = caller.f_code.co_code
    following = caller.f_lasti + 2
    while code[following] == _CACHE:
        following += 2
    return code[following] == _GET_AWAITABLE


def call_tool(name: str, /, **arguments: Any) -> Any:
    """Calls a host tool and returns its value. It may also be awaited, or handed to asyncio.

    Raises PermissionError if the policy or the approver refuses, and ToolError if the tool fails.
    """
    description = _describe(name, arguments)
    caller = sys._getframe().f_back
    if caller and caller.f_code.co_flags & _COROUTINE_FLAGS and _awaits_result(caller):
        return _own_mailbox().call(description)
    return request(b"call\n" + description)


def call_tool_async(name: str, /, **arguments: Any) -> Coroutine[Any, Any, Any]:
    """call_tool as a coroutine, whatever the caller does with it."""
    return _own_mailbox().call(_describe(name, arguments))


def call_tool_result(name: str, /, **arguments: Any) -> Any:
    """call_tool, but for all of an MCP tool's result: its `content` and any `structuredContent`."""
    return request(b"whole\n" + _describe(name, arguments))


def list_tools(query: str = "") -> Any:
    """The tools whose name or description holds a word of `query`, best first, with their schemas."""
    return request(b"list\n" + query.encode())


def install() -> None:
    for name in ("call_tool", "call_tool_async", "call_tool_result", "list_tools", "ToolError"):
        setattr(builtins, name, globals()[name])
    os.register_at_fork(after_in_child=_mailboxes.clear)


def compile_action(source: bytes, filename: str, tree: ast.Module | None = None) -> CodeType:
    """Compiles an action, from its tree if there is one. A top-level await makes it a coroutine."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    program: Any = tree or source
    if b"call_tool" in source and (b"await" in source or b"asyncio" in source):
        program = tree or compile(source, filename, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        for callee in awaited.callees(program, call_tool.__name__):
            callee.id = call_tool_async.__name__
    code: CodeType = compile(program, filename, "exec", flags, dont_inherit=True)
    return code
