"""JavaScript, TypeScript and bash as the language of an action, and tools for any program.

Set CORDON_NODE_FOLDER to the bin folder of another Node to test that one.
"""

import json
import os
import pathlib
import tempfile

import pytest
from mcp_peers import Host, listing, servers_file
from test_remote import Remote

TOOLS = [
    {"name": "math.add", "input_schema": {"properties": {"a": {"type": "integer"}}, "required": ["a"]}},
    {"name": "math.echo-back"},
    {"name": "mail.send"},
    {"name": "crm.delete"},
]
POLICY = "[tools]\nask = ['mail.send']\ndeny = ['crm.delete']\n"
HELLO = {
    "bash": "echo $((6 * 7))",
    "javascript": "console.log(await Promise.resolve(6) * 7)",
    "typescript": "const six: number = 6; console.log(six * 7)",
}


@pytest.fixture(autouse=True)
def chosen_node(monkeypatch):
    if folder := os.environ.get("CORDON_NODE_FOLDER"):
        monkeypatch.setenv("PATH", folder, prepend=":")


def answer(call):
    arguments = call["arguments"]
    return arguments["a"] + 1 if call["name"] == "math.add" else arguments


@pytest.fixture
def with_tools(serve):
    """with_tools(policy): a client whose `run` offers TOOLS, and whose approver says yes to "me" alone."""

    def start(policy=POLICY):
        client = serve(policy=policy).client
        client.handlers["call_tool"] = answer
        client.handlers["approve"] = lambda call: call["arguments"].get("to") == "me"
        client.run = lambda code, language, **more: client.call(
            "run", code=code, language=language, tools=TOOLS, approver=True, **more
        )
        return client

    return start


def printed(result):
    assert (result["status"], result["stderr"], result["violations"]) == ("ok", "", []), result
    return result["stdout"]


def test_javascript_is_a_script_or_a_module_as_the_code_needs(cli, run, tmp_path):
    script = """
        const { readFileSync } = require("fs"), module = 1, tools = 2;
        sloppy = (await import("node:path")).sep;
        return [readFileSync(0, "utf8"), sloppy, module + tools, process.env.__cordon_script];
    """
    assert printed(run(script, "--language", "javascript", input="é")) == "[ 'é', '/', 3, undefined ]\n"

    (tmp_path / "node_modules" / "dep").mkdir(parents=True)
    (tmp_path / "node_modules" / "dep" / "index.js").write_text("exports.word = 'dep'")
    (tmp_path / "count.mjs").write_text("export let count = 0; export const step = () => ++count;")
    (tmp_path / "main.js").write_bytes(
        b"\xef\xbb\xbf#!/usr/bin/env node\r\nimport { word } from 'dep';\r\n"
        b"import { count, step } from './count.mjs';\r\n"
        b"await step(); console.log(word, count, process.argv.slice(2), require('os').EOL.length);"
    )
    done = cli(
        "run", "--language", "javascript", "--workspace", ".", "--", "main.js", "--x", "y", cwd=tmp_path
    )
    assert (done.stdout, done.stderr) == ("dep 1 [ '--x', 'y' ] 1\n", "")


FAULTS = [
    ("javascript", "let a;\nrequire('fs').readFileSync('/tmp/none'); // here", 2, "ENOENT"),
    ("javascript", "import 'os';\n\nsetTimeout(() => null.a); // here", 3, "TypeError"),
    ("javascript", "1;\nlet let = ; // here\n2;", 2, "SyntaxError"),
    ("javascript", "import 'os';\nlet a = ; // here", 2, "SyntaxError"),
    ("javascript", "\nawait tools.math.ad({ a: 1 }); // here", 2, 'did you mean "math.add"'),
    (
        "typescript",
        "interface A {\n  a: 1\n}\nenum B { b }\nthrow Error(B[0] as string); // here",
        5,
        "Error: b",
    ),
    ("typescript", "enum A {\n a }; let b;\nlet b; // here", 3, "already been declared"),
    ("typescript", "\nlet a: = 1; // here", 2, "SyntaxError"),
]


def test_an_error_shows_the_users_own_line(with_tools):
    client = with_tools()
    for language, code, line, words in FAULTS:
        result = client.run(code, language)
        text = result["stderr"]
        assert (result["exit_code"], result["violations"]) == (1, []), text
        place = text.splitlines()[0]
        assert place.endswith(f"s:{line}") and words in text and "/run/cordon" not in text, text
        assert "// here" in text
    never = client.run("await new Promise(() => {})", "javascript")
    assert never["exit_code"] == 13 and "nothing can settle" in never["stderr"]


