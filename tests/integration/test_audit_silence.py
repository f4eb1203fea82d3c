"""The log says why it is silent: controllers start, beat and stop, and whatever began gets an end."""

import contextlib
import fcntl
import json
import resource
import signal
import subprocess

import pytest
from audit_logs import traffic, write_log
from receivers import Collector, wait_until

REFUSED_THEN_WAITS = "import time\ntry: open('/etc/shells')\nexcept OSError: time.sleep(600)"


@pytest.fixture
def verify(cli):
    return lambda *options: json.loads(cli("audit", "verify", "--json", *options).stdout)


@contextlib.contextmanager
def lock_kept(audit_log):
    """As a writer keeps it that was suspended in the middle of a record."""
    with open(f"{audit_log}.d/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def test_a_service_starts_beats_and_stops_and_its_sink_hears_all_three(serve, records, policy_file):
    heard = []

    def take(request):
        heard.append(request.data)
        return siem.take(request)

    with Collector() as siem:
        siem.answer = take
        sink = f"sinks = [{{ name = 'siem', type = 'splunk', url = '{siem.url}' }}]"
        server = serve("--config", policy_file(f"audit.heartbeat = '100ms'\n{sink}"))
        server.run("pass", session="kept")
        wait_until(lambda: [r for r in records("heartbeat") if (r["actions"], r["sessions"]) == (0, 1)])
        server.stop()
    start, *_, stop = records()
    assert (start["type"], start["pid"], start["heartbeat_s"]) == (
        "controller_start",
        server.process.pid,
        0.1,
    )
    assert (stop["type"], stop["status"]) == ("controller_stop", "ok")
    assert {record["controller_id"] for record in records() if "controller_id" in record} == {
        start["controller_id"]
    }
    for record in (start, records("heartbeat")[0], stop):
        assert record["id"] in str(heard)


def test_a_single_action_adds_no_record_of_its_controller(run, records, audit_log):
    run("pass")
    before = len(records())
    run("pass")
    assert [record["type"] for record in records()[before:]] == ["action_start", "action_end"]
    # So the next has nothing to look for in the log.
    assert not (audit_log.parent / "audit.jsonl.d/writers").read_text().strip()


def test_the_next_writer_ends_what_a_killed_service_left_open(serve, run, records, cli, verify, policy_file):
    killed = serve("--config", policy_file("audit = { heartbeat = '100ms', rotate_size = '1MiB' }"))
    killed.run("pass", tool_call_id="done", session="kept")
    killed.client.send("run", code=REFUSED_THEN_WAITS, tool_call_id="open", agent="coder")
    (violation,) = wait_until(lambda: records("violation"))
    wait_until(lambda: [r for r in records("heartbeat") if r["seq"] > violation["seq"]][1:])
    run("pass")
    assert not [record for record in records() if record.get("status") == "lost"]
    killed.process.kill()
    killed.process.wait()
    for _ in range(2):
        run("pass")
    action, session, stop = [record for record in records() if record.get("status") == "lost"]
    assert (action["type"], action["tool_call_id"], action["violations"]) == ("action_end", "open", 1)
    for field in ("action_id", "uid", "policy_sha256", "claimed"):
        assert action[field] == violation[field]
    assert (session["type"], session["session"], session["count"]) == ("session_end", "kept", 1)
    assert session["session_id"] == records("session_start")[0]["session_id"]
    assert stop["controller_id"] == records("controller_start")[0]["controller_id"]
    assert (stop["type"], stop["actions"], stop["sessions"]) == ("controller_stop", 1, 1)
    assert "ended lost" in cli("audit", "show", "open").stdout
    assert verify()["ok"]


def test_a_running_service_ends_the_action_of_a_killed_command(serve, cordon, records):
    server = serve()
    server.client.send("run", code="import time; time.sleep(600)", tool_call_id="alive")
    command = [cordon, "run", "--tool-call-id", "killed", "-c", REFUSED_THEN_WAITS]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as killed:
        wait_until(lambda: records("violation"))
        killed.kill()
    (end,) = wait_until(lambda: records("action_end"))
    assert (end["tool_call_id"], end["status"], records("controller_stop")) == ("killed", "lost", [])


def test_a_writer_that_keeps_the_lock_stops_nobody(serve, audit_log, records, verify, cli):
    server = serve()
    with lock_kept(audit_log):
        before = records()
        assert server.run("print('ran')", tool_call_id="spooled")["stdout"] == "ran\n"
        assert server.client.call("exec", argv=["sleep", "600"], timeout=0.2)["status"] == "timeout"
        assert records() == before
    wait_until(lambda: records("action_end")[1:])
    assert [record["status"] for record in records("action_end")] == ["ok", "timeout"]
    assert all(record["occurred"] < record["time"] for record in records("action_end"))
    assert "1 | print('ran')" in cli("audit", "show", "spooled", "--include-code").stdout
    wait_until(lambda: not list(audit_log.parent.glob("*/*.spool")))
    assert verify()["ok"]


def test_a_result_that_was_returned_has_its_records_whoever_dies(serve, run, audit_log, records, verify):
    server = serve()
    with lock_kept(audit_log):
        results = [server.run("open('/etc/shells')"), run("open('/etc/shells')")]
        server.process.kill()
        server.process.wait()
    run("pass")
    for result in results:
        own = [record for record in records() if record.get("action_id") == result["action_id"]]
        assert [record["type"] for record in own] == ["action_start", "violation", "action_end"]
        assert own[-1]["status"] == "error"
    assert verify()["ok"]


def test_a_spool_keeps_no_code_that_the_log_would_not(serve, audit_log, policy_file, records):
    server = serve("--config", policy_file("audit.keep_code = false"))
    with lock_kept(audit_log):
        server.run("'hunter2'")
        (spool,) = audit_log.parent.glob("*/*.spool")
        assert b"hunter2" not in spool.read_bytes()
    assert wait_until(lambda: records("action_start"))[0]["code_bytes"] == 9


def test_the_count_of_failed_writes_outlives_its_writer(serve, run, audit_log, records):
    write_log(audit_log, traffic(4000))  # so that the limit below stops nothing smaller
    server = serve(preexec_fn=lambda: signal.signal(signal.SIGXFSZ, signal.SIG_IGN))
    server.run("pass")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (audit_log.stat().st_size + 10,) * 2)
    with pytest.raises(server.Error, match="audit log"):
        server.run("pass")
    server.process.kill()
    server.process.wait()
    run("pass")
    (gap,) = records("gap")
    assert (gap["reason"], gap["count"] > 0) == ("records could not be written", True)


