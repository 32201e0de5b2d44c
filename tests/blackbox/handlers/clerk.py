"""The durable conversation of the kill campaign. `probe_clerk.rs` is the same in Rust."""

import asyncio

IS_SECOND_EDITION = False


async def converse(cx):
    talk = cx.input["value"]

    async def ask(place, last):
        reader, writer = await asyncio.open_connection("127.0.0.1", talk["model"])
        writer.write(f"{talk['name']}/{place} {cx.step_key}/{last}\n".encode())
        answer = int(await reader.readline())
        writer.close()
        return answer

    first = "renamed" if IS_SECOND_EDITION and talk["is_fragile"] else "first"
    answers = [await cx.step(first, ask, 0, 0)]
    for wait in talk["waits"]:
        place, last = len(answers), answers[-1]
        left, right = await asyncio.gather(
            cx.step("left", ask, place, last), cx.step("right", ask, place + 1, last)
        )
        answers += [left, right]
        cx.state.put("total", cx.state.get("total", 0) + left)
        cx.notify("bank", {})
        await cx.on_behalf.acall("INSERT", "/agents/bank/postings", {"amount": right})
        if wait == "sleep":
            await cx.sleep(0.02)
        elif wait == "signal":
            assert await cx.signal("go") == place // 2
        elif wait == "approval":
            await cx.approval("scope_limit", place)
    if IS_SECOND_EDITION:
        await cx.step("added", lambda: None)
    return answers


def total(cx):
    return cx.state.get("total", 0)