def test_the_runner_looks_at_nothing_that_is_not_granted(cli):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        above = pathlib.Path(folder)
        for name in "project", "scripts", "node_modules":
            (above / name).mkdir()
        (above / "package.json").write_text("{}")
        (above / "scripts" / "a.ts").write_text("import os from 'os'; console.log(os.EOL.length as number)")
        for script in above / "scripts" / "a.ts", "../scripts/a.ts":
            done = cli("run", "--language", "typescript", "--workspace", ".", script, cwd=above / "project")
            assert (done.stdout, done.stderr) == ("1\n", "")


def test_output_is_whole_even_if_the_code_exits_at_once(run):
    result = run("console.log('x'.repeat(3e6)); process.exit()", "--language", "javascript")
    assert len(printed(result)) == 3_000_001


def test_typescript_without_a_compiler_names_the_remedy(run):
    result = run("enum A { b }", "--language", "typescript", policy="files.deny = ['**/typescript']")
    assert result["exit_code"] == 1 and "install the `typescript` package" in result["stderr"]


def test_javascript_calls_tools_through_the_broker(with_tools, records):
    code = """
        const sums = await Promise.all([...Array(300).keys()].map((a) => tools.math.add({ a })));
        const text = "é😀".repeat(100_000);
        console.log(sums.at(-1), (await tools.math["echo-back"]({ text })).text === text);
        console.log(await callTool("mail.send", { to: "me" }));
        for (const [name, args] of [["mail.send", { to: "you" }], ["crm.delete"], ["math.add", { a: "1" }]])
          await callTool(name, args).catch((error) => console.log(error.name, error instanceof ToolError));
        console.log((await listTools("math")).map((tool) => tool.signature).join(" "));
    """
    result = with_tools().run(code, "javascript", tool_call_id="call_1")
    assert result["stdout"].splitlines() == [
        "300 true",
        "{ to: 'me' }",
        "PermissionError false",
        "PermissionError false",
        "ToolError true",
        'tools.math.add({a: number}) tools.math["echo-back"]()',
    ]
    assert [(each["target"], each["line"]) for each in result["violations"]] == [
        ("mail.send", 7),
        ("crm.delete", 7),
    ]
    assert [record["tool_call_id"] for record in records("tool_call")] == ["call_1"] * 305


def test_a_signal_cancels_a_call_and_the_calls_beside_it_go_on(serve):
    client = serve().client
    code = """
        const stop = new AbortController();
        const slow = callTool("slow", {}, { signal: stop.signal }).catch((error) => error.name);
        await tools.quick();
        stop.abort();
        console.log(await slow, await tools.quick());
    """
    request = client.send(
        "run", code=code, language="javascript", tools=[{"name": "slow"}, {"name": "quick"}]
    )
    held = []
    while (message := client.read()).get("id") != request or "method" in message:
        if message["method"] == "call_tool":
            held.append(message)
            if len(held) > 1:
                quick = [each for each in held if each["params"]["name"] == "quick"][-1]
                client.write(id=quick["id"], result=1)
    assert printed(message["result"]) == "AbortError 1\n"
    assert {call["tool"]: call["status"] for call in message["result"]["tool_calls"]}["slow"] == "cancelled"


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_any_program_calls_tools_by_the_commands(with_tools):
    client = with_tools()
    script = """
        call_tool math.add '{"a": 1}'
        echo '{"to": "me"}' | call_tool mail.send -
        for words in 'crm.delete' 'math.add {' 'math.ad' ''; do call_tool $words; echo $?; done
        echo > /run/cordon/bin/call_tool || list_tools math
    """
    result = client.run(script, "bash")
    lines = result["stdout"].splitlines()
    assert lines[:6] == ["2", '{"to": "me"}', "77", "1", "1", "2"]
    assert [tool["signature"] for tool in json.loads("".join(lines[6:]))] == [
        """call_tool math.add '{"a": integer}'""",
        "call_tool math.echo-back",
    ]
    assert len(lines) == 8 and 'did you mean "math.add"' in result["stderr"]
    assert [each["target"] for each in result["violations"] if each["kind"] == "tool"] == ["crm.delete"]

    assert printed(client.call("exec", argv=["call_tool", "math.add", '{"a": 2}'], tools=TOOLS)) == "3\n"
    child = "import subprocess; subprocess.run(['call_tool', 'math.add', '{\"a\": 3}']);"
    assert printed(client.run(child, "python")) == "4\n"


