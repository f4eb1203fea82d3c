"""One request's messages on the socket API, apart from how they are sent and received."""

from __future__ import annotations

import asyncio
import functools
import inspect
import itertools
import json
import os
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from typing import Any, Callable, NamedTuple, TypedDict, Union

from ._controller import Path
from ._hints import plain_value
from ._results import ApprovalRequest, CordonError
from ._tools import Tool

Approve = Callable[[ApprovalRequest], Union[bool, Awaitable[bool]]]

_ids = itertools.count(1)
_TOOL_FAILED = 1
_MAX_ERROR_CHARACTERS = 1 << 16
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain_value
).encode


class SessionOptions(TypedDict, total=False):
    """What a session's actions have in common."""

    tools: Iterable[Callable[..., Any]]
    """Offered beside the sandbox's own."""
    approve: Approve
    """Decides the calls that the policy marks `ask`, in place of the sandbox's. Only True approves."""
    timeout: float
    input: Path
    output: Path
    workspace: Path
    """Writable under its own path. The action starts there."""
    env: Mapping[str, str]
    profile: str
    agent: str
    conversation_id: str
    """Actions with the same id share their labels."""
    labels: Iterable[str]
    """To hold from the start, such as those of a result from another controller."""


class RunOptions(SessionOptions, total=False):
    cwd: Path
    """Where to start, as the action sees it."""
    stdin: str
    tty: bool
    """The standard streams are a terminal, at which `stdin` is typed."""
    language: str
    notebook: bool
    """Fills `results`. By default it is on in a session."""
    session: str
    tool_call_id: str
    traceparent: str


def check_options(options: Mapping[str, object], kind: type, function: str) -> None:
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")


def as_params(options: Mapping[str, Any]) -> dict[str, Any]:
    params = {name: value for name, value in options.items() if value is not None}
    for folder in params.keys() & {"input", "output", "workspace"}:
        params[folder] = os.path.abspath(params[folder])
    if "cwd" in params:
        params["cwd"] = os.fspath(params["cwd"])
    if "labels" in params:
        labels = params["labels"]
        params["labels"] = [labels] if isinstance(labels, str) else list(labels)
    if "env" in params:
        params["env"] = dict(params["env"])
    return params


def tools_by_name(functions: Iterable[Callable[..., Any]]) -> dict[str, Tool[Any]]:
    tools: dict[str, Tool[Any]] = {}
    for function in functions:
        tool = function if isinstance(function, Tool) else Tool(function)
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.name}")
    return tools


def encode_message(**message: Any) -> bytes:
    """The id comes early, so that the controller can fail one call for a message that is past its limits."""
    return (_encode({"jsonrpc": "2.0", **message}) + "\n").encode()


async def _wait_for(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class Job(NamedTuple):
    """The controller's request. `work` calls `function`, a tool or the approver; it may be async."""

    id: object
    work: Callable[[], Any]
    function: Callable[..., Any]
    is_approval: bool = False

    def answer(self, value: Any) -> bytes:
        return encode_message(id=self.id, result=value is True if self.is_approval else value)

    def complete(self) -> bytes:
        """Does the work on this thread, and gives the line that answers it."""
        try:
            value = self.work()
            return self.answer(asyncio.run(_wait_for(value)) if inspect.isawaitable(value) else value)
        except BaseException as error:  # even SystemExit fails that call alone
            return self.failure(error)

    def failure(self, error: BaseException) -> bytes:
        message = (
            f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARACTERS]
            .encode(errors="backslashreplace")
            .decode()
        )
        return encode_message(id=self.id, error={"code": _TOOL_FAILED, "message": message})


class Abandoned(NamedTuple):
    """The controller no longer wants the answer to a job."""

    id: object


class Exchange:
    def __init__(
        self, method: str, params: dict[str, Any], tools: dict[str, Tool[Any]], approve: Approve | None
    ) -> None:
        self._tools, self._approve = tools, approve
        if tools:
            params["tools"] = [self._describe(tool) for tool in tools.values()]
        if approve:
            params["approver"] = True
        self.id = next(_ids)
        self.request = encode_message(id=self.id, method=method, params=params)
        self.result: dict[str, Any] | None = None
        self.lasting_session: str | None = params.get("session") if tools or approve else None
        """The session in which this action's background work may still call back after the result."""
        self._partial: list[bytes] = []

    @staticmethod
    def _describe(tool: Tool[Any]) -> dict[str, Any]:
        described = {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        return {**described, "output_schema": tool.output_schema} if tool.output_schema else described

    def receive(self, data: bytes) -> Iterator[Job | Abandoned]:
        """Takes bytes from the controller. Sets `result` once the answer has come."""
        if not data:
            raise CordonError("the controller closed the connection")
        *ends, rest = data.split(b"\n")
        for end in ends:
            message = json.loads(b"".join([*self._partial, end]).decode())
            self._partial.clear()
            if "error" in message:
                # Any other id is that of an unreadable answer to a call that has already ended.
                if message["id"] in (self.id, None):
                    raise CordonError(message["error"]["message"], message["error"]["code"])
            elif "result" in message:
                self.result = message["result"]
            elif message["method"] == "cancel_call":
                yield Abandoned(message["params"]["id"])
            elif "id" in message:
                yield self.job(message["id"], message["method"], message["params"])
        self._partial.append(rest)

    def job(self, id: object, method: str, params: dict[str, Any]) -> Job:
        if method == "call_tool":
            tool = self._tools[params["name"]]
            return Job(id, functools.partial(tool.invoke, params["arguments"]), tool.function)
        if method != "approve" or not self._approve:
            raise CordonError(f"the controller sent the unexpected request {method}")
        request = ApprovalRequest(
            params["name"],
            params["arguments"],
            params["rule"],
            params.get("line") or None,
            params["action_id"],
            params.get("reason", ""),
        )
        return Job(id, functools.partial(self._approve, request), self._approve, True)
