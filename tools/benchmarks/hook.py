"""What `cordon hook` adds to a coding agent's tool call, once its controller runs."""

from __future__ import annotations

import json
import pathlib
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Callable

from measuring import command, controller, median_seconds

POLICY = pathlib.Path(__file__).resolve().parents[2] / "policies" / "coding-agent.toml"
SEARCHED_FILES = 20_000


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    rules = POLICY.read_text().replace("version = 1\n", "")
    with tempfile.TemporaryDirectory() as project, controller(cordon, rules) as client:

        def hook(tool: str, **arguments: str) -> Callable[[], bytes]:
            event = {"session_id": "bench", "cwd": project, "tool_name": tool, "tool_input": arguments}
            text = json.dumps({**event, "tool_use_id": "call"}).encode()
            words = [str(cordon), "hook", "claude-code", "--socket", client.path, "--workspace", project]
            return lambda: subprocess.check_output(words, input=text)

        def shell(line: str) -> Callable[[], object]:
            return lambda: subprocess.run(
                ["bash", "-c", line], cwd=project, stdin=subprocess.DEVNULL, check=True
            )

        rewrite = hook("Bash", command="true")
        confined = shell(json.loads(rewrite())["hookSpecificOutput"]["updatedInput"]["command"])
        confined()
        read, search = hook("Read", file_path=f"{project}/0"), hook("Grep", pattern="x")
        assert read() == search() == b""

        judging, rewriting = median_seconds(read), median_seconds(rewrite)
        inside, outside = median_seconds(confined), median_seconds(shell("true"))
        yield "the hook, judging and logging a file's read", f"{judging * 1e3:.2f} ms"
        yield "the hook, rewriting a command", f"{rewriting * 1e3:.2f} ms"
        yield "the rewritten `true`", f"{inside * 1e3:.2f} ms, and {outside * 1e3:.2f} ms unconfined"
        yield "added to a command in all", f"{(rewriting + inside - outside) * 1e3:.2f} ms"
        yield "peer: a hook that does nothing", f"{median_seconds(command('/bin/true')) * 1e3:.2f} ms"
        for number in range(SEARCHED_FILES):
            pathlib.Path(project, str(number)).touch()
        yield (
            f"the hook, judging a search of {SEARCHED_FILES:,} files",
            f"{median_seconds(search, 20) * 1e3:.1f} ms",
        )
