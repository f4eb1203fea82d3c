"""Code mode for the OpenAI Agents SDK."""

from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import Iterable
from typing import Annotated, Any

from agents import FunctionTool, default_tool_error_function, function_tool
from agents.tool_context import ToolContext

from .._tools import Tool
from ._code_tool import CodeTool, ConversationId, OnResult, Target

# The runner applies these, and a program's calls do not pass through it.
_GUARDS = ("needs_approval", "tool_input_guardrails", "tool_output_guardrails")


def _may_be_left_out(schema: dict[str, Any]) -> bool:
    return "default" in schema or {"type": "null"} in schema.get("anyOf", ())


class _Adapted:
    def __init__(self, tool: FunctionTool) -> None:
        if not isinstance(tool, FunctionTool):
            raise TypeError(f"a program can call only function tools, and {tool!r} is not one")
        guards = [guard for guard in _GUARDS if getattr(tool, guard, None)]
        if guards or tool.is_enabled is not True:
            raise TypeError(
                f"a program's call would skip {tool.name}'s {guards[0] if guards else 'is_enabled'}; "
                "use [tools] ask or deny in the policy"
            )
        self._tool = tool
        self._schema = schema = dict(tool.params_json_schema)
        if tool.strict_json_schema:  # which lists even the optional arguments as required
            properties = schema.get("properties", {})
            schema["required"] = [name for name, member in properties.items() if not _may_be_left_out(member)]

    def for_call(self, context: ToolContext[Any] | None) -> Tool[Any]:
        async def call(**arguments: Any) -> Any:
            return await self._call(copy.copy(context), json.dumps(arguments))

        return Tool(call, name=self._tool.name, description=self._tool.description, input_schema=self._schema)

    async def _call(self, context: Any, arguments: str) -> Any:
        context.tool_name, context.tool_arguments, context.tool_call = self._tool.name, arguments, None
        timeout = getattr(self._tool, "timeout_seconds", None)
        value = await asyncio.wait_for(self._tool.on_invoke_tool(context, arguments), timeout)
        # The framework turns an exception into words for a model, which a program would take for a value.
        failure = default_tool_error_function(context, Exception())
        if isinstance(value, str) and value.startswith(failure):
            raise RuntimeError(value.removeprefix(failure))
        return value


def code_tool(
    sandbox: Target,
    tools: Iterable[FunctionTool] = (),
    *,
    conversation_id: ConversationId = None,
    on_result: OnResult = None,
    **options: Any,
) -> FunctionTool:
    """One tool that runs the model's program in `sandbox`, and logs it under the model's call id.

    The program may call `tools`. Calls share their labels by the run's `group_id`, or by `conversation_id`,
    which may be a function of the ToolContext. The other options are those of Sandbox.run.
    """
    adapted = [_Adapted(tool) for tool in tools]
    runner = CodeTool(sandbox, [tool.for_call(None) for tool in adapted], conversation_id, on_result, options)

    async def run(context: ToolContext[Any], code: Annotated[str, "The program"]) -> str:
        offered = [tool.for_call(context) for tool in adapted]
        group = getattr(getattr(context, "run_config", None), "group_id", None)
        return await runner.run_async(code, runner.options(offered, context.tool_call_id, context, group))

    return function_tool(
        run, name_override=runner.described.name, description_override=runner.described.description
    )
