"""Endpoints that are declared beside their functions, with no endpoint file."""

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, TypeVar, get_type_hints

from ._context import Context, Frame
from ._errors import InvalidInput
from ._schemas import Schema, parse, schema_of

Function = TypeVar("Function", bound=Callable[..., Any])


class Kind:
    """A set of endpoints.

    `agtp-host agent new NAME --kind KIND` makes an agent that serves them.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def on(
        self,
        method: str,
        path: str,
        *,
        scopes: Sequence[str] = (),
        errors: Sequence[str] = (),
        durable: bool = False,
        impact: Literal["irreversible", "reversible", "informational"] = "irreversible",
        **fields: Any,
    ) -> Callable[[Function], Function]:
        """Declares `def f(input: T, cx) -> U` as an endpoint that may write.

        Its schemas come from T and U, and its description from its docstring. `fields` are any
        others of an endpoint file, such as `approval`, `timeout_seconds` or part of `semantic`.
        """
        place = sys._getframe(1)
        while place.f_globals is globals() and place.f_back:
            place = place.f_back
        module = sys.modules[place.f_globals["__name__"]]
        line = place.f_lineno
        fields |= {
            "kind": self.name,
            "method": method,
            "path": path,
            "required_scopes": [scopes] if isinstance(scopes, str) else list(scopes),
            "errors": [errors] if isinstance(errors, str) else list(errors),
            "durable": durable,
            "semantic": {"impact": impact, **fields.get("semantic", {})},
        }

        def declare(function: Function) -> Function:
            declared.append(Declared(function, fields, module, line))
            return function

        return declare

    def reading(self, method: str, path: str, **options: Any) -> Callable[[Function], Function]:
        """Like `on`, for a function that writes nothing. Such functions run side by side."""
        return self.on(method, path, impact="informational", **options)


@dataclass
class Declared:
    function: Callable[..., Any]
    fields: Frame
    module: ModuleType
    line: int

    @property
    def reference(self) -> str:
        return "{kind} {method} {path}".format_map(self.fields)

    def declaration(self) -> Frame:
        """The fields of its endpoint file. Raises TypeError or NameError for a faulty signature."""
        function, fields = self.function, dict(self.fields)
        if fields["durable"] and not is_async(function):
            raise TypeError(
                f"{function.__name__} is durable, so it must be async; write `async def`"
            )
        input_type, output_type, _ = self._signature()
        first_paragraph = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
        from_name = function.__name__.replace("_", " ").strip().capitalize() + "."
        fields.setdefault("description", first_paragraph or from_name)
        if "input_schema" not in fields:
            fields["input_schema"] = _input_schema(input_type)
        if "output_schema" not in fields:
            fields["output_schema"] = schema_of(output_type, is_input=False)
        return fields

    def handler(self) -> Callable[[Context], Any]:
        """The function as one that takes only a context."""
        input_type, _, takes_context = self._signature()
        function = self.function

        def call(cx: Context) -> Any:
            arguments = [] if input_type is None else [_parse_input(input_type, cx.input)]
            return function(*arguments, *[cx] * takes_context)

        async def acall(cx: Context) -> Any:
            return await call(cx)

        return acall if is_async(function) else call

    def _signature(self) -> tuple[Any, Any, bool]:
        """The type of its input, or None; that of its output; and whether it takes the context."""
        hints = get_type_hints(self.function, include_extras=True)
        names = list(inspect.signature(self.function).parameters)
        are_context = [name == "cx" or hints.get(name) is Context for name in names]
        if (
            len(names) > 2
            or are_context[:-1] == [True]
            or (len(names) == 2 and names[1] in hints and not are_context[1])
        ):
            raise TypeError(
                f"{self.function.__name__} must take (input, cx), or one of those; "
                "put the input's fields in a dataclass"
            )
        takes_context = len(names) == 2 or are_context == [True]
        input_type = hints.get(names[0], dict) if len(names) > takes_context else None
        return input_type, hints.get("return", Any), takes_context


#: Every endpoint of the modules that have been imported.
declared: list[Declared] = []


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        inspect.unwrap(function)
    )


def _input_schema(input_type: Any) -> Schema:
    if input_type is None:
        return {"type": "object", "properties": {}}
    schema = schema_of(dict if input_type is Any else input_type, is_input=True)
    if schema.get("type") != "object":
        raise TypeError("the input must have named fields; wrap it in a dataclass or a TypedDict")
    return schema


def _parse_input(input_type: Any, value: Frame) -> Any:
    """The host has checked the schema. This runs the checks that only the type's own code knows."""
    try:
        return parse(input_type, value)
    except ValueError as error:
        found = error.errors() if hasattr(error, "errors") else [{"loc": (), "msg": str(error)}]
        faults = [("/".join(map(str, ("", *each["loc"]))), str(each["msg"])) for each in found]
        raise InvalidInput(faults) from error
