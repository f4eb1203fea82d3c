"""What the sinks deliver to in tests: mocks of the HTTP protocols, and a real rsyslog. All on loopback."""

import json
import re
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


class Post(Site):
    def do_POST(self):
        self.data = self.body()
        self.seqs = list(dict.fromkeys(map(int, EVENT_ID.findall(self.data))))
        answer = self.server.answer(self)
        if answer is None:
            self.close_connection = True
            return
        status, body, *headers = answer
        body = json.dumps(body).encode()
        self.send_response(status)
        for header in [*headers, ("Content-Length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


class Collector(LoopbackServer):
    """Takes every batch, and lists the seqs in `taken`, unless `answer` is replaced.

    answer(request) gives (status, JSON body, *headers), or None to hang up.
    """

    def __init__(self, certificate=None):
        super().__init__(Post, certificate)
        self.url = f"{'https://localhost' if certificate else 'http://127.0.0.1'}:{self.port}"
        self.taken = []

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
