"""call_tool in the guest and the broker behind it, driven through the SDK."""

import hashlib
import json
import random
import threading

import cordon as sdk
import jsonschema
import pytest

POLICY = """version = 1
[tools]
ask = ["mail.send"]
deny = ["crm.delete_*"]
[python]
preload = ["asyncio"]
[limits]
timeout = "60s"
"""


def echo(value=None, **others):
    """Returns what it is given."""
    return others or value


def constant(name, value=None):
    return sdk.Tool(lambda **arguments: value, name=name)


@pytest.fixture(scope="module")
def sandbox(cordon, tmp_path_factory, template_cache):
    folder = tmp_path_factory.mktemp("broker")
    (folder / "org.toml").write_text(POLICY)
    options = {"policy": folder / "org.toml", "audit_log": folder / "audit.jsonl"}
    with sdk.Sandbox(binary=cordon, tools=[echo], **options) as box:
        box.log = folder / "audit.jsonl"
        yield box


def printed(sandbox, code, **options):
    result = sandbox.run(code, **options)
    assert result.ok, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    "code",
    [
        "print(call_tool('echo', value=[1]))",
        "print(await call_tool('echo', value=[1]))",
        "async def main(): return call_tool('echo', value=[1])\nprint(await main())",
        "import asyncio\nasync def main(): print(await call_tool('echo', value=[1]))\nasyncio.run(main())",
        "alias = call_tool\nprint(await alias('echo', value=[1]))",
        "later = call_tool('echo', value=[1])\nprint(await later)",
        "import asyncio\nprint(await asyncio.to_thread(lambda: call_tool('echo', value=[1])))",
        "import asyncio\nrows = call_tool('echo', value=[1])\n"
        "print(await asyncio.gather(*[call_tool('echo', value=row) for row in rows]))",
        "import asyncio\ndef run(rows): print(rows)\nrun(call_tool('echo', value=[1]))",
        "def a():\n    x = call_tool('echo', value=1)\n    return x + 0\n"
        "async def b():\n    x = call_tool('echo', value=[a()])\n    return await x\nprint(await b())",
        "async def call_tool(name): return [1]\nprint(await call_tool('own'))",
        "print(call_tool('echo', name=[1])['name'])",
        "import asyncio, os\nasync def two(): return await asyncio.gather(one([1]), one(2))\n"
        "def one(value): return call_tool('echo', value=value)\nasyncio.run(two())\n"
        "os.wait() if os.fork() else print(asyncio.run(two())[0])",
    ],
)
def test_it_gives_the_value_plainly_and_awaited(sandbox, code):
    assert printed(sandbox, code) == "[1]"


@pytest.mark.parametrize(
    "code",
    [
        "got = await asyncio.gather(call_tool('meet', n=0), call_tool('meet', n=1), call_tool('meet', n=2))",
        "tasks = [call_tool('meet', n=n) for n in range(3)]\ngot = await asyncio.gather(*tasks)",
        "tasks = []\nfor n in range(3): tasks.append(call_tool('meet', n=n))\n"
        "got = await asyncio.gather(*tasks)",
        "tasks = [asyncio.create_task(call_tool('meet', n=n)) for n in range(3)]\n"
        "got = [await t for t in tasks]",
        "jobs = {n: call_tool('meet', n=n) for n in range(3)}\ngot = await asyncio.gather(*jobs.values())",
        "def meet(n): return call_tool('meet', n=n)\ngot = await asyncio.gather(*map(meet, range(3)))",
        "async def one(n): return await call_tool('meet', n=n)\n"
        "got = await asyncio.gather(*map(one, range(3)))",
        "async def limit(call): return await call\n"
        "got = await asyncio.gather(*(limit(call_tool('meet', n=n)) for n in range(3)))",
        "from asyncio import as_completed\n"
        "got = sorted([await t for t in as_completed([call_tool('meet', n=n) for n in range(3)])])",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "got = list(ThreadPoolExecutor(3).map(lambda n: call_tool('meet', n=n), range(3)))",
    ],
)
def test_calls_run_in_parallel(sandbox, code):
    everyone = threading.Barrier(3, timeout=20)

    def meet(n: int):
        everyone.wait()
        return n

    assert printed(sandbox, f"import asyncio\n{code}\nprint(got)", tools=[meet]) == "[0, 1, 2]"


