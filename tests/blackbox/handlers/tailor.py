"""Handlers that take A2A tasks."""

from agtp_host import Refusal


def text_of(message):
    return message["parts"][0]["text"]


def count(cx):
    text = text_of(cx.input["payload"]["message"])
    if text == "refuse":
        raise Refusal("not_today")
    cx.stream("counting")
    cx.session.put("turns", cx.session.get("turns", 0) + 1)
    cx.state.put("all", cx.state.get("all", 0) + 1)
    if text == "much":
        return "x" * 400_000
    return {"turns": cx.session.get("turns"), "all": cx.state.get("all")}


async def sew(cx):
    cx.stream("measuring")
    if text_of(cx.input["payload"]["message"]) == "silk":
        await cx.approval("scope_limit", {})
    cx.stream({"question": "Which size?"})
    size = text_of(await cx.signal("size"))
    colour = text_of(await cx.signal("Which colour?"))
    return f"a {size} {colour} coat"
