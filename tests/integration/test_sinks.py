"""Sinks and metrics, against a real rsyslog, a real promtool, and mocks of the HTTP protocols."""

import base64
import contextlib
import http.client
import json
import os
import pathlib
import random
import re
import signal
import socket
import ssl
import subprocess
import tempfile
import time

import pytest
from audit_logs import TRACEPARENT, event_id, every_kind, traffic, violation, write_log
from receivers import TAKEN, Collector, OpenSearch, Proxy, Rsyslog, free_port, wait_until
from web_servers import make_certificate

MONITORING = pathlib.Path(__file__).resolve().parents[2] / "tools" / "monitoring"


def toml_value(value):
    if not isinstance(value, dict):
        return json.dumps(value, default=str)
    return "{" + ", ".join(f"{json.dumps(key)} = {toml_value(item)}" for key, item in value.items()) + "}"


@pytest.fixture
def configure(tmp_path):
    """configure(*sinks, more=toml): writes the configuration. Each sink is a dict, named after its type."""

    def write(*sinks, more=""):
        for sink in sinks:
            settings = {"name": sink["type"], **sink}
            more += "\n[[sinks]]\n" + "".join(
                f"{key} = {toml_value(value)}\n" for key, value in settings.items()
            )
        (tmp_path / "cordon.toml").write_text(more)
        return tmp_path / "cordon.toml"

    return write


@pytest.fixture
def sink(cli, tmp_path):
    """sink(command, *arguments): what `cordon sink` says of the first sink."""

    def call(*arguments):
        done = cli("sink", *arguments, "--config", tmp_path / "cordon.toml", "--json")
        assert done.stdout, done.stderr
        sinks = json.loads(done.stdout)["sinks"]
        assert done.returncode == (0 if all(each["ok"] for each in sinks) else 1)
        return sinks[0]

    return call


@pytest.fixture
def delivering(cordon, tmp_path):
    """A context in which `cordon sink run` is running."""

    @contextlib.contextmanager
    def context():
        with subprocess.Popen([cordon, "sink", "run", "--config", tmp_path / "cordon.toml"]) as process:
            try:
                yield process
            finally:
                process.terminate()

    return context


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    authority = make_certificate(folder, "authority")
    client = make_certificate(folder, "client", issuer=authority)
    return {
        "server": make_certificate(folder, "server", ["localhost"], authority),
        "stranger": make_certificate(folder, "stranger"),
        "files": {"ca_file": authority, "cert_file": client, "key_file": client.with_suffix(".key")},
    }


def assert_tls_is_verified(configure, sink, pki, **good):
    assert "cert_file" in good
    for fault in [
        {"ca_file": pki["stranger"]},
        {"ca_file": None},
        {"url": good["url"].replace("localhost", "127.0.0.1")},
        {"cert_file": None, "key_file": None},
    ]:
        configure({key: value for key, value in {**good, **fault}.items() if value})
        assert not sink("test")["ok"], fault


def test_rsyslog_parses_every_event_over_tls(configure, sink, audit_log, pki, tmp_path):
    name = 'a\nb "c" ] \\ é\x1b'
    write_log(audit_log, [*every_kind(name), violation(2, "/" + "é\n" * 9000)])
    with Rsyslog(tmp_path, pki["files"]["ca_file"], pki["server"]) as rsyslog:
        assert_tls_is_verified(configure, sink, pki, type="syslog", url=rsyslog.url, **pki["files"])
        configure({"type": "syslog", "url": rsyslog.url, **pki["files"]})
        assert sink("run", "--once")["backlog"] == 0
    lines = [
        line.split(" ", 6) for line in rsyslog.received.read_text().splitlines() if " cordon " in line[:60]
    ]
    events = [json.loads(line[6]) for line in lines]
    assert [event["metadata"]["uid"] for event in events] == [
        event_id(seq + 1) for seq in range(len(every_kind()) + 1)
    ]
    assert lines[2][:6] == ["audit.warning", "1", "2027-01-02T12:00:03.000000Z", "cordon", "violation", "OK"]
    assert events[2]["file"]["path"] == name
    assert events[-1]["unmapped"]["shortened"] and events[-1]["file"]["path"].startswith("/é\né\n")


