"""Code mode through the CLI, the SDK and MCP, at a usual size and at ten times that.

Run as a script with a number, this file is an MCP server with that many tools, which echo their arguments.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, Callable, NamedTuple

from code_mode import connect
from measuring import median_seconds

Execute = Callable[[str], object]


class Work(NamedTuple):
    label: str
    usual: int
    code: Callable[[int], str]
    tools: Callable[[int], int] = lambda size: 1
    policy: str = ""


WORK = [
    Work("tools offered", 100, lambda size: "call_tool(list_tools('tool_7')[0]['name'])", lambda size: size),
    Work("calls", 100, lambda size: f"for n in range({size}): call_tool('s.tool_0', rows=[n])"),
    Work("kB of text each way", 1000, lambda size: f"call_tool('s.tool_0', note='a line\\n' * {size * 125})"),
    Work(
        "rows each way",
        10_000,
        lambda size: f"call_tool('s.tool_0', rows=[dict(id=n, name=f'Part {{n}}') for n in range({size})])",
    ),
    Work("output files", 10, lambda size: f"for n in range({size}): open(str(n), 'w').write('x' * 4000)"),
    Work(
        "screened lines",
        1000,
        lambda size: "".join(f"v{n} = str({n}).zfill(9).split('0')\n" for n in range(size)),
        policy='screen.mode = "block"',
    ),
]


def catalogue(count: int) -> list[dict[str, Any]]:
    schema = {"type": "object", "properties": {"rows": {"type": "array"}, "note": {"type": "string"}}}
    return [
        {"name": f"tool_{n}", "description": f"Gives back its arguments, as tool {n}.", "inputSchema": schema}
        for n in range(count)
    ]


def serve_echoes(count: int) -> None:
    results: dict[str, Any] = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": catalogue(count)},
    }
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            echo = {"content": [], "structuredContent": request["params"].get("arguments")}
            result = results.get(request["method"], echo)
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


def options(policy: pathlib.Path, tools: int) -> list[str]:
    servers = policy.with_name("servers.json")
    server = {"command": sys.executable, "args": [__file__, str(tools)]}
    servers.write_text(json.dumps({"mcpServers": {"s": server}}))
    return ["-p", str(policy), "--servers", str(servers)]


@contextlib.contextmanager
def through_cli(cordon: pathlib.Path, policy: pathlib.Path, tools: int) -> Iterator[Execute]:
    command = [str(cordon), "run", "--json", *options(policy, tools), "-"]
    yield lambda code: subprocess.run(command, input=code.encode(), stdout=subprocess.DEVNULL, check=True)


@contextlib.contextmanager
def through_sdk(cordon: pathlib.Path, policy: pathlib.Path, tools: int) -> Iterator[Execute]:
    sdk = importlib.import_module("cordon")
    offered = [
        sdk.Tool(dict, name=f"s.{t['name']}", description=t["description"], input_schema=t["inputSchema"])
        for t in catalogue(tools)
    ]
    with sdk.Sandbox(binary=cordon, policy=policy, tools=offered) as sandbox:

        def execute(code: str) -> None:
            result = sandbox.run(code)
            assert result.ok, result.stderr

        yield execute


@contextlib.contextmanager
def through_mcp(cordon: pathlib.Path, policy: pathlib.Path, tools: int) -> Iterator[Execute]:
    with connect([str(cordon), "mcp", *options(policy, tools)]) as request:
        yield lambda code: request("tools/call", name="execute_code", arguments={"code": code})


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    """The CLI's times include starting the MCP server."""
    sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "userspace" / "sdk"))
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        policy = pathlib.Path(scratch, "policy.toml")
        for work in WORK:
            policy.write_text(f"version = 1\n{work.policy}")
            figures = []
            for name, interface in {"CLI": through_cli, "SDK": through_sdk, "MCP": through_mcp}.items():
                times = []
                for size in (work.usual, 10 * work.usual):
                    with interface(cordon, policy, work.tools(size)) as execute:
                        action = functools.partial(execute, work.code(size))
                        action()
                        times.append(f"{median_seconds(action, 3) * 1e3:.1f}")
                figures.append(f"{name} {' and '.join(times)} ms")
            rows.append((f"{work.usual:,} and {10 * work.usual:,} {work.label}", "; ".join(figures)))
    return rows


if __name__ == "__main__":
    serve_echoes(int(sys.argv[1]))
