"""Runs a coding agent against a model that makes a fixed list of tool calls, and prints what each returned.

Start it in a network namespace of its own, with a JSON job on stdin: the agent's `argv`, `env` and `cwd`, and
the `calls`, each an id, a tool's name and its arguments.
"""

import http.server
import json
import socket
import subprocess
import sys
import threading

PORT = 8080
USAGE = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}


class Anthropic:
    @staticmethod
    def results(request):
        blocks = [
            block
            for turn in request["messages"]
            if isinstance(turn["content"], list)
            for block in turn["content"]
        ]
        return {block["tool_use_id"]: block["content"] for block in blocks if block["type"] == "tool_result"}

    @staticmethod
    def events(call):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        if call:
            block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        name = f"msg_{call[0] if call else 'last'}"
        message = {"id": name, "type": "message", "role": "assistant", "model": "m", "content": []}
        return [
            {"type": "message_start", "message": {**message, "usage": USAGE}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "tool_use" if call else "end_turn"},
                "usage": USAGE,
            },
            {"type": "message_stop"},
        ]


class OpenAI:
    @staticmethod
    def results(request):
        return {item["call_id"]: item["output"] for item in request["input"] if "output" in item}

    @staticmethod
    def events(call):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        if call and isinstance(call[2], str):
            item = {"type": "custom_tool_call", "call_id": call[0], "name": call[1], "input": call[2]}
        elif call:
            item = {
                "type": "function_call",
                "call_id": call[0],
                "name": call[1],
                "arguments": json.dumps(call[2]),
            }
        return [
            {"type": "response.created", "response": {"id": "r"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r", "usage": USAGE}},
        ]


class Google:
    @staticmethod
    def results(request):
        parts = [part for turn in request["contents"] for part in turn["parts"]]
        answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
        return {answer["id"].split("__")[-1]: answer["response"] for answer in answers}

    @staticmethod
    def events(call):
        part = {"functionCall": dict(zip(["id", "name", "args"], call))} if call else {"text": "Done."}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def text_of(value):
    if isinstance(value, dict):
        value = [member for key, member in value.items() if key != "type"]
    return "\n".join(map(text_of, value)) if isinstance(value, list) else str(value)


class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.split("?")[0]
        endings = {"/messages": Anthropic, "/responses": OpenAI, ":streamGenerateContent": Google}
        api = next((api for ending, api in endings.items() if path.endswith(ending)), None)
        if not api:
            return self.send_error(404)
        results = self.server.results
        results.update({name: text_of(result) for name, result in api.results(request).items()})
        # An agent also asks for titles and summaries, and then offers no tools.
        left = [call for call in self.server.calls if call[0] not in results and request.get("tools")]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api.events(left[0] if left else None):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass


def main():
    job = json.load(sys.stdin)
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the agent must have no network"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    server.calls, server.results = job["calls"], {}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    options = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr, "timeout": 240, "check": False}
    subprocess.run(job["argv"], env=job["env"], cwd=job["cwd"], **options)
    json.dump(server.results, sys.stdout)


if __name__ == "__main__":
    main()
