"""What hosts, and the models behind them, get from `cordon mcp`."""

import base64
import json
import subprocess

from mcp_peers import ATTEMPT, LISTED, MODERN, Host, listing, servers_file

CLIENT = "io.modelcontextprotocol/clientInfo"
GIVE_UP = "Retrying will not help"
FIND = {
    "name": "find",
    "inputSchema": {
        "properties": {
            "kind": {"enum": ["a", "b"]},
            "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
            "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        },
        "required": ["kind"],
        "$defs": {"row": {"type": "object", "properties": {"id": {"type": ["string", "number"]}}}},
    },
    "outputSchema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
}
SIGNATURE = (
    'a.find(kind: "a" | "b", rows?: ({id?: string | number})[], limit?: integer | null) -> {n: integer}'
)


def description(server, **options):
    return server.request("tools/list", **options)["result"]["tools"][0]["description"]


def test_the_description_is_true_to_the_flags(cordon, tmp_path):
    (tmp_path / "out").mkdir()
    options = ["--output", tmp_path / "out", "--servers", servers_file(tmp_path, a=listing([FIND]))]
    with Host(cordon, "mcp", *options) as server:
        text = description(server)
    version = subprocess.check_output(["/usr/bin/python3", "-V"], text=True).rpartition(".")[0]
    assert SIGNATURE in text and version in text and "numpy" in text
    assert "stay there" in text and "Nothing lasts" not in text


def test_a_large_catalogue_and_policy_fit_what_hosts_keep(cordon, tmp_path, policy_file):
    tools = [{**FIND, "name": f"tool{index}"} for index in range(200)] + [FIND]
    paths = json.dumps([f"/srv/{'long' * 40}/{index}" for index in range(20)])
    policy = policy_file(f"[files]\nread = {paths}\nwrite = {paths}\n")
    with Host(cordon, "mcp", "-p", policy, "--servers", servers_file(tmp_path, a=listing(tools))) as server:
        instructions = server.initialize()["result"]["instructions"]
        text = description(server)
        assert "a.* (201)" in text and "list_tools" in instructions
        assert all(len(each.encode()) <= 2000 and "1000 tool calls" in each for each in (text, instructions))
        result = server.execute("print(list_tools('a.find')[0]['signature'])")["result"]
        assert result["structuredContent"]["stdout"] == SIGNATURE + "\n"


def test_refusals_that_a_result_leaves_out_are_counted_with_their_repeats(cordon):
    code = """
for n in list(range(60)) * 3:
    try: open(f'/mnt/private/{n}')
    except OSError: pass
"""
    with Host(cordon, "mcp") as server:
        result = server.execute(code)["result"]["structuredContent"]
    assert 0 < result["violations_omitted"] == 180 - sum(shown["count"] for shown in result["violations"])


def test_a_result_fits_a_hosts_budget_and_links_its_files(cordon):
    code = r"""
import sys
open('a.xlsx', 'wb').write(bytes(range(256)) * 800)
open('note.txt', 'w').write('words')
print('first', '\x01' * 500_000, 'last')
sys.stderr.buffer.write(b'\xff' * 500_000)
'v' * 500_000
"""
    with Host(cordon, "mcp") as server:
        result = server.execute(code)["result"]
        assert len(json.dumps(result, ensure_ascii=False)) < 55_000
        structured = result["structuredContent"]
        assert structured["stdout"].startswith("first") and structured["stdout"].endswith("last\n")
        sheet, note = structured["files"]
        assert note["text"] == "words"
        assert (result["content"][1]["type"], result["content"][1]["uri"]) == ("resource_link", sheet["uri"])
        (contents,) = server.request("resources/read", uri=sheet["uri"])["result"]["contents"]
        assert base64.b64decode(contents["blob"]) == bytes(range(256)) * 800
        assert "error" in server.request("resources/read", uri="file:///output/a.xlsx")
        server.initialize("2025-03-26")
        assert server.execute(code, meta=None)["result"]["content"][1]["type"] == "text"


def test_structured_content_links_images_unless_the_host_would_drop_them_for_it(cordon):
    code = r"""
class Picture:
    def _repr_png_(self): return b'\x89PNG\r\n\x1a\nshown'
display(Picture())
open('saved.png', 'wb').write(b'\x89PNG\r\n\x1a\nsaved');
"""
    with Host(cordon, "mcp") as server:
        result = server.execute(code)["result"]
        structured = result["structuredContent"]
        links = [structured["images"][0]["uri"], structured["files"][0]["uri"]]
        served = [server.request("resources/read", uri=uri)["result"]["contents"][0]["blob"] for uri in links]
        assert served == [block["data"] for block in result["content"][1:]]
        for meta in {"claudecode/toolUseId": "toolu_1"}, {CLIENT: {"name": "codex-mcp-client"}}:
            alone = server.execute(code, meta=MODERN | meta)["result"]
            assert "structuredContent" not in alone and len(alone["content"]) == 3


def test_advice_suits_the_outcome(cordon, tmp_path):
    (tmp_path / "in").mkdir()
    with Host(cordon, "mcp", "--input", tmp_path / "in") as server:
        went_on = server.execute("try: open('/etc/shadow')\nexcept OSError: print('fine')")["result"]
        assert went_on["structuredContent"]["violations"] and GIVE_UP not in json.dumps(went_on)
        assert GIVE_UP in server.execute("open('/etc/shadow')")["result"]["structuredContent"]["advice"]
        for path in "/mnt/data/x.csv", "x.csv":
            guessed = server.execute(f"open('{path}')")["result"]
            assert "/input" in guessed["structuredContent"]["advice"] and GIVE_UP not in json.dumps(guessed)
            assert "/input" in guessed["content"][0]["text"]


def test_a_mistyped_tool_is_no_violation(run, tmp_path):
    code = ATTEMPT + "for name in 'notes.sen', 'seen', 'mcp__notes__seen', 'notes.dro': print(attempt(name))"
    servers = servers_file(tmp_path, notes=LISTED)
    result = run(code, "--servers", servers, policy='[tools]\nallow = ["notes.seen"]')
    *mistyped, hidden = result["stdout"].splitlines()
    assert len(mistyped) == 3 and all('did you mean "notes.seen"?' in line for line in mistyped)
    assert "notes.drop" not in hidden
    assert [violation["target"] for violation in result["violations"]] == ["notes.dro"]


def test_a_program_gets_content_beside_structured_content(cordon, serve, tmp_path):
    code = "whole = call_tool_result('a.seen'); print(whole['content'], whole['structuredContent']['args'])"
    for options in [], ["--socket", serve().socket]:
        with Host(cordon, "mcp", "--servers", servers_file(tmp_path, a=LISTED), *options) as server:
            text = server.execute(code)["result"]["content"][0]["text"]
            assert text == "[{'type': 'text', 'text': 'a caption'}] []\n"
            assert "Python 3." in description(server)


def test_progress_and_the_requests_id(cordon, records):
    with Host(cordon, "mcp") as server:
        progress = server.execute("import time; time.sleep(600)", meta={**MODERN, "progressToken": "t"})
        assert (progress["method"], progress["params"]["progressToken"]) == ("notifications/progress", "t")
        server.write({**server.message("tools/call", name="execute_code", arguments={"code": ""}), "id": "q"})
        while "result" not in (answer := server.read()):
            pass
    assert answer["result"]["structuredContent"]["tool_call_id"] == "mcp-request:q"
    assert "mcp-request:q" in [record["tool_call_id"] for record in records("action_start")]


def test_a_slow_server_holds_up_nothing_and_is_announced(cordon, tmp_path):
    script = f'until [ -e {tmp_path}/go ]; do sleep 0.1; done; exec "$@"'
    late = {"command": "sh", "args": ["-c", script, "sh", LISTED["command"], *LISTED["args"]]}
    with Host(cordon, "mcp", "--servers", servers_file(tmp_path, late=late, quick=LISTED)) as server:
        assert server.initialize()["result"]["capabilities"]["tools"]["listChanged"]
        assert "Unavailable server late" in description(server, meta=None)
        assert not server.execute("call_tool('quick.seen')", meta=None)["result"]["isError"]
        server.write(
            server.message("tools/call", name="execute_code", arguments={"code": "call_tool('late.seen')"})
        )
        (tmp_path / "go").touch()
        assert server.read()["method"] == "notifications/tools/list_changed"
        assert not server.read()["result"]["isError"]
