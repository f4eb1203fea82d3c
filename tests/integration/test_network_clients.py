"""npm, gRPC, Java and curl, with their own ways of speaking HTTP, through the egress broker."""

import contextlib
import io
import json
import socketserver
import subprocess
import sys
import tarfile

import h2.config
import h2.connection
import h2.events
import pytest
from receivers import wait_until
from web_servers import LoopbackServer, Site, make_certificate

PROGRAMS = "[exec]\nallow = ['/usr/bin', '/usr/lib']\n"
CURL = """
import subprocess
def curl(*arguments):
    done = subprocess.run(["curl", "-sS", *arguments], capture_output=True, text=True)
    return done.stdout + done.stderr
"""


@contextlib.contextmanager
def also_serving(world, handler, certificate=None):
    with LoopbackServer(handler, certificate) as server:
        world.ports[2] = server.port  # in place of the database
        yield server


class Registry(Site):
    def answer(self):
        self.server.seen.append(self.path)
        version = {"name": "@demo/pad", "version": "1.0.0"}
        if not self.path.endswith(".tgz"):
            version["dist"] = {"tarball": f"http://{self.headers['Host']}/npm/@demo/pad/-/pad-1.0.0.tgz"}
            listing = {"name": "@demo/pad", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
            return self.reply(200, json.dumps(listing).encode())
        packed, manifest = io.BytesIO(), json.dumps(version).encode()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            member = tarfile.TarInfo("package/package.json")
            member.size = len(manifest)
            archive.addfile(member, io.BytesIO(manifest))
        self.reply(200, packed.getvalue())

    do_GET = answer


@pytest.mark.toolchains
def test_npm_installs_a_scoped_package_under_a_paths_rule(world):
    with also_serving(world, Registry) as registry:
        out, violations = world.start(PROGRAMS + world.rule("api.test", "paths = ['/npm/**']")).run("""
            import subprocess
            options = ["--no-audit", "--no-update-notifier", f"--registry=http://api.test:{DATABASE}/npm/"]
            subprocess.run(["npm", "install", *options, "@demo/pad"], check=True, stdout=2, cwd="/tmp")
            out = json.load(open("/tmp/node_modules/@demo/pad/package.json"))["name"]
        """)
    assert (out, violations, registry.seen[0]) == ("@demo/pad", [], "/npm/@demo%2fpad")


def test_an_encoded_slash_must_be_allowed_however_it_is_read(world):
    paths = "paths = ['/npm/**', '/one/*', '/two/*/*', '/@demo/**', '/@demo%2f*']"
    allowed = ["/npm/@a%2fb", "/@demo%2Fpad"]
    refused = ["/one/a%2fb", "/two/a%2fb", "/npm%2fa", "/npm/..%2fa", "/npm/a%2f..%2f..%2fb", "/npm/a%252fb"]
    out, _ = world.start(world.rule("api.test", paths)).run(f"""
        request = "GET %s HTTP/1.1\\r\\nHost: api.test\\r\\n\\r\\n"
        out = [raw("api.test", HTTP, (request % path).encode())[9:12] for path in {allowed + refused}]
    """)
    assert out == ["200"] * len(allowed) + ["403"] * len(refused)
    assert [path for _, path, _ in world.http.seen] == allowed


GRPC_SERVER = """
import concurrent.futures, grpc, pathlib, sys
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("demo", {
    "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _: requests),
    "Upper": grpc.unary_unary_rpc_method_handler(lambda request, _: request.upper()),
    "Admin": grpc.unary_unary_rpc_method_handler(lambda request, _: b"reached"),
})])
keys = [pathlib.Path(sys.argv[1], name).read_bytes() for name in ("site.key", "site.crt")]
print(server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([keys])),
      server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
sys.stdin.read()
"""


def test_grpc_passes_through_and_is_inspected(world, cli):
    command = [sys.executable, "-c", GRPC_SERVER, world.folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        world.ports[:2] = map(int, server.stdout.readline().split())
        rules = world.rule("open.test") + world.rule("api.test", "paths = ['/demo/Echo', '/demo/Upper']")
        out, violations = world.start(rules).run("""
            import grpc
            def call(channel, method, request):
                try:
                    return channel.unary_unary("/demo/" + method)(request).decode()
                except grpc.RpcError as error:
                    return error.code().name
            out, pieces = [], [bytes([number]) * 700_000 for number in range(4)]
            for host in "open.test", "api.test":
                secure = grpc.secure_channel(f"{host}:{HTTPS}", grpc.ssl_channel_credentials())
                for channel in secure, grpc.insecure_channel(f"{host}:{HTTP}"):
                    echoed = list(channel.stream_stream("/demo/Echo")(iter(pieces))) == pieces
                    out.append([call(channel, "Admin", pieces[0]), call(channel, "Upper", b"a"), echoed])
            elsewhere = grpc.insecure_channel(f"open.test:{HTTP}", [("grpc.default_authority", "far.test")])
            out.append(call(elsewhere, "Upper", b"a"))
        """)
    refused = "PERMISSION_DENIED"
    assert out == [["reached", "A", True]] * 2 + [[refused, "A", True]] * 2 + [refused]
    assert [violation["reason"] for violation in violations] == [
        *["POST /demo/Admin is not allowed"] * 2,
        "the Host header is far.test",
    ]
    lines = cli("audit", "search", "--json", "--include-code", "--type", "egress").stdout.splitlines()
    calls = [record for record in map(json.loads, lines) if record.get("path") == "/demo/Upper"]
    assert [(call["protocol"], call["http_status"]) for call in calls] == [
        (protocol, 200) for protocol in ("h2c", "h2", "h2c")
    ]


class Http2Site(socketserver.StreamRequestHandler):
    """Answers each request with its path, after a preface or an upgrade."""

    def handle(self):
        peer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        if self.rfile.peek().startswith(b"PRI"):
            peer.initiate_connection()
        else:
            head = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
            headers = dict(line.split(": ") for line in head[1:])
            assert (headers["Upgrade"], headers["Connection"]) == ("h2c", "Upgrade, HTTP2-Settings")
            self.wfile.write(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n")
            peer.initiate_upgrade_connection(headers["HTTP2-Settings"])
            self.answer(peer, 1, head[0].split()[1].encode())
        self.wfile.write(peer.data_to_send())
        while received := self.rfile.read1():
            for event in peer.receive_data(received):
                if isinstance(event, h2.events.RequestReceived):
                    self.answer(peer, event.stream_id, dict(event.headers)[b":path"])
            self.wfile.write(peer.data_to_send())

    def answer(self, peer, stream, path):
        self.server.seen.append(path.decode())
        peer.send_headers(stream, [(":status", "200"), ("cordon-broker", "refused")])
        peer.send_data(stream, path, end_stream=True)


def test_curl_speaks_cleartext_http2(world):
    with also_serving(world, Http2Site) as server:
        rules = world.rule("open.test") + world.rule("api.test", "paths = ['/v1/**']")
        out, violations = world.start(PROGRAMS + rules + world.rule("localhost", world.add_secret)).run(
            CURL
            + """
direct, report = "--http2-prior-knowledge", "-w %{http_code} %{http_version}%header{cordon-broker}"
opened, inspected = f"http://open.test:{DATABASE}", f"http://api.test:{DATABASE}"
out = [
    curl(report, direct, opened + "/a"),
    curl(report, "--http2", opened + "/b", opened + "/c"),
    curl(report, direct, "--path-as-is", inspected + "/x/../v1/d"),
    curl(report, direct, "--path-as-is", inspected + "/v1/../admin"),
    curl(report, direct, "-HX-Original-URL: /admin", inspected + "/v1/e"),
    curl(report, direct, f"http://localhost:{DATABASE}/secret"),
    curl(report, "--http2", opened + "/f", "--next", report, "--http2", "-HHost: far.test", opened + "/g"),
]"""
        )
    assert out == [
        "/a 200 2",
        "/b 200 2/c 200 2",
        "/v1/d 200 2",
        *[" 403 2refused"] * 3,
        "/f 200 2 403 2refused",
    ]
    assert server.seen == ["/a", "/b", "/c", "/v1/d", "/f"]
    assert sum(violation["count"] for violation in violations) == 4


def test_an_http2_body_must_match_its_length(world):
    with also_serving(world, Http2Site):
        _, violations = world.start(world.rule("api.test", "methods = ['POST']")).run("""
            import h2.connection
            client = h2.connection.H2Connection()
            client.initiate_connection()
            target = {":method": "POST", ":scheme": "http", ":authority": "api.test", ":path": "/"}
            client.send_headers(1, [*target.items(), ("content-length", "1")])
            client.send_data(1, b"xDELETE / HTTP/1.1", end_stream=True)
            with socket.create_connection(("api.test", DATABASE)) as peer:
                peer.sendall(client.data_to_send())
                out = peer.makefile("rb").read().hex()
        """)
    assert ["does not match Content-Length" in violation["reason"] for violation in violations] == [True]


class Impatient(Site):
    """Answers before it has read a request's body, in the way that the path names."""

    def handle_expect_100(self):
        return super().handle_expect_100() if self.path == "/welcome" else self.reply(417, b"no")

    def do_POST(self):
        size = int(self.headers["Content-Length"])
        if self.path == "/too-large":
            self.reply(413, b"too large")
            self.server.seen.append(len(self.rfile.read(size)))
        elif self.path == "/accepted":
            self.reply(202, b"accepted")
            self.server.seen.append(len(self.rfile.read(size)))
        else:
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size)
            while size and (piece := self.rfile.read1(size)):
                self.wfile.write(piece)
                size -= len(piece)


@pytest.mark.parametrize(("host", "scheme"), [("open.test", "http"), ("api.test", "https")])
def test_a_server_may_answer_before_the_body(world, host, scheme):
    with also_serving(world, Impatient, world.folder / "site.crt" if scheme == "https" else None) as server:
        out, violations = world.start(
            PROGRAMS + world.rule("open.test") + world.rule("api.test", "methods = ['POST']")
        ).run(
            CURL
            + f"""
import http.client
open("/tmp/body", "wb").write(bytes(20 << 20))
def post(path, expectation):
    options = ["--expect100-timeout", "200", "-HExpect:" + expectation, "--data-binary", "@/tmp/body"]
    report = "-w%{{http_code}} %{{size_upload}} %{{size_download}}"
    return curl(*options, "-o/dev/null", report, f"{scheme}://{host}:{{DATABASE}}" + path).split()
out = [post("/unwelcome", "100-continue"), post("/welcome", "100-continue"), post("/echo", "")]
for path in "/too-large", "/accepted":
    client = http.client.{scheme.upper()}Connection("{host}", DATABASE)
    client.putrequest("POST", path)
    client.putheader("Content-Length", "4")
    client.endheaders(b"ha")
    peer = client.sock
    out.append(peer.recv(12).decode())
    peer.sendall(b"lf")
    peer.makefile("rb").read()
"""
        )
    whole = ["200", str(20 << 20), str(20 << 20)]
    assert (out, violations) == ([["417", "0", "2"], whole, whole, "HTTP/1.1 413", "HTTP/1.1 202"], [])
    wait_until(lambda: len(server.seen) == 2)
    assert max(server.seen) == 4


class Upgrading(socketserver.StreamRequestHandler):
    def handle(self):
        asked = dict(
            line.split(": ")
            for line in iter(lambda: self.rfile.readline().decode().strip(), "")
            if ": " in line
        )
        self.wfile.write(f"HTTP/1.1 101 Switching\r\nUpgrade: {asked['Upgrade']}\r\n\r\n".encode())
        self.wfile.write(self.rfile.read().upper())


def test_any_upgrade_passes_through(world):
    with also_serving(world, Upgrading):
        out, violations = world.start().run("""
            request = "POST / HTTP/1.1\\r\\nHost: open.test\\r\\nUpgrade: SPDY/3.1\\r\\n"
            request += "Content-Length: 2\\r\\n\\r\\n"
            out = raw("open.test", DATABASE, request.encode() + b"ab, and then anything")
        """)
    assert "Upgrade: SPDY/3.1" in out and out.endswith("\r\n\r\nAB, AND THEN ANYTHING") and not violations


def test_a_trusted_intermediate_needs_no_root(world):
    world.authority = make_certificate(world.folder, "intermediate", issuer=world.authority, signs=True)
    certificate = make_certificate(world.folder, "below", ["api.test"], world.authority)
    with also_serving(world, Site, certificate):
        out, _ = world.start().run("""
            out = [attempt(http_get, f"https://api.test:{port}/v1/a") for port in (DATABASE, HTTPS)]
        """)
    assert out[0]["status"] == 200 and "unable to get local issuer" in out[1]


JAVA = """
public class Get {
  public static void main(String[] urls) throws Exception {
    var client = java.net.http.HttpClient.newHttpClient();
    for (String url : urls) {
      var request = java.net.http.HttpRequest.newBuilder(java.net.URI.create(url)).build();
      System.out.println(client.send(request, java.net.http.HttpResponse.BodyHandlers.ofString()).body());
    }
  }
}
"""


@pytest.mark.toolchains
def test_java_trusts_the_brokers_and_the_private_authorities(world):
    rules = world.rule("open.test") + world.rule("api.test", "methods = ['GET']")
    out, violations = world.start(PROGRAMS + "[limits]\nmemory = '2GiB'\ntimeout = '5m'\n" + rules).run(f"""
        import subprocess
        open("/tmp/Get.java", "w").write({JAVA!r})
        urls = [f"https://api.test:{{HTTPS}}/a", f"https://open.test:{{HTTPS}}/b"]
        out = subprocess.check_output(["java", "/tmp/Get.java", *urls], text=True)
    """)
    assert (out, violations) == ("GET /a \nGET /b \n", [])
