"""The official SDK as a client: `mcp_client.py MODE CALLS URL TOKEN|COMMAND…` lists, then calls."""

import json
import sys

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


def plain(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def main(mode, calls, first, *rest):
    if first.startswith("http"):
        headers = {"Authorization": f"Bearer {rest[0]}"}
        http = httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60)
        server = streamable_http_client(first, http_client=http)
    else:
        server = StdioServerParameters(command=first, args=list(rest))
    async with Client(server, mode=mode) as client:
        tools = {tool.name: plain(tool) for tool in (await client.list_tools()).tools}
        results = []
        for name, arguments in json.loads(calls):
            try:
                results.append(plain(await client.call_tool(name, arguments)))
            except MCPError as error:
                results.append({"error": str(error)})
    print(json.dumps({"tools": tools, "results": results}))


anyio.run(main, *sys.argv[1:])
