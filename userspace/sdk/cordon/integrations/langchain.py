"""Code mode for LangChain and LangGraph."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Annotated, Any, Callable

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import patch_config
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.pydantic import get_fields

from .._options import RunOptions
from .._tools import Tool
from ._code_tool import CodeTool, ConversationId, OnResult, Target


class _Adapted:
    def __init__(self, tool: BaseTool | Callable[..., Any]) -> None:
        self._tool = tool = tool if isinstance(tool, BaseTool) else _from_function(tool)
        self._schema = dict(convert_to_openai_tool(tool)["function"]["parameters"])
        injected = set()
        if not isinstance(tool.args_schema, dict):
            injected = get_fields(tool.get_input_schema()).keys() - get_fields(tool.tool_call_schema).keys()
            self._schema.setdefault("additionalProperties", False)  # or a mistyped argument is dropped
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        names = inspect.signature(function).parameters if function else injected
        self._takes_runtime = "runtime" in names and "runtime" not in self._schema.get("properties", ())
        if others := injected - {"runtime"}:
            raise TypeError(
                f"a program's call cannot inject {min(others)} into the tool {tool.name}; "
                "take `runtime: ToolRuntime` in its place"
            )

    def for_call(self, config: RunnableConfig | None, runtime: object, is_async: bool) -> Tool[Any]:
        injected = {"runtime": runtime} if self._takes_runtime else {}

        def call(**arguments: Any) -> Any:
            return self._tool.invoke(arguments | injected, config)

        async def call_async(**arguments: Any) -> Any:
            return await self._tool.ainvoke(arguments | injected, config)

        function: Callable[..., Any] = call_async if is_async else call
        return Tool(
            function, name=self._tool.name, description=self._tool.description, input_schema=self._schema
        )


def _from_function(function: Callable[..., Any]) -> BaseTool:
    kind = "coroutine" if inspect.iscoroutinefunction(function) else "func"
    return StructuredTool.from_function(**{kind: function}, description=inspect.getdoc(function) or "")


def code_tool(
    sandbox: Target,
    tools: Iterable[BaseTool | Callable[..., Any]] = (),
    *,
    conversation_id: ConversationId = None,
    on_result: OnResult = None,
    **options: Any,
) -> BaseTool:
    """One tool that runs the model's program in `sandbox`, and logs it under the model's call id.

    The program may call `tools`. Calls share their labels by the graph's `thread_id`, or by
    `conversation_id`, which may be a function of the RunnableConfig. Other options are those of Sandbox.run.
    """
    adapted = [_Adapted(tool) for tool in tools]
    described = [tool.for_call(None, None, is_async=False) for tool in adapted]
    runner = CodeTool(sandbox, described, conversation_id, on_result, options)

    def options_for(
        call_id: str, config: RunnableConfig, runtime: object, callbacks: object, is_async: bool
    ) -> RunOptions:
        # Outside a graph nothing injects `runtime`, and what stands there came from the model.
        runtime = runtime if dataclasses.is_dataclass(runtime) else None
        inner = patch_config(config, callbacks=callbacks)
        offered = [tool.for_call(inner, runtime, is_async) for tool in adapted]
        return runner.options(offered, call_id, config, config.get("configurable", {}).get("thread_id"))

    def run(
        code: Annotated[str, "The program"],
        tool_call_id: Annotated[str, InjectedToolCallId],
        config: RunnableConfig,
        runtime: Annotated[Any, InjectedToolArg] = None,
        callbacks: Any = None,
    ) -> str:
        return runner.run(code, options_for(tool_call_id, config, runtime, callbacks, is_async=False))

    async def run_async(
        code: str, tool_call_id: str, config: RunnableConfig, runtime: Any = None, callbacks: Any = None
    ) -> str:
        return await runner.run_async(
            code, options_for(tool_call_id, config, runtime, callbacks, is_async=True)
        )

    return StructuredTool.from_function(
        run, run_async, name=runner.described.name, description=runner.described.description
    )
