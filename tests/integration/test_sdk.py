"""The Python SDK: tools from type hints, async use, installation and the documented examples."""

import asyncio
import dataclasses
import datetime
import enum
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal, Optional, TypedDict, Union

import cordon as sdk
import pytest
from conftest import ROOT
from receivers import wait_until


class Colour(enum.Enum):
    RED = "red"


class Window(TypedDict, total=False):
    days: int


@dataclasses.dataclass
class Order:
    id: int
    placed: datetime.date
    tags: frozenset[str] = frozenset()


@pytest.fixture
def python(cordon):
    """python(*arguments, path=folder): the output of an interpreter that finds the SDK in `path`."""

    def call(*arguments, path=ROOT / "userspace" / "sdk"):
        environment = {**os.environ, "PYTHONPATH": str(path), "PATH": f"{cordon.parent}:{os.environ['PATH']}"}
        return subprocess.check_output(
            [sys.executable, "-W", "error", *arguments], env=environment, text=True
        )

    return call


def test_hints_become_the_schema_and_the_arguments(cordon):
    @sdk.tool
    def find(
        orders: list[Union[int, Order]],
        colour: Colour,
        span: tuple[int, str],
        mode: Literal["a", "b"] = "a",
        window: Optional[Window] = None,
        limit: Annotated[int, "At most this many", {"minimum": 1}] = 10,
    ) -> Order:
        """Finds an order."""
        assert (orders[0], colour, span, window) == (4, Colour.RED, (1, "x"), {"days": 2})
        return orders[1]

    assert find.description == "Finds an order."
    assert find.input_schema["required"] == ["orders", "colour", "span"]
    limit = {"type": "integer", "description": "At most this many", "minimum": 1, "default": 10}
    assert find.input_schema["properties"]["limit"] == limit
    code = """
good = dict(orders=[4, {"id": 7, "placed": "2026-01-02"}], colour="red", span=[1, "x"], window={"days": 2})
print(call_tool("find", **good))
for bad in dict(orders=[{"id": "7"}]), dict(mode="c"), dict(limit=0), dict(span=[1]), dict(other=1):
    try:
        call_tool("find", **{**good, **bad})
    except ToolError as error:
        print(str(error).split()[4])
"""
    with sdk.Sandbox(binary=cordon, tools=[find]) as box:
        assert box.run(code).stdout.splitlines() == [
            "{'id': 7, 'placed': '2026-01-02', 'tags': []}",
            *(f"arguments.{place}" for place in ["orders[0]", "mode", "limit", "span", "other"]),
        ]


def test_a_hint_without_a_json_form_is_refused():
    def take(data: bytes): ...

    with pytest.raises(TypeError, match=r"take.*bytes.*input_schema"):
        sdk.tool(take)


def test_threads_share_a_sandbox_and_methods_are_tools(serve):
    class Desk:
        def __init__(self, number):
            self.number = number

        @sdk.tool
        async def who(self) -> int:
            return self.number

    with sdk.Sandbox(socket=serve().socket) as box, ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: box.run("print(call_tool('who'))", tools=[Desk(n).who]), range(12))
        assert [int(result.stdout) for result in results] == list(range(12))


def test_async_runs_overlap_and_cancelling_ends_the_action_and_its_tool(cordon, records):
    async def main():
        started, stopped = asyncio.Event(), asyncio.Event()

        async def hang():
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()

        async with sdk.AsyncSandbox(binary=cordon, tools=[hang, sdk.Tool(lambda: 5, name="plain")]) as box:
            hanging = asyncio.create_task(box.run("call_tool('hang')"))
            await started.wait()
            for _ in range(2):
                assert (await box.run("print(call_tool('plain'), input())", stdin="x")).stdout == "5 x\n"
            hanging.cancel()
            await stopped.wait()
            assert wait_until(lambda: records("action_end")[2:])[0]["status"] == "cancelled"

    asyncio.run(main())


def test_set_up_errors_name_their_cause(cordon, policy_file, tmp_path):
    with pytest.raises(sdk.CordonError, match=r"policy\.toml:2"):
        sdk.Sandbox(binary=cordon, policy=policy_file("[nonsense]")).run("pass")
    with pytest.raises(sdk.CordonError, match="cannot start"):
        sdk.Sandbox(binary=tmp_path / "missing").run("pass")
    with pytest.raises(sdk.CordonError, match="cannot reach"):
        sdk.Sandbox(socket="/no/such/socket").run("pass")
    with sdk.Sandbox(binary=cordon) as box:
        with pytest.raises(sdk.CordonError, match="missing"):
            box.run("pass", input=tmp_path / "missing")
        with pytest.raises(TypeError, match="timeuot"):
            box.run("pass", timeuot=1)
        assert box.run("pass").ok


def test_the_private_controller_ends_with_a_killed_owner(python, records):
    code = """import cordon, os
cordon.run("call_tool('die')", tools=[cordon.Tool(lambda: os._exit(0), name="die")])"""
    python("-c", code)
    assert wait_until(lambda: records("action_end"))[0]["status"] in ("cancelled", "error")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_first_example_runs_once_installed(python, tmp_path, source):
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir", "-q"]
    tree = tmp_path / "repository"
    shutil.copytree(
        ROOT / "userspace" / "sdk", tree / "userspace" / "sdk", ignore=shutil.ignore_patterns("node_modules")
    )
    if source == "git":
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@test", "commit", "-m", "t"],
        ):
            subprocess.run(["git", *command], cwd=tree, check=True, capture_output=True)
        package = f"git+{tree.as_uri()}#subdirectory=userspace/sdk"
    else:
        subprocess.run([*pip, "wheel", "--no-index", "-w", tmp_path, tree / "userspace" / "sdk"], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-index", "--target", tmp_path / "site", package], check=True)
    pages = [(ROOT / name).read_text() for name in ("README.md", "docs/sdk.md")]
    (example,) = {re.search(r"```python\n(import cordon\n.*?)```", page, re.S)[1] for page in pages}
    assert len([line for line in example.splitlines() if line]) == 5
    assert python("-c", example, path=tmp_path / "site") == "3\n\n"
    assert (tmp_path / "site" / "cordon" / "py.typed").exists()
    assert (tmp_path / "site" / "cordon" / "integrations" / "langchain.py").exists()


def test_the_injection_example_prints_what_the_docs_show(python):
    output = re.sub(
        r"127\.0\.0\.1:\d+", "127.0.0.1:PORT", python(ROOT / "docs" / "examples" / "injection.py")
    )
    output = re.sub(r"/\S+/project/", "PROJECT/", output)
    assert "toolu_02" in output
    assert f"```text\n{output}```" in (ROOT / "docs" / "code-mode.md").read_text()
