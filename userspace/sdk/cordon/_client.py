"""Requests and their answers, for a sandbox and its sessions."""

from __future__ import annotations

import asyncio
import base64
import codecs
import functools
import os
from collections.abc import Iterable
from typing import Any, Callable

from . import _waiting
from ._controller import Connections, Path
from ._exchange import Exchange, Output, tool_params
from ._https import Remote
from ._labels import CarriedLabels, holders_of
from ._lasting import LastingConnections
from ._options import Approve, RunOptions, as_params, check_options
from ._results import Result, ToolDescription, read_result
from ._tools import Tool, tools_by_name


def _words(argv: Iterable[Path]) -> list[str]:
    if isinstance(argv, str):
        raise TypeError('exec() takes a list of words; for a command line, use run(..., language="bash")')
    return [os.fspath(word) for word in argv]


class _Printed:
    """One of an action's streams, whose parts may end in the middle of a character."""

    def __init__(self, listener: Callable[[str], object] | None) -> None:
        self._listener = listener
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._content = bytearray()

    def add(self, content: bytes, is_last: bool = False) -> object:
        """Gives what the listener does, which may be an awaitable."""
        self._content += content
        text = self._decoder.decode(content, is_last)
        return self._listener(text) if text and self._listener else None

    def as_members(self, stream: str) -> dict[str, str]:
        """As in a result that was not streamed."""
        try:
            return {stream: self._content.decode()}
        except UnicodeDecodeError:
            exact = base64.b64encode(self._content).decode()
            return {stream: self._content.decode(errors="replace"), f"{stream}_base64": exact}


class _Action:
    def __init__(self, client: Client, method: str, subject: Any, options: RunOptions) -> None:
        params, tools = client.read_options(options, method)
        params.update({"code": subject} if method == "run" else {"argv": _words(subject)})
        listeners = {stream: params.pop(f"on_{stream}", None) for stream in ("stdout", "stderr")}
        self.streams: dict[str, _Printed] = {}
        if any(listeners.values()):
            params["stream"] = True
            self.streams = {stream: _Printed(listener) for stream, listener in listeners.items()}
        self._labels, self._holders = client.labels, holders_of(params)
        client.labels.add_to(params)
        self.exchange = Exchange(method, params, tools, params.pop("approve", client.approve))

    def hear(self, output: Output) -> object:
        self._labels.note(self._holders, output.label_sources)
        return self.streams[output.stream].add(output.content)

    def conclude(self, raw: dict[str, Any]) -> tuple[Result, list[object]]:
        """The result, and what the listeners gave for the last of the output."""
        self._labels.note(self._holders, raw.get("label_sources", ()))
        heard = [printed.add(b"", is_last=True) for printed in self.streams.values()]
        for stream, printed in self.streams.items():
            raw.update(printed.as_members(stream))
        return read_result(raw), heard


class Client:
    """Serves threads and asyncio alike, so that a framework may use one sandbox in both ways."""

    def __init__(
        self, way: Connections | Remote, tools: dict[str, Tool[Any]], approve: Approve | None
    ) -> None:
        self._way, self._tools, self.approve = way, tools, approve
        self._lasting = LastingConnections()
        self.labels = CarriedLabels()

    def close(self) -> None:
        self._lasting.close_all()
        self._way.close()

    def forget_session(self, name: str) -> None:
        self._lasting.close(name)
        self.labels.end_session(name)

    def read_options(self, options: RunOptions, function: str) -> tuple[dict[str, Any], dict[str, Tool[Any]]]:
        check_options(options, RunOptions, function)
        params = as_params(options)
        return params, {**self._tools, **tools_by_name(params.pop("tools", ()))}

    def act(self, method: str, subject: object, options: RunOptions) -> Result:
        action = _Action(self, method, subject, options)
        return action.conclude(self._complete(action.exchange, action.hear))[0]

    async def act_async(self, method: str, subject: object, options: RunOptions) -> Result:
        action = _Action(self, method, subject, options)
        result, heard = action.conclude(await self._complete_async(action.exchange, action.hear))
        for value in heard:
            await _waiting.settled(value)
        return result

    def describe_tool(self, options: RunOptions) -> ToolDescription:
        params, tools = self.read_options(options, "describe_tool")
        for own in ("approve", "labels", "on_stdout", "on_stderr"):
            params.pop(own, None)
        raw = self.call("describe_tool", {**params, "tools": tool_params(tools)})
        return ToolDescription(raw["name"], raw["description"], raw["input_schema"])

    async def describe_tool_async(self, options: RunOptions) -> ToolDescription:
        described: ToolDescription = await _waiting.in_thread(functools.partial(self.describe_tool, options))
        return described

    def call(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return self._complete(Exchange(method, params), lambda _: None)

    async def call_async(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        return await self._complete_async(Exchange(method, params), lambda _: None)

    def _complete(self, exchange: Exchange, hear: _waiting.Hear) -> dict[str, Any]:
        if isinstance(self._way, Remote):
            return _waiting.follow(functools.partial(self._way.submit, exchange), hear)
        if exchange.lasting_session:
            return _waiting.follow(
                functools.partial(self._lasting.submit, self._way.open, None, exchange), hear
            )
        return _waiting.complete(self._way, exchange, hear)

    async def _complete_async(self, exchange: Exchange, hear: _waiting.Hear) -> dict[str, Any]:
        if isinstance(self._way, Remote):
            return await _waiting.follow_async(functools.partial(self._way.submit, exchange), hear)
        if exchange.lasting_session:
            start = functools.partial(
                self._lasting.submit, self._way.open, asyncio.get_running_loop(), exchange
            )
            return await _waiting.follow_async(start, hear)
        return await _waiting.complete_async(self._way, exchange, hear)
