"""The A2A SDK as a client: `a2a_client.py URL TOKEN TEXT` reads a card, and sends text."""

import asyncio
import json
import sys

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import Message, Part, Role, SendMessageRequest
from google.protobuf.json_format import MessageToDict


async def main(url, token, text):
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        client = await create_client(url, ClientConfig(httpx_client=http))
        message = Message(message_id="m-1", role=Role.ROLE_USER, parts=[Part(text=text)])
        async for response in client.send_message(SendMessageRequest(message=message)):
            print(json.dumps(MessageToDict(response.task)))


asyncio.run(main(*sys.argv[1:]))
