"""How a call can fail."""

from typing import TYPE_CHECKING, Any

from .._errors import CallError

if TYPE_CHECKING:
    from ._reply import Receipt


class Refused(CallError):
    """The host said no, and signed for that. It has `status`, `reason`, `body` and `receipt`."""

    receipt: "Receipt"


class Unauthenticated(Refused):
    """401: the caller is unknown, unproven or out of service."""


class Forbidden(Refused):
    """403, 455 or 262: the caller may not do this, or has not claimed the scope for it."""


class NotFound(Refused):
    """404, 405 or 410: there is no such agent, endpoint or run."""


class InvalidRequest(Refused):
    """The request is malformed, or its input does not fit the endpoint's schema."""


class DeclaredError(Refused):
    """422 with one of the endpoint's own errors as its `reason`."""


class Busy(Refused):
    """429 or 503: the host or the agent cannot take the request now."""


class Unverified(Exception):
    """A reply's receipt or signed document does not hold. Do not trust that reply."""


class Unreachable(ConnectionError):
    """No connection could be made, so nothing was sent."""


class Interrupted(ConnectionError):
    """The connection was lost after the request had left, so it may have taken effect."""

    #: Repeat the call with this key to learn its outcome, with no second effect.
    idempotency_key: str | None = None


BY_STATUS = {
    status: error
    for error, statuses in (
        (Unauthenticated, [401]),
        (Forbidden, [262, 403, 455]),
        (NotFound, [404, 405, 410]),
        (InvalidRequest, [400, 459, 460]),
        (DeclaredError, [422]),
        (Busy, [429, 503]),
    )
    for status in statuses
}


def refusal(status: int, body: Any, receipt: "Receipt") -> Refused:
    said = body if isinstance(body, dict) else {}
    reason = said.get("reason", "unexplained")
    kind = InvalidRequest if reason == "invalid-input" else BY_STATUS.get(status, Refused)
    error = kind(status, reason, said)
    error.receipt = receipt
    return error
