"""How a sink is set up and reaches its receiver: TLS, headers and proxies."""

import json
import re
import ssl

import pytest
from audit_logs import event_id, every_kind, violation, write_log
from receivers import Collector, Proxy, Rsyslog
from web_servers import make_certificate

pytest_plugins = ["sink_fixtures"]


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
