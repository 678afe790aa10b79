"""An MCP server on stdio, with one tool."""

import json
import sys

TOOL = {"name": "lookup", "description": "Looks a word up.", "inputSchema": {"type": "object"}}

for line in sys.stdin:
    message = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": message.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "docs", "version": "1"},
        },
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": "A word. " * 500}]},
    }
    if "id" in message:
        result = results.get(message["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
