"""Each sink's protocol, against mocks, and against a real OpenSearch and OTLP's own classes."""

import base64
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import time

import pytest
from audit_logs import TRACEPARENT, event_id, every_kind, traffic, violation, write_log
from receivers import TAKEN, OpenSearch, wait_until

pytest_plugins = ["sink_fixtures"]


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
