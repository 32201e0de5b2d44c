"""Handlers that use a session, notify and escalate."""


def claim(cx):
    cx.session.put("claims", cx.session.get("claims", 0) + 1)
    cx.notify("reader", cx.input["value"], urgency="critical", expiry=60)
    cx.escalate("scope_limit", cx.input["value"], deadline=60)
    return {"session": dict(cx.session.scan()), "agent": dict(cx.state.scan())}


def hear(cx):
    cx.notify("writer", [cx.input["topic"], cx.input["content"]["status"]])
