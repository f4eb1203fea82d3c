"""Usage: with_openai_agents.py (sandbox | session). Prints what the model was told."""

import dataclasses
import json
import os
import sys

import cordon
from agents import Agent, Model, ModelResponse, RunConfig, RunContextWrapper, Runner, Usage, function_tool
from cordon.integrations.openai_agents import code_tool
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

PROGRAMS = json.loads(os.environ["PROGRAMS"])


@function_tool
def find_customer(name: str, limit: int = 10) -> dict:
    """Looks a customer up."""
    if name != "Acme":
        raise LookupError("no such customer")
    return {"orders": min(3, limit)}


@function_tool
async def whoami(context: RunContextWrapper) -> str:
    return context.context["user"]


@function_tool
def send(text: str, copy_to: str | None = None) -> str:
    return "sent"


class Scripted(Model):
    """The package has no mock model, so this fills its interface for one."""

    def __init__(self, programs):
        self.turns = [
            ResponseFunctionToolCall(
                type="function_call",
                name="execute_code",
                call_id=f"call_{n}",
                arguments=json.dumps({"code": code}),
            )
            for n, code in enumerate(programs, 1)
        ]
        done = ResponseOutputText(type="output_text", text="done", annotations=[])
        self.turns.append(
            ResponseOutputMessage(
                type="message", id="m", role="assistant", status="completed", content=[done]
            )
        )

    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        (self.tool,) = tools
        self.told = [item["output"] for item in input if item.get("type") == "function_call_output"]
        return ModelResponse(output=[self.turns.pop(0)], usage=Usage(), response_id=None)

    def stream_response(self, *_, **__):
        raise NotImplementedError


def converse(execute_code, programs, group=None):
    model = Scripted(programs)
    config = RunConfig(tracing_disabled=True, group_id=group)
    Runner.run_sync(
        Agent("test", model=model, tools=[execute_code]), "go", context={"user": "ada"}, run_config=config
    )
    assert list(model.tool.params_json_schema["properties"]) == ["code"]
    return [model.tool.description, *model.told]


with cordon.Sandbox(policy=os.environ["POLICY"]) as sandbox:
    in_session = sys.argv[1] == "session"
    execute_code = code_tool(sandbox.session() if in_session else sandbox, [find_customer, whoami, send])
    print(json.dumps(converse(execute_code, PROGRAMS)))
    if in_session:
        assert converse(execute_code, ["x = 6", "x * 7"])[2] == "42\n"
    else:
        assert converse(execute_code, PROGRAMS[1:], "another")[1] == "'sent'\n"
    for guard in (
        {"needs_approval": True},
        {"is_enabled": lambda *_: False},
        {"tool_input_guardrails": [print]},
    ):
        try:
            code_tool(sandbox, [dataclasses.replace(send, **guard)])
            raise AssertionError(f"a program could have skipped {guard}")
        except TypeError as error:
            assert min(guard) in str(error)
