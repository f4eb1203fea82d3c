"""`cordon audit`, over logs written from the schema and over those of real actions."""

import csv
import html.parser
import io
import itertools
import json
import os
import pathlib
import re
import resource
import signal
import stat
import subprocess
import unicodedata

import pytest
from audit_logs import event_id, every_kind, json_lines, of_action, traffic, violation, write_log
from conftest import ROOT
from ocsf_schema import OcsfSchema

AWKWARD = (
    "=cmd|' /C calc'!A0;,\"q\" \\ a=b act=allowed\n2027 forged line\r\t\x00\x1b[2J\x9b\u202e\u2028"
    "</code><script>alert(1)</script>&amp; é]"
)


@pytest.fixture
def audit(cli):
    """audit(*arguments, status=0): what the command printed."""

    def call(*arguments, status=0):
        done = cli("audit", *arguments, text=False)
        assert done.returncode == status, done.stderr
        return done.stdout.decode()

    return call


def assert_inert(text):
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Zl", "Zp")]


def cef_extension(line):
    header = re.match(r"(?:(?:\\.|[^\\|])*\|){7}", line)
    pairs = re.findall(r"(\w+)=((?:\\.|[^\\=])*)(?: |$)", line[header.end() :])
    assert len(pairs) == len(dict(pairs))
    return {
        key: re.sub(r"\\(.)", lambda m: {"n": "\n", "r": "\r"}.get(m[1], m[1]), value) for key, value in pairs
    }


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        (["--id", "toolu_1"], [5, 6, 7, 8]),
        (["--id", event_id(9)], [9]),
        (["--kind", "file", "--agent", "agent-2", "--limit", "2"], [11, 23]),
        (["--target", "/srv/*/1[01]/.e?v"], [43, 47]),
        (["--target", "*/7/*", "--rule", "default-deny"], [31]),
        (["--rule", "default"], []),
        (["--uid", "1000", "--type", "violation", "--limit", "2"], [3, 7]),
        (["--since", "2027-01-02T13:00:03+01:00", "--until", "2027-01-02 12:00:05.5Z"], [3, 4, 5]),
        (["--until", "2027-01-02"], []),
    ],
)
def test_search_finds_exactly_the_matches(audit, audit_log, conditions, expected):
    write_log(audit_log, traffic(60))
    assert [record["seq"] for record in json_lines(audit("search", "--json", *conditions))] == expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/.ssh", [1, 2, 5]),
        ("*/.ssh", [1, 2, 5]),
        ("/home/*/.ssh/", [1, 2, 5]),
        ("/home/**/ann/.ssh/**", [1, 2, 5]),
        ("/home//ann/./.sshd", [3]),
        ("*.example.test", [4]),
        ("example.test", []),
    ],
)
def test_a_rules_pattern_finds_the_rules_denials(audit, audit_log, pattern, expected):
    names = ["/home/ann/.ssh", "/home/ann/.ssh/keys/id", "/home/ann/.sshd", "api.example.test:443"]
    moved = violation(0, "/srv/key", operation="rename", new_target="/home/ann/.ssh/id")
    write_log(audit_log, [*(violation(0, name) for name in names), moved])
    assert [
        record["seq"] for record in json_lines(audit("search", "--json", "--target", pattern))
    ] == expected


def test_a_byte_and_its_spelling_are_different_names(run, audit):
    result = run(r"""
for name in (b"\xff", rb"\xff"):
    open(b"/output/" + name, "w").close()
    try: open(b"/srv/" + name)
    except OSError: pass
""")
    assert {file["path"] for file in result["files"]} == {r"/output/\xff", r"/output/\x5cxff"}
    events = json_lines(audit("export", "--format", "ecs", "--type", "violation"))
    assert [event["file"]["path"] for event in events] == [r"/srv/\xff", r"/srv/\x5cxff"]
    for typed in (r"/srv/\xff", os.fsdecode(b"/srv/\xff")):
        assert audit("search", "--target", typed).count("\n") == 1


