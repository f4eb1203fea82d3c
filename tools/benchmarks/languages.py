"""A small action and a tool call in each language, beside the same interpreter run natively."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator

from measuring import PYTHON, command, controller, median_seconds

CALLS = 100
REPEATS = 11
# A small program, the native command that takes it, and a program that calls a tool CALLS times.
LANGUAGES = {
    "python": ("print(1)", [PYTHON, "-c"], f"for _ in range({CALLS}): call_tool('one')"),
    "bash": ("echo 1", ["/bin/bash", "-c"], f"for _ in {{1..{CALLS}}}; do call_tool one; done"),
    "javascript": ("console.log(1)", ["node", "-e"], f"for (let i = 0; i < {CALLS}; i++) await tools.one()"),
}
MODULE = "import { EOL } from 'node:os'; console.log(1)"
TYPED = "const one: number = 1; console.log(one)"


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    with controller(cordon) as client:

        def confined(code: str, language: str) -> float:
            tools = [{"name": "one"}]
            return median_seconds(lambda: client.run(code, language=language, tools=tools), REPEATS) * 1e3

        def native(*words: str) -> float:
            return median_seconds(command(*words), REPEATS) * 1e3

        for language, (small, interpreter, calling) in LANGUAGES.items():
            alone = confined(small, language)
            yield f"{language}, a small action", f"{alone:.1f} ms (native: {native(*interpreter, small):.1f})"
            yield f"{language}, a tool call", f"{(confined(calling, language) - alone) / CALLS:.2f} ms"
        as_module = native("node", "--input-type=module", "-e", MODULE)
        yield "javascript with `import`", f"{confined(MODULE, 'javascript'):.1f} ms (native: {as_module:.1f})"
        yield "typescript, a small action", f"{confined(TYPED, 'typescript'):.1f} ms"
