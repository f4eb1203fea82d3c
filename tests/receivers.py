"""What the sinks deliver to in tests: HTTP mocks, a real rsyslog and OpenSearch. All on loopback."""

import base64
import contextlib
import http.client
import json
import os
import re
import select
import shutil
import socket
import subprocess
import time

from web_servers import LoopbackServer, Site

EVENT_ID = re.compile(rb"01EVENT(\d{19})")
TAKEN = {"text": "Success", "code": 0, "errors": False}


def wait_until(condition, patience=120):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def is_broken_otlp(request):
    if request.headers["Content-Type"] == "application/json":
        return not request.data.endswith(b"}")
    # A protobuf whose first field is longer than the whole.
    return 0 < len(request.data) - 2 < request.data[1] < 0x80


class Tunnel(Site):
    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != self.server.authorization:
            self.reply(407)
            return
        self.server.seen.append(self.path)
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far:
            self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            peers = {far: self.connection, self.connection: far}
            while peers:
                for source in select.select(peers, [], [])[0]:
                    if data := source.recv(1 << 16):
                        peers[source].sendall(data)
                    else:
                        peers.pop(source).shutdown(socket.SHUT_WR)


class Proxy(LoopbackServer):
    """Opens tunnels to loopback ports for one login, and lists their targets in `seen`."""

    def __init__(self, login):
        super().__init__(Tunnel)
        self.authorization = "Basic " + base64.b64encode(login.encode()).decode()


class Post(Site):
    def do_POST(self):
        self.data = self.body()
        self.server.seen.append(self.headers)
        self.seqs = list(dict.fromkeys(map(int, EVENT_ID.findall(self.data))))
        answer = self.server.answer_set_up(self) or self.server.answer(self)
        if answer is None:
            self.close_connection = True
            return
        status, body, *headers = answer
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


class Collector(LoopbackServer):
    """Takes every batch, and lists the seqs in `taken`, unless `answer` is replaced.

    answer(request) gives (status, JSON or bytes, *headers), or None to hang up.
    """

    def __init__(self, certificate=None):
        super().__init__(Post, certificate)
        self.url = f"{'https://localhost' if certificate else 'http://127.0.0.1'}:{self.port}"
        self.taken = []
        self.templates = []
        self.parses_otlp = True

    def answer_set_up(self, request):
        """What a sink asks besides delivering: to keep an index template, and to refuse broken JSON."""
        if request.path.startswith("/_template/"):
            self.templates.append((request.path, json.loads(request.data), len(self.taken)))
            return 200, {"acknowledged": True}
        if self.parses_otlp and request.path == "/v1/logs" and is_broken_otlp(request):
            return 400, {"code": 3}
        return None

    def take(self, request):
        self.taken += request.seqs
        return 200, TAKEN

    answer = take


RSYSLOG = """
global(workDirectory="{folder}" {tls_files})
main_queue(queue.type="Direct")
module(load="imtcp" {tls_driver})
module(load="mmjsonparse")
input(type="imtcp" address="127.0.0.1" port="{port}")
template(name="fields" type="string" string="{template}\\n")
{parse}
action(type="omfile" file="{folder}/received" template="fields")
"""


class Rsyslog:
    """Writes a line for each message. Over TLS it wants a client certificate, and parses the JSON too."""

    def __init__(self, folder, authority=None, certificate=None):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"{'tls://localhost' if certificate else 'tcp://127.0.0.1'}:{self.port}"
        settings = {"tls_files": "", "tls_driver": "", "parse": ""}
        settings["template"] = "%msg:R,ERE,0,BLANK:01EVENT[0-9]+--end%"
        if certificate:
            files = {"CA": authority, "Cert": certificate, "Key": certificate.with_suffix(".key")}
            settings = {
                "tls_files": " ".join(f'defaultNetstreamDriver{key}File="{files[key]}"' for key in files),
                "tls_driver": 'streamDriver.name="gtls" streamDriver.mode="1" '
                'streamDriver.authMode="x509/certvalid"',
                "parse": 'action(type="mmjsonparse" cookie="")',
                "template": "%pri-text% %protocol-version% %timereported:::date-rfc3339% "
                "%app-name% %msgid% %parsesuccess% %$!%",
            }
        (folder / "rsyslog.conf").write_text(RSYSLOG.format(folder=folder, port=self.port, **settings))
        self.received = folder / "received"
        self.received.touch()

    def start(self):
        command = ["/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", self.folder / "rsyslog.conf"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        wait_until(lambda: is_listening(self.port))
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def taken(self):
        return list(map(int, EVENT_ID.findall(self.received.read_bytes())))

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()


class OpenSearch:
    """A real one, from the installation at `prefix`, with its data in `folder`."""

    def __init__(self, prefix, folder):
        self.prefix, self.folder, self.port, self.process = prefix, folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        (prefix / "libexec/opensearch/plugins").mkdir(exist_ok=True)  # conda packs no empty folder
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": free_port(),
            "path.data": str(folder / "data"),
            "path.logs": str(folder / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        shutil.copytree(prefix / "libexec/opensearch/config", folder / "config")
        (folder / "config/opensearch.yml").write_text(json.dumps(settings))
        # The usual options log into the installation, which may not be writable.
        options = folder / "config/jvm.options"
        options.write_text(re.sub(r".*logs/.*", "", options.read_text()))

    def start(self):
        environment = {
            **os.environ,
            "OPENSEARCH_JAVA_HOME": self.prefix / "lib/jvm",
            "OPENSEARCH_PATH_CONF": self.folder / "config",
            "OPENSEARCH_TMPDIR": self.folder,
            "OPENSEARCH_JAVA_OPTS": "-Xms384m -Xmx384m -XX:TieredStopAtLevel=1",
        }
        # It refuses to run as root.
        identity = {"user": "nobody"} if os.geteuid() == 0 else {}
        if identity:
            subprocess.run(["chown", "-R", "nobody", self.folder], check=True)
        command = [self.prefix / "libexec/opensearch/bin/opensearch"]
        self.process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, **identity)
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), 300)
        wait_until(lambda: self.call("GET", "/_cluster/health").get("status") in ("green", "yellow"))
        return self

    def call(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
            return json.load(connection.getresponse())

    def count(self, index, **term):
        self.call("POST", f"/{index}/_refresh")
        query = {"term": term} if term else {"match_all": {}}
        return self.call("POST", f"/{index}/_count", {"query": query})["count"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    __enter__ = start

    def __exit__(self, *exception):
        self.kill()
