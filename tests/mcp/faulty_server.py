"""A legacy MCP server whose tools misbehave. Usage: faulty_server.py [http | silent | fragile].

`silent` ignores, and `fragile` exits at, a request that precedes initialize. `http` prints its port.
"""

import http.server
import json
import os
import sys
import threading
import time

NAMES = [
    "echo",
    "slow",
    "hang",
    "crash",
    "farewell",
    "flood",
    "garble",
    "noise",
    "fail",
    "cancelled",
    "variable",
    "forget",
]
MODE = sys.argv[1] if len(sys.argv) > 1 else ""
cancelled = []
sessions = set()


def response(request, result):
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})


def call(request):
    name, arguments = request["params"]["name"], request["params"]["arguments"]
    if name == "hang":
        threading.Event().wait()
    if name == "crash":
        os._exit(7)
    if name == "farewell":
        print(response(request, {"content": [], "structuredContent": {"rows": [0] * 500_000}}), flush=True)
        os._exit(0)
    if name == "garble":
        return response(request, {"content": []})[:-3]
    if name == "flood":
        return response(request, {"content": [{"type": "text", "text": "@"}]}).replace("@", "x" * (129 << 20))
    if name == "fail":
        return response(request, {"content": [{"type": "text", "text": "no such row"}], "isError": True})
    if name == "slow":
        time.sleep(0.3)
    if name == "forget":
        sessions.clear()
    value = {"cancelled": {"count": len(cancelled)}, "variable": dict(os.environ)}.get(name, arguments)
    return ("working...\n" if name == "noise" else "") + response(
        request, {"content": [], "structuredContent": value}
    )


def answer(request):
    method = request["method"]
    if method == "notifications/cancelled":
        cancelled.append(request["params"]["requestId"])
    if "id" not in request:
        return None
    if method == "initialize":
        info = {"name": "faulty", "version": "1"}
        return response(
            request, {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        )
    if method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]
        first = "cursor" not in request["params"]
        return response(request, {"tools": tools[:3], "nextCursor": ""} if first else {"tools": tools[3:]})
    if method == "tools/call":
        return call(request)
    if MODE == "fragile":
        os._exit(1)
    error = {"code": -32601, "message": "unknown method"}
    return None if MODE == "silent" else json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error})


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = self.headers["Mcp-Session-Id"]
        if self.headers["Authorization"] != "Bearer sesame":
            return self.send_error(401)
        if request["method"] == "initialize":
            sessions.add(session := os.urandom(8).hex())
        elif session not in sessions:
            return self.send_error(404 if session else 400)
        text = answer(request)
        self.send_response(200 if text else 202)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        if text:
            self.wfile.write(
                f": hello\r\nid: 1\r\ndata:\r\n\r\nevent: message\r\ndata: {text}\r\n\r\n".encode()
            )

    def log_message(self, *arguments):
        pass


def serve_line(request, writing):
    if text := answer(request):
        with writing:
            print(text, flush=True)


if MODE == "http":
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
else:
    lock = threading.Lock()
    for line in sys.stdin:
        threading.Thread(target=serve_line, args=(json.loads(line), lock), daemon=True).start()
    os._exit(0)
