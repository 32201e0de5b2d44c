"""One run of a handler: its migration first, and nothing of it left running afterwards."""

import dataclasses
import json
from collections.abc import Callable
from types import CoroutineType, ModuleType
from typing import Any, NamedTuple

from ._context import Context

Handler = Callable[[Context], Any]
OPERATIONS_MAX = 64


class Version(NamedTuple):
    """The version of the state that some code writes, and its way there from older ones."""

    number: int
    migrate: Callable[[Context, int], Any]


def version_of(module: ModuleType) -> Version | None:
    if not hasattr(module, "STATE_VERSION"):
        return None

    def no_way(cx: Context, old: int) -> None:
        raise LookupError(f"the state has version {old}; give {module.__name__} a migrate(cx, old)")

    return Version(module.STATE_VERSION, getattr(module, "migrate", no_way))


def run(handler: Handler, version: Version | None, cx: Context) -> Any:
    if version:
        old = cx._operate({"op": "migration_begin", "version": version.number})
        if old is not None:
            _finish(version.migrate(cx, old))
            cx._operate({"op": "migration_end"})
    return _finish(handler(cx))


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_fields)


def _fields(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"a {type(value).__name__} is not JSON; convert it first")


def _finish(result: Any) -> Any:
    if not isinstance(result, CoroutineType):
        return result
    import asyncio  # Slow to import, and most workers never need it.
    from concurrent.futures import ThreadPoolExecutor

    global _loop
    if _loop is None:
        # One loop for the process, so that a module may keep clients that are bound to it.
        _loop = asyncio.new_event_loop()
        _loop.set_default_executor(ThreadPoolExecutor(OPERATIONS_MAX))
    try:
        return _loop.run_until_complete(result)
    finally:
        # They would otherwise go on during the next turn, which may be another agent's.
        while tasks := asyncio.all_tasks(_loop):
            for task in tasks:
                task.cancel()
            _loop.run_until_complete(asyncio.wait(tasks))


_loop: Any = None
