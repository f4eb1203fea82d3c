"""Code, arguments and URL paths leave the log's folder only on request, whichever release wrote them."""

import json
import os
import pathlib
import re
import shutil
import stat

import pytest
from receivers import Collector
from web_servers import LoopbackServer, Site

RELEASED = pathlib.Path(__file__).resolve().parents[1] / "released" / "log"
SECRETS = {"hunter2", "hunter3", "hunter4"}
READERS = [
    *(["export", "--format", name] for name in ("ocsf", "ecs", "cef", "csv")),
    ["report"],
    ["search"],
    ["tail", "-n", "99"],
]


def secrets_in(text):
    return set(re.findall(r"hunter\d", text))


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def secret_actions(run, serve, tmp_path):
    """A password among a program's arguments, and tokens in the paths of an allowed and a refused URL."""
    run(["/bin/sh", "-c", "PGPASSWORD=hunter2; :"], "--tool-call-id", "toolu_shell")
    with LoopbackServer(Site, folder=tmp_path) as web:
        (tmp_path / "hosts.toml").write_text("network.hosts = { 'api.test' = ['127.0.0.1'] }")
        policy = f"""network.allow = [
            {{ host = 'api.test', ports = [{web.port}], methods = ['GET'], paths = ['/v1/**'] }},
            {{ cidr = '127.0.0.1/32', ports = [{web.port}] }}]"""
        code = f"""
import socket
for path in (b'/v1/hunter%d' % 3, b'/admin/hunter%d' % 4):
    with socket.create_connection(('api.test', {web.port})) as peer:
        peer.sendall(b'GET %s HTTP/1.1\\r\\nHost: api.test:{web.port}\\r\\n\\r\\n' % path)
        peer.recv(99)
"""
        result = serve("--config", tmp_path / "hosts.toml", policy=policy).run(code, tool_call_id="toolu_web")
    assert result["violations"][0]["reason"] == "GET /admin/hunter4 is not allowed"


@pytest.fixture(params=["new", "released"])
def secret_log(request, audit_log):
    if request.param == "new":
        request.getfixturevalue("secret_actions")
    else:
        shutil.copytree(RELEASED, audit_log.parent)


def test_readers_show_secrets_only_on_request(secret_log, cli):
    def shown(*arguments):
        done = cli("audit", *arguments)
        assert done.returncode == 0, done.stderr
        return secrets_in(done.stdout)

    for reader in READERS:
        assert (shown(*reader), shown(*reader, "--include-code")) == (set(), SECRETS), reader
    assert shown("search", "--json", "--include-code") == SECRETS
    for form in ([], ["--json"]):
        assert not shown("show", "toolu_shell", *form) | shown("show", "toolu_web", *form)
        assert shown("show", "toolu_shell", "--include-code", *form) == {"hunter2"}
        assert shown("show", "toolu_web", "--include-code", *form) == {"hunter3", "hunter4"}
    assert "started program /bin/sh uid=" in cli("audit", "search").stdout
    assert secrets_in(cli("policy", "replay", "--json").stdout) >= {"hunter3"}


def test_sinks_send_secrets_only_on_request(secret_log, cli, tmp_path):
    for name, expected in {"false": set(), "true": SECRETS}.items():
        with Collector() as siem:
            bodies = []
            siem.answer = lambda request, bodies=bodies: bodies.append(request.data) or siem.take(request)
            config = tmp_path / "sink.toml"
            config.write_text(
                f"sinks = [{{ name = '{name}', type = 'splunk', url = '{siem.url}', include_code = {name} }}]"
            )
            assert cli("sink", "run", "--once", "--config", config).returncode == 0
        sent = b"".join(bodies).decode()
        assert "toolu_shell" in sent
        assert secrets_in(sent) == expected


def test_the_log_itself_holds_no_secret(secret_actions, run, audit_log, records):
    run("pass", "hunter5")
    assert not secrets_in(audit_log.read_text())
    assert records("violation")[-1]["reason"] == "GET request is not allowed"
    (kept,) = audit_log.with_suffix(".jsonl.d").glob("*.code")
    assert (secrets_in(kept.read_text()), mode_of(kept)) == ({*SECRETS, "hunter5"}, 0o600)


def test_long_arguments_are_kept_whole(run, cli):
    argv = ["/bin/sh", "-c", " " * 100_000 + "echo hidden", *["x" * 50_000] * 6]
    run(argv)
    found = cli("audit", "search", "--json", "--include-code", "--type", "action_start")
    assert json.loads(found.stdout)["argv"] == argv


def test_reports_and_exports_are_as_private_as_the_log(cli, audit_log, tmp_path):
    shutil.copytree(RELEASED, audit_log.parent)
    (tmp_path / "old").write_text("longer than nothing")
    (tmp_path / "old").chmod(0o644)
    for name, command in {"new": ["report"], "old": ["report"], "csv": ["export", "--format", "csv"]}.items():
        assert cli("audit", *command, "-o", tmp_path / name, umask=0).returncode == 0
        assert mode_of(tmp_path / name) == 0o600
        assert "toolu_web" in (tmp_path / name).read_text()
    with open(tmp_path / "redirected", "w") as file:
        os.fchmod(file.fileno(), 0o644)
        cli("audit", "export", "--format", "ecs", "--include-code", stdout=file, capture_output=False)
    assert mode_of(tmp_path / "redirected") == 0o600


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_text(""), "is cut short"),
        (lambda path: path.write_text("#" * 9999), "was altered"),
    ],
)
def test_code_that_cannot_be_read_is_reported(run, cli, audit_log, spoil, cause):
    run("pass", "--tool-call-id", "toolu_1")
    run(["/bin/true", "argument"], "--tool-call-id", "toolu_1")
    spoil(*audit_log.with_suffix(".jsonl.d").glob("*.code"))
    for reader in (["report"], ["show", "toolu_1"], ["export", "--format", "ecs", "--type", "action_start"]):
        done = cli("audit", *reader, "--include-code")
        assert done.returncode == 1
        assert "left out" in done.stderr and cause in done.stderr
    assert [cause in json.loads(line)["cordon"]["code_error"] for line in done.stdout.splitlines()] == [
        True
    ] * 2
