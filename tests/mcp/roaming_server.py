"""A legacy MCP server over HTTP that redirects, breaks its streams, forgets sessions and acts as a proxy.

Usage: roaming_server.py ADDRESS. It prints its port.
"""

import collections
import http.server
import json
import os
import sys

calls = collections.Counter()
sessions = set()
held = {}


class Handler(http.server.BaseHTTPRequestHandler):
    def reply(self, status, body="", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/event-stream", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params = request["method"], request.get("params", {})

        def event(result):
            return f"data: {json.dumps({'jsonrpc': '2.0', 'id': request['id'], 'result': result})}\n\n"

        if self.path == "/moved":
            return self.reply(307, Location="mcp")
        if self.path == "/away":
            return self.reply(307, Location=f"http://localhost:{self.server.server_port}/mcp")
        if method == "initialize":
            sessions.add(session := os.urandom(8).hex())
            return self.reply(200, event({"protocolVersion": "2025-11-25"}), Mcp_Session_Id=session)
        if self.headers["Mcp-Session-Id"] not in sessions:
            return self.reply(400)
        if "id" not in request:
            return self.reply(202)
        if method == "tools/list":
            if "cursor" in params:
                return self.reply(400)
            tools = [{"name": name} for name in ("seen", "forget", "broken", "lost")]
            return self.reply(200, event({"tools": tools, "nextCursor": ""}))
        name = params["name"]
        calls[name] += 1
        answer = event({"content": [], "structuredContent": {"path": self.path, "calls": calls[name]}})
        if name == "forget":
            sessions.clear()
        if name == "broken":
            held.update(broken="id: again\ndata:\n\n", again=answer)
        if name in ("broken", "lost"):
            answer = f"retry: 10\nid: {name}\ndata:\n\nid: cut\ndata: {{"
        return self.reply(200, answer)

    def do_GET(self):
        rest = held.get(self.headers["Last-Event-ID"])
        self.reply(*((200, rest) if rest and self.headers["Mcp-Session-Id"] in sessions else (404,)))

    def log_message(self, *arguments):
        pass


server = http.server.ThreadingHTTPServer((sys.argv[1], 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
