"""What a Python handler of agtp-host imports.

A worker gets the host's own copy of this package, so a handler needs nothing installed.
"""

from ._context import Caller, Calls, Context, Reminder, State, current_context
from ._errors import (
    CallError,
    Cancelled,
    OutcomeUnknown,
    Refusal,
    Rejected,
    StateError,
    StepError,
)
from ._kind import Kind
from ._tools import Tool

__all__ = [
    "CallError",
    "Caller",
    "Calls",
    "Cancelled",
    "Context",
    "Kind",
    "OutcomeUnknown",
    "Refusal",
    "Rejected",
    "Reminder",
    "State",
    "StateError",
    "StepError",
    "Tool",
    "current_context",
]
