"""Delivery loses nothing through outages, kills, expired tokens and reloads."""

import contextlib
import json
import os
import random
import signal
import socket
import subprocess
import time

import pytest
from audit_logs import every_kind, traffic, write_log
from receivers import TAKEN, Collector, Rsyslog, wait_until

pytest_plugins = ["sink_fixtures"]


@pytest.mark.parametrize(
    ("type", "refusal"), [("splunk", 400), ("splunk", 403), ("otlp", 401), ("elasticsearch", 401)]
)
def test_an_expired_token_loses_no_backlog(
    configure, sink, delivering, audit_log, collector, tmp_path, type, refusal
):
    write_log(audit_log, traffic(1200))
    (tmp_path / "token").write_text("stale")
    refused = []

    def answer(request):
        if request.headers["Authorization"].endswith(" fresh"):
            return collector.take(request)
        refused.append(len(request.seqs))
        return refusal, {"code": 21, "text": "stale has expired"}

    collector.answer = answer
    configure({"type": type, "url": collector.url, "token_file": "token"})
    with delivering():
        wait_until(lambda: len(refused) > 1)
        status = sink("status")
        assert (status["running"], status["backlog"]) == (True, 1200)
        assert "[token] has expired" in status["error"]
        (tmp_path / "token").write_text("fresh")
        wait_until(lambda: sink("status")["backlog"] == 0)
    assert collector.taken == [*range(1, 1201)]
    assert (refused[1] == 0) == (type == "otlp"), "OTLP alone may not repeat a refused request"


def test_delivery_goes_on_after_ctrl_z_and_fg(configure, delivering, audit_log, collector):
    configure({"type": "splunk", "url": collector.url})
    write_log(audit_log, traffic(1))
    with delivering() as process:
        for count in range(1, 4):
            wait_until(lambda count=count: len(collector.taken) == count or process.poll() is not None)
            assert process.poll() is None
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            process.send_signal(signal.SIGCONT)
            write_log(audit_log, traffic(1))


def test_a_position_holds_until_the_log_is_another(configure, sink, audit_log, collector):
    configure({"type": "splunk", "url": collector.url})
    for _ in range(2):
        write_log(audit_log, traffic(3))
        sink("run", "--once")
    audit_log.unlink()
    write_log(audit_log, every_kind()[:8])
    sink("run", "--once")
    assert collector.taken == [*range(1, 7), *range(1, 9)]


def test_every_event_arrives_through_outages_and_kills(cordon, configure, sink, serve, audit_log, tmp_path):
    events, chance = 100_000, random.Random(6)
    write_log(audit_log, traffic(events))
    with contextlib.ExitStack() as stack:
        rsyslog = stack.enter_context(Rsyslog(tmp_path))
        collectors = {type: stack.enter_context(Collector()) for type in ("splunk", "otlp", "elasticsearch")}
        config = configure(
            {"type": "syslog", "url": rsyslog.url, "confirm_every": "100ms", "format": "cef"},
            *({"type": type, "url": collector.url} for type, collector in collectors.items()),
        )
        for _ in range(5):
            with subprocess.Popen(
                [cordon, "serve", "--config", config, "--socket", "api.sock"], cwd=tmp_path
            ) as process:
                stack.callback(process.kill)
                before = len(collectors["splunk"].taken)
                wait_until(lambda before=before: len(collectors["splunk"].taken) > before or before >= events)
                time.sleep(chance.uniform(0, 0.1))
                rsyslog.process.send_signal(signal.SIGSTOP)
                for collector in collectors.values():
                    collector.answer = lambda request: None
                time.sleep(chance.uniform(0, 0.1))
                rsyslog.kill()
                rsyslog.start()
                for collector in collectors.values():
                    collector.answer = collector.take
                time.sleep(chance.uniform(0, 0.15))
                process.kill()
        assert sink("run", "--once")["ok"]
        for receiver in (rsyslog, *collectors.values()):
            assert set(receiver.taken) == set(range(1, events + 1))


def test_a_reload_adds_changes_and_removes_a_sink_and_loses_nothing(configure, serve, sink, records):
    with Collector() as first, Collector() as second, socket.create_server(("127.0.0.1", 0)) as silent:
        arrived = {first: [], second: []}

        def take(request):
            arrived[request.server] += [
                json.loads(line)["event"]["metadata"] for line in request.data.splitlines()
            ]
            return 200, TAKEN

        first.answer = second.answer = take
        server = serve("--config", configure())

        def reload_with(*urls):
            loads = len(records("policy_load"))
            configure(*({"type": "splunk", "url": url} for url in urls))
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: len(records("policy_load")) > loads)
            server.run("pass")

        reload_with(first.url)
        wait_until(lambda: sink("status")["backlog"] == 0)
        # What is in flight to a receiver that never answers must go to the next.
        reload_with(f"http://127.0.0.1:{silent.getsockname()[1]}")
        with silent.accept()[0]:
            assert sink("status")["backlog_age_s"] > 0
            reload_with(second.url)
            wait_until(lambda: sink("status")["backlog"] == 0)
        assert sink("status")["backlog_age_s"] == 0
        assert [one["uid"] for one in arrived[first] + arrived[second]] == [one["id"] for one in records()]
        reload_with()
        configure({"type": "splunk", "url": second.url})
        wait_until(lambda: not sink("status")["running"])
    assert "cordon: sink" not in server.stderr.read_text()
