"""A log and a sink position that release 0.1.0 wrote open whole. Never regenerate tests/released/log."""

import csv
import hashlib
import io
import json
import pathlib
import shutil

import pytest
from receivers import Collector

RELEASED = pathlib.Path(__file__).resolve().parents[1] / "released" / "log"
ANCHOR = "38:512cf9235e455afad6c1c64a54e9b6333ff8ae7ecd8213ddafe9bf644f97fb31"
FILES = [*sorted(RELEASED.glob("*.d/*.jsonl")), RELEASED / "audit.jsonl"]
LINES = "".join(path.read_text() for path in FILES)
RECORDS = [json.loads(line) for line in LINES.splitlines()]


@pytest.fixture
def audit(cli, audit_log):
    """audit(*arguments): what the command prints of a copy of the released log."""
    shutil.copytree(RELEASED, audit_log.parent)

    def call(*arguments):
        done = cli("audit", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return call


def test_it_verifies_and_every_record_is_found(audit):
    assert len({record["type"] for record in RECORDS}) == 11
    chain = json.loads(audit("verify", "--json", "--anchor", ANCHOR))
    assert chain.items() >= {"ok": True, "records": 34, "first_seq": 5, "gaps": 1, "anchor": ANCHOR}.items()
    assert chain["sinks"] == [{"name": "siem", "delivered_seq": 32}]
    assert audit("search", "--json") == LINES
    for type in {record["type"] for record in RECORDS}:
        found = [json.loads(line) for line in audit("search", "--json", "--type", type).splitlines()]
        assert found == [record for record in RECORDS if record["type"] == type]
    summary = json.loads(audit("summary", "--json"))
    assert [summary[key] for key in ("actions", "violations", "tool_calls", "gaps")] == [10, 22, 1, 1]
    assert "intact</b> over 34 records" in audit("report")


def test_an_extract_of_it_reaches_its_anchor(audit, tmp_path):
    audit("extract", "--id", "toolu_files", "--anchor", ANCHOR, "-o", tmp_path / "extract")
    assert "vouches" in audit("verify", "--extract", tmp_path / "extract", "--anchor", ANCHOR)


def test_each_action_has_its_code_and_policy(audit):
    for start in (record for record in RECORDS if record["type"] == "action_start"):
        shown = audit("show", start["action_id"], "--json", "--include-code", "--include-policy")
        (action,) = json.loads(shown)["actions"]
        assert hashlib.sha256(action["policy"].encode()).hexdigest() == start["policy_sha256"]
        if start["language"] == "python":
            assert hashlib.sha256(action["code"].encode()).hexdigest() == start["code_sha256"]
        own = [record for record in RECORDS if record.get("action_id") == start["action_id"]]
        for written, read in zip(own, action["records"], strict=True):
            assert written.items() <= read.items()
    assert "3 |     try: open('/srv/data/.env')" in audit("show", "toolu_files")


def test_every_field_is_exported(audit):
    def cells(record, prefix=""):
        for key, value in record.items():
            if isinstance(value, dict):
                yield from cells(value, f"{key}.")
            elif key not in ("arguments", "fragment_base64"):
                text = " ".join(value) if isinstance(value, list) else value
                yield prefix + key, text if isinstance(text, str) else json.dumps(text)

    rows = csv.DictReader(io.StringIO(audit("export", "--format", "csv", "--include-code")))
    for record, row in zip(RECORDS, rows, strict=True):
        assert dict(cells(record)).items() <= row.items()
    for name in ("ocsf", "ecs", "cef"):
        for record, event in zip(RECORDS, audit("export", "--format", name).splitlines(), strict=True):
            assert record["id"] in event


def test_new_records_continue_its_chain_and_its_code_file(audit, run, audit_log):
    run("print('new')", "--tool-call-id", "toolu_new")
    assert json.loads(audit("verify", "--json", "--anchor", ANCHOR))["records"] > 34
    assert audit("search", "--json").startswith(LINES)
    assert "1 | print('new')" in audit("show", "toolu_new", "--include-code")


def test_its_sink_resumes_and_replays_what_was_set_aside(audit, cli, tmp_path):
    seqs = []

    def take(request):
        seqs.extend(json.loads(line)["event"]["metadata"]["sequence"] for line in request.data.splitlines())
        return siem.take(request)

    with Collector() as siem:
        siem.answer = take
        config = tmp_path / "cordon.toml"
        config.write_text(f"sinks = [{{ name = 'siem', type = 'splunk', url = '{siem.url}' }}]")
        cli("sink", "run", "--once", "--config", config)
        assert seqs == [*range(33, 39)]
        assert cli("sink", "replay", "--set-aside", "--config", config).returncode == 0
        assert seqs[6:] == [32]
