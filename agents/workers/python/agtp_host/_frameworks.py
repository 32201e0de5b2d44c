"""What the adapters for agent frameworks share."""

from typing import Any

from ._context import Context, current_context, current_run
from ._errors import Rejected, StateError


def require_context() -> Context:
    if cx := current_context():
        return cx
    raise StateError("this needs a handler's turn; call it from a handler")


def require_run() -> Context:
    if cx := current_run():
        return cx
    raise StateError("this needs a run; call it from a handler with durable=True, outside any step")


async def approve_tool_call(name: str, arguments: Any, options: dict[str, Any]) -> str | None:
    """Waits for a person. If they say no, it returns what to tell the model."""
    try:
        await require_run().approval(
            "scope_limit", {"action": name, "arguments": arguments}, **options
        )
    except Rejected as no:
        return f"A person did not approve this: {no.reason}"
    return None