def test_accesses_keep_their_order_among_other_records(run, records, tmp_path):
    code = f"""
import os
os.chdir({str(tmp_path)!r})
for name in "cab": open(name, "w").close()
try: open("/srv/secret")
except OSError: pass
for _ in range(2):
    os.remove("a")
    os.mkdir("a")
    os.rmdir("a")
    open("a", "w").close()
"""
    run(code, policy=f"files.write = ['{tmp_path}']\naudit.allowed_access = true")
    ours = [record for record in records() if record.get("target", "").startswith((f"{tmp_path}/", "/srv/"))]
    names = [os.path.basename(record["target"]) for record in ours]
    assert [name for name, _ in itertools.groupby(names)] == ["c", "a", "b", "secret", "a"]
    assert ours[-1]["operation"] != "remove"


def test_a_failure_and_both_ends_of_a_rename_reach_each_format(audit, audit_log):
    moved = {"kind": "file", "operation": "rename", "target": "/a", "new_target": "/b", "error": "ENOENT"}
    write_log(audit_log, [of_action(1, "access", **moved)])
    assert audit("tail").endswith("allowed file rename /a to=/b error=ENOENT\n")
    ocsf, ecs = (json.loads(audit("export", "--format", name)) for name in ("ocsf", "ecs"))
    assert (ocsf["file"]["path"], ocsf["file_result"]["path"], ocsf["status_id"]) == ("/a", "/b", 2)
    assert (ecs["cordon"]["new_target"], ecs["event"]["outcome"]) == ("/b", "failure")
    cef = cef_extension(audit("export", "--format", "cef").rstrip("\n"))
    assert (cef["oldFilePath"], cef["filePath"], cef["outcome"]) == ("/a", "/b", "failure")


def test_the_manual_lists_each_records_fields():
    schema = (ROOT / "userspace/audit/schema.hpp").read_text().replace("\\\n", "")
    names = dict(re.findall(r'FIELD\((k\w+), "(\w+)', schema))
    types = re.findall(r'TYPE\(\w+, "(\w+)",\s*\((.*?)\),\s*\((.*?)\)\)', schema)
    rows = dict(re.findall(r"^\| `(\w+)` \| (.*) \|$", (ROOT / "docs/audit.md").read_text(), re.MULTILINE))
    assert len(types) >= 11
    for type, *fields in types:
        row = rows[type] + (rows["violation"] if type == "access" else "")
        assert [
            name for name in map(names.get, re.findall(r"k\w+", " ".join(fields))) if f"`{name}`" not in row
        ] == []


def test_tail_prints_the_last_records_of_a_long_log(audit, audit_log):
    write_log(audit_log, traffic(3000))
    assert [record["seq"] for record in json_lines(audit("tail", "--json", "-n", 700))] == [
        *range(2301, 3001)
    ]
    assert audit("tail", "-n", 1, "--kind", "file") == (
        "2027-01-02T12:49:59.000000Z 01ACTION000000000000000749 toolu_749  "
        "denied file read /srv/app/749/.env rule=default-deny by=vmm line=3 after=web.fetch\n"
    )


def test_tail_goes_back_as_far_as_its_conditions_need(audit, audit_log):
    rare = violation(0, "/rare")
    write_log(audit_log, [rare, *traffic(3000), rare, *traffic(3000), rare, *traffic(5)])
    for count, expected in {0: [], 1: [6003], 2: [3002, 6003], 9: [1, 3002, 6003]}.items():
        found = json_lines(audit("tail", "--json", "-n", count, "--target", "/rare"))
        assert [record["seq"] for record in found] == expected


def test_a_flood_of_names_hides_no_frequent_target_from_the_summary(audit, audit_log):
    flood = [violation(0, f"/{number}" + "x" * 4000) for number in range(4500)]
    write_log(audit_log, [*flood, *[violation(1, "/srv/.env")] * 3])
    assert json.loads(audit("summary", "--json", "--top", 1))["violations_by_target"] == [
        {"name": "read /srv/.env", "count": 3},
        {"name": "(others)", "count": 4500},
    ]


