"""The durable handlers of the suite `runs`."""

import asyncio
import time


async def ask(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"chat -\n")
    answer = int(await reader.readline())
    writer.close()
    return answer


async def nothing():
    return 1


async def now():
    return time.monotonic()


async def converse(cx):
    for _ in range(5):
        await cx.step("ask", ask, cx.input["value"])
    return {}


async def idle(cx):
    for _ in range(cx.input["value"]):
        await cx.step("nothing", nothing)
    return {}


async def doze(cx):
    await cx.sleep(24 * 3600)


async def march(cx):
    """Returns the seconds that each thousand of 5,000 steps took."""
    times = [await cx.step("now", now) for _ in range(5000)]
    return [times[start + 999] - times[start] for start in range(0, 5000, 1000)]
