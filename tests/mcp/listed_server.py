"""A legacy MCP server on stdio. $TOOLS is its tools/list result, and each call says how it was started."""

import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    seen = {"args": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ)}
    result = {
        "initialize": {"protocolVersion": "2025-11-25"},
        "tools/list": json.loads(os.environ.get("TOOLS", '{"tools": [{"name": "seen"}, {"name": "drop"}]}')),
        "tools/call": {"content": [{"type": "text", "text": "a caption"}], "structuredContent": seen},
    }.get(request["method"], {})
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
