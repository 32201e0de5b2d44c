"""JSON Schemas from type annotations, and values of those types from JSON."""

import dataclasses
import types
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from enum import Enum
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints
from uuid import UUID

Schema = dict[str, Any]

PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
#: Types that are text in JSON: their format, and how to read them. Python 3.10 reads no `Z`.
TEXTS: dict[Any, tuple[str, Callable[[str], Any]]] = {
    datetime: ("date-time", lambda text: datetime.fromisoformat(text.replace("Z", "+00:00"))),
    date: ("date", date.fromisoformat),
    time: ("time", time.fromisoformat),
    UUID: ("uuid", UUID),
    Decimal: ("decimal", Decimal),
}
#: The attributes of pydantic's and annotated-types' constraints, as JSON Schema's keywords.
CONSTRAINTS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "min_length": "minLength",
    "max_length": "maxLength",
    "pattern": "pattern",
    "description": "description",
}


def schema_of(annotation: Any, *, is_input: bool) -> Schema:
    """Raises TypeError for a type that JSON cannot carry. An input refuses unknown fields."""
    maker = _SchemaMaker(is_input)
    schema = maker.make(annotation)
    if "$ref" in schema:
        schema = maker.definitions[schema["$ref"].rpartition("/")[2]]
    return {**schema, "$defs": maker.definitions} if maker.definitions else schema


def parse(annotation: Any, value: Any) -> Any:
    """The value as that type. Raises ValueError if it does not fit."""
    origin, arguments = _take_apart(annotation)
    if origin is Any:
        return value
    if origin is Annotated:
        return parse(arguments[0], value)
    if origin is Union:
        return _parse_any_of(arguments, value)
    if _is_pydantic(origin):
        import json

        return origin.model_validate_json(json.dumps(value))
    if isinstance(origin, type) and issubclass(origin, Enum):
        return origin(value)
    if origin in TEXTS and isinstance(value, str):
        try:
            return TEXTS[origin][1](value)
        except InvalidOperation as error:
            raise ValueError(f"{value!r:.80} is not a number") from error
    if origin in (int, float) and type(value) in (int, float) and origin(value) == value:
        return origin(value)
    if type(value) is origin in PLAIN or (origin is Literal and value in arguments):
        return value
    if origin in (list, tuple) and isinstance(value, list):
        items = _fixed_items(origin, arguments) or [(*arguments, Any)[0]] * len(value)
        return origin(parse(*pair) for pair in zip(items, value, strict=True))
    if origin is dict and isinstance(value, dict):
        key_type, item_type = arguments or (str, Any)
        return {parse(key_type, key): parse(item_type, item) for key, item in value.items()}
    if _is_record(origin) and isinstance(value, dict):
        fields, required = _fields_of(origin)
        if required <= value.keys() <= fields.keys():
            return origin(**{name: parse(fields[name], item) for name, item in value.items()})
    raise ValueError(f"a {type(value).__name__} does not fit {_name_of(annotation)}")


