"""What a Python handler of agtp-host imports.

The host brings its own copy, so install this only for editors, type checkers and tests.
"""

from ._context import Caller, Calls, Context, Reminder, State
from ._errors import (
    CallError,
    Cancelled,
    OutcomeUnknown,
    Refusal,
    Rejected,
    StateError,
    StepError,
)

__all__ = [
    "CallError",
    "Caller",
    "Calls",
    "Cancelled",
    "Context",
    "OutcomeUnknown",
    "Refusal",
    "Rejected",
    "Reminder",
    "State",
    "StateError",
    "StepError",
]
