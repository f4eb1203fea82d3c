"""A download and small requests through the egress broker, against the same client outside Cordon."""

from __future__ import annotations

import importlib
import json
import os
import pathlib
import subprocess
import sys
import tempfile

MEBIBYTES = int(os.environ.get("CORDON_BENCH_DOWNLOAD_MIB", 1024))
CLIENT = """
import http.client, json, ssl, statistics, subprocess, time
context = ssl.create_default_context()
def connect():
    if {tls}:
        return http.client.HTTPSConnection("localhost", {port}, context=context)
    return http.client.HTTPConnection("localhost", {port})
def fetch(client, path, buffer=bytearray(1 << 20)):
    start = time.perf_counter()
    client.request("GET", path)
    response = client.getresponse()
    assert response.status == 200
    while response.readinto(buffer):
        pass
    assert response.length == 0
    return time.perf_counter() - start
def curl(path):
    start = time.perf_counter()
    url = f"http{{'s' * {tls}}}://localhost:{port}{{path}}"
    subprocess.run(["/usr/bin/curl", "--noproxy", "*", "-sfo", "/dev/null", url], check=True)
    return time.perf_counter() - start
kept = connect()
print(json.dumps({{
    "reused": statistics.median(fetch(kept, "/") for _ in range(300)),
    "fresh": statistics.median(fetch(connect(), "/") for _ in range(50)),
    "download": statistics.median(fetch(kept, "/zeros?{size}") for _ in range(5)),
    "curl": statistics.median(curl("/zeros?200") for _ in range(7)),
}}))
"""
LOOK_UPS = """
import json, os, pwd, socket, statistics, timeit
print(json.dumps({
    name: statistics.median(timeit.repeat(call, number=1, repeat=300))
    for name, call in (("a host name", lambda: socket.getaddrinfo("localhost", 443)),
                       ("a user", lambda: pwd.getpwuid(os.getuid())))
}))
"""


def measure(command: list[str | pathlib.Path], folder: pathlib.Path) -> dict[str, float]:
    """The client's times, and the peak memory of the process that `command` starts."""
    environment = {
        **os.environ,
        "SSL_CERT_FILE": str(folder / "authority.crt"),
        "CURL_CA_BUNDLE": str(folder / "authority.crt"),
        "XDG_STATE_HOME": str(folder),
    }
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        peak = 0
        while process.poll() is None:
            for line in pathlib.Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak = int(line.split()[1])
            try:
                process.wait(0.1)
            except subprocess.TimeoutExpired:
                continue
        return {**json.loads(process.communicate()[0]), "peak_mib": peak / 1024}


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2] / "tests"))
    servers = importlib.import_module("web_servers")
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        site = servers.make_certificate(
            folder, "site", ["localhost"], servers.make_certificate(folder, "authority")
        )
        policy = folder / "policy.toml"
        for label, certificate, more in (
            ("HTTP", None, ""),
            ("TLS passed through", site, ""),
            ("TLS inspected", site, "methods = ['GET']"),
        ):
            with servers.LoopbackServer(servers.Site, certificate) as server:
                policy.write_text(
                    "version = 1\n[exec]\nallow = ['/usr/bin/curl']\n"
                    f"[[network.allow]]\nhost = 'localhost'\nports = [{server.port}]\n{more}"
                )
                code = CLIENT.format(tls=bool(certificate), port=server.port, size=MEBIBYTES)
                direct = measure(["/usr/bin/python3", "-c", code], folder)
                inside = measure([cordon, "run", "-p", policy, "-c", code], folder)
            rate, ratio = MEBIBYTES / inside["download"], direct["download"] / inside["download"]
            figure = f"{rate:.0f} MiB/s, {ratio:.2f} of direct; controller peak {inside['peak_mib']:.0f} MiB"
            rows.append((f"{label}: {MEBIBYTES} MiB download", figure))
            rows.append((f"{label}: 200 MiB by curl", f"{direct['curl'] / inside['curl']:.2f} of direct"))
            for kind in ("reused", "fresh"):
                added = (
                    f"{(inside[kind] - direct[kind]) * 1000:+.2f} ms on {direct[kind] * 1000:.2f} ms direct"
                )
                rows.append((f"{label}: small request, {kind} connection", added))
        times = measure([cordon, "run", "-c", LOOK_UPS], folder)
        rows += [(f"Looking up {kind}", f"{times[kind] * 1000:.2f} ms") for kind in ("a host name", "a user")]
    return rows
