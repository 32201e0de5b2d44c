"""Makes the parts of asyncio that depend on chance or on the clock behave alike in every replay."""

import asyncio
import sys
import warnings
from collections.abc import Awaitable, Iterable
from typing import Any

from ._run import replayed_run


class NumberedTask(asyncio.Task[Any]):
    """Its hash is not its address, so a set of such tasks has the same order in every replay."""

    def __init__(self, number: int, *args: Any, **options: Any) -> None:
        self._number = number
        super().__init__(*args, **options)

    def __hash__(self) -> int:
        return self._number


def prepare_for_runs() -> None:
    """Call it before the handlers are imported, since they may take names from asyncio."""
    as_completed = asyncio.as_completed

    def in_order(awaitables: Iterable[Awaitable[Any]], **options: Any) -> Any:
        """The original starts coroutines in the order of their addresses."""
        if replayed_run.get():
            awaitables = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
        return as_completed(awaitables, **options)

    asyncio.as_completed = in_order  # type: ignore[assignment]
    _fail_runs_that_forget_to_await()


def _fail_runs_that_forget_to_await() -> None:
    """Python only warns, and the handler would go on as if its approval had been given."""
    warnings.filterwarnings("error", r"coroutine '(Context|Calls)\.\w+' was never awaited")
    report = sys.unraisablehook

    def notice(unraisable: Any) -> None:
        run, text = replayed_run.get(), str(unraisable.exc_value)
        if run and text.endswith("was never awaited"):
            run.forgotten = text.split("'")[1].rpartition(".")[2]
        else:
            report(unraisable)

    sys.unraisablehook = notice