def test_https_is_verified_both_ways(configure, sink, pki):
    with Collector(pki["server"]) as collector:
        collector.tls.load_verify_locations(pki["files"]["ca_file"])
        collector.tls.verify_mode = ssl.CERT_REQUIRED
        assert_tls_is_verified(configure, sink, pki, type="splunk", url=collector.url, **pki["files"])
        configure({"type": "splunk", "url": collector.url, **pki["files"]})
        assert sink("test")["ok"]
        configure({"type": "splunk", "url": collector.url, "ca_file": pki["files"]["key_file"]})
        assert "PEM certificates" in sink("test")["error"]


def test_syslog_counts_nothing_that_the_receiver_did_not_read(configure, sink, audit_log):
    write_log(audit_log, traffic(4))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        configure({"type": "syslog", "url": f"tcp://127.0.0.1:{deaf.getsockname()[1]}", "timeout": "300ms"})
        assert "confirm" in sink("run", "--once")["error"]
    assert sink("status")["delivered_seq"] == 0


def test_each_http_protocol_has_its_own_shape(configure, sink, audit_log, collector, tmp_path):
    write_log(audit_log, every_kind("a\nb"))
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    posts = {}

    def answer(request):
        posts[request.path.split("?")[0]] = request.headers["Authorization"], request.data
        return collector.take(request)

    collector.answer = answer
    common = {"url": collector.url, "token_file": "token", "types": ["violation"]}
    configure(*({"type": type, **common} for type in ("splunk", "otlp", "elasticsearch")))
    assert sink("run", "--once")["ok"]
    count = sum(record["type"] == "violation" for record in every_kind())
    assert len(collector.taken) == 3 * count

    token, body = posts["/services/collector/event"]
    first = json.loads(body.splitlines()[0])
    assert (token, first["time"], first["event"]["file"]["path"]) == ("Splunk s3cret", 1798891203.0, "a\nb")
    token, body = posts["/_bulk"]
    action, document = map(json.loads, body.splitlines()[:2])
    assert (token, body.count(b"\n"), document["file"]["path"]) == ("ApiKey s3cret", 2 * count, "a\nb")
    assert action == {"create": {"_index": "logs-cordon.audit-default", "_id": event_id(3)}}
    token, body = posts["/v1/logs"]
    record = json.loads(body)["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0]
    attributes = {item["key"]: item["value"] for item in record["attributes"]}
    assert (token, record["timeUnixNano"], record["severityNumber"]) == (
        "Bearer s3cret",
        "1798891203000000000",
        13,
    )
    assert [record["traceId"], record["spanId"]] == TRACEPARENT.split("-")[1:3]
    assert (attributes["cordon.target"], attributes["cordon.count"]) == (
        {"stringValue": "a\nb"},
        {"intValue": "1"},
    )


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


def test_otlp_retries_only_what_its_specification_allows(configure, sink, delivering, audit_log, collector):
    answers = [
        (503, {}, ("Retry-After", "1")),
        None,
        (200, {"partialSuccess": {"rejectedLogRecords": "1", "errorMessage": "too old"}}),
        (500, {}),
        (200, {}),
        (200, {}),
        (200, {"partialSuccess": {"errorMessage": "only a warning"}}),
    ]
    posts, times = [], []

    def answer(request):
        posts.append(request.seqs)
        times.append(time.monotonic())
        return answers.pop(0)

    collector.answer = answer
    configure({"type": "otlp", "url": collector.url})
    write_log(audit_log, traffic(2))
    with delivering():
        for seq in (2, 3):
            wait_until(lambda seq=seq: sink("status")["delivered_seq"] == seq)
            write_log(audit_log, traffic(1))
        wait_until(lambda: sink("status")["delivered_seq"] == 4)
    assert posts == [[1, 2], [1, 2], [1, 2], [3], [], [], [4]]
    assert times[1] - times[0] >= 1
    assert [
        (entry["first"], entry["last"], entry["count"]) for entry in sink("status")["last_set_aside"]
    ] == [(1, 2, 1), (3, 3, 1)]


def test_elasticsearch_gets_again_only_the_items_it_was_too_busy_for(configure, sink, audit_log, collector):
    posts = []

    def answer(request):
        posts.append(request.seqs)
        items = [{"create": {"status": 429 if seq % 2 and len(posts) == 1 else 201}} for seq in request.seqs]
        return 200, {"errors": True, "items": items}

    collector.answer = answer
    configure({"type": "elasticsearch", "url": collector.url})
    write_log(audit_log, traffic(4))
    assert sink("replay")["sent"] == 4
    assert posts == [[1, 2, 3, 4], [1, 3]]


def test_splunk_waits_for_the_indexers_acknowledgement(configure, sink, collector):
    polls = []

    def answer(request):
        if not request.path.endswith("/ack"):
            return 200, {**TAKEN, "ackId": 7}
        polls.append(json.loads(request.data))
        return 200, {"acks": {"7": len(polls) == 3}}

    collector.answer = answer
    configure({"type": "splunk", "url": collector.url})
    assert sink("test")["ok"]
    assert polls == [{"acks": [7]}] * 3


def test_splunk_asks_the_indexer_that_took_the_batch(configure, sink, collector):
    def balancer(request):
        if not request.path.endswith("/ack"):
            return 200, {**TAKEN, "ackId": 7}, ("Set-Cookie", "indexer=second; Path=/")
        return 200, {"acks": {"7": request.headers["Cookie"] == "indexer=second"}}

    collector.answer = balancer
    configure({"type": "splunk", "url": collector.url, "timeout": "500ms"})
    assert sink("test")["ok"]


@pytest.mark.parametrize("type", ["splunk", "otlp", "elasticsearch"])
def test_an_ordinary_web_server_is_no_receiver(configure, sink, audit_log, collector, type):
    write_log(audit_log, traffic(4))
    collector.parses_otlp = False
    configure({"type": type, "url": collector.url})
    for page in ("ok", {}, {"code": 200, "text": "ok"}, {"code": 0}, {"text": "HEC is healthy", "code": 17}):
        collector.answer = lambda request, page=page: (200, page)
        assert not sink("run", "--once")["ok"], page
    assert sink("status")["delivered_seq"] == 0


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


def test_an_index_gets_its_mappings_before_its_first_event(configure, sink, audit_log, collector):
    write_log(audit_log, traffic(2500))
    configure({"type": "elasticsearch", "url": collector.url, "index": "audit"})
    assert sink("run", "--once")["ok"]
    [(_, template, taken_by_then)] = collector.templates
    assert (template["index_patterns"], template["mappings"]["date_detection"]) == (["audit"], False)
    assert taken_by_then == 0


@pytest.fixture(scope="module")
def opensearch():
    if "CORDON_OPENSEARCH" not in os.environ:
        pytest.skip("slow: run `tools/test opensearch`")
    prefix = pathlib.Path(os.environ["CORDON_OPENSEARCH"])
    with tempfile.TemporaryDirectory() as folder, OpenSearch(prefix, pathlib.Path(folder)) as server:
        yield server


@pytest.mark.parametrize("format", ["ecs", "ocsf"])
def test_opensearch_takes_any_event_after_a_name_like_a_date(opensearch, configure, sink, audit_log, format):
    records = [violation(1, "/srv/exports/2027-01-04"), *every_kind("2027-01-04"), *every_kind("é" * 20000)]
    write_log(audit_log, records)
    configure({"type": "elasticsearch", "url": opensearch.url, "index": format, "format": format})
    status = sink("run", "--once")
    assert (status.get("last_set_aside"), opensearch.count(format)) == (None, len(records))
    assert opensearch.count(format, **{"file.path": "/srv/exports/2027-01-04"}) == 1


def test_opensearch_gets_everything_once_through_a_closed_index_and_a_kill(
    opensearch, configure, sink, delivering, audit_log
):
    index, events = "logs-cordon.audit-default", 20_000
    configure({"type": "elasticsearch", "url": opensearch.url})
    write_log(audit_log, traffic(4))
    assert sink("run", "--once")["ok"]
    opensearch.call("POST", f"/{index}/_close")
    write_log(audit_log, traffic(events - 4))
    assert "index_closed" in sink("run", "--once").get("error", "")
    opensearch.call("POST", f"/{index}/_open")
    with delivering():
        wait_until(lambda: sink("status")["delivered_seq"] > 4)
        opensearch.kill()
        assert sink("status")["backlog"] > 0
        opensearch.start()
        wait_until(lambda: sink("status")["backlog"] == 0, 300)
    assert (opensearch.count(index), sink("status")["set_aside"]) == (events, 0)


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


@pytest.mark.parametrize("type", ["splunk", "otlp", "elasticsearch"])
def test_headers_go_with_every_request_and_into_no_error(configure, sink, collector, tmp_path, type):
    (tmp_path / "key").write_bytes(b"Key s3cret\r\n")
    configure({"type": type, "url": collector.url, "headers": {"Tenant": "team a", "Key": {"file": "key"}}})
    assert sink("test")["ok"]
    assert {(headers["Tenant"], headers["Key"]) for headers in collector.seen} == {("team a", "Key s3cret")}
    collector.answer = lambda request: (401, {"refused": request.headers["Key"]})
    assert "Key [token]" in sink("test")["error"]


def test_no_action_reads_a_header(configure, serve, collector, tmp_path):
    (tmp_path / "key").write_text("s3cret")
    (tmp_path / "other").touch()
    config = configure({"type": "splunk", "url": collector.url, "headers": {"A": "1", "B": {"file": "key"}}})
    server = serve("--config", config, policy=f"files.read = ['{tmp_path}']")
    refused = [
        [one["rule"] for one in server.run(f"open('{tmp_path}/{name}')")["violations"]]
        for name in ("other", "key", config.name)
    ]
    assert refused == [[], ["protected"], ["protected"]]


def test_both_kinds_of_sink_go_through_a_proxy(configure, sink, audit_log, pki, tmp_path):
    write_log(audit_log, every_kind())
    login = tmp_path / "login"
    with (
        Proxy("ann:p@ss: word") as proxy,
        Collector(pki["server"]) as collector,
        Rsyslog(tmp_path, pki["files"]["ca_file"], pki["server"]) as rsyslog,
    ):
        for type, receiver in {"splunk": collector, "syslog": rsyslog}.items():
            through = {"proxy": f"http://127.0.0.1:{proxy.port}", "proxy_credentials_file": login}
            configure({"type": type, "url": receiver.url, **pki["files"], **through})
            login.write_text("ann:wrong")
            assert "407" in sink("test")["error"]
            login.write_text("ann:p@ss: word\n")
            assert sink("run", "--once")["backlog"] == 0
            assert set(receiver.taken) == set(range(1, len(every_kind()) + 1))
        assert set(proxy.seen) == {f"localhost:{collector.port}", f"localhost:{rsyslog.port}"}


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


def test_an_event_names_the_host_that_wrote_it(configure, sink, audit_log, collector):
    write_log(audit_log, [{**violation(1, "/a"), "host": name} for name in ("north", "north", "south")])
    bodies = {}
    collector.answer = lambda request: bodies.update({request.path: request.data}) or collector.take(request)
    configure(*({"type": type, "url": collector.url} for type in ("splunk", "otlp")))
    assert sink("run", "--once")["ok"]
    events = map(json.loads, bodies["/services/collector/event"].splitlines())
    assert [(one["host"], one["event"]["device"]["hostname"]) for one in events][1:] == [
        ("north",) * 2,
        ("south",) * 2,
    ]
    assert [
        (one["resource"]["attributes"][1]["value"]["stringValue"], len(one["scopeLogs"][0]["logRecords"]))
        for one in json.loads(bodies["/v1/logs"])["resourceLogs"]
    ] == [("north", 2), ("south", 1)]


def test_otlp_reads_a_collectors_answers_in_protobuf(configure, sink, audit_log, collector):
    write_log(audit_log, [violation(1, "/a"), violation(1, "/b")])
    configure({"type": "otlp", "url": collector.url, "encoding": "protobuf"})
    collector.answer = lambda request: (
        403,
        b"\x08\x07\x12\x09no tenant",
        ("Content-Type", "application/x-protobuf"),
    )
    assert sink("test")["error"] == "HTTP 403: no tenant"
    collector.answer = lambda request: (200, b"\n<html>")
    collector.parses_otlp = False
    assert "no OTLP collector" in sink("test")["error"]
    collector.answer = lambda request: (200, b"\x0a\x0b\x08\x01\x12\x07too old")
    assert sink("run", "--once")["last_set_aside"] == [
        {"first": 1, "last": 2, "count": 1, "reason": "HTTP 200: too old"}
    ]


DECODE_OTLP = """
import sys
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as service
request = service.ExportLogsServiceRequest.FromString(sys.stdin.buffer.read())
print(json_format.MessageToJson(request, use_integers_for_enums=True))
"""


@pytest.mark.skipif("CORDON_OTLP_PYTHON" not in os.environ, reason="tools/test otlp installs the classes")
def test_opentelemetry_proto_reads_the_same_from_both_encodings(configure, sink, audit_log, collector):
    write_log(audit_log, every_kind('a\nb "é" \\ \x00'))
    bodies = {}

    def answer(request):
        if request.seqs:
            bodies[request.headers["Content-Type"]] = request.data
        return 200, b""

    collector.answer = answer
    configure(
        *(
            {"name": name, "type": "otlp", "url": collector.url, "encoding": name}
            for name in ("json", "protobuf")
        )
    )
    assert sink("run", "--once")["ok"]
    decode = [os.environ["CORDON_OTLP_PYTHON"], "-c", DECODE_OTLP]
    decoded = json.loads(subprocess.check_output(decode, input=bodies["application/x-protobuf"]))
    records = decoded["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    # OTLP's JSON has these in hex, where protobuf's own has base64.
    for record in records:
        record.update(
            {key: base64.b64decode(record[key]).hex() for key in ("traceId", "spanId") if key in record}
        )
    assert len(records) == len(every_kind())
    assert decoded == json.loads(bodies["application/json"])


def test_promtool_accepts_the_alert_rules():
    subprocess.run(["promtool", "check", "rules", MONITORING / "alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yml"], check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tokn_file": "token"}, 'cordon.toml:6:1: .*unknown key "tokn_file"'),
        ({"type": "syslog"}, "scheme does not suit"),
        ({"url": "https://siem.example.test:99999"}, "port is not a number"),
        ({"url": "https://user:s3cret@siem.example.test"}, "must not hold a credential"),
        ({"url": "http://siem.example.test", "token_file": "token"}, "in the clear"),
        ({"url": "http://siem.example.test", "headers": {"Key": {"file": "key"}}}, "in the clear"),
        (
            {"url": "http://localhost", "token_file": "t", "proxy": "http://proxy.example.test:1"},
            "in the clear",
        ),
        ({"headers": {"Key": "s3cret\r\nOther: 1"}}, "header Key: its value must be printable"),
        ({"headers": {"Key": 7}}, "in quotes"),
        ({"headers": {"Key": {"flie": "key"}}}, 'did you mean "file"'),
        ({"headers": {"Key: s": "1"}}, "not a header's name"),
        ({"headers": {"Key": "1", "KEY": "2"}}, "given twice"),
        ({"headers": {"content-type": "text/plain"}}, "sets that header itself"),
        ({"headers": {"Authorization": "s3cret"}, "token_file": "token"}, "token_file sets"),
        ({"proxy": "http://user:s3cret@proxy.example.test:3128"}, "use proxy_credentials_file"),
        ({"proxy": "proxy.example.test:3128"}, "http://HOST:PORT"),
        ({"proxy_credentials_file": "login"}, "name the proxy"),
        ({"name": "../x"}, "letters, digits"),
        ({"types": ["violations"]}, 'did you mean "violation"'),
    ],
)
def test_a_bad_sink_is_an_error(cli, configure, settings, message):
    config = configure({"type": "splunk", "url": "https://siem.example.test", **settings})
    done = cli("sink", "status", "--config", config)
    assert done.returncode == 125
    assert re.search(message, done.stderr) and "s3cret" not in done.stderr
