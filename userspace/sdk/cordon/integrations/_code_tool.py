"""What every adapter does: describe one tool that runs code, and run the model's calls to it."""

from __future__ import annotations

import uuid
from typing import Any, Callable, Union, cast

from .._options import RunOptions
from .._results import Result
from .._sandbox import AsyncSandbox, Sandbox
from .._session import AsyncSession, Session
from .._tools import Tool
from .._waiting import settled

Target = Union[Sandbox, AsyncSandbox, Session, AsyncSession]
ConversationId = Union[str, Callable[[Any], Union[str, None]], None]
OnResult = Union[Callable[[Result], object], None]


class CodeTool:
    def __init__(
        self,
        target: Target,
        tools: list[Tool[Any]],
        conversation_id: ConversationId,
        on_result: OnResult,
        options: dict[str, Any],
    ) -> None:
        self._client = target._client
        self._session = target if isinstance(target, (Session, AsyncSession)) else None
        self._conversation_id, self._on_result = conversation_id, on_result
        self._shared = {"notebook": True, **options, "narrate": True}
        # With no id, each call would shed the labels of those before it.
        self._fallback = f"sdk-{uuid.uuid4().hex}"
        self.described = self._client.describe_tool(self._options(tools=tools))

    def options(self, tools: list[Tool[Any]], call_id: str, context: object, thread: object) -> RunOptions:
        """For one call. `thread` is the framework's own id of the conversation, if it has one."""
        chosen = self._conversation_id(context) if callable(self._conversation_id) else self._conversation_id
        options = self._options(tools=tools, tool_call_id=call_id)
        ids = (chosen, options.get("conversation_id"), thread, None if self._session else self._fallback)
        if known := [str(id) for id in ids if id not in (None, "")]:
            options["conversation_id"] = known[0]
        return options

    def run(self, code: str, options: RunOptions) -> str:
        result = self._client.act("run", code, options)
        if self._on_result:
            self._on_result(result)
        return result.narration or ""

    async def run_async(self, code: str, options: RunOptions) -> str:
        result = await self._client.act_async("run", code, options)
        if self._on_result:
            await settled(self._on_result(result))
        return result.narration or ""

    def _options(self, **own: Any) -> RunOptions:
        options = cast(RunOptions, {**self._shared, **own})
        return self._session._options(options) if self._session else options
