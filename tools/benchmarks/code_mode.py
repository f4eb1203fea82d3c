"""Code mode against calling tools one by one, and the time of a call and of an action.

Run as a script, this file is the MCP server that both sides call.
"""

from __future__ import annotations

import contextlib
import json
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, Callable

from measuring import median_seconds

ORDERS = 19
SERVER = [sys.executable, __file__]
TOOLS = [
    {"name": "list_orders", "description": "The ids of the open orders.", "inputSchema": {"type": "object"}},
    {
        "name": "get_order",
        "description": "One order, with its lines.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
    },
]
TASK = """ids = call_tool("shop.list_orders")["ids"]
orders = [call_tool("shop.get_order", id=id) for id in ids]
print(sum(line["cents"] * line["count"] for order in orders for line in order["lines"]))
"""
TIMED_CALLS = """import time
times = []
for _ in range({repeats}):
    began = time.perf_counter()
    call_tool({tool!r})
    times.append(time.perf_counter() - began)
print(sorted(times)[len(times) // 2])
"""

Request = Callable[..., Any]


def shop_result(method: str, params: dict[str, Any]) -> dict[str, Any]:
    if method == "tools/list":
        return {"tools": TOOLS}
    if method != "tools/call":
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    value: dict[str, Any] = {"ids": list(range(ORDERS))}
    if params["name"] == "get_order":
        order = params["arguments"]["id"]
        lines = [
            {"sku": f"SKU-{order}-{n}", "name": f"Part {n}", "count": n + 1, "cents": 250 + order}
            for n in range(8)
        ]
        value = {"id": order, "customer": f"Customer {order}", "status": "open", "lines": lines}
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}


def serve_shop() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            result = shop_result(request["method"], request["params"])
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


@contextlib.contextmanager
def connect(command: list[str]) -> Iterator[Request]:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as process:

        def request(method: str, **params: Any) -> Any:
            assert process.stdin and process.stdout
            print(
                json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                file=process.stdin,
            )
            result = json.loads(process.stdout.readline())["result"]
            assert not result.get("isError"), result
            return result

        request("initialize", protocolVersion="2025-11-25", capabilities={})
        yield request


class Model:
    """Counts what a model would be sent. Of the two forms of a result, it counts the larger."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.definitions = len(json.dumps(request("tools/list")["tools"]))
        self.results = 0
        self.round_trips = 0

    def call(self, name: str, **arguments: Any) -> Any:
        result = self.request("tools/call", name=name, arguments=arguments)
        self.round_trips += 1
        self.results += max(len(result["content"][0]["text"]), len(json.dumps(result["structuredContent"])))
        return result["structuredContent"]


def compare_task(direct: Request, through_cordon: Request) -> list[tuple[str, str]]:
    plain, coder = Model(direct), Model(through_cordon)
    orders = [plain.call("get_order", id=order) for order in plain.call("list_orders")["ids"]]
    total = sum(line["cents"] * line["count"] for order in orders for line in order["lines"])
    assert int(coder.call("execute_code", code=TASK)["stdout"]) == total
    return [
        (
            "20-call task, round trips to the model",
            f"{coder.round_trips} (call by call: {plain.round_trips})",
        ),
        (
            "20-call task, result bytes to the model",
            f"{coder.results} (call by call: {plain.results}, {plain.results / coder.results:.0f}x)",
        ),
        ("20-call task, tool definition bytes", f"{coder.definitions} (call by call: {plain.definitions})"),
    ]


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    python = median_seconds(lambda: subprocess.run(["/usr/bin/python3", "-c", "pass"], check=True), 30)

    def action(seconds: float) -> str:
        return f"{seconds * 1e3:.2f} ms ({seconds / python:.2f}x unconfined python3 -c)"

    with tempfile.TemporaryDirectory() as scratch:
        servers, log = pathlib.Path(scratch, "servers.json"), f"{scratch}/log/audit.jsonl"
        pathlib.Path(log).parent.mkdir()
        servers.write_text(json.dumps({"mcpServers": {"shop": {"command": SERVER[0], "args": SERVER[1:]}}}))
        command = [str(cordon), "mcp", "--servers", str(servers), "--audit-log", log]
        with connect(SERVER) as direct, connect(command) as request:
            rows = compare_task(direct, request)

            def execute(code: str) -> Any:
                return request("tools/call", name="execute_code", arguments={"code": code})[
                    "structuredContent"
                ]

            call = float(execute(TIMED_CALLS.format(repeats=900, tool="shop.list_orders"))["stdout"])
            rows.append(("one call_tool to a stdio MCP server", f"{call * 1e6:.0f} µs"))
            rows.append(("an action through MCP", action(median_seconds(lambda: execute("pass")))))
    return rows


if __name__ == "__main__":
    serve_shop()
