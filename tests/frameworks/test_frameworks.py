"""Each adapter in its real framework, with a mock model. `tools/test frameworks` runs these."""

import json
import os
import pathlib
import re
import shutil
import subprocess

import pytest

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parents[1]
ENVIRONMENTS = pathlib.Path(os.environ.get("CORDON_FRAMEWORKS", ""))
NPM = ["npm", "install", "--no-audit", "--no-fund"]
POLICY = """
[[labels]]
name = "customer-data"
tools = ["find_customer"]
[[restrict]]
id = "keep-in"
after = ["customer-data"]
tools = ["send"]
"""
# What the model writes in its two calls, whose ids are call_1 and call_2.
PROGRAMS = [
    """print(call_tool("find_customer", name="Acme")["orders"] * 2, call_tool("whoami"))
try:
    call_tool("find_customer", name="Nobody")
except ToolError as error:
    print("failed:", "no such customer" in str(error))
open("/etc/shells")""",
    'call_tool("send", text="3 orders")',
]

pytestmark = pytest.mark.skipif(not ENVIRONMENTS.name, reason="runs in `tools/test frameworks`")


@pytest.fixture
def offline(cordon, tmp_path, policy_file):
    """offline(*command): its output, from a network namespace that has only loopback."""

    def run(*command, cwd=tmp_path):
        environment = {name: os.environ[name] for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME")}
        environment |= {"HOME": tmp_path, "PATH": "/usr/bin:/bin", "CORDON_BINARY": cordon}
        environment |= {"PYTHONPATH": ROOT / "userspace" / "sdk", "PYTHONDONTWRITEBYTECODE": "1"}
        environment |= {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
        environment |= {"POLICY": policy_file(POLICY), "PROGRAMS": json.dumps(PROGRAMS)}
        isolate = ["unshare", "--net", *(["--map-current-user"] if os.geteuid() else [])]
        return subprocess.check_output([*isolate, *command], env=environment, cwd=cwd, text=True, timeout=600)

    return run


@pytest.fixture(scope="session")
def package():
    return subprocess.check_output([ROOT / "tools" / "build-typescript", "--pack"], text=True).strip()


def install(folder, *packages):
    (folder / "package.json").write_text('{"type": "module"}')
    subprocess.run([*NPM, *packages], cwd=folder, check=True)


def check_conversation(output, records):
    """`output` has the description and the two results, as the model got them."""
    description, first, second = json.loads(output)
    assert re.search(r"find_customer\(name: string, limit\?: int.*Looks a customer up", description)
    assert first.startswith("6 ada\nfailed: True\n") and "file read /etc/shells" in first
    assert "rule keep-in" in second
    violations = [(record["tool_call_id"], record["rule"]) for record in records("violation")]
    assert violations[:2] == [("call_1", "default-deny"), ("call_2", "keep-in")]
    calls = [(record["tool_call_id"], record["tool"], record["status"]) for record in records("tool_call")]
    assert calls[:3] == [
        ("call_1", "find_customer", "ok"),
        ("call_1", "whoami", "ok"),
        ("call_1", "find_customer", "error"),
    ]


@pytest.mark.parametrize("way", ["agent", "async_agent", "graph"])
def test_langchain(offline, records, way):
    python = ENVIRONMENTS / "langchain" / "bin" / "python"
    check_conversation(offline(python, HERE / "with_langchain.py", way), records)


@pytest.mark.parametrize("way", ["sandbox", "session"])
def test_openai_agents(offline, records, way):
    python = ENVIRONMENTS / "openai-agents" / "bin" / "python"
    check_conversation(offline(python, HERE / "with_openai_agents.py", way), records)


@pytest.mark.parametrize("version", ["6.0.357", "7.1.24"])
def test_vercel_ai(offline, records, tmp_path, package, version):
    install(tmp_path, "--ignore-scripts", package, f"ai@{version}", "zod@4.7.0")
    program = shutil.copy(HERE / "with_ai.mjs", tmp_path)
    check_conversation(offline(ENVIRONMENTS / "node" / "bin" / "node", program), records)


def test_the_manifest_for_git_agrees_with_the_package():
    real = json.loads((ROOT / "userspace/sdk/typescript/package.json").read_text())
    for_git = json.loads((ROOT / "package.json").read_text().replace("./userspace/sdk/typescript/", "./"))
    for key in ("name", "version", "engines", "exports", "peerDependencies", "peerDependenciesMeta"):
        assert for_git[key] == real[key]


def test_pydantic(offline):
    assert offline(ENVIRONMENTS / "langchain" / "bin" / "python", HERE / "with_pydantic.py") == "passed\n"


@pytest.mark.parametrize("source", ["package", "git"])
def test_the_typescript_example_runs_once_installed(offline, tmp_path, tmp_path_factory, package, source):
    if source == "git":
        tree, folder = tmp_path_factory.mktemp("repository"), "userspace/sdk/typescript"
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
        for name in ("package.json", ".gitignore"):
            shutil.copy(ROOT / name, tree)
        for command in ("init", "add .", "-c user.name=t -c user.email=t@test commit -m t"):
            subprocess.run(["git", *command.split()], cwd=tree, check=True, capture_output=True)
        package = f"git+{tree.as_uri()}"
    install(tmp_path, package)
    assert [path.name for path in (tmp_path / "node_modules").glob("[!.]*")] == ["@cordon"]
    subprocess.run([*NPM, "zod@4.7.0"], cwd=tmp_path, check=True)
    for page in ("README.md", "docs/sdk.md"):
        example = re.search(r'```js\n(import [^\n]* "@cordon/sdk";\n.*?)```', (ROOT / page).read_text(), re.S)
        (tmp_path / "example.js").write_text(example[1])
        assert offline(shutil.which("node"), "example.js") == "3\n\n"
