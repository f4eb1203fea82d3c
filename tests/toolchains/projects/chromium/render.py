import http.server
import os
import subprocess
import threading

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
# Chromium's own sandbox needs namespaces, which a guest lacks. The rest keeps it from calling anyone else.
flags = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--dump-dom",
    "--screenshot=page.png",
    "--window-size=320,240",
]
flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
no_bus = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}
no_ipv6 = {"LD_PRELOAD": os.path.abspath("no_ipv6.so")}
subprocess.run(
    ["chromium", *flags, f"http://127.0.0.1:{server.server_port}/"],
    env=os.environ | no_bus | no_ipv6,
    check=True,
)
