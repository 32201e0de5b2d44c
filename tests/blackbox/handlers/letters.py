"""A handler that writes to whomever its input names."""

from agtp_host import StateError


def send(cx):
    recipient = cx.input["value"]
    return [
        outcome(lambda: cx.notify(recipient, "hello")),
        outcome(lambda: cx.escalate("scope_limit", {}, recipient=recipient)),
    ]


def outcome(attempt):
    try:
        attempt()
    except StateError as error:
        return "refused" if "another host" in str(error) else str(error)
    return "sent"