def test_more_awaited_calls_than_the_process_limit(sandbox):
    everyone = threading.Barrier(200, timeout=20)
    code = "import asyncio\nprint(len(set(await asyncio.gather(*[call_tool('meet') for _ in range(200)]))))"
    assert printed(sandbox, code, tools=[sdk.Tool(lambda: everyone.wait(), name="meet")]) == "200"


def test_values_pass_intact(sandbox):
    code = """
for value in ["é\\0\\n\\"😀" * 1_200_000, 2**80 + 1, 0.1, None, False, {"b": [], "a": {"x:y": "\\\\"}}]:
    back = call_tool("echo", value=value)
    print(back == value and repr(back) == repr(value))
"""
    assert printed(sandbox, code).split() == ["True"] * 6


def test_failures_are_catchable_and_leave_other_calls_alone(cordon, policy_file):
    causes = {
        sdk.Tool(lambda: 1 / 0, name="crash"): "ZeroDivisionError",
        sdk.Tool(lambda: exit(3), name="quit"): "SystemExit",
        constant("flood", "x" * 2_000_000): "limit is",
        constant("deluge", "x" * 70_000_000): "larger than the limit",
        constant("opaque", object()): "no JSON",
        constant("deep", json.loads("[" * 200 + "]" * 200)): "nested",
        constant("nan", float("nan")): "float",
        sdk.Tool(echo): "limit is",
    }
    code = f"""
for name in {[tool.name for tool in causes]}:
    try:
        call_tool(name, value="x" * 3_000_000) if name == "echo" else call_tool(name)
    except RuntimeError as error:
        print(error, call_tool("echo", value="[fine]"))
"""
    limits = policy_file('[limits]\ntool_call_size = "1MiB"')
    with sdk.Sandbox(binary=cordon, policy=limits, tools=causes) as box:
        lines = printed(box, code).splitlines()
    for line, cause in zip(lines, causes.values(), strict=True):
        assert cause in line and line.endswith("[fine]")


def test_a_late_answer_that_is_unreadable_harms_nothing(cordon, policy_file):
    timed_out = threading.Event()
    tools = [
        sdk.Tool(lambda: timed_out.wait() and json.loads("[" * 200 + "]" * 200), name="late"),
        sdk.Tool(lambda: timed_out.set(), name="release"),
    ]
    code = """import time
try:
    call_tool("late")
except ToolError as error:
    print(error)
call_tool("release")
time.sleep(0.2)
"""
    limits = policy_file('[limits]\ntool_call_timeout = "1s"')
    with sdk.Sandbox(binary=cordon, policy=limits, tools=tools) as box:
        assert printed(box, code) == "late timed out: no answer in 1 s"


def test_a_cancelled_await_cancels_the_call(sandbox):
    release = threading.Event()
    code = """import asyncio
try:
    await asyncio.wait_for(call_tool("hang"), 0.05)
except asyncio.TimeoutError:
    call_tool("echo")
"""
    result = sandbox.run(code, tools=[sdk.Tool(lambda: release.wait(), name="hang")])
    release.set()
    assert [call.status for call in result.tool_calls] == ["cancelled", "ok"]


def test_a_call_in_flight_survives_signals_and_does_not_hold_up_exit(sandbox):
    release = threading.Event()
    code = """import signal, threading
threading.Thread(target=call_tool, args=["hang"], daemon=True).start()
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
print(call_tool("nap"))
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    tools = [sdk.Tool(lambda: release.wait(), name="hang"), sdk.Tool(lambda: release.wait(0.2), name="nap")]
    result = sandbox.run(code, tools=tools)
    release.set()
    assert (result.status, result.stdout) == ("ok", "False\n")
    assert sorted((call.tool, call.status) for call in result.tool_calls) == [
        ("hang", "cancelled"),
        ("nap", "ok"),
    ]


def test_denials_name_the_rule_the_line_and_the_last_result(sandbox):
    called = []
    code = """call_tool("echo", value="a secret", b=1)
