"""Several hosts' logs read as one, extracts that verify alone, and readers who are not root."""

import csv
import datetime
import io
import json
import os
import pathlib
import random
import shutil
import socket
import stat
import subprocess

import pytest
from audit_logs import START, event_id, json_lines, of_action, traffic, violation, write_log
from receivers import Collector, wait_until

READERS, RESPONDERS, NOBODY = 4201, 4202, 65534


@pytest.fixture
def audit(cli):
    """audit(*arguments, status=0): what the command printed."""

    def call(*arguments, status=0, **options):
        done = cli("audit", *arguments, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return call


@pytest.fixture
def fleet(tmp_path):
    """A folder with three hosts' logs, whose records fall between one another's."""
    for number, host in enumerate(["web-1", "web-2", "db-1"]):
        start = START + datetime.timedelta(milliseconds=900 - 300 * number)
        records = ({"host": host, **record} for record in traffic(12 + 8 * number, first=100 * number))
        write_log(tmp_path / "fleet" / host / "audit.jsonl", records, start)
    return tmp_path / "fleet"


def by_time(fleet):
    records = [record for log in fleet.glob("*/audit.jsonl") for record in json_lines(log.read_text())]
    return sorted(records, key=lambda record: record["time"])


def test_a_copied_log_exports_under_the_host_that_wrote_it(serve, run, audit, records, policy_file):
    run("pass")
    assert {record["host"] for record in records()} == {socket.gethostname()}
    serve("--config", policy_file("audit.host = 'web-1.example.test'")).run("pass", tool_call_id="far")
    events = json_lines(audit("export", "--format", "ecs", "--id", "far"))
    assert {event["host"]["name"] for event in events} == {"web-1.example.test"}
    assert "host       web-1.example.test\n" in audit("show", "far")


def test_logs_are_merged_by_time(fleet, audit):
    expected = by_time(fleet)
    assert json_lines(audit("search", "--json", "--audit-log", fleet)) == expected
    named = [word for log in fleet.glob("*/audit.jsonl") for word in ("--audit-log", log)]
    assert json_lines(audit("search", "--json", *named, "--audit-log", fleet)) == expected
    assert [line.split()[1] for line in audit("search", *named).splitlines()] == [r["host"] for r in expected]
    rows = csv.DictReader(io.StringIO(audit("export", "--format", "csv", *named)))
    assert [row["host"] for row in rows] == [record["host"] for record in expected]
    for count in (0, 1, 7, 25, 1000):
        ends = [record for record in expected if record["type"] == "action_end"]
        for wanted, conditions in [(expected, []), (ends, ["--type", "action_end"])]:
            found = json_lines(audit("tail", "--json", "-n", count, *conditions, *named))
            assert found == wanted[max(0, len(wanted) - count) :]
    assert {r["host"] for r in json_lines(audit("search", "--json", "--from-host", "db-1", *named))} == {
        "db-1"
    }
    assert "--from-host" in audit("export", "--format", "csv", "--host", "db-1", *named, status=125)


def test_summary_show_and_report_cover_every_log(fleet, audit):
    summary = json.loads(audit("summary", "--json", "--audit-log", fleet))
    hosts = {row["name"]: row["count"] for row in summary["actions_by_host"]}
    assert (summary["actions"], hosts) == (15, {"web-1": 3, "web-2": 5, "db-1": 7})
    assert "host       web-2\n" in audit("show", "--audit-log", fleet, "toolu_101", "--audit-log", fleet)
    page = audit("report", "--audit-log", fleet)
    assert (page.count("chain is intact"), "Violations by host" in page) == (3, True)
    inside = fleet / "db-1/audit.jsonl"
    assert "overwrite" in audit("report", "--audit-log", fleet, "-o", inside, status=125)


def test_a_folder_gives_each_log_once_with_its_rotated_files(tmp_path, audit):
    shutil.copytree(pathlib.Path(__file__).resolve().parents[1] / "released/log", tmp_path / "all/old")
    assert json.loads(audit("summary", "--json", "--audit-log", tmp_path / "all"))["records"] == 34
    write_log(tmp_path / "elsewhere/audit.jsonl", traffic(4))
    (tmp_path / "all/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    lines = audit("search", "--audit-log", tmp_path / "all").splitlines()
    assert (len(lines), sum("all/old/audit.jsonl" in line for line in lines)) == (38, 34)
    (tmp_path / "empty").mkdir()
    assert "no audit log in" in audit("search", "--audit-log", tmp_path / "empty", status=125)
    assert "is empty" in audit("search", "--audit-log", tmp_path / "all", "--audit-log", "", status=125)


def test_tail_follows_every_log(fleet, cordon, tmp_path):
    with (tmp_path / "out").open("w") as out:
        tail = subprocess.Popen([cordon, "audit", "tail", "-fn1", "--audit-log", fleet], stdout=out)
    try:
        wait_until(lambda: (tmp_path / "out").read_text())
        for host in ("web-1", "db-1"):
            write_log(fleet / host / "audit.jsonl", [violation(1, f"/new/{host}")])
            wait_until(lambda host=host: f"/new/{host}" in (tmp_path / "out").read_text())
    finally:
        tail.kill()
        tail.wait()


def test_each_log_is_verified_and_each_anchor_must_be_in_one(fleet, audit):
    first = json.loads(audit("verify", "--json", "--audit-log", fleet))
    anchors = [word for log in first["logs"] for word in ("--anchor", log["anchor"])]
    again = json.loads(audit("verify", "--json", "--audit-log", fleet, *anchors))
    assert [log["end_proven"] for log in first["logs"] + again["logs"]] == [False] * 3 + [True] * 3
    shutil.rmtree(fleet / "db-1")
    failed = json.loads(audit("verify", "--json", "--audit-log", fleet, *anchors, status=1))
    assert failed["unmet_anchors"] == [first["logs"][0]["anchor"]]
    log = fleet / "web-1/audit.jsonl"
    log.write_text(log.read_text().replace("/srv/app/1/", "/srv/app/x/"))
    assert "2 logs, 1 damaged" in audit("verify", "--audit-log", fleet, status=1)


def test_a_profile_selects_one_teams_records(audit, audit_log):
    teams = [{"profile": "data"}, {"profile": "data-eu"}, {}, {"profile": "default"}]
    write_log(audit_log, [*(violation(n, "/a", **team) for n, team in enumerate(teams)), {"type": "gap"}])
    for name, seqs in {"data": [1], "default": [3, 4], "none": []}.items():
        assert [record["seq"] for record in json_lines(audit("search", "--json", "--profile", name))] == seqs
    assert json.loads(audit("summary", "--json", "--profile", "data"))["violations"] == 1


def test_a_target_finds_one_of_a_records_several_files(audit, audit_log):
    fold = {"kind": "file", "operation": "write", "target": "/srv/app", "files": ["a b.o", "src/.env"]}
    write_log(audit_log, [of_action(1, "access", **fold)])
    for target, found in {
        "/srv/app/a b.o": 1,
        "*/app/src/.env": 1,
        "/srv/app/src": 1,
        "/srv/app/b.o": 0,
    }.items():
        assert len(audit("search", "--target", target).splitlines()) == found, target


def test_an_extract_verifies_without_its_logs_and_holds_nothing_else(fleet, audit, tmp_path):
    logs = json.loads(audit("verify", "--json", "--audit-log", fleet))["logs"]
    anchors = [word for log in logs for word in ("--anchor", log["anchor"])]
    wanted = [record for record in by_time(fleet) if record["type"] == "violation"]
    extract = tmp_path / "extract"
    audit("extract", "--type", "violation", "--audit-log", fleet, *anchors, "-o", extract)
    shutil.rmtree(fleet)
    assert "web.fetch" in extract.read_text() and "action_end" not in extract.read_text()
    parts = json.loads(audit("verify", "--json", "--extract", extract, *anchors))["parts"]
    assert [(part["host"], part["records"], part["end_proven"]) for part in parts] == [
        ("db-1", 7, True),
        ("web-1", 3, True),
        ("web-2", 5, True),
    ]
    assert "unproven" in audit("verify", "--extract", extract)
    found = json_lines(audit("search", "--json", "--audit-log", extract))
    assert sorted(found, key=lambda record: record["time"]) == wanted
    assert "--extract" in audit("verify", "--audit-log", extract, status=1)


def test_records_of_any_length_can_be_left_out(audit, audit_log, tmp_path):
    write_log(audit_log, [violation(1, "/first"), *({"type": "gap", "reason": "x" * n} for n in range(130))])
    anchor = json.loads(audit("verify", "--json"))["anchor"]
    audit("extract", "--type", "violation", "--anchor", anchor, "-o", tmp_path / "extract")
    assert "vouches" in audit("verify", "--extract", tmp_path / "extract", "--anchor", anchor)
    assert "xx" not in (tmp_path / "extract").read_text()
    assert "does not begin as an extract" in audit("verify", "--extract", audit_log, status=125)


def test_any_change_to_an_extract_shows(audit, audit_log, tmp_path):
    write_log(audit_log, traffic(8))
    lines = audit("extract", "--type", "violation").splitlines(keepends=True)
    choose = random.Random(1)
    changes = [lines[:-1], [*lines, lines[1]], [lines[0], lines[2], lines[1], *lines[3:]]]
    for index, line in enumerate(lines):
        at = choose.choice([at for at, character in enumerate(line) if character.isdigit()])
        altered = line[:at] + str((int(line[at]) + 1) % 10) + line[at + 1 :]
        changes += [[*lines[:index], *instead, *lines[index + 1 :]] for instead in ([], [altered])]
    for changed in changes:
        (tmp_path / "extract").write_text("".join(changed))
        assert audit("verify", "--extract", tmp_path / "extract", status=1 if changed[0] != lines[1] else 125)


def test_an_extract_of_a_rewritten_log_misses_the_anchor(audit, audit_log, tmp_path):
    anchor = json.loads(audit("verify", "--json", "--audit-log", write_log(tmp_path / "true", traffic(8))))
    write_log(audit_log, ({**record, "uid": 0} for record in traffic(8)))
    audit("extract", "-o", tmp_path / "extract")
    assert "none of the anchors" in audit("extract", "--anchor", anchor["anchor"], status=125)
    assert "failed" in audit(
        "verify", "--extract", tmp_path / "extract", "--anchor", anchor["anchor"], status=1
    )
    audit_log.write_text(audit_log.read_text().replace(event_id(4), event_id(9)))
    assert "damaged near record 5" in audit("extract", "--type", "violation", status=125)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
def test_the_service_grants_records_and_code_apart_and_takes_them_back(
    public_folder, serve, run, audit, policy_file
):
    log = public_folder / "audit.jsonl"
    code = "secret = 'hunter2'\nopen('/etc/shells')"

    def as_member(groups, *arguments, status=0):
        identity = {"user": NOBODY, "group": NOBODY, "extra_groups": groups, "cwd": "/"}
        return audit(
            *arguments, "--audit-log", log, status=status, executable=public_folder / "cordon", **identity
        )

    def start(settings):
        return serve("--audit-log", log, "--config", policy_file(settings))

    run(code, "--audit-log", log, "--tool-call-id", "before")
    with Collector() as siem:
        server = start(
            f"audit = {{ group = {READERS}, code_group = {RESPONDERS}, rotate_size = '4KiB' }}\n"
            f"sinks = [{{ name = 'siem', type = 'splunk', url = '{siem.url}' }}]"
        )
        for _ in range(5):
            server.run(code, tool_call_id="served")
        server.stop()
    run(code, "--audit-log", log, "--tool-call-id", "beside", policy="limits.timeout = '99s'")

    assert "Permission denied" in as_member([], "search", status=125)
    assert "sink siem" in as_member([READERS], "verify")
    for call in ("before", "served", "beside"):
        shown = as_member([READERS], "show", call, "--include-policy")
        assert "/etc/shells" in shown and "policy:" in shown and "Permission denied" in shown
        assert "hunter2" not in as_member([READERS], "show", call, "--include-code", status=1)
        assert "2 | open('/etc/shells')" in as_member([READERS, RESPONDERS], "show", call)
    files = [log, *pathlib.Path(f"{log}.d").rglob("*")]
    assert not [path for path in files if path.stat().st_mode & (stat.S_IWGRP | stat.S_IRWXO)]

    start(f"audit.group = {READERS}").stop()
    assert "hunter2" not in as_member([READERS, RESPONDERS], "search", "--json", "--include-code", status=1)
    start("").stop()
    assert "Permission denied" in as_member([READERS, RESPONDERS], "search", status=125)
    assert not [path for path in files if path.stat().st_mode & stat.S_IRWXG]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("group = 'no such group'", "there is no group"),
        ("group = -1", "name, or its number"),
        ("code_group = 0", "name their group too"),
        ("host = 'two words'", "letters, digits"),
        ("heartbeat = '0s'", "at least"),
    ],
)
def test_a_mistake_in_the_settings_is_named(cli, policy_file, tmp_path, setting, message):
    done = cli("serve", "--socket", tmp_path / "socket", "--config", policy_file(f"[audit]\n{setting}"))
    assert (done.returncode, message in done.stderr) == (125, True), done.stderr
