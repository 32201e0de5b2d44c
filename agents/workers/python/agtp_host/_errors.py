"""How a handler says no, and how it learns that the host did."""

import sys
import traceback
from contextlib import suppress
from functools import reduce
from typing import Any


class Refusal(Exception):
    """One of the endpoint's declared errors. The caller gets a 422, and state is rolled back."""

    def __init__(self, reason: str, explanation: object = None, details: Any = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.explanation = str(explanation) if explanation else reason.replace("_", " ")
        self.details = details


class InvalidInput(Exception):
    """The input fits its schema, but not its type's own checks.

    Each fault is a place and a text.
    """

    def __init__(self, faults: list[tuple[str, str]]) -> None:
        super().__init__(faults)
        self.faults = faults


class CallError(Exception):
    """A call to another agent was refused, or failed. `body` is all that its response said."""

    def __init__(self, status: int, reason: str, body: dict[str, Any] | None = None) -> None:
        self.status = status
        self.reason = reason
        self.body = body or {}
        super().__init__(f"{status} {reason}: {self.body.get('explanation', '')}")


class StateError(Exception):
    """The host refused a use of state or reminders. The message says why."""


class Rejected(Exception):
    """An approval was rejected, or nobody decided it by its deadline."""

    def __init__(self, decision: dict[str, Any]) -> None:
        self.decision = decision
        #: Whether the deadline passed with no decision.
        self.expired: bool = decision.get("decided_by") is None
        default = "nobody decided in time" if self.expired else "no reason was given"
        self.reason: str = decision.get("reason") or default
        super().__init__(self.reason)


class Cancelled(BaseException):
    """The run has been cancelled. The handler may still run steps and make calls, to clean up.

    Like asyncio's CancelledError, `except Exception` does not catch it.
    """


class OutcomeUnknown(Exception):
    """A crash cut off a step that may run at most once, so nobody knows what it did."""


class StepError(Exception):
    """The host refused an operation of a run, or a step's result. The message says why."""


def error_of_operation(failure: dict[str, Any], is_a_call: bool) -> Exception:
    """What a handler is to see of a failure that the host reports."""
    reason, explanation = failure["reason"], failure["explanation"]
    if is_a_call:
        return CallError(failure["status"], reason, failure)
    if "decision" in failure:
        return Rejected(failure["decision"])
    if reason in ("step-timed-out", "signal-timed-out"):
        return TimeoutError(explanation)
    return OutcomeUnknown(explanation) if reason == "outcome-unknown" else StepError(explanation)


def blame(error: BaseException, **operation: int) -> BaseException:
    """Notes which operation an error comes from, so that the host can pass its failure on."""
    vars(error)["_agtp_operation"] = operation
    return error


def blamed_operation(error: BaseException) -> dict[str, int] | None:
    return vars(error).get("_agtp_operation")


def to_data(error: BaseException, is_json: Any) -> dict[str, Any]:
    """What is stored of a step's exception: its classes, its text, and its values that are JSON."""
    values = {name: value for name, value in vars(error).items() if not name.startswith("_agtp")}
    if isinstance(error, OSError):
        built_in = ((name, getattr(error, name)) for name in ("errno", "strerror", "filename"))
        values |= {name: value for name, value in built_in if value is not None}
    return {
        "classes": [[cls.__module__, cls.__qualname__] for cls in type(error).__mro__[:-2]],
        "text": str(error).encode(errors="replace").decode(),
        "args": error.args if is_json(error.args) else [],
        "attributes": {name: value for name, value in values.items() if is_json(value)},
    }


def from_data(raised: dict[str, Any]) -> Exception:
    """A step's exception again, with every one of its classes that can be found by name."""
    data = raised["data"] or {}
    found: list[type] = []
    for module, name in data.get("classes", []):
        with suppress(Exception):
            holder = sys.modules.get(module) or __import__(module, fromlist=["_"])
            cls: Any = reduce(getattr, name.split("."), holder)
            is_own = cls is not Exception or len(data["classes"]) == 1
            if issubclass(cls, Exception) and is_own and cls not in found:
                found.append(cls)
    # A class that was made on the spot has no name to find it by, but its bases do.
    bases = [cls for cls in found if not any(o is not cls and issubclass(o, cls) for o in found)]
    if len(bases) > 1:
        with suppress(Exception):
            members = {"__module__": bases[0].__module__}
            return _rebuild(type(bases[0].__name__, tuple(bases), members), data)
    for cls in found:
        with suppress(Exception):
            return _rebuild(cls, data)
    return StepError(raised["message"])


def _rebuild(cls: Any, data: dict[str, Any]) -> Exception:
    def fill(error: Exception) -> Exception:
        error.args = tuple(data["args"])
        for name, value in data["attributes"].items():
            with suppress(AttributeError):
                setattr(error, name, value)
        return error

    with suppress(Exception):
        error = fill(cls(*data["args"]))
        if str(error) == data["text"] and traceback.format_exception(error):
            return error

    # Some classes cannot even print themselves without the values that were not stored.
    def missing(_: object, name: str) -> None:
        raise AttributeError(
            f"{name} is not JSON, so a step's exception loses it; use it in the step"
        )

    members = {
        "__str__": lambda _: data["text"],
        "__getattr__": missing,
        "__module__": cls.__module__,
    }
    stand_in: Any = type(cls.__name__, (cls,), members)
    return fill(stand_in.__new__(stand_in))
