"""The remote API: POST /v1/actions and MCP, over TLS on loopback."""

import concurrent.futures
import contextlib
import http.client
import json
import os
import re
import signal
import ssl
import subprocess

import jsonschema
import pytest
from conftest import ROOT
from receivers import free_port, wait_until
from web_servers import make_certificate

PACKAGING = ROOT / "tools" / "packaging"
TOKEN = "0123456789abcdef-reader"
MODERN = "2026-07-28"
CONFIG = """
[profiles.reader]
policies = ["reader.toml"]
everyone = true
[profiles.bare]
[http]
listen = "127.0.0.1:{port}"
cert_file = "tls.crt"
key_file = "tls.key"
client_ca_file = "ca.crt"
request_size = "{size}"
{more}
[[http.clients]]
name = "by-token"
profile = "reader"
token_file = "token"
[[http.clients]]
name = "by-certificate"
profile = "bare"
certificate = "worker"
"""


class Remote:
    def __init__(self, folder, serve):
        self.folder, self.serve = folder, serve
        self.authority = make_certificate(folder, "ca")
        make_certificate(folder, "tls", ["localhost"], self.authority)
        (folder / "token").write_text(TOKEN + "\n")
        (folder / "reader.toml").write_text(f"version = 1\n[files]\nread = ['/var/lib/apt', '{folder}']")

    def start(self, *arguments, more="", size="64KiB"):
        self.port = free_port()
        config = self.folder / f"{self.port}.toml"
        config.write_text(CONFIG.format(port=self.port, more=more, size=size))
        self.server = self.serve("--config", config, *arguments)
        return self

    def connect(self, certificate=None):
        context = ssl.create_default_context(cafile=self.authority)
        if certificate:
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
        return http.client.HTTPSConnection("localhost", self.port, context=context)

    def send(self, body, path="/v1/actions", token=TOKEN, certificate=None, **headers):
        connection = self.connect(certificate)
        headers = {name.replace("_", "-"): value for name, value in headers.items() if value}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, headers)
        return connection

    def call(self, *arguments, **options):
        response = self.send(*arguments, **options).getresponse()
        text = response.read().decode()
        is_json = response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(text) if is_json else text


@pytest.fixture
def remote(tmp_path, serve):
    return Remote(tmp_path, serve)


def test_credentials_choose_the_profile_and_results_fit_the_description(remote, records):
    description = remote.start().call(None, "/v1/openapi.json", token=None)[1]

    def check(value, schema):
        jsonschema.validate(value, {**description, "$ref": f"#/components/schemas/{schema}"})

    code = (
        "import os; open('a.txt', 'w').write(input()); print(os.getuid()); os.listdir('/var/lib/apt/lists')"
    )
    action = {"code": code, "stdin": "hi", "tool_call_id": "call_1", "timeout": 60}
    check(action, "Action")
    status, result = remote.call(action)
    assert (status, result["status"], result["stdout"]) == (200, "ok", f"{os.getuid() or 65534}\n")
    assert (result["tool_call_id"], result["files"][0]["content"]) == ("call_1", "aGk=")
    check(result, "Result")

    worker = make_certificate(remote.folder, "worker", issuer=remote.authority)
    _, result = remote.call(action, token=None, certificate=worker)
    assert [violation["target"] for violation in result["violations"]] == ["/var/lib/apt/lists"]
    check(result, "Result")
    callers = [(record["principal"], record["profile"]) for record in records("action_start")]
    assert callers == [("by-token", "reader"), ("by-certificate", "bare")]
    check(remote.call({"code": 1})[1], "Refusal")


def test_refused_requests_run_nothing(remote, records):
    remote.start(more='request_timeout = "1s"')
    action = {"code": "print(1)"}
    stranger = make_certificate(remote.folder, "stranger", issuer=remote.authority)
    for status, text, body, options in [
        (401, "bearer token", action, {"token": None}),
        (401, "bearer token", action, {"token": TOKEN[:-1]}),
        (401, "bearer token", action, {"token": None, "certificate": stranger, "path": "/mcp"}),
        (403, "web pages", action, {"Origin": "https://example.test"}),
        (403, "the profile reader", {**action, "profile": "bare"}, {}),
        (400, "host paths", {**action, "input": "/var/lib/apt"}, {}),
        (400, "host paths", {**action, "output": str(remote.folder)}, {}),
        (400, "host paths", {**action, "working_directory": "/usr"}, {}),
        (400, "socket API", {**action, "tools": [{"name": "a"}]}, {}),
        (400, "unknown parameter", {**action, "colour": 1}, {}),
        (400, "JSON object", "[]", {}),
        (400, "128", "[" * 10_000, {}),
        (413, "limit", {"code": "#" * 70_000}, {}),
        (408, "too long", "{", {"Content_Length": "2"}),
        (405, "POST", None, {}),
        (404, "openapi", action, {"path": "/v2"}),
    ]:
        answer = remote.call(body, **options)
        assert answer[0] == status and text in str(answer[1])
    with pytest.raises(OSError):
        remote.call(action, token=None, certificate=make_certificate(remote.folder, "worker"))
    assert records("action_start") == []


