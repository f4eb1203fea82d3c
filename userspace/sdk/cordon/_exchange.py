"""One request's messages on the socket API, apart from how they are sent and received."""

from __future__ import annotations

import asyncio
import base64
import functools
import inspect
import itertools
import json
from collections.abc import Awaitable, Iterator
from typing import Any, Callable, NamedTuple, Union

from ._hints import plain_value
from ._options import Approve
from ._results import ApprovalRequest, CordonError
from ._tools import Tool

_ids = itertools.count(1)
_TOOL_FAILED = 1
_MAX_ERROR_CHARACTERS = 1 << 16
encode_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=plain_value
).encode


def encode_message(**message: Any) -> bytes:
    """The id comes early, so that the controller can fail one call for a message that is past its limits."""
    return (encode_json({"jsonrpc": "2.0", **message}) + "\n").encode()


async def wait_for(awaitable: Awaitable[Any]) -> Any:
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
            return self.answer(asyncio.run(wait_for(value)) if inspect.isawaitable(value) else value)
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


class Output(NamedTuple):
    stream: str
    content: bytes
    label_sources: list[dict[str, str]]

    @classmethod
    def read(cls, params: dict[str, Any]) -> Output:
        return cls(params["stream"], base64.b64decode(params["base64"]), params.get("label_sources", []))


Event = Union[Output, dict[str, Any], Exception]
"""What a thread that reads for a caller passes on: any output, and then the result or the failure."""
Post = Callable[[Event], None]
Cancel = Callable[[], None]


def tool_params(tools: dict[str, Tool[Any]]) -> list[dict[str, Any]]:
    return [
        {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
        | ({"output_schema": tool.output_schema} if tool.output_schema else {})
        for tool in tools.values()
    ]


class Exchange:
    def __init__(
        self,
        method: str,
        params: dict[str, Any],
        tools: dict[str, Tool[Any]] | None = None,
        approve: Approve | None = None,
    ) -> None:
        self._tools, self._approve = tools or {}, approve
        if tools:
            params["tools"] = tool_params(tools)
        if approve:
            params["approver"] = True
        self.id = next(_ids)
        self.method, self.params = method, params
        self.result: dict[str, Any] | None = None
        self.lasting_session: str | None = params.get("session") if tools or approve else None
        """The session in which this action's background work may still call back after the result."""
        self._partial: list[bytes] = []

    def take_request(self) -> bytes:
        """A session keeps its exchanges, and need not keep their code and input."""
        params, self.params = self.params, {}
        if self.method == "put_file":
            params["content"] = base64.b64encode(params["content"]).decode()
        return encode_message(id=self.id, method=self.method, params=params)

    def receive(self, data: bytes) -> Iterator[Job | Abandoned | Output]:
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
            elif message["method"] == "output":
                yield Output.read(message["params"])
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