def to_plain(value: Any) -> Any:
    """What stands for a value in JSON, for `json.dumps(default=…)`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if _is_pydantic(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON; convert it first")


class _SchemaMaker:
    def __init__(self, is_input: bool) -> None:
        self.definitions: dict[str, Schema] = {}
        self._is_input = is_input
        self._under_way: list[type] = []

    def make(self, annotation: Any) -> Schema:
        origin, arguments = _take_apart(annotation)
        if origin is Any:
            return {}
        if origin in PLAIN:
            return {"type": PLAIN[origin]}
        if origin in TEXTS:
            return {"type": "string", "format": TEXTS[origin][0]}
        if origin is Annotated:
            return _constrained(self.make(arguments[0]), arguments[1:])
        if origin is Union:
            return {"anyOf": [self.make(each) for each in arguments]}
        if origin is Literal:
            return _one_of(arguments)
        if isinstance(origin, type) and issubclass(origin, Enum):
            return _one_of([member.value for member in origin])
        if items := _fixed_items(origin, arguments):
            length = {"minItems": len(items), "maxItems": len(items)}
            return {"type": "array", "prefixItems": [self.make(each) for each in items], **length}
        if origin in (list, tuple):
            return {"type": "array", "items": self.make((*arguments, Any)[0])}
        if origin is dict and self.make((*arguments, str)[0]).get("type") == "string":
            values = self.make(arguments[1]) if arguments else {}
            return {"type": "object", "additionalProperties": values or True}
        if _is_pydantic(origin):
            mode = "validation" if self._is_input else "serialization"
            schema: Schema = origin.model_json_schema(mode=mode)
            for name, definition in schema.pop("$defs", {}).items():
                self._define(name, self._closed(definition))
            return self._closed(schema)
        if _is_record(origin):
            return self._record(origin)
        raise TypeError(
            f"{_name_of(annotation)} has no JSON Schema; use a dataclass, a TypedDict, a pydantic "
            "model, an Enum, a list, a dict with text keys, or a plain value"
        )

    def _record(self, record: type) -> Schema:
        name = record.__name__
        if record in self._under_way:
            self.definitions.setdefault(name, {})
            return {"$ref": f"#/$defs/{name}"}
        self._under_way.append(record)
        fields, required = _fields_of(record, with_computed=not self._is_input)
        properties = {field: self.make(annotation) for field, annotation in fields.items()}
        self._under_way.pop()
        schema: Schema = {"type": "object", "properties": properties, "required": sorted(required)}
        if self._is_input:
            schema["additionalProperties"] = False
        if name in self.definitions and f"'#/$defs/{name}'" in str(schema):
            self._define(name, schema)
        return schema

    def _closed(self, model: Schema) -> Schema:
        """An input refuses unknown fields at any depth, unless its model has `extra="allow"`."""
        is_record = self._is_input and "properties" in model
        return {"additionalProperties": False, **model} if is_record else model

    def _define(self, name: str, schema: Schema) -> None:
        if self.definitions.get(name) not in (None, {}, schema):
            raise TypeError(f"two types are named {name}; rename one")
        self.definitions[name] = schema


def _take_apart(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Its origin and its arguments, with one spelling for each kind of type."""
    while hasattr(annotation, "__supertype__") or type(annotation).__name__ == "TypeAliasType":
        annotation = getattr(annotation, "__supertype__", None) or annotation.__value__
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
        return _take_apart(arguments[0])
    same = {None: type(None), object: Any, types.UnionType: Union, Sequence: list, Mapping: dict}
    return same.get(origin, origin), arguments


def _fixed_items(origin: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return arguments if origin is tuple and ... not in arguments else ()


def _is_pydantic(origin: Any) -> bool:
    return isinstance(origin, type) and hasattr(origin, "model_json_schema")


def _is_record(origin: Any) -> bool:
    is_typed_dict = hasattr(origin, "__required_keys__")
    return isinstance(origin, type) and (is_typed_dict or dataclasses.is_dataclass(origin))


_known_fields: dict[tuple[type, bool], tuple[dict[str, Any], set[str]]] = {}


def _fields_of(record: Any, with_computed: bool = False) -> tuple[dict[str, Any], set[str]]:
    """Each field's annotation, and the names of those that have no default."""
    if (record, with_computed) not in _known_fields:
        hints = get_type_hints(record, include_extras=True)
        if dataclasses.is_dataclass(record):
            fields = [each for each in dataclasses.fields(record) if each.init or with_computed]
            hints = {each.name: hints[each.name] for each in fields}
            missing = dataclasses.MISSING
            required = {
                each.name for each in fields if each.default is each.default_factory is missing
            }
        else:
            # `__required_keys__` overlooks these two marks where annotations are text.
            marks = {name: getattr(get_origin(hint), "_name", None) for name, hint in hints.items()}
            required = {name for name in record.__required_keys__ if marks[name] != "NotRequired"}
            required |= {name for name in hints if marks[name] == "Required"}
        _known_fields[record, with_computed] = hints, required
    return _known_fields[record, with_computed]


def _one_of(values: Sequence[Any]) -> Schema:
    kinds = {PLAIN.get(type(value)) for value in values}
    return {"enum": list(values), **({"type": kinds.pop()} if len(kinds) == 1 else {})}


def _constrained(schema: Schema, notes: Sequence[Any]) -> Schema:
    """A text in `Annotated` is a description, and a dict is more of the schema."""
    for note in notes:
        if isinstance(note, str | dict):
            schema = {**schema, **({"description": note} if isinstance(note, str) else note)}
            continue
        for attribute, keyword in CONSTRAINTS.items():
            if isinstance(value := getattr(note, attribute, None), int | float | str):
                is_array = schema.get("type") == "array"
                schema = {
                    **schema,
                    keyword.replace("Length", "Items") if is_array else keyword: value,
                }
        schema = _constrained(schema, getattr(note, "metadata", ()))
    return schema


def _parse_any_of(annotations: Sequence[Any], value: Any) -> Any:
    if type(value) in PLAIN and type(value) in annotations:
        return value
    errors = []
    for annotation in annotations:
        try:
            return parse(annotation, value)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _name_of(annotation: Any) -> str:
    return annotation.__name__ if type(annotation) is type else str(annotation)
