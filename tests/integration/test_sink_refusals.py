"""Events that a receiver refuses: set aside, replayed, discarded or deleted."""

import contextlib
import json
import os
import pathlib
import time

import pytest
from audit_logs import traffic, write_log
from receivers import TAKEN, wait_until

pytest_plugins = ["sink_fixtures"]


@pytest.mark.parametrize("type", ["splunk", "otlp", "elasticsearch"])
def test_one_rejected_event_is_set_aside_and_can_be_replayed(configure, sink, audit_log, collector, type):
    write_log(audit_log, traffic(1500))

    def answer(request):
        if 77 not in request.seqs:
            return collector.take(request)
        if type != "elasticsearch":
            return 400, {
                "code": 6,
                "text": "Invalid data format",
                "invalid-event-number": request.seqs.index(77),
            }
        collector.taken += [seq for seq in request.seqs if seq != 77]
        statuses = [{77: 400, 78: 409}.get(seq, 201) for seq in request.seqs]
        return 200, {"errors": True, "items": [{"create": {"status": status}} for status in statuses]}

    collector.answer = answer
    configure({"type": type, "url": collector.url})
    status = sink("run", "--once")
    assert (status["backlog"], status["set_aside"], status["last_set_aside"][0]["first"]) == (0, 1, 77)
    assert collector.taken == [seq for seq in range(1, 1501) if seq != 77]
    assert (sink("replay", "--set-aside")["refused"], sink("status")["set_aside"]) == (1, 1)
    collector.answer = collector.take
    assert (sink("replay", "--set-aside")["sent"], sink("status")["set_aside"]) == (1, 0)
    assert sink("replay", "--from", 1400, "--to", 1408, "--kind", "file")["sent"] == 2
    assert collector.taken[1499:] == [77, 1403, 1407]


def refusal_of(type, request, refused):
    if type != "elasticsearch":
        return 400, {"code": 6, "text": "Invalid data format"}
    seqs = request.seqs or [None]
    return 200, {"errors": True, "items": [{"create": {"status": 400 if refused(n) else 201}} for n in seqs]}


@pytest.mark.parametrize("type", ["splunk", "otlp", "elasticsearch"])
def test_a_receiver_that_refuses_everything_is_down(configure, sink, delivering, audit_log, collector, type):
    write_log(audit_log, traffic(40))
    collector.answer = lambda request: refusal_of(type, request, lambda seq: True)
    configure({"type": type, "url": collector.url})
    with delivering():
        status = wait_until(lambda: (now := sink("status"))["backlog"] == 0 or not now["ok"]) and sink(
            "status"
        )
        assert (status["ok"], status["backlog"], status["set_aside"]) == (False, 40, 0)
        collector.answer = collector.take
        wait_until(lambda: sink("status")["backlog"] == 0)
    assert (collector.taken, sink("status")["set_aside"]) == ([*range(1, 41)], 0)


@pytest.fixture
def first_event_set_aside(configure, sink, serve, audit_log, collector):
    """first_event_set_aside(limit): a server that has rotated its log well past a refused first event."""

    def prepare(limit):
        write_log(audit_log, traffic(1))
        collector.answer = lambda request: (
            refusal_of("splunk", request, None) if request.seqs else (200, TAKEN)
        )
        more = f"[audit]\nrotate_size = '4KiB'\nsync_interval = '10ms'\n{limit}"
        config = configure({"type": "splunk", "url": collector.url}, more=more)
        assert sink("run", "--once")["set_aside"] == 1
        collector.answer = collector.take
        return serve("--config", config)

    return prepare


def rotate(server, audit_log, age=0):
    for _ in range(2):
        for segment in pathlib.Path(f"{audit_log}.d").rglob("*.jsonl"):
            with contextlib.suppress(FileNotFoundError):
                os.utime(segment, (time.time() - age,) * 2)
        for _ in range(4):
            server.run("#" * 3000)


def gaps_in(cli):
    found = cli("audit", "search", "--type", "gap", "--json").stdout.splitlines()
    return [(gap["sink"], gap["count"]) for gap in map(json.loads, found)]


def test_age_deletes_no_event_that_is_set_aside(first_event_set_aside, sink, audit_log, collector):
    server = first_event_set_aside("keep_for = '1h'")
    for _ in range(2):
        wait_until(lambda: sink("status")["backlog"] == 0)
        rotate(server, audit_log, age=7200)
    assert (sink("replay", "--set-aside")["sent"], collector.taken) == (1, [1])


def test_a_set_aside_event_that_size_deletes_is_counted(first_event_set_aside, cli, sink, audit_log):
    server = first_event_set_aside("keep_size = '64KiB'")
    while '"seq":1,' in cli("audit", "search", "--json").stdout:
        wait_until(lambda: sink("status")["backlog"] == 0)
        rotate(server, audit_log)
    wait_until(lambda: sink("status")["set_aside"] == 0, 20)
    assert gaps_in(cli) == [("splunk", 1)]


def test_discarding_leaves_a_gap(first_event_set_aside, cli, sink):
    first_event_set_aside("")
    assert (sink("discard")["discarded"], sink("status")["set_aside"]) == (1, 0)
    assert gaps_in(cli) == [("splunk", 1)]
