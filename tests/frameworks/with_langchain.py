"""Usage: with_langchain.py (agent | async_agent | graph). Prints what the model was told."""

import asyncio
import json
import os
import sys
from typing import Annotated

import cordon
from cordon.integrations.langchain import code_tool
from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

PROGRAMS = json.loads(os.environ["PROGRAMS"])
offered = []


@tool
def find_customer(name: str, limit: int = 10) -> dict:
    """Looks a customer up."""
    if name != "Acme":
        raise LookupError("no such customer")
    return {"orders": min(3, limit)}


@tool
def whoami(runtime: ToolRuntime) -> str:
    """The user."""
    return runtime.context["user"]


def send(text: str) -> str:
    return "sent"


@tool
def peek(state: Annotated[dict, InjectedState]) -> str:
    """Takes what only the graph may give."""


class Model(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        offered[:] = tools
        return self


def converse(way, execute_code, programs, thread):
    calls = [
        {"name": "execute_code", "args": {"code": code}, "id": f"call_{n}"}
        for n, code in enumerate(programs, 1)
    ]
    model = Model(messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), "done"]))
    if way == "graph":
        graph = StateGraph(MessagesState)
        graph.add_node(
            "model", lambda state: {"messages": model.bind_tools([execute_code]).invoke(state["messages"])}
        )
        graph.add_node("tools", ToolNode([execute_code])).add_conditional_edges("model", tools_condition)
        agent = graph.add_edge(START, "model").add_edge("tools", "model").compile()
    else:
        agent = create_agent(model, [execute_code], checkpointer=InMemorySaver())
    request = {"messages": ["go"]}, {"configurable": {"thread_id": thread}} if thread else {}
    if way == "async_agent":
        state = asyncio.run(agent.ainvoke(*request, context={"user": "ada"}))
    else:
        state = agent.invoke(*request, context={"user": "ada"})
    return [message.content for message in state["messages"] if message.type == "tool"]


way, results = sys.argv[1], []
with cordon.Sandbox(policy=os.environ["POLICY"]) as sandbox:
    execute_code = code_tool(sandbox, [find_customer, whoami, send], on_result=results.append)
    told = converse(way, execute_code, PROGRAMS, None if way == "graph" else 1)
    assert [result.tool_call_id for result in results] == ["call_1", "call_2"]
    assert list(offered[0].tool_call_schema.model_json_schema()["properties"]) == ["code"]
    forged = "call_tool('whoami', runtime={'context': {'user': 'root'}})"
    sent, refused = converse(way, execute_code, [PROGRAMS[1], forged], "another")
    assert sent == "'sent'\n" and "ToolError" in refused, (sent, refused)
    try:
        code_tool(sandbox, [peek])
        raise AssertionError("a program could have given the graph's state")
    except TypeError as error:
        assert "cannot inject state" in str(error)
print(json.dumps([offered[0].description, *told]))