for name in "crm.delete_all", "mail.send", "missing":
    try:
        call_tool(name)
    except PermissionError as error:
        print(error)
"""
    tools = [sdk.Tool(lambda: called.append(1), name=name) for name in ("crm.delete_all", "mail.send")]
    result = sandbox.run(code, tools=tools)
    assert not called
    assert result.stdout.count("Retrying will not help") == 3
    assert [(v.kind, v.target, v.rule, v.line, v.after_call.tool) for v in result.violations] == [
        ("tool", "crm.delete_all", "org.toml:4", 4, "echo"),
        ("tool", "mail.send", "org.toml:3", 4, "echo"),
        ("tool", "missing", "default-deny", 4, "echo"),
    ]
    log = sandbox.log.read_text()
    assert hashlib.sha256(b'{"b":1,"value":"a secret"}').hexdigest() in log
    assert "a secret" not in log


def test_an_approval_covers_one_call(sandbox):
    sent, asked = [], []

    @sdk.tool(name="mail.send")
    def send(to: str):
        sent.append(to)

    def approve(request):
        asked.append((request.tool, request.arguments["to"], request.rule, request.line))
        return {"ann": True, "bob": "no"}[request.arguments["to"]]

    code = "for to in 'ann', 'bob', 'eve', 7:\n try: call_tool('mail.send', to=to)\n except Exception: pass"
    result = sandbox.run(code, tools=[send], approve=approve)
    assert sent == ["ann"]
    assert asked == [("mail.send", to, "org.toml:3", 2) for to in ("ann", "bob", "eve")]
    assert [call.status for call in result.tool_calls] == ["ok", "denied", "denied", "invalid"]


def test_the_count_of_calls_is_limited(cordon, policy_file):
    with sdk.Sandbox(binary=cordon, policy=policy_file("[limits]\ntool_calls = 3"), tools=[echo]) as box:
        result = box.run("for n in range(9): print(call_tool('echo', value=n))")
    assert result.stdout.split() == ["0", "1", "2"]
    assert result.violations[0].rule == "limits.tool_calls"


def test_list_tools_searches_and_hides_what_is_denied(sandbox):
    tools = [constant(name) for name in ("crm.delete_all", "crm.find", "mail.send")]
    code = (
        "import json\nprint(json.dumps([list_tools(query) for query in ('', 'CRM.*', 'given', 'nothing')]))"
    )
    everything, crm, described, none = json.loads(printed(sandbox, code, tools=tools))
    assert [tool["name"] for tool in everything] == ["echo", "crm.find", "mail.send"]
    assert everything[2]["needs_approval"]
    assert [tool["name"] for tool in crm] == ["crm.find"]
    assert "value" in described[0]["input_schema"]["properties"]
    assert none == []


def random_value(choose, depth=2):
    kind = choose.randrange(4 if depth else 2)
    if kind == 2:
        return [random_value(choose, depth - 1) for _ in range(choose.randrange(4))]
    if kind == 3:
        return {key: random_value(choose, depth - 1) for key in choose.sample("abc", choose.randrange(4))}
    return choose.choice([None, -1, 2, 2.0, 2.5, 6, "", "a", "éé", "abc"])


def random_schema(choose, depth=2):
    def inner():
        return random_schema(choose, depth - 1)

    def several():
        return [inner(), inner()]

    keywords = {
        "type": lambda: choose.sample(["null", "integer", "number", "string", "array", "object"], 3),
        "enum": lambda: [random_value(choose, 1) for _ in range(8)],
        "pattern": lambda: choose.choice(["^a", "c$", "^.{2}$", "\\u00e9"]),
        "uniqueItems": lambda: True,
        "required": lambda: choose.sample("abc", 1),
        "dependentRequired": lambda: {"a": ["b"]},
        "$ref": lambda: "#/$defs/small",
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], lambda: 2
        ),
        **{end + of: lambda: 2 for end in ("min", "max") for of in ("Length", "Items", "Properties")},
    }
    if depth:
        nested = ["items", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"]
        keywords |= dict.fromkeys(nested, inner) | dict.fromkeys(
            ["allOf", "anyOf", "oneOf", "prefixItems"], several
        )
        keywords |= dict.fromkeys(
            ["properties", "patternProperties", "dependentSchemas"], lambda: {"a": inner()}
        )
    return {name: keywords[name]() for name in choose.sample(sorted(keywords), 3)}


def test_validation_agrees_with_the_jsonschema_library(sandbox):
    choose = random.Random(5)
    small = {"small": {"maxItems": 1, "maximum": 2}}
    schemas = [{"$defs": small, "properties": {"v": random_schema(choose)}} for _ in range(200)]
    cases = [(index, random_value(choose)) for index in range(len(schemas)) for _ in range(5)]
    tools = [
        sdk.Tool(lambda v: 0, name=str(index), input_schema=schema) for index, schema in enumerate(schemas)
    ]
    code = f"for index, value in {cases!r}:\n try: call_tool(str(index), v=value)\n except ToolError: pass"
    statuses = [call.status for call in sandbox.run(code, tools=tools).tool_calls]
    for (index, value), status in zip(cases, statuses, strict=True):
        valid = jsonschema.Draft202012Validator(schemas[index]).is_valid({"v": value})
        assert status == ("ok" if valid else "invalid"), (schemas[index], value)
    assert 200 < statuses.count("ok") < 800


def test_files_come_back_without_links_or_special_files(sandbox):
    code = """import os
