"""How a handler says no, and how it learns that the host did."""

from typing import Any


class Refusal(Exception):
    """One of the endpoint's declared errors. The caller gets a 422, and state is rolled back."""

    def __init__(self, reason: str, explanation: object = None, details: Any = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.explanation = str(explanation) if explanation else reason.replace("_", " ")
        self.details = details


class CallError(Exception):
    """A call to another agent was refused, or failed. `body` is all that its response said."""

    def __init__(self, status: int, reason: str, body: dict[str, Any] | None = None) -> None:
        self.status = status
        self.reason = reason
        self.body = body or {}
        self.operation_id: int | None = None
        super().__init__(f"{status} {reason}: {self.body.get('explanation', '')}")


class StateError(Exception):
    """The host refused a use of state or reminders. The message says why."""