def test_a_flood_of_names_lowers_no_count_in_the_summary(audit, audit_log):
    few = [violation(1, f"/srv/{number}") for number in range(50)]
    flood = [violation(0, f"/{number}" + "x" * 4000, count=2) for number in range(4500)]
    write_log(audit_log, [*few, *flood, *few * 3])
    rows = json.loads(audit("summary", "--json", "--top", 50))["violations_by_target"]
    assert [row["count"] for row in rows] == [4] * 50 + [9000]


def test_summary_adds_up_repeats_and_keeps_trials_apart(audit, audit_log):
    more = [violation(0, "/srv/app/0/.env", count=99, repeat=True), violation(0, "/data", trial=True)]
    write_log(audit_log, [*traffic(12), *more])
    summary = json.loads(audit("summary", "--json", "--top", 1))
    assert [summary[key] for key in ("actions", "violations", "trial_violations", "tool_calls")] == [
        3,
        102,
        1,
        3,
    ]
    assert summary["violations_by_target"] == [
        {"name": "read /srv/app/0/.env", "count": 100},
        {"name": "(others)", "count": 2},
    ]


@pytest.mark.parametrize(
    ("tamper", "kind", "seq"),
    [
        (lambda lines: [*lines[:6], lines[6].replace(b".env", b".txt"), *lines[7:]], "altered", 7),
        (lambda lines: [*lines[:6], b"rubbish\n", *lines[7:]], "altered", 7),
        (lambda lines: [*lines[:6], lines[6].replace(b'"seq":7', b'"seq":70'), *lines[7:]], "altered", 7),
        (lambda lines: [line.replace(b"\n", b"\r\n") for line in lines], "altered", 1),
        (lambda lines: lines[:6] + lines[8:], "missing", 7),
        (lambda lines: lines[3:], "missing", 1),
        (lambda lines: [*lines[:6], lines[7], lines[6], *lines[8:]], "reordered", 7),
        (lambda lines: lines[:6] + lines[5:], "reordered", 7),
        (lambda lines: [*lines[:-1], lines[-1][:40]], "torn", 12),
        (lambda lines: lines[:9], "truncated", 10),
        (lambda lines: [], "truncated", 1),
        (lambda lines: [*lines[:-1], lines[-1].replace(b"error", b"ok")], "altered", 12),
    ],
)
def test_verify_names_the_first_damaged_record(audit, audit_log, tamper, kind, seq):
    write_log(audit_log, traffic(12))
    anchor = json.loads(audit("verify", "--json"))["anchor"]
    assert audit("verify", "--anchor", anchor).startswith("ok: 12 records")
    audit_log.write_bytes(b"".join(tamper(audit_log.read_bytes().splitlines(keepends=True))))
    damage = json.loads(audit("verify", "--json", "--anchor", anchor, status=1))["damage"]
    assert (damage["kind"], damage["seq"]) == (kind, seq)


def test_verify_counts_one_record_in_the_singular(audit, audit_log):
    write_log(audit_log, traffic(1))
    assert audit("verify").startswith("ok: 1 record, 0 recorded gaps")


