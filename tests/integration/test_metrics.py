"""Metrics, health and the alert rules, against a real promtool."""

import contextlib
import http.client
import json
import re
import socket
import subprocess

from conftest import ROOT
from receivers import free_port, wait_until

pytest_plugins = ["sink_fixtures"]


MONITORING = ROOT / "tools" / "monitoring"


def fetch(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_dead_sinks_hold_up_nothing_and_show_in_the_metrics(configure, serve, sink, collector, tmp_path):
    port = free_port()
    (tmp_path / "token").write_text("s3cret")
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        config = configure(
            {"type": "splunk", "url": collector.url, "token_file": "token"},
            {"type": "otlp", "url": f"http://127.0.0.1:{deaf.getsockname()[1]}", "timeout": "1h"},
            {"type": "syslog", "url": f"tcp://127.0.0.1:{free_port()}"},
            more=f'metrics.listen = "127.0.0.1:{port}"',
        )
        server = serve("--config", config, policy=f"files.read = ['{tmp_path}']")
        assert "PermissionError" in server.run(f"open('{tmp_path}/token')")["stderr"]
        assert server.run("pass")["status"] == "ok"
        wait_until(lambda: sink("status")["backlog"] == 0)
        status, metrics = fetch(port, "/metrics")
        health = fetch(port, "/healthz")
    values = dict(line.split(" ") for line in metrics.splitlines() if not line.startswith("#"))
    assert status == 200
    assert (
        values['cordon_violations_total{kind="file"}'] == values['cordon_actions_total{status="ok"}'] == "1"
    )
    assert (values['cordon_sink_up{sink="splunk"}'], values['cordon_sink_up{sink="syslog"}']) == ("1", "0")
    assert int(values['cordon_sink_backlog_records{sink="otlp"}']) >= 5
    ages = [float(values[f'cordon_sink_backlog_age_seconds{{sink="{name}"}}']) for name in ("otlp", "syslog")]
    assert all(0 < age < 600 for age in ages)
    assert (health[0], json.loads(health[1])["failing_sinks"]) == (200, ["syslog"])

    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)
    alerted = set(re.findall(r"cordon_\w+", (MONITORING / "alerts.yml").read_text()))
    assert alerted <= {series.split("{")[0] for series in values}


def test_promtool_accepts_the_alert_rules():
    subprocess.run(["promtool", "check", "rules", MONITORING / "alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yml"], check=True)
