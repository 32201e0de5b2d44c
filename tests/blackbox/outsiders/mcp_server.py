"""An MCP server on the official SDK, whose tools misbehave on request.

With a port it serves Streamable HTTP, prints the port that it got, and wants a bearer token.
"""

import json
import os
import socket
import sys
import time

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}
PAGE = 3


def tool(name, fields=None, **more):
    schema = {"type": "object", "properties": fields or {}, "required": list(fields or {})}
    return types.Tool(name=name, description=f"The tool {name}.", input_schema=schema, **more)


tools = [
    tool("add", NUMBERS, output_schema=SUM, annotations=types.ToolAnnotations(read_only_hint=True)),
    tool("lie", output_schema=SUM),
    tool("pair", {"parameters": {"items": [{"type": "integer"}, {"type": "string"}]}}),
    *map(tool, ["fetch", "about", "refuse", "babble", "crash", "hang", "grow"]),
]
calls = []
# The SDK moves standard output aside, which a careless server's libraries would not know.
real_output = os.dup(1)


async def list_tools(cx, params):
    start = int(params.cursor) if params and params.cursor else 0
    after = str(start + PAGE) if start + PAGE < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=after)


async def call_tool(cx, params):
    calls.append(params.name)
    print("it was given", os.environ.get("GIVEN"), file=sys.stderr)
    result = {"pid": os.getpid(), "env": dict(os.environ), "calls": calls}
    match params.name:
        case "add":
            result = {"sum": params.arguments["a"] + params.arguments["b"]}
        case "babble":
            os.write(real_output, b'a banner\n\xff{"not": "a message"}\nwith no line break')
        case "fetch":
            result = {"page": "private " * 1_200_000}
        case "crash":
            os._exit(3)
        case "hang":
            time.sleep(600)
        case "grow":
            tools.append(tool("sprout"))
            await cx.session.send_tool_list_changed()
    text = types.TextContent(type="text", text=json.dumps(result))
    return types.CallToolResult(
        content=[text], structured_content=result, is_error=params.name == "refuse"
    )


async def list_resources(cx, params):
    return types.ListResourcesResult(resources=[types.Resource(name="tides", uri="memo://tides")])


async def read_resource(cx, params):
    return types.ReadResourceResult(
        contents=[types.TextResourceContents(uri=params.uri, text="high at six")]
    )


server = Server(
    "trials",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_read_resource=read_resource,
)


async def on_stdio():
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as (read, write):
        await server.run(read, write, options)


def on_http(port):
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            assert (b"authorization", b"Bearer hunter2") in scope["headers"]
        await app(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if len(sys.argv) > 1:
    on_http(int(sys.argv[1]))
else:
    anyio.run(on_stdio)