def test_verify_says_how_far_the_end_is_proven(audit_log, cli, verify):
    write_log(audit_log, traffic(8))
    assert "the end is unproven" in cli("audit", "verify").stdout
    anchor = verify()["anchor"]
    assert "unproven" not in cli("audit", "verify", "--anchor", anchor).stdout
    assert (verify()["end_proven"], verify("--anchor", anchor)["end_proven"]) == (False, True)
    write_log(audit_log, traffic(1))
    grown = verify("--anchor", anchor)
    assert (grown["ok"], grown["anchored_through"], grown["end_proven"]) == (True, 8, False)


def test_a_sinks_position_shows_that_the_log_was_cut_off(audit_log, cli, run, verify, policy_file, records):
    write_log(audit_log, traffic(8))
    with Collector() as siem:
        config = policy_file(f"sinks = [{{ name = 'siem', type = 'splunk', url = '{siem.url}' }}]")
        assert cli("sink", "run", "--once", "--config", config).returncode == 0
        assert verify()["sinks"] == [{"name": "siem", "delivered_seq": 8}]
        audit_log.write_text("".join(audit_log.read_text().splitlines(keepends=True)[:-1]))
        assert [verify()["damage"][key] for key in ("kind", "seq")] == ["truncated", 8]
        run("pass")
        assert "written on" in verify()["damage"]["message"]
        # The sink now moves on, so the log must keep the evidence.
        for _ in range(2):
            cli("sink", "run", "--once", "--config", config)
    assert [gap["sink"] for gap in records("gap")] == ["siem"]
    assert verify()["gaps"] == 1