def test_a_deny_rule_closes_the_commands(with_tools):
    result = with_tools("[exec]\ndeny = ['**/call_tool']").run("call_tool math.echo-back", "bash")
    assert (result["exit_code"], result["tool_calls"], len(result["violations"])) == (126, [], 1)


def test_labels_bind_whichever_program_calls(with_tools):
    client = with_tools(
        "[[labels]]\nname = 'sums'\ntools = ['math.add']\n"
        "[[restrict]]\nid = 'keep-in'\nafter = ['sums']\ntools = ['mail.send']\n"
    )
    code = """
        await tools.mail.send();
        require("child_process").execFileSync("call_tool", ["math.add", '{"a": 1}']);
        await tools.mail.send();
    """
    result = client.run(code, "javascript")
    assert [call["status"] for call in result["tool_calls"]] == ["ok", "ok", "denied"]
    assert [each["rule"] for each in result["violations"]] == ["keep-in"]


def test_in_a_session_a_call_belongs_to_the_action_that_started_its_process(with_tools, records):
    client = with_tools()
    client.run("import os; os.mkfifo('/tmp/go'); os.mkfifo('/tmp/done')", "python", session="s")
    background = """(read -r < /tmp/go; call_tool math.add '{"a": 1}' > /tmp/done) &> /dev/null &"""
    printed(client.run(background, "bash", session="s", tool_call_id="first"))
    code = """
        const fs = require("fs/promises");
        await fs.writeFile("/tmp/go", "\\n");
        console.log(await tools.math.add({ a: Number(await fs.readFile("/tmp/done")) }));
    """
    assert printed(client.run(code, "javascript", session="s", tool_call_id="second")) == "3\n"
    assert [record["tool_call_id"] for record in records("tool_call")] == ["first", "second"]


def test_each_language_runs_over_http_unless_that_would_pass_the_screen(tmp_path, serve):
    remote = Remote(tmp_path, serve).start()
    for language, code in HELLO.items():
        assert printed(remote.call({"code": code, "language": language})[1]) == "42\n"
    params = {"name": "execute_code", "arguments": {"code": HELLO["javascript"]}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    reply = remote.call(call, "/v1/sessions/s/mcp?language=javascript")[1]
    assert reply["result"]["structuredContent"]["stdout"] == "42\n"
    assert "the languages are" in remote.call(call, "/mcp?language=perl")[1]["error"]["message"]

    (tmp_path / "reader.toml").write_text("version = 1\n[screen]\nmode = 'block'")
    screened = remote.start().call({"code": HELLO["bash"], "language": "bash"})[1]
    assert "42" not in screened.get("stdout", "") and "Permission denied" in json.dumps(screened)


@pytest.mark.parametrize(
    ("language", "signature", "code"),
    [
        ("bash", """call_tool a.get-sum '{"n"?: integer}'""", "call_tool a.get-sum"),
        ("typescript", 'tools.a["get-sum"]({n?: number})', 'await tools.a["get-sum"]({ n: 1 as number })'),
    ],
)
def test_over_mcp_the_description_suits_the_language(cordon, tmp_path, language, signature, code):
    tool = {"name": "get-sum", "inputSchema": {"properties": {"n": {"type": "integer"}}}}
    servers = servers_file(tmp_path, a=listing([tool]))
    with Host(cordon, "mcp", "--language", language, "--servers", servers) as server:
        instructions = server.initialize()["result"]["instructions"]
        text = server.request("tools/list")["result"]["tools"][0]["description"]
        result = server.execute(code)["result"]["structuredContent"]
    assert signature in text and len(text.encode()) <= 2000
    assert not any(word in text + instructions for word in ("Python", "asyncio", "print("))
    assert [call["status"] for call in result["tool_calls"]] == ["ok"]


@pytest.mark.parametrize(
    ("language", "code"), [("bash", "read -r < x.csv"), ("javascript", "require('fs').readFileSync('x.csv')")]
)
def test_a_missing_file_gets_a_pointer_to_the_input(cordon, tmp_path, language, code):
    with Host(cordon, "mcp", "--language", language, "--input", tmp_path) as server:
        assert "/input" in server.execute(code)["result"]["structuredContent"]["advice"]
