"""Loopback servers behind host names, and a controller whose policy has rules for them."""

import json
import os
import socketserver
import textwrap

from web_servers import LoopbackServer, Site, make_certificate

SECRET = "s3cret-0123456789"
# For guests: raw(host, port, bytes) gives the whole answer.
PRELUDE = """
import json, socket
def raw(host, port, request):
    with socket.create_connection((host, port)) as peer:
        peer.sendall(request)
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read().decode()
def attempt(call, *arguments):
    try:
        return call(*arguments)
    except OSError as error:
        return f"{type(error).__name__}: {error}"
"""


class Database(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"ready\n")
        self.wfile.write(self.rfile.read().upper())


class World:
    """`open.test` passes through, `api.test` is inspected, and `other.test` has no rule."""

    def __init__(self, folder, serve, stack):
        self.folder, self.serve = folder, serve
        self.authority = make_certificate(folder, "authority")
        hosts = ["open.test", "api.test", "far.test", "localhost"]
        certificate = make_certificate(folder, "site", hosts, self.authority)
        self.https = stack.enter_context(LoopbackServer(Site, certificate, folder))
        self.http = stack.enter_context(LoopbackServer(Site, folder=folder))
        self.database = stack.enter_context(LoopbackServer(Database))
        self.ports = [self.https.port, self.http.port, self.database.port]
        self.secret = folder / "secret"
        self.secret.write_bytes(f"\ufeffBearer {SECRET}\r\n".encode())
        self.add_secret = f"secret = {{ header = 'Authorization', file = '{self.secret}' }}"

    def rule(self, host, more=""):
        return f"[[network.allow]]\nhost = '{host}'\nports = {self.ports}\n{more}\n"

    def start(self, rules=None, network="", cidr=True):
        limits = f"methods = ['GET', 'HEAD', 'POST']\npaths = ['/v1/**']\n{self.add_secret}"
        policy = rules or self.rule("open.test") + self.rule("api.test", limits)
        if cidr:
            policy += f"[[network.allow]]\ncidr = '127.0.0.1/32'\nports = {self.ports}\n"
        hosts = "".join(f"'{name}.test' = ['127.0.0.1']\n" for name in ("open", "api", "other", "impostor"))
        config = self.folder / "cordon.toml"
        config.write_text(f"[network]\nca_files = ['{self.authority}']\n{network}\n[network.hosts]\n{hosts}")
        # Each client would take longer to load the system's authorities than to do its test.
        environment = {**os.environ, "SSL_CERT_FILE": os.devnull}
        self.server = self.serve("--config", config, policy=policy, env=environment)
        return self

    def run(self, code):
        """Gives what the code left in `out`, and its violations. HTTPS, HTTP and DATABASE are ports."""
        ports = f"HTTPS, HTTP, DATABASE = {self.ports}\n"
        result = self.server.run(PRELUDE + ports + textwrap.dedent(code) + "\nprint(json.dumps(out))")
        assert result["status"] == "ok", (result["stderr"], result["violations"])
        return json.loads(result["stdout"]), result["violations"]