os.mkdir("sub"); open("sub/a.csv", "w").write("x,y")
os.symlink("/etc", "folder"); os.symlink("/etc/passwd", "file"); os.mkfifo("pipe")
open("sparse", "w").truncate(500 << 20)
"""
    result = sandbox.run(code)
    assert "/output/sparse cannot be returned" in result.raw["reason"] and not result.stderr
    assert [(file.path, file.size, file.media_type, file.content) for file in result.files] == [
        ("/output/sparse", 500 << 20, "application/octet-stream", None),
        ("/output/sub/a.csv", 3, "text/csv", b"x,y"),
    ]


def test_only_this_actions_files_are_listed(sandbox, tmp_path):
    (tmp_path / "old.txt").write_text("old")
    for text in "abcdef":
        result = sandbox.run(f"open('new.txt', 'w').write('{text}')", output=tmp_path)
        assert [file.path for file in result.files] == ["/output/new.txt"]
    assert sandbox.run("open('new.txt').read()", output=tmp_path).files == []


def test_open_figures_are_saved(sandbox):
    code = "import matplotlib.pyplot as plt\nopen('figure-1.png', 'w').write('mine')\n"
    code += "plt.plot([1, 2])\nplt.show()"
    result = sandbox.run(code)
    assert result.ok, result.stderr
    assert [(file.path, file.content[:4]) for file in result.files] == [
        ("/output/figure-1.png", b"mine"),
        ("/output/figure-2.png", b"\x89PNG"),
    ]


def test_alternatives_that_only_the_tool_can_tell_apart_refuse_no_call(serve):
    client = serve().client
    client.handlers["call_tool"] = lambda call: call["arguments"]["when"]
    when = {"oneOf": [{"type": "string", "format": "date"}, {"type": "string", "format": "time"}]}
    tool = {"name": "book", "input_schema": {"properties": {"when": when}}}
    assert client.run("print(call_tool('book', when='2027-01-04'))", tools=[tool])["stdout"] == "2027-01-04\n"
