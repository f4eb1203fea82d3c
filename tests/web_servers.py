"""Loopback servers that stand in for the hosts an action talks to."""

import contextlib
import gzip
import http.server
import pathlib
import socketserver
import ssl
import subprocess
import threading


def make_certificate(folder: pathlib.Path, name, hosts=(), issuer=None, signs=False):
    """Writes NAME.crt and NAME.key, and gives the first. An authority has no issuer, or `signs`."""
    certificate = folder / f"{name}.crt"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-out", certificate, "-keyout", certificate.with_suffix(".key")]
    if issuer:
        command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")]
        command += ["-addext", f"basicConstraints=CA:{'TRUE' if signs else 'FALSE'}"]
    if signs or not issuer:  # from 3.13, Python refuses an authority without this
        command += ["-addext", "keyUsage=critical,digitalSignature,keyCertSign"]
    if hosts:
        command += ["-addext", "subjectAltName=" + ",".join(f"DNS:{host}" for host in hosts)]
    subprocess.run(command, check=True, capture_output=True)
    return certificate


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves until closed. `seen` is for its handler's notes."""

    daemon_threads = True

    def __init__(self, handler, certificate=None, folder=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.folder = folder
        self.seen = []
        self.connections = 0
        self.tls = None
        if certificate:
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        self.connections += 1
        with (
            contextlib.suppress(OSError),
            self.tls.wrap_socket(request, True) if self.tls else request as peer,
        ):
            super().finish_request(peer, client_address)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Site(http.server.SimpleHTTPRequestHandler):
    """Answers "METHOD PATH BODY", but for the few paths in `answer`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        assert self.rfile.readline() == b"\r\n"
        return body

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def answer(self):
        body = self.body()
        self.server.seen.append((self.command, self.path, self.headers))
        path, _, query = self.path.partition("?")
        last = path.rsplit("/", 1)[-1]
        if path.startswith("/files/"):
            self.directory = str(self.server.folder)
            self.do_file()
        elif last == "redirect":
            self.reply(302, Location=query)
        elif last == "headers":
            self.reply(200, str(self.headers).encode(), Echo=self.headers["Authorization"])
        elif last == "gzipped-headers":
            self.reply(200, gzip.compress(str(self.headers).encode()), **{"Content-Encoding": "gzip"})
        elif last in RAW_ANSWERS:
            self.wfile.write(RAW_ANSWERS[last])
            self.close_connection = True
        elif last == "zeros":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (int(query) << 20))
            mebibyte = bytes(1 << 20)
            for _ in range(int(query)):
                self.wfile.write(mebibyte)
        elif last == "hang":
            self.rfile.read()
        else:
            self.reply(200, f"{self.command} {self.path} ".encode() + body)

    do_file = http.server.SimpleHTTPRequestHandler.do_GET
    do_GET = do_HEAD = do_POST = do_DELETE = answer


RAW_ANSWERS = {
    "chunks": b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
    b"Connection: close\r\n\r\n2\r\nab\r\n1;x=y\r\nc\r\n0\r\nLate: 1\r\n\r\n",
    "unframed": b"HTTP/1.0 200 OK\r\nCordon-Broker: refused\r\n\r\nabc",
    "cut": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n",
    "large-cut": b"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n" + bytes(1 << 20),
    "two-lengths": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 3\r\n\r\nabc",
    "upgrade": b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nframes",
}
