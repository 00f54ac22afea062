"""An MCP server over stdio, written without the SDK so that it starts at once and can send anything.

Its tools are the JSON list in the variable TOOLS. A call's result is its `result` argument if it has one,
and otherwise says what the server saw. Each call is added to the file `calls`, and `exit` ends it mid-call.
"""

import json
import os
import sys


def answer(method, params):
    if method == "initialize":
        about = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":  # one tool a page
        tools, place = json.loads(os.environ["TOOLS"]), int(params.get("cursor", 0))
        more = {"nextCursor": str(place + 1)} if place + 1 < len(tools) else {}
        return {"tools": tools[place : place + 1], **more}
    if method != "tools/call":
        return None
    arguments = params.get("arguments", {})
    with open("calls", "a") as calls:
        print(params["name"], file=calls)
    if arguments.get("exit"):
        sys.exit("out of memory")
    seen = {"tool": params["name"], "arguments": arguments, "cwd": os.getcwd(), "pid": os.getpid()}
    return arguments.get("result") or {"content": [{"type": "text", "text": json.dumps(seen)}]}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params") or {})
        body = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