def test_large_requests_and_results(remote):
    remote.start(size="1MiB")
    text = "é\n" * 50_000
    assert (
        remote.call({"code": "import sys; print(sys.stdin.read(), end='')", "stdin": text})[1]["stdout"]
        == text
    )
    assert remote.call({"code": "", "colour": text})[0] == 400
    call = modern("tools/call", name="execute_code", arguments={"code": f"print(len({text!r}))"})
    assert "100000" in remote.call(**call)[1]["result"]["content"][0]["text"]


def test_a_remote_profile_that_cannot_start_python_is_refused(remote, cli):
    (remote.folder / "broken.toml").write_text("version = 1\npython.preload = ['absent_module']")
    config = remote.folder / "cordon.toml"
    text = CONFIG.format(port=0, more="", size="1MiB")
    config.write_text(text.replace("[profiles.bare]", "[profiles.bare]\npolicies = ['broken.toml']"))
    done = cli("serve", "--config", config, "--socket", remote.folder / "s")
    assert done.returncode == 125 and "profile bare" in done.stderr and "absent_module" in done.stderr


def test_an_action_cannot_read_the_services_credentials(remote):
    _, result = remote.start().call({"code": f"open('{remote.folder}/token')"})
    assert "PermissionError" in result["stderr"]
    paths = [str(remote.folder / name) for name in ("ca.crt", "token", "tls.key")]
    code = f"import os; print([os.access(path, os.R_OK) for path in {paths}])"
    assert remote.server.run(code, profile="reader")["stdout"] == "[True, False, False]\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('cert_file = "tls.crt"', "", "only TLS"),
        ('token_file = "token"', "", "token_file"),
        ('profile = "bare"', 'profile = "nude"', "no [profiles.nude]"),
        ('client_ca_file = "ca.crt"', "", "needs http.client_ca_file"),
        ('certificate = "worker"', 'token_file = "token"', "the same credentials"),
        ('token_file = "token"', 'token_file = "short"', "shorter than 16"),
    ],
)
def test_an_unsafe_configuration_is_refused(remote, cli, old, new, message):
    (remote.folder / "short").write_text("password")
    config = remote.folder / "cordon.toml"
    config.write_text(CONFIG.format(port=0, more="", size="1MiB").replace(old, new))
    done = cli("serve", "--config", config, "--socket", remote.folder / "s")
    assert done.returncode == 125 and message in done.stderr


def test_tokens_and_certificates_rotate_without_a_restart(remote):
    remote.start()
    remote.authority = make_certificate(remote.folder, "next")
    make_certificate(remote.folder, "tls", ["localhost"], remote.authority)
    (remote.folder / "token").write_text(TOKEN * 2)

    def accepted():
        try:
            return remote.call({"code": ""}, token=TOKEN * 2)[0] == 200
        except ssl.SSLCertVerificationError:
            return False

    wait_until(accepted)
    assert remote.call({"code": ""})[0] == 401

    worker = make_certificate(remote.folder, "worker", issuer=remote.authority)
    (remote.folder / "next.crt").replace(remote.folder / "ca.crt")
    remote.authority = remote.folder / "ca.crt"

    def trusted():
        with contextlib.suppress(OSError):
            return remote.call({"code": ""}, token=None, certificate=worker)[0] == 200

    wait_until(trusted)


