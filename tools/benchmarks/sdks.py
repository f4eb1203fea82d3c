"""What each SDK adds to the socket API: for an action, and for a call to one of its tools."""

from __future__ import annotations

import functools
import importlib
import json
import pathlib
import subprocess
import sys
from typing import Any

from code_mode import TIMED_CALLS
from measuring import controller, median_seconds

ROOT = pathlib.Path(__file__).resolve().parents[2]
CALLS = TIMED_CALLS.format(repeats=900, tool="one")
# The same method as median_seconds.
TYPESCRIPT = """
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox, tool } from "@cordon/sdk";

const [socket, calls] = process.argv.slice(1);
const sandbox = new Sandbox({ socket });
async function median(options) {
  const times = [];
  while (times.length < 200) {
    await sleep(20);
    const began = performance.now();
    await sandbox.run("print(1)", options);
    times.push((performance.now() - began) / 1e3);
  }
  return times.sort((a, b) => a - b)[100];
}
const call = await sandbox.run(calls, { tools: [tool({ name: "one", execute: () => 1 })] });
const told = { narrate: true, onStdout() {} };
console.log(JSON.stringify([await median({}), await median(told), Number(call.stdout)]));
"""


def time_python(socket: str) -> list[float]:
    sys.path.insert(0, str(ROOT / "userspace" / "sdk"))
    sdk = importlib.import_module("cordon")
    with sdk.Sandbox(socket=socket) as sandbox:
        action = functools.partial(sandbox.run, "print(1)")
        call = float(sandbox.run(CALLS, tools=[sdk.Tool(lambda: 1, name="one")]).stdout)
        return [median_seconds(action), median_seconds(lambda: action(narrate=True, on_stdout=len)), call]


def time_typescript(socket: str) -> Any:
    subprocess.run([ROOT / "tools" / "build-typescript"], check=True)
    command = ["node", "--input-type=module", "-e", TYPESCRIPT, socket, CALLS]
    return json.loads(subprocess.check_output(command, cwd=ROOT / "userspace" / "sdk" / "typescript"))


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    with controller(cordon) as client:
        rows = [("an action, with no SDK", f"{median_seconds(lambda: client.run('print(1)')) * 1e3:.2f} ms")]
        for name, time in (("Python", time_python), ("TypeScript", time_typescript)):
            plain, told, call = time(client.path)
            rows.append((f"{name}: an action", f"{plain * 1e3:.2f} ms"))
            rows.append((f"{name}: the same, streamed and narrated", f"{told * 1e3:.2f} ms"))
            rows.append((f"{name}: one call_tool", f"{call * 1e6:.0f} µs"))
    return rows
