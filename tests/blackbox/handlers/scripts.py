"""A handler that does what its input says: a list of acts, each `[name, *arguments]`."""

import asyncio
import os
import socket
import time
import urllib.error

from agtp_host import Cancelled, Refusal, Rejected, StateError


class OutOfInk(Exception):
    pass


async def play(cx):
    return await perform(cx, cx.input["value"])


async def perform(cx, script):
    return [await globals()[f"act_{name}"](cx, *arguments) for name, *arguments in script]


def key_of(cx):
    try:
        return cx.step_key
    except StateError:
        return None


async def ask(cx, name):
    reader, writer = await asyncio.open_connection("127.0.0.1", cx.settings["model"])
    try:
        writer.write(f"{name} {key_of(cx)}\n".encode())
        return int(await reader.readline())
    finally:
        writer.close()


def ask_and_block(cx, name):
    with socket.create_connection(("127.0.0.1", cx.settings["model"])) as connection:
        connection.sendall(f"{name} {key_of(cx)}\n".encode())
        return int(connection.makefile().readline())


async def act_step(cx, name, options=None):
    return await cx.step(name, ask, cx, name, **options or {})


async def act_plain_step(cx, name):
    return await cx.step(name, ask_and_block, cx, name)


async def act_step_of(cx, name, script, options=None):
    return await cx.step(name, perform, cx, script, **options or {})


async def act_ask(cx, name):
    return await ask(cx, name)


async def act_block(cx, name):
    return ask_and_block(cx, name)


async def act_call(cx, method, path, input=None):
    return await cx.acall(method, path, input)


async def act_on_behalf(cx, method, path, input=None):
    return await cx.on_behalf.acall(method, path, input)


async def act_sleep(cx, seconds):
    await cx.sleep(seconds)


async def act_approval(cx, options=None):
    try:
        return (await cx.approval("scope_limit", "a refund", **options or {}))["decided_by_name"]
    except Rejected as no:
        return f"rejected: {no.reason}"


async def act_signal(cx, name, timeout=None):
    return await cx.signal(name, timeout=timeout)


async def act_race(cx, *names):
    """Returns the steps' names in the order in which they ended."""
    order = []

    async def one(name):
        await act_step(cx, name)
        order.append(name)
        await act_step(cx, f"after-{name}")

    await asyncio.gather(*map(one, names))
    return order


async def act_first(cx, *scripts):
    tasks = [asyncio.ensure_future(perform(cx, script)) for script in scripts]
    done, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in rest:
        task.cancel()
    return done.pop().result()


async def act_try(cx, script, clean_up=()):
    try:
        return await perform(cx, script)
    except Cancelled:
        await perform(cx, clean_up)
        raise
    except Exception as error:
        return f"{type(error).__name__}: {error}"


async def act_repeat(cx, times, script):
    for _ in range(times):
        await perform(cx, script)


async def act_get(cx, key):
    return cx.state.get(key)


async def act_put(cx, key, value):
    cx.state.put(key, value)


async def act_append(cx, key, value):
    cx.state.put(key, [*cx.state.get(key, []), value])


async def act_notify(cx, agent):
    cx.notify(agent, "hello")


async def act_stream(cx, chunk):
    await cx.astream(chunk)


async def act_spend(cx, cost):
    cx.spend(cost)


async def act_draw(cx):
    drawn = [cx.now.isoformat(), cx.random(), cx.uuid()]
    return [drawn, await cx.step("keep", lambda: drawn)]


async def act_make(cx, what):
    return {"set": {1}, "nan": float("nan"), "large": "x" * 9_000_000, "some": "x" * 40_000}[what]


async def act_raise(cx, unless_past=None):
    if unless_past is None or await ask(cx, "raise") <= unless_past:
        raise OutOfInk("no ink")


async def act_refuse(cx):
    raise Refusal("not_today")


async def act_pid(cx):
    return os.getpid()


async def act_exit_if(cx, file):
    if os.path.exists(os.path.expanduser(f"~/{file}")):
        os._exit(3)


async def act_hang(cx):
    time.sleep(600)


async def act_as_completed(cx, *names):
    async def one(name):
        return name, await cx.step("same", lambda: f"of {name}")

    # So that another pass makes these coroutines at other addresses.
    spare = [one("") for _ in range(os.getpid() % 7)]
    work = [one(name) for name in names]
    for each in spare:
        each.close()
    return dict([await each for each in asyncio.as_completed(work)])


async def act_all(cx, *scripts):
    return await asyncio.gather(*(perform(cx, script) for script in scripts))


async def act_wait_for(cx, seconds, script):
    try:
        return await asyncio.wait_for(perform(cx, script), seconds)
    except asyncio.TimeoutError:
        return "too late"


async def act_doze(cx, seconds):
    await asyncio.sleep(seconds)


async def act_forget_await(cx):
    cx.approval("scope_limit", "a refund")


async def act_catch(cx, what):
    def fail():
        if what == "http":
            raise urllib.error.HTTPError("url", 429, "Too Many Requests", {}, None)
        return open("/missing") if what == "file" else next(iter(()))

    try:
        await cx.step("fail", fail)
    except urllib.error.HTTPError as error:
        return [error.code, str(error)]
    except FileNotFoundError as error:
        return error.filename
    except RuntimeError as error:
        return str(error)
