"""One run of a handler, with its migration first."""

import json
from collections.abc import Callable, Coroutine
from types import CoroutineType, ModuleType
from typing import Any, NamedTuple

from ._context import Context, context_here, only_context
from ._schemas import to_plain

Handler = Callable[[Context], Any]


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


def run(
    handler: Handler,
    version: Version | None,
    cx: Context,
    complete: Callable[[Coroutine[Any, Any, Any]], Any],
) -> Any:
    """`complete` runs a coroutine to its end, if a function returns one."""

    def finish(result: Any) -> Any:
        return complete(result) if isinstance(result, CoroutineType) else result

    only_context[:] = [cx]
    try:
        if version and (old := _begin_migration(version, cx)) is not None:
            finish(version.migrate(cx, old))
            cx._operate({"op": "migration_end"})
        return finish(handler(cx))
    finally:
        only_context.clear()


async def arun(handler: Handler, version: Version | None, cx: Context) -> Any:
    """The same for an `async def` handler, on a loop that is running."""
    context_here.set(cx)
    if version and (old := _begin_migration(version, cx)) is not None:
        if isinstance(migrating := version.migrate(cx, old), CoroutineType):
            await migrating
        cx._operate({"op": "migration_end"})
    return await handler(cx)


def _begin_migration(version: Version, cx: Context) -> Any:
    return cx._operate({"op": "migration_begin", "version": version.number})


to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=to_plain).encode


def is_json(value: Any) -> bool:
    try:
        to_json(value).encode()
    except (TypeError, ValueError, RecursionError):
        return False
    return True
