"""The official SDK as a client of a run: `mcp_progress.py MODE TOOL INPUT LAST URL TOKEN|COMMAND…`.

It prints the progress and the result. It cancels the call at the progress message LAST.
"""

import json
import sys

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


async def main(mode, tool, arguments, last, first, *rest):
    if first.startswith("http"):
        headers = {"Authorization": f"Bearer {rest[0]}"}
        http = httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60)
        server = streamable_http_client(first, http_client=http)
    else:
        server = StdioServerParameters(command=first, args=list(rest))
    seen = {"progress": []}
    async with Client(server, mode=mode) as client:
        with anyio.CancelScope() as call:

            async def note(progress, total, message):
                seen["progress"].append(message)
                if message == last:
                    call.cancel()

            result = await client.call_tool(tool, json.loads(arguments), progress_callback=note)
            seen["result"] = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        await client.list_tools()
    print(json.dumps(seen))


anyio.run(main, *sys.argv[1:])
