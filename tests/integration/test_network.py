"""Host rules, from real clients in a guest to loopback servers. Names come from [network.hosts]."""

import contextlib
import json
import os
import socket
import socketserver
import subprocess
import threading

import pytest
from network_world import PRELUDE, SECRET, Database
from web_servers import LoopbackServer, make_certificate


class Proxy(socketserver.StreamRequestHandler):
    """Tunnels every CONNECT to the loopback port that it names."""

    def handle(self):
        head = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        self.server.seen.append(head)
        with socket.create_connection(("127.0.0.1", int(head[0].split()[1].split(":")[1]))) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.copy, args=(far, self.connection), daemon=True).start()
            self.copy(self.connection, far)

    @staticmethod
    def copy(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


@pytest.fixture
def egress(cli):
    """egress(): those records, with their paths."""
    search = ["audit", "search", "--json", "--include-code", "--type", "egress"]
    return lambda: [json.loads(line) for line in cli(*search).stdout.splitlines()]


def test_python_clients_reach_allowed_hosts(world, egress):
    out, violations = world.start().run("""
        import httpx, requests, urllib.request
        out = []
        for host in ("open.test", "api.test"):
            for url in (f"https://{host}:{HTTPS}/v1/a?token=q", f"http://{host}:{HTTP}/v1/a?token=q"):
                out += [urllib.request.urlopen(url).read().decode(), requests.get(url).text]
                out += [httpx.get(url).text, http_get(url)["body"]]
    """)
    assert (out, violations) == (["GET /v1/a?token=q "] * 16, [])
    logged = [(r["target"].split(":")[0], r["protocol"], r.get("path")) for r in egress()]
    kinds = [("open.test", "http"), ("api.test", "https"), ("api.test", "http")]
    assert sorted(logged) == sorted([("open.test", "tls", None), *((*kind, "/v1/a") for kind in kinds)] * 4)


@pytest.mark.parametrize("host", ["open.test", "api.test", "localhost"])
def test_curl_and_git(world, host):
    source = world.folder / "files" / "project"
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.test"]
    source.mkdir(parents=True)
    for command in (["init", "-q"], ["commit", "-qm", "First", "--allow-empty"], ["update-server-info"]):
        subprocess.run(git + command, check=True)
    programs = "[exec]\nallow = ['/usr/bin/curl', '/usr/bin/git', '/usr/lib/git-core/*']\n"
    rule = world.rule(host, "" if host == "open.test" else "methods = ['GET']")
    out, violations = world.start(programs + rule, cidr=host != "localhost").run(f"""
        from subprocess import check_output
        site = f"https://{host}:{{HTTPS}}"
        out = [check_output(["curl", "-sSf", site + "/a"], text=True)]
        check_output(["git", "clone", "-q", site + "/files/project/.git", "copy"])
        out.append(check_output(["git", "-C", "copy", "log", "--format=%s"], text=True))
    """)
    assert (out, violations) == (["GET /a ", "First\n"], [])


def test_a_database_client_resolves_and_connects(world, records):
    out, violations = world.start().run("""
        import asyncio
        address = socket.getaddrinfo("open.test", DATABASE)[0][4]
        async def greeting():
            reader, writer = await asyncio.open_connection("open.test", DATABASE)
            return (await reader.readline()).decode()
        out = [raw(*address, b"select\\n"), asyncio.run(greeting()), socket.gethostbyaddr(address[0])[0]]
    """)
    assert (out, violations) == (["ready\nSELECT\n", "ready\n", "open.test"], [])
    sizes = {(r["address"], r["bytes_sent"], r["bytes_received"]) for r in records("egress")}
    assert sizes == {("127.0.0.1", 7, 13), ("127.0.0.1", 0, 6)}


def test_a_stream_arrives_whole_however_it_is_read(world):
    out, _ = world.start().run("""
        import os, random, select
        chance = random.Random(3)
        sent = chance.randbytes(600_000)
        out = []
        for _ in range(6):
            peer = socket.create_connection(("open.test", DATABASE))
            got, fd = peer.recv(6, socket.MSG_WAITALL), peer.fileno()
            peer.sendall(sent)
            peer.shutdown(socket.SHUT_WR)
            copies = []
            def in_a_row(): return b"".join(os.read(fd, size) for _ in range(chance.randrange(1, 9)))
            def after_waiting(): return select.select([fd], [], [])[0] and peer.recv(size)
            def after_peeking(): return peer.recv(size, socket.MSG_PEEK)[: len(peer.recv(1))]
            def beside_a_write(): return os.write(2, b"") or peer.recv(size)
            def scattered(): return peer.recvmsg(size)[0]
            def by_a_copy():
                if len(got) > 400_000 and not copies:
                    copies.append(os.dup(fd))
                return os.read((copies or [fd])[0], size)
            ways = [in_a_row, in_a_row, after_waiting, after_peeking, beside_a_write, scattered, by_a_copy]
            size = 1
            while piece := chance.choice(ways)():
                got += piece
                size = chance.choice([1, 5, 999, 16384])
            out.append(got == b"ready\\n" + sent.upper())
            peer.close()
    """)
    assert out == [True] * 6


def test_large_bodies_arrive_whole_on_a_reused_connection(world, records):
    out, _ = world.start().run("""
        import http.client, random
        body, out = random.Random(5).randbytes(2 << 20), []
        for host in ("open.test", "api.test"):
            for client in http.client.HTTPSConnection(host, HTTPS), http.client.HTTPConnection(host, HTTP):
                for sent in body, b"small":
                    client.request("POST", "/v1/a", sent)
                    out.append(client.getresponse().read() == b"POST /v1/a " + sent)
    """)
    assert out == [True] * 8
    sizes = [(record["bytes_sent"] >> 20, record["bytes_received"] >> 20) for record in records("egress")]
    assert sorted(sizes) == [(0, 0)] * 3 + [(2, 2)] * 4


def test_a_large_body_that_is_cut_short_is_an_error(world, records):
    out, _ = world.start().run(
        """out = len(raw("open.test", HTTP, b"GET /large-cut HTTP/1.0\\r\\n\\r\\n"))"""
    )
    (record,) = records("egress")
    assert (out, out >> 20) == (record["bytes_received"], 1)
    assert "before a message was complete" in record["error"]


def test_users_groups_and_local_names_need_no_policy(run):
    result = run("""
import grp, os, pwd, socket
user = pwd.getpwuid(os.getuid())
assert (user.pw_name, user.pw_dir) == ("cordon", "/home/cordon") and pwd.getpwnam("cordon") == user
assert grp.getgrgid(os.getgid()) == grp.getgrnam("cordon")
assert os.getgrouplist("cordon", os.getgid()) == [os.getgid()]
for look_up, key in (pwd.getpwnam, "daemon"), (pwd.getpwuid, 1), (grp.getgrnam, "daemon"), (grp.getgrgid, 1):
    try:
        print(look_up(key))
    except KeyError:
        pass
assert socket.gethostbyname(socket.gethostname()) == socket.gethostbyname_ex("localhost")[2][0] == "127.0.0.1"
assert socket.getaddrinfo("localhost", "https")[0][4] == ("127.0.0.1", 443)
assert socket.getfqdn() and socket.getnameinfo(("192.0.2.1", 80), 0)[0] == "192.0.2.1"
""")
    assert (result["stdout"], result["stderr"], result["violations"]) == ("", "", [])


def test_a_refused_name_is_one_violation(world):
    out, violations = world.start().run("""
        out = [attempt(raw, "other.test", HTTP, b""), attempt(http_get, "http://open.test:81/")]
        out += [attempt(socket.getaddrinfo, b"open.test.1", 80)]
        socket.getaddrinfo("data-in-a-name.test", 53)
    """)
    assert [text.split(":")[0] for text in out] == ["PermissionError", "PermissionError", "gaierror"]
    assert [(v["operation"], v["target"], v["enforcer"], v["count"]) for v in violations] == [
        ("connect", f"other.test:{world.http.port}", "broker", 1),
        ("connect", "open.test:81", "broker", 1),
        ("resolve", "open.test.1", "broker", 1),
        ("resolve", "data-in-a-name.test", "broker", 1),
    ]
    assert world.http.connections == 0


def test_guests_trust_the_systems_authorities_and_get_no_key(run, tmp_path):
    system = make_certificate(tmp_path, "system")
    (tmp_path / "both.pem").write_text(system.with_suffix(".key").read_text() + system.read_text())
    result = run(
        "import os; print(open(os.environ['SSL_CERT_FILE']).read(), end='')",
        policy="[[network.allow]]\nhost = 'a.test'\nports = [443]",
        env={**os.environ, "SSL_CERT_FILE": str(tmp_path / "both.pem")},
    )
    assert result["stdout"] == system.read_text()


def test_a_change_to_the_systems_authorities_reaches_the_next_action(serve, tmp_path):
    system = make_certificate(tmp_path, "system")
    environment = {**os.environ, "SSL_CERT_FILE": str(system)}
    server = serve(policy="[[network.allow]]\nhost = 'a.test'\nports = [443]", env=environment)
    for _ in range(2):
        shown = server.run("import os; print(open(os.environ['SSL_CERT_FILE']).read(), end='')")
        assert shown["stdout"] == system.read_text()
        make_certificate(tmp_path, "system")


@pytest.mark.rig
def test_a_host_rule_opens_no_address(run):
    with LoopbackServer(Database) as server:
        code = f"for host in 'localhost', '127.0.0.1': print(attempt(raw, host, {server.port}, b''))"
        result = run(PRELUDE + code, policy=f"[[network.allow]]\nhost = 'localhost'\nports = [{server.port}]")
    assert result["stdout"].startswith("ready\n\nPermissionError")
    enforcer = "bpf-lsm" if "bpf-lsm" in result["enforcers"] else "vmm"
    refused = [(v["target"], v["enforcer"]) for v in result["violations"]]
    assert (refused, server.connections) == ([(f"127.0.0.1:{server.port}", enforcer)], 1)


def test_a_connect_that_signals_interrupt_makes_one_connection(run):
    with LoopbackServer(Database) as server:
        code = f"""
import signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(40): assert raw('localhost', {server.port}, b'') == 'ready\\n'
signal.setitimer(signal.ITIMER_REAL, 0)
"""
        result = run(PRELUDE + code, policy=f"[[network.allow]]\nhost = 'localhost'\nports = [{server.port}]")
    assert (result["status"], server.connections) == ("ok", 40), result


def test_a_name_that_resolves_to_loopback_needs_a_cidr_rule(world):
    out, violations = world.start(cidr=False).run("""
        out = [attempt(http_get, f"http://{host}:{HTTP}/v1/a") for host in ("open.test", "api.test")]
    """)
    assert all(text.startswith("PermissionError") for text in out)
    assert ["a loopback address" in violation["reason"] for violation in violations] == [True, True]
    assert world.http.connections == 0


def test_the_server_name_and_host_header_must_match(world):
    out, violations = world.start().run("""
        import ssl
        out = []
        for host in ("open.test", "api.test"):
            peer = socket.create_connection((host, HTTPS))
            out.append(attempt(ssl.create_default_context().wrap_socket, peer, False, True, True, "far.test"))
            request = "GET /v1/a HTTP/1.1\\r\\nHost: %s\\r\\n\\r\\n"
            out.append(raw(host, HTTP, (request % host + request % "far.test").encode()))
    """)
    assert all("UNRECOGNIZED_NAME" in text for text in out[::2])
    assert all(text.startswith("HTTP/1.1 200") and "HTTP/1.1 403" in text for text in out[1::2])
    reasons = ["the TLS server name is far.test", "the Host header is far.test"]
    assert [violation["reason"] for violation in violations] == reasons * 2
    assert [headers["Host"] for _, _, headers in world.http.seen] == ["open.test", "api.test"]


def test_only_inspected_hosts_show_cordons_certificate_and_the_real_one_is_verified(world):
    inspected = "".join(world.rule(host, "methods = ['GET']") for host in ("api.test", "impostor.test"))
    out, _ = world.start(world.rule("open.test") + inspected).run("""
        import ssl
        def issuer(host):
            peer = socket.create_connection((host, HTTPS))
            peer = ssl.create_default_context().wrap_socket(peer, server_hostname=host)
            return peer.getpeercert()["issuer"][0][0][1]
        out = [issuer("open.test"), issuer("api.test"), attempt(http_get, f"https://impostor.test:{HTTPS}/")]
    """)
    assert out[:2] == ["authority", "Cordon egress authority"]
    assert out[2].startswith("ConnectionError") and "hostname mismatch" in out[2]
    assert world.https.seen == []


def test_every_request_is_checked_on_reuse_and_after_redirects(world):
    out, violations = world.start().run("""
        import http.client
        client = http.client.HTTPSConnection("api.test", HTTPS)
        out = []
        for request in "GET /v1/a", "GET /x/../v1/b", "DELETE /v1/a", "GET /v1/../admin":
            client.request(*request.split())
            response = client.getresponse()
            response.read()
            out.append(response.status)
        for place in "/admin", f"http://other.test:{HTTP}/":
            out.append(attempt(http_get, f"https://api.test:{HTTPS}/v1/redirect?{place}").split(":")[0])
    """)
    assert out == [200, 200, 403, 403, "PermissionError", "PermissionError"]
    paths = [path.split("?")[0] for _, path, _ in world.https.seen]
    assert paths == ["/v1/a", "/v1/b", "/v1/redirect", "/v1/redirect"]
    assert (world.https.connections, world.http.connections) == (3, 0)
    assert sum(violation["count"] for violation in violations) == 4


GET = "GET /v1/a HTTP/1.1\r\nHost: api.test"
POST = "POST /v1/a HTTP/1.1\r\nHost: api.test\r\n"
AMBIGUOUS = {
    GET.replace("/a ", "/%2e%2e/admin "): "a disguised dot segment",
    GET.replace("/a ", "/..%2fadmin "): "an encoded slash",
    GET.replace("/v1", "http://far.test/v1"): "not a path",
    GET + "\r\nHost: far.test": "exactly one Host",
    GET + "@far.test": "the Host header is",
    GET + ":1": "the Host header is",
    GET + "\n\n": "without CR",
    GET + "\r\nA: b\r\n c": "folded",
    GET + "\r\nA: " + "b" * 70_000: "64 KiB",
    GET + "\r\nX_HTTP_Method_Override: DELETE": "X-HTTP-Method-Override",
    POST + "Content-Length : 1": "bad field",
    POST + "Content-Length: 1, 1": "not one number",
    POST + "Transfer-Encoding: gzip, chunked": "Transfer-Encoding",
    POST + "Transfer-Encoding: x\r\nContent-Length: 1": "more than one",
    POST + "Content-Length: 1\r\nTransfer-Encoding: chunked": "Transfer-Encoding",
}


def test_ambiguous_requests_are_refused_with_a_reason(world):
    requests = [f"{head}\r\n\r\n".encode() for head in AMBIGUOUS]
    out, violations = world.start().run(f"out = [raw('api.test', HTTP, request) for request in {requests}]")
    for answer, reason in zip(out, AMBIGUOUS.values()):
        assert answer.startswith("HTTP/1.1 40") and reason in answer
    assert sum(violation["count"] for violation in violations) == len(AMBIGUOUS)
    assert world.http.connections == 0


def test_an_odd_path_passes_only_where_no_rule_has_paths(world):
    rules = world.rule("open.test", "methods = ['GET']") + world.rule("api.test", "paths = ['/', '/*']")
    out, _ = world.start(rules).run("""
        out = [attempt(http_get, f"http://{host}:{HTTP}/a%2Fb") for host in ("open.test", "api.test")]
    """)
    assert out[0]["body"] == "GET /a%2Fb " and out[1].startswith("PermissionError")


def test_bodies_keep_their_content_in_every_framing(world):
    out, violations = world.start().run("""
        import http.client
        site = f"https://api.test:{HTTPS}/v1/"
        client = http.client.HTTPSConnection("api.test", HTTPS)
        def send(*request):
            client.request(*request)
            return client.getresponse().read().decode()
        out = [http_post(site, {"a": 1})["body"], send("POST", "/v1/", iter([b"a", b"b"]))]
        out += [send("HEAD", "/v1/"), len(send("POST", "/v1/", b"x" * 3_000_000, {"Expect": "100-continue"}))]
        out += [send("GET", "/v1/chunks"), send("GET", "/v1/unframed"), http_get(site + "unframed")["body"]]
        out.append(attempt(http_get, site + "two-lengths").split(":")[0])
        try:
            send("GET", "/v1/cut")
        except (http.client.IncompleteRead, BrokenPipeError):  # if OpenSSL sends an alert
            out.append("incomplete")
        upgrade = "GET /v1/upgrade HTTP/1.1\\r\\nHost: %s\\r\\nUpgrade: websocket\\r\\n\\r\\n"
        for host in ("open.test", "api.test"):
            out.append(raw(host, HTTP, (upgrade % host).encode()).endswith("frames"))
    """)
    assert out[:4] == ['POST /v1/ {"a": 1}', "POST /v1/ ab", "", 3_000_010]
    assert (out[4:], violations) == (["abc", "abc", "abc", "ConnectionError", "incomplete", True, False], [])


def test_a_secret_reaches_its_host_and_nobody_else(world, audit_log):
    out, violations = world.start().run(f"""
        import os
        echo = http_get(f"https://api.test:{{HTTPS}}/v1/headers", headers={{"authorization": "mine"}})
        http_get(f"https://api.test:{{HTTPS}}/v1/redirect?http://open.test:{{HTTP}}/")
        out = [echo, dict(os.environ), attempt(open, "{world.secret}")]
    """)
    sent = [headers.get_all("Authorization") for _, _, headers in world.https.seen + world.http.seen]
    assert sent == [[f"Bearer {SECRET}"], [f"Bearer {SECRET}"], None]
    assert out[0]["headers"]["echo"] == "Bearer " + "*" * len(SECRET)
    assert SECRET not in json.dumps([out, violations]) + audit_log.read_text()

    world.secret.write_text("one\nInjected: line")
    out, _ = world.run('out = attempt(http_get, f"https://api.test:{HTTPS}/v1/a")')
    assert "not one line" in out and len(world.https.seen) == 2


def test_an_upstream_proxy_carries_tls_and_never_a_bare_secret(world):
    rules = world.rule("far.test", world.add_secret) + world.rule("open.test")
    with LoopbackServer(Proxy) as proxy:
        network = f"proxy = 'http://me:p%40ss@127.0.0.1:{proxy.port}'\nproxy_resolves = true"
        out, violations = world.start(rules, network).run("""
            out = [http_get(f"https://{host}:{HTTPS}/a")["body"] for host in ("far.test", "open.test")]
            out.append(attempt(http_get, f"http://far.test:{HTTP}/a"))
        """)
    assert out[:2] == ["GET /a "] * 2 and "only over TLS" in out[2] and len(violations) == 1
    target = f"far.test:{world.https.port}"
    credentials = "Proxy-Authorization: Basic bWU6cEBzcw=="
    assert proxy.seen == [[f"CONNECT {target} HTTP/1.1", f"Host: {target}", credentials]]


def test_a_dead_server_holds_up_only_its_own_action(world, egress):
    client = world.start().server.connect()
    stuck = client.send("run", code=f"http_get('https://api.test:{world.https.port}/v1/hang')")
    while not world.https.seen:
        assert world.run('out = raw("open.test", DATABASE, b"")')[0] == "ready\n"
    assert world.run('out = http_get(f"https://api.test:{HTTPS}/v1/a")["status"]')[0] == 200
    client.send("cancel", id=stuck)
    assert client.wait(stuck)["status"] == "cancelled"
    assert [record["path"] for record in egress() if "path" in record] == ["/v1/a", "/v1/hang"]