def modern(method, version=MODERN, **params):
    """A request's body, and the headers that go with it."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    meta.update(params.pop("_meta", {}))
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {**params, "_meta": meta}}
    headers = {"MCP_Protocol_Version": version, "Mcp_Method": method, "Mcp_Name": params.get("name")}
    return {"body": body, "path": "/mcp", **headers}


def test_mcp_in_both_eras(remote, records):
    def legacy(method, id=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": id} if id else {})}
        return remote.call(message, "/mcp", MCP_Protocol_Version="2025-06-18")

    remote.start()
    execute = {"name": "execute_code", "arguments": {"code": "print(6 * 7)"}}
    assert (
        legacy("initialize", 1, protocolVersion="2025-06-18")[1]["result"]["protocolVersion"] == "2025-06-18"
    )
    assert legacy("notifications/initialized") == (202, "")
    assert "42" in legacy("tools/call", 2, **execute)[1]["result"]["content"][0]["text"]
    assert legacy("unknown", 3)[0] == 200

    assert "/var/lib/apt" in remote.call(**modern("tools/list"))[1]["result"]["tools"][0]["description"]
    call = modern("tools/call", **execute, _meta={"tool_call_id": "toolu_9"})
    assert "42" in remote.call(**call)[1]["result"]["content"][0]["text"]
    for request, expected in [
        ({**call, "Mcp_Name": "other"}, (400, -32020)),
        ({**call, "Mcp_Method": None}, (400, -32020)),
        ({**call, "body": "{"}, (400, -32700)),
        ({**call, "body": "[]"}, (400, -32600)),
        (modern("tools/list", "2099-01-01"), (400, -32022)),
        (modern("unknown"), (404, -32601)),
    ]:
        status, answer = remote.call(**request)
        assert (status, answer["error"]["code"]) == expected
    assert [record["principal"] for record in records("action_start")] == ["by-token"] * 2
    assert records("action_start")[1]["tool_call_id"] == "toolu_9"


@pytest.mark.parametrize("protocol", ["actions", "mcp"])
def test_a_client_that_leaves_cancels_its_action(remote, records, protocol):
    action = {"code": "import time; time.sleep(600)"}
    over_mcp = modern("tools/call", name="execute_code", arguments=action)
    connection = remote.start().send(**(over_mcp if protocol == "mcp" else {"body": action}))
    wait_until(lambda: records("action_start"))
    connection.close()
    wait_until(lambda: records("action_end"))
    assert records("action_end")[0]["status"] == "cancelled"


def test_a_draining_controller_is_not_ready_and_answers_what_it_took(remote, records):
    assert remote.start().call(None, "/readyz", token=None) == (200, "ready\n")
    connection = remote.send({"code": "import time; time.sleep(600)"})
    wait_until(lambda: records("action_start"))
    remote.server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: remote.call(None, "/readyz", token=None)[0] == 503)
    assert remote.call({"code": ""})[1]["error"]["code"] == "busy"
    remote.server.process.send_signal(signal.SIGTERM)
    assert json.load(connection.getresponse())["status"] == "cancelled"
    assert remote.server.process.wait(60) == 0


@contextlib.contextmanager
def behind_nginx(remote):
    """Puts two controllers behind the example configuration, and gives them and their logs."""
    tmp_path = remote.folder
    site = (PACKAGING / "nginx.conf").read_text().replace("/etc/cordon/tls", str(tmp_path))
    logs, servers = [tmp_path / "first.jsonl", tmp_path / "second.jsonl"], []
    for example, log in zip((8441, 8442), logs):
        servers.append(remote.start("--audit-log", log).server)
        site = re.sub(rf":{example}\b", f":{remote.port}", site)
    remote.port = free_port()
    scratch = "".join(f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    site = f"access_log off; {scratch}\n" + site.replace(":8443 ", f":{remote.port} ")
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ {site} }}"
    )
    with subprocess.Popen(["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "errors"]) as nginx:
        try:
            wait_until((tmp_path / "pid").exists)
            yield servers, logs
        finally:
            nginx.terminate()


def test_two_controllers_behind_nginx_keep_serving_when_one_stops(remote):
    def ran(log):
        return log.read_text().count('"action_end"')

    def work(number):
        status, result = remote.call({"code": f"print({number})"})
        return status == 200 and result["stdout"] == f"{number}\n"

    with behind_nginx(remote) as (servers, logs), concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(12))) and all(map(ran, logs))
        during = pool.map(work, range(60))
        wait_until(lambda: sum(map(ran, logs)) > 20)
        servers[0].process.terminate()
        assert all(during) and servers[0].process.wait(60) == 0
        assert all(pool.map(work, range(12)))
    assert sum(map(ran, logs)) == 84


def test_mcp_serves_links_and_hears_a_cancellation(remote, records):
    def legacy(method, host, id=None, **params):
        body = {"jsonrpc": "2.0", "method": method, "params": params, **({"id": id} if id else {})}
        return {"body": body, "path": "/mcp", "Mcp_Session_Id": host}

    def execute(host, code):
        return legacy("tools/call", host, 1, name="execute_code", arguments={"code": code})

    remote.start()
    link = remote.call(**execute("a", "open('a', 'wb').write(bytes(3))"))[1]["result"]["content"][1]
    read = remote.call(**legacy("resources/read", "a", 2, uri=link["uri"]))[1]
    assert read["result"]["contents"][0]["blob"] == "AAAA"

    connections = []
    for host in "ab":
        connections.append(remote.send(**execute(host, "import time; time.sleep(600)")))
        wait_until(lambda: len(records("action_start")) == 1 + len(connections))
    assert remote.call(**legacy("notifications/cancelled", "b", requestId=1))[0] == 202
    (ended,) = wait_until(lambda: records("action_end")[1:])
    assert (ended["status"], ended["action_id"]) == ("cancelled", records("action_start")[2]["action_id"])
    for connection in connections:
        connection.close()