def test_mistakes_get_one_clear_line(cli, audit_log, tmp_path):
    write_log(audit_log, traffic(4))
    for arguments, cause in [
        (["search", "--audit-log", tmp_path / "none"], "no audit log"),
        (["search", "--audit-log", tmp_path], "no audit log in"),
        (["search", "--since", "02/01/2027"], "not a time"),
        (["search", "--id", ""], "--id"),
        (["search", "--type", "violations"], "violations"),
        (["summary", "--status", "timedout"], "timedout"),
        (["tail", "--uid", "alice"], "--uid"),
        (["report", "-o", f"{audit_log}.d/00000000000000000001.jsonl"], "overwrite"),
        (["verify", "--anchor", "12"], "not an anchor"),
        (["report", "-o", audit_log], "overwrite"),
    ]:
        done = cli("audit", *arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
        assert cause in done.stderr
    with open("/dev/full", "w") as full:
        assert cli("audit", "export", "--format", "csv", stdout=full, capture_output=False).returncode == 125


@pytest.mark.parametrize("name", ["name", AWKWARD, ""])
def test_every_ocsf_event_is_valid(audit, audit_log, name):
    if "CORDON_SCHEMAS" not in os.environ:
        pytest.skip("CORDON_SCHEMAS does not name a folder that holds ocsf-1.8.0")
    schema = OcsfSchema(pathlib.Path(os.environ["CORDON_SCHEMAS"], "ocsf-1.8.0"))
    write_log(audit_log, every_kind(name))
    events = json_lines(audit("export", "--format", "ocsf"))
    assert {event["class_uid"] for event in events} == {0, 1001, 1007, 2004, 3004, 4001, 4002, 6002, 6003}
    assert [problem for event in events for problem in schema.problems(event)] == []
    wrong = {**events[2], "file": {"path": 1, "colour": "red"}, "severity_id": 7}
    assert len(schema.problems(wrong)) == 5


def test_a_denial_maps_to_each_formats_own_fields(audit, audit_log):
    write_log(audit_log, [violation(1, "192.0.2.7:443", "network", "connect", rule="org.toml:12", count=7)])
    ocsf = json.loads(audit("export", "--format", "ocsf"))
    assert (ocsf["type_uid"], ocsf["action_id"], ocsf["count"], ocsf["time"]) == (400101, 2, 7, 1798891201000)
    assert ocsf["dst_endpoint"] == {"ip": "192.0.2.7", "port": 443}
    assert (ocsf["metadata"]["uid"], ocsf["unmapped"]["tool_call_id"]) == (event_id(1), "toolu_1")
    ecs = json.loads(audit("export", "--format", "ecs", "--host", "box"))
    assert (ecs["event"]["category"], ecs["event"]["type"]) == (
        ["network", "intrusion_detection"],
        ["connection", "denied"],
    )
    assert (ecs["destination"], ecs["rule"]["id"], ecs["host"]) == (
        ocsf["dst_endpoint"],
        "org.toml:12",
        {"name": "box"},
    )
    cef = cef_extension(audit("export", "--format", "cef").rstrip("\n"))
    assert [cef[key] for key in ("dst", "dpt", "act", "cs2", "cnt")] == [
        "192.0.2.7",
        "443",
        "denied",
        "toolu_1",
        "7",
    ]


def test_awkward_names_stay_one_inert_value(audit, audit_log):
    count = len(every_kind())
    write_log(audit_log, every_kind(AWKWARD))
    for arguments in (["search"], ["search", "--json"], ["tail", "-n", 99]):
        assert_inert(text := audit(*arguments))
        assert text.count("\n") == count
    for form in ([], ["--json"]):
        assert_inert(audit("summary", *form) + audit("show", "01ACTION000000000000000001", *form))
    assert "\n2027 forged" not in audit("summary") + audit("show", "01ACTION000000000000000001")

    exports = {name: audit("export", "--format", name) for name in ("ocsf", "ecs", "cef", "csv")}
    assert_inert("".join(exports.values()))
    for name in ("ocsf", "ecs"):
        assert json_lines(exports[name])[2]["file"]["path"] == AWKWARD
        assert len(json_lines(exports[name])) == count
    shown = AWKWARD.translate(
        {9: r"\t", 0: r"\x00", 0x1B: r"\x1b", **{c: f"\\u{{{c:04x}}}" for c in (0x9B, 0x202E, 0x2028)}}
    )
    cef = [cef_extension(line) for line in exports["cef"].splitlines()]
    assert (len(cef), cef[2]["filePath"], cef[2]["act"]) == (count, shown, "denied")
    shown = shown.replace("\n", r"\n").replace("\r", r"\r")
    rows = list(csv.DictReader(io.StringIO(exports["csv"])))
    assert (len(rows), rows[2]["target"]) == (count, "'" + shown)
    assert not [cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))]

    assert_inert(report := audit("report"))
    page = Page(report)
    assert shown in page.text
    assert not page.tags & {"script", "img", "link", "iframe", "a"}
    assert not page.attributes & {"src", "href"}


