"""What chat.py does, as DBOS workflows behind Restate's paths. It prints its address."""

import asyncio
import socket

import chat
from aiohttp import web
from dbos import DBOS

DBOS(config={"name": "chat", "run_admin_server": False, "log_level": "ERROR"})
ask = DBOS.step()(chat.ask)
nothing = DBOS.step()(chat.nothing)


@DBOS.workflow()
async def converse(port):
    for _ in range(5):
        await ask(port)


@DBOS.workflow()
async def idle(steps):
    for _ in range(steps):
        await nothing()


async def serve(request):
    workflow = {"converse": converse, "idle": idle}[request.match_info["name"]]
    value = (await request.json())["value"]
    if request.match_info["how"]:
        await DBOS.start_workflow_async(workflow, value)
    else:
        await workflow(value)
    return web.json_response({})


async def main():
    DBOS.launch()
    app = web.Application()
    app.router.add_post("/chat/{key}/{name}{how:(/send)?}", serve)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=1024).start()
    print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
