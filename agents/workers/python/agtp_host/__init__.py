"""What a Python handler of agtp-host imports.

The host brings its own copy, so install this only for editors, type checkers and tests.
"""

from ._context import Caller, Calls, Context, Reminder, State
from ._errors import CallError, Refusal, StateError

__all__ = ["CallError", "Caller", "Calls", "Context", "Refusal", "Reminder", "State", "StateError"]
