"""An MCP server with no SDK, which sends what real ones have been seen to send.

With `json` or `events` it serves HTTP in that form, prints its port, and answers 400 to a session
that it does not know.
"""

import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TUPLE = {"items": [{"type": "string"}, {"$ref": "#/properties/names/items/0"}]}
NAMES = ["plain", "cut", "average", "count", "hologram", "nested", "wait", "waits", "amnesia"]
TOOLS = [
    *({"name": name, "inputSchema": {"type": "object"}} for name in NAMES),
    {"name": "unspecified", "description": None},
    {"name": "hopeless", "inputSchema": {"properties": {"a": {"$ref": "#/nowhere"}}}},
    {"title": "It has no name"},
    {"name": "pair", "inputSchema": {"properties": {"names": TUPLE, "anything": True}}},
    {"name": "choice", "inputSchema": {"oneOf": [{"required": ["id"]}, {"required": ["name"]}]}},
    {"name": "order", "inputSchema": {}, "outputSchema": {"required": ["total"]}},
]
RESULTS = {
    "cut": {"content": [{"type": "text", "text": "half \ud83d"}]},
    "average": {"content": [], "structuredContent": {"of": [float("nan"), float("-inf"), 1.5]}},
    "count": {"content": [], "structuredContent": {"of": [2**64 - 1, 2**64 + 1]}},
    "hologram": {"content": [{"type": "hologram"}, {"type": "text", "text": "flat"}]},
    "nested": {"content": [], "structuredContent": json.loads("[" * 200 + "]" * 200)},
    "order": {"content": [], "structuredContent": {"placed": 7}},
}
waiting, cancelled, sessions = {}, [], set()


def result_of(method, params):
    match method, params.get("name"):
        case "initialize", _:
            about = {"name": "odd", "version": "1"}
            has = {"tools": {}, "prompts": {}}
            return {"protocolVersion": "2025-06-18", "capabilities": has, "serverInfo": about}
        case "tools/list", _:
            return {"tools": TOOLS}
        case "prompts/list", _ if params.get("cursor"):
            return {"prompts": [{"name": "greet", "arguments": [{"name": "whom"}]}]}
        case "prompts/list", _:
            return {"prompts": [{"name": "first"}], "nextCursor": "more"}
        case "prompts/get", "greet":
            text = {"type": "text", "text": "Greet " + params["arguments"]["whom"]}
            return {"messages": [{"role": "user", "content": text}]}
        case "tools/call", "waits":
            return {"content": [], "structuredContent": {"cancelled": len(cancelled)}}
        case "tools/call", "amnesia":
            sessions.clear()
    return RESULTS.get(params.get("name"), {"content": [{"type": "text", "text": "done"}]})


def messages_for(message):
    method, params = message["method"], message.get("params", {})
    if method == "notifications/cancelled":
        cancelled.append(params["requestId"])
        waiting.pop(params["requestId"]).set()
    elif params.get("name") == "wait":
        waiting[message["id"]] = threading.Event()
        report = {"progressToken": params["_meta"]["progressToken"], "progress": 2, "total": 5}
        yield {"method": "notifications/progress", "params": report}
    elif "id" in message:
        yield {"id": message["id"], "result": result_of(method, params)}


def text_of(message):
    return json.dumps({"jsonrpc": "2.0", **message})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session = self.headers["Mcp-Session-Id"]
        if message["method"] == "initialize":
            sessions.add(session := str(uuid.uuid4()))
        if session not in sessions:
            refusal = {"id": None, "error": {"code": -32000, "message": "Bad Request"}}
            return self.answer(400, "application/json", session, text_of(refusal))
        texts = [text_of(each) for each in messages_for(message)]
        if sys.argv[1] == "events" and texts:
            self.answer(200, "text/event-stream", session, f"data: {texts[0]}\n\n")
            if unanswered := waiting.get(message["id"]):
                unanswered.wait(60)
        else:
            self.answer(200 if texts else 202, "application/json", session, "".join(texts))

    def answer(self, status, media_type, session, text):
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.answer(405, "text/plain", "", "")


if len(sys.argv) > 1:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    for each in messages_for(json.loads(line)):
        print(text_of(each), flush=True)
