import http.server
import sqlite3
import subprocess
import sys
import threading
import urllib.request


class Prices(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"42")


def test_a_local_server():
    with http.server.HTTPServer(("127.0.0.1", 0), Prices) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert urllib.request.urlopen(f"http://localhost:{server.server_port}/").read() == b"42"


def test_a_database(tmp_path):
    assert sqlite3.connect(tmp_path / "shop.db").execute("pragma journal_mode = wal").fetchone() == ("wal",)


def test_a_child(capfd):
    subprocess.run([sys.executable, "-S", "-c", "print(7)"], check=True)
    assert capfd.readouterr().out == "7\n"
