"""The A2A SDK as a client: `a2a_client.py URL TOKEN STEPS` prints the outcome of each step.

A step is a method and its parameters. `$task` in those stands for the id of the latest task.
"""

import asyncio
import json
import sys

import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict


async def take(clients, method, params):
    plain, streaming = clients
    match method:
        case "send" | "stream":
            client = streaming if method == "stream" else plain
            events = client.send_message(ParseDict(params, types.SendMessageRequest()))
            return [MessageToDict(event) async for event in events]
        case "subscribe":
            # It answers the task from a second request, once the subscription has begun.
            answer, seen = params.pop("answer", None), []
            request = ParseDict(params, types.SubscribeToTaskRequest())
            async for event in streaming.subscribe(request):
                if not seen:
                    await take(clients, "send", answer)
                seen.append(MessageToDict(event))
            return seen
        case "get":
            return MessageToDict(await plain.get_task(ParseDict(params, types.GetTaskRequest())))
        case "list":
            request = ParseDict(params, types.ListTasksRequest())
            return MessageToDict(await plain.list_tasks(request))
        case "cancel":
            request = ParseDict(params, types.CancelTaskRequest())
            return MessageToDict(await plain.cancel_task(request))


async def main(url, token, steps):
    async with httpx.AsyncClient(trust_env=False, timeout=60) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        http.headers["Authorization"] = f"Bearer {token}"
        configs = [ClientConfig(httpx_client=http, streaming=each) for each in (False, True)]
        clients = [await create_client(card, config) for config in configs]
        outcomes, task = [], ""
        for method, params in json.loads(steps):
            try:
                filled = json.loads(json.dumps(params).replace("$task", task))
                outcomes.append(outcome := await take(clients, method, filled))
                task = outcome[0]["task"]["id"] if isinstance(outcome, list) else task
            except A2AError as error:
                outcomes.append(type(error).__name__)
    print(json.dumps(outcomes))


asyncio.run(main(*sys.argv[1:]))
