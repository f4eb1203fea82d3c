"""Other people's MCP servers, and the files that list them."""

import json
import sys

import pytest
from mcp_peers import ATTEMPT, LISTED, PEERS, LineProcess, listing, servers_file

NAMES = "print(*(tool['name'] for tool in list_tools()))"


@pytest.fixture
def using(cli, tmp_path):
    def run(code, file=None, **servers):
        done = cli("run", "--servers", file or servers_file(tmp_path, **servers), "-c", ATTEMPT + code)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def roaming():
    with LineProcess(sys.executable, PEERS / "roaming_server.py", "127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.read()}"


def test_a_file_as_an_editor_saves_it(using, tmp_path, monkeypatch):
    monkeypatch.setenv("GREETING", "hello")
    (tmp_path / ".vscode").mkdir()
    (tmp_path / ".env").write_text(
        "# mine\r\nexport A=one two # why\r\nB=\"x # y\\nz\"\r\nC='$raw'\r\n\r\nD=\r\nE=a#b\r\nPORT=1",
        encoding="utf-8-sig",
    )
    file = tmp_path / ".vscode" / "mcp.json"
    file.write_text(f"""{{ // "ours", /* still
      "inputs": [], /* a, ] "b */
      "servers": {{"io.example/my notes": {{
        "type": "stdio", "command": "{sys.executable}",
        "gallery": true,
        "envFile": "${{workspaceFolder}}/.env",
        "args": ["{LISTED["args"][0]}", "http://x/*y*/,]\\"//", "${{TOKEN}}", "${{A}}", 8080, /* last */ ],
        "env": {{"TOKEN": "Bearer ${{env:GREETING}}", "PORT": 2, "HOME": null,}},
      }},}},
    }}""")
    code = "import json; print(json.dumps(call_tool('io.example/my notes.seen')))"
    seen = json.loads(using(code, file).stdout)
    assert seen["args"] == ['http://x/*y*/,]"//', "Bearer hello", "one two", "8080"]
    assert seen["cwd"] == str(tmp_path)
    wanted = {"A": "one two", "B": "x # y\nz", "C": "$raw", "D": "", "E": "a#b", "PORT": "2", "HOME": None}
    assert {name: seen["env"].get(name) for name in wanted} == wanted


def test_a_command_line_and_variables_that_build_on_each_other(using):
    variables = {"URL": "${BASE}/v1", "BASE": "http://${HOST_NAME}", "HOST_NAME": "crm.test"}
    entry = {"command": f"python3 {LISTED['args'][0]}  one", "args": ["${URL}"], "env": variables}
    assert using("print(call_tool('a.seen')['args'])", a=entry).stdout == "['one', 'http://crm.test/v1']\n"


def test_calling_an_unavailable_server_names_the_cause_and_is_no_violation(run, tmp_path):
    servers = servers_file(tmp_path, unset={"command": "${UNSET_NAME}"}, gone={"command": "/no/such/server"})
    code = ATTEMPT + "for name in 'unset.get', 'gone.get', 'gone.drop': print(attempt(name))"
    result = run(code, "--servers", servers, policy="tools.deny = ['*.drop']")
    unset, gone, denied = result["stdout"].splitlines()
    assert "UNSET_NAME" in unset and "/no/such/server" in gone and "refused" in denied
    assert [violation["target"] for violation in result["violations"]] == ["gone.drop"]


def test_an_entry_that_cannot_run_is_skipped_with_its_cause(using, tmp_path, cordon):
    (tmp_path / "bad.env").write_text("A=1\nhunter2\n")
    faults = {
        "good.twin": (LISTED, 'could pass for those of "good"'),
        "empty": ({}, 'either "command" or "url"'),
        "novel": ({**LISTED, "sandboxEnabled": True}, 'unknown key "sandboxEnabled"'),
        "unset": ({"command": "${UNSET_NAME}"}, "UNSET_NAME"),
        "circle": ({**LISTED, "env": {"P": "${Q}", "Q": "${P}"}}, "not set"),
        "asks": ({**LISTED, "env": {"KEY": "${input:key}"}}, "${input:key}"),
        "quoted": ({"command": "python3 'a b'"}, "written for a shell"),
        "scheme": ({"url": "file:///x"}, "http://"),
        "old": ({"type": "sse"}, '"sse" is not supported'),
        "fraction": ({"command": "x", "args": [1.10]}, '"args" holds number'),
        "dotenv": ({**LISTED, "envFile": str(tmp_path / "bad.env")}, "line 2 of"),
    }
    done = using(
        NAMES,
        good={**LISTED, "disabledTools": ["drop"]},
        only={**LISTED, "includeTools": ["drop"]},
        itself={"command": "/no/such/cordon", "args": ["mcp", "--servers", str(tmp_path / "servers.json")]},
        **{name: entry for name, (entry, _) in faults.items()},
    )
    assert done.stdout == "good.seen only.drop\n"
    messages = {line.split()[3][:-1]: line for line in done.stderr.splitlines()}
    assert messages.keys() == faults.keys() and "hunter2" not in done.stderr
    for name, (_, cause) in faults.items():
        assert cause in messages[name]


@pytest.mark.parametrize("cursor", ["", "same"])
def test_a_list_ends_at_a_repeated_cursor(using, cursor):
    assert using(NAMES, a=listing([{"name": "b"}], nextCursor=cursor)).stdout == "a.b\n"


def test_redirects_broken_streams_and_forgotten_sessions(using, roaming):
    code = "for name in 'seen', 'broken', 'lost', 'lost', 'forget', 'seen': print(attempt('a.' + name))\n"
    done = using(code + NAMES, a={"url": roaming + "/moved"}, b={"url": roaming + "/away"})
    seen, resumed, lost, _, _, renewed, names = done.stdout.splitlines()
    assert seen == resumed == "{'path': '/mcp', 'calls': 1}"
    assert "HTTP status 404" in lost
    assert renewed == "{'path': '/mcp', 'calls': 2}"
    assert "b." not in names and "another origin" in done.stderr


def test_a_proxy_comes_from_the_entry_or_the_environment(using, roaming, monkeypatch):
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", roaming)
    with LineProcess(sys.executable, PEERS / "roaming_server.py", "127.0.0.2") as other:
        url = f"http://127.0.0.2:{other.read()}/mcp"
        done = using(
            "for name in 'abcd': print(call_tool(name + '.seen')['path'])",
            a={"url": url},
            b={"url": url, "env": {"NO_PROXY": "127.0.0.2"}},
            c={"url": roaming + "/mcp"},
            d={"url": roaming + "/mcp", "proxy": roaming},
        )
    assert done.stdout.split() == [url, "/mcp", "/mcp", roaming + "/mcp"]


def test_a_server_that_stays_gets_sigterm_first(using, tmp_path):
    script = f'trap "echo tidy > {tmp_path}/left; exit" TERM; "$@"; sleep 60 & wait'
    using("pass", a={"command": "sh", "args": ["-c", script, "sh", LISTED["command"], *LISTED["args"]]})
    assert (tmp_path / "left").read_text() == "tidy\n"


def test_schemas_as_generators_write_them(using):
    number = {"type": "integer"}
    beside = {"definitions": {"n": number}, "properties": {"x": {"$ref": "#/definitions/n", "maximum": 1}}}
    cases = [  # a schema, values that fit it, and values that do not
        ({"$defs": {"A<b c>": number}, "properties": {"x": {"$ref": "#/$defs/A%3Cb%20c%3E"}}}, [1], ["1"]),
        ({"$defs": {"a%20": number}, "properties": {"x": {"$ref": "#/$defs/a%20"}}}, [1], ["1"]),
        ({"$schema": "http://json-schema.org/draft-07/schema#", **beside}, [2], ["2"]),
        (beside, [1], [2]),
        ({"properties": {"x": {"pattern": r"^a\s[\s-]\S$"}}}, ["a\xa0\u3000é", "a\v-b"], ["a  \xa0", "ab b"]),
        ({"properties": {"x": {"pattern": r"^[\s\S][^\s]\\s\u00e9$"}}}, ["\xa0b\\sé"], ["a\ufeff\\sé"]),
        ({"properties": {"x": {**number, "enum": [1], "nullable": True}}}, [None, 1], [2]),
        ({"properties": {"x": {**number, "nullable": False}}}, [1], [None]),
    ]
    tools = [{"name": str(index), "inputSchema": case[0]} for index, case in enumerate(cases)]
    code = f"""
for index, (_, fitting, unfit) in enumerate({cases!r}):
    for x in fitting + unfit:
        if isinstance(outcome := attempt(f"a.{{index}}", x=x), dict) != (x in fitting):
            print(index, ascii(x), outcome)
"""
    assert using(code, a=listing(tools)).stdout == ""