def test_the_report_puts_violations_first_and_shows_damage(audit, audit_log):
    clean = [of_action(7, "action_start"), of_action(7, "action_end", status="ok")]
    write_log(audit_log, [*traffic(8), *clean])
    text = Page(audit("report")).text
    assert "The hash chain is intact over 10 records" in text
    assert text.index("toolu_1") < text.index("toolu_0") < text.index("toolu_7")
    audit_log.write_bytes(audit_log.read_bytes().replace(b"/srv/app/1", b"/srv/app/9"))
    assert "record 7 was altered" in Page(audit("report")).text


def test_show_finds_the_source_line_and_exports_leave_code_out(run, audit, audit_log):
    code = "password = 'hunter2'\r\nfor _ in range(50):\r\n"
    code += "  try: open(b'/srv/\\xff\\n.env')  # here\r\n  except OSError: pass"
    run(code, "--tool-call-id", "toolu_9")
    shown = audit("show", "toolu_9")
    assert r"denied file read /srv/\xff\n.env" in shown
    assert r"3 |   try: open(b'/srv/\xff\n.env')  # here" in shown
    (action,) = json.loads(audit("show", "toolu_9", "--json", "--include-code", "--include-policy"))[
        "actions"
    ]
    assert action["code"] == code and action["policy"]
    denials = [record for record in action["records"] if record["type"] == "violation"]
    assert sum(record["count"] for record in denials) == 50 and len(denials) < 50
    assert denials[0]["target_base64"] == "L3Nydi//Ci5lbnY="

    shared = [audit("export", "--format", name) for name in ("ocsf", "ecs", "cef", "csv")]
    assert not [text for text in [*shared, audit("report"), audit_log.read_text()] if "# here" in text]
    assert "hunter2" in audit("export", "--format", "ecs", "--include-code")
    (kept,) = audit_log.with_suffix(".jsonl.d").glob("*.code")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600


def test_records_outlive_kill_9_and_tail_follows_rotation(cordon, serve, audit, audit_log, tmp_path):
    (tmp_path / "cordon.toml").write_text('audit.rotate_size = "4KiB"')
    with subprocess.Popen(
        [cordon, "audit", "tail", "-f", "--json", "-n", "999"], stdout=subprocess.PIPE
    ) as tail:
        try:
            server = serve("--config", tmp_path / "cordon.toml")
            ids = [server.run("pass")["action_id"] for _ in range(30)]
            server.process.kill()
            followed = [json.loads(tail.stdout.readline())]
            while (followed[-1]["type"], followed[-1].get("action_id")) != ("action_end", ids[-1]):
                followed.append(json.loads(tail.stdout.readline()))
        finally:
            tail.kill()
    assert len(list(audit_log.with_suffix(".jsonl.d").glob("*.jsonl"))) > 3
    assert [record["seq"] for record in followed] == [*range(1, len(followed) + 1)]
    assert [
        record["action_id"] for record in json_lines(audit("search", "--json", "--type", "action_end"))
    ] == ids
    assert audit("verify").startswith("ok")


def test_actions_are_refused_while_the_log_cannot_be_written(serve, audit, audit_log, records, tmp_path):
    write_log(audit_log, traffic(4000))  # so that the limit below stops nothing smaller
    server = serve(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    server.run("pass")
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (audit_log.stat().st_size + 10, limits[1]))
    with pytest.raises(server.Error, match="audit log"):
        server.run("open('ran', 'w')", output=str(tmp_path))
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    assert server.run("pass")["status"] == "ok"
    assert not (tmp_path / "ran").exists()
    assert [record["reason"] for record in records("gap")] == ["records could not be written"]
    assert audit("verify").startswith("ok")
