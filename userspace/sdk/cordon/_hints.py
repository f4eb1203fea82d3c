"""Type hints as JSON Schema, and JSON values as the types that were hinted."""

from __future__ import annotations

import collections.abc as abc
import dataclasses
import datetime
import enum
import inspect
import pathlib
import types
import typing
from typing import Any, Callable, NamedTuple

from . import _pydantic


class Shape(NamedTuple):
    schema: dict[str, Any]
    build: Callable[[Any], Any] = lambda value: value


class Scope(NamedTuple):
    """Where in a schema a hint stands."""

    within: tuple[type, ...]
    definitions: dict[str, Any]  # which references find at the schema's root
    is_result: bool = False

    def complete(self, schema: dict[str, Any]) -> dict[str, Any]:
        return {**schema, "$defs": self.definitions} if self.definitions else schema


def _moment(text: str) -> datetime.datetime:
    return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))  # Python reads Z from 3.11


_SIMPLE: dict[object, Shape] = {
    Any: Shape({}),
    object: Shape({}),
    inspect.Parameter.empty: Shape({}),
    type(None): Shape({"type": "null"}),
    None: Shape({"type": "null"}),
    bool: Shape({"type": "boolean"}),
    int: Shape({"type": "integer"}, int),
    float: Shape({"type": "number"}),
    str: Shape({"type": "string"}),
    pathlib.Path: Shape({"type": "string"}, pathlib.Path),
    datetime.date: Shape({"type": "string", "format": "date"}, datetime.date.fromisoformat),
    datetime.datetime: Shape({"type": "string", "format": "date-time"}, _moment),
}
_ARRAYS: dict[object, Callable[[Any], Any]] = {
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    **dict.fromkeys([abc.Sequence, abc.Iterable, abc.Collection], list),
}
_JSON_TYPES = {type(None): "null", bool: "boolean", int: "integer", float: "number", str: "string"}


def record(members: dict[str, Shape], required: list[str], others: Shape | None = None) -> Shape:
    """An object with these members, and with any others only if `others` gives their shape."""
    schema = {
        "type": "object",
        "properties": {name: member.schema for name, member in members.items()},
        "required": required,
        "additionalProperties": others.schema if others else False,
    }
    rest = others or _SIMPLE[Any]
    return Shape(schema, lambda value: {key: members.get(key, rest).build(one) for key, one in value.items()})


def _fits(schema: dict[str, Any], value: Any) -> bool:
    """Enough to pick a union's member, for a value that the broker has already checked against the union."""
    if "enum" in schema:
        return value in schema["enum"]
    if "anyOf" in schema:
        return any(_fits(choice, value) for choice in schema["anyOf"])
    if isinstance(value, dict) and "properties" in schema:
        known = schema["properties"]
        is_open = schema.get("additionalProperties") is not False
        return set(schema.get("required", ())) <= value.keys() and all(
            _fits(known[key], one) if key in known else is_open for key, one in value.items()
        )
    if isinstance(value, list) and schema.get("type") == "array":
        return all(_fits(schema.get("items", {}), one) for one in value)
    actual = _JSON_TYPES.get(type(value), "object" if isinstance(value, dict) else "array")
    return schema.get("type", actual) in (actual, "number" if actual == "integer" else actual)


def _union(choices: list[Shape]) -> Shape:
    def build(value: Any) -> Any:
        failure = None
        for choice in choices:
            if _fits(choice.schema, value):
                try:
                    return choice.build(value)
                except ValueError as error:  # such as a string that is no date
                    failure = failure or error
        if failure:
            raise failure
        return value

    return Shape({"anyOf": [choice.schema for choice in choices]}, build)


def _array(kind: object, hints: tuple[Any, ...], scope: Scope) -> Shape:
    if kind is tuple and hints and hints[-1] is not Ellipsis:
        places = [shape_of(hint, scope) for hint in hints]
        schema = {"type": "array", "prefixItems": [place.schema for place in places]}
        return Shape(
            {**schema, "minItems": len(places), "maxItems": len(places)},
            lambda value: tuple(place.build(one) for place, one in zip(places, value)),
        )
    item = shape_of(hints[0] if hints else Any, scope)
    return Shape({"type": "array", "items": item.schema}, lambda value: _ARRAYS[kind](map(item.build, value)))


def _class(kind: Any, scope: Scope) -> Shape:
    if kind in scope.within:
        raise TypeError(f"{kind.__name__} contains itself")
    inside = scope._replace(within=(*scope.within, kind))
    hints = typing.get_type_hints(kind)
    if not dataclasses.is_dataclass(kind):
        members = {name: shape_of(hint, inside) for name, hint in hints.items()}
        marked = typing.get_type_hints(kind, include_extras=True)
        optional = getattr(typing, "NotRequired", "")
        needed = [name for name in hints if name in kind.__required_keys__]
        return record(members, [name for name in needed if typing.get_origin(marked[name]) != optional])
    fields = [field for field in dataclasses.fields(kind) if field.init]
    plain = record(
        {field.name: shape_of(hints[field.name], inside) for field in fields},
        [field.name for field in fields if field.default is field.default_factory],  # both MISSING
    )
    return Shape(plain.schema, lambda value: kind(**plain.build(value)))


def shape_of(hint: Any, scope: Scope) -> Shape:
    """Raises TypeError for a type that has no JSON form."""
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if _pydantic.owns(hint):
        return Shape(*_pydantic.describe(hint, scope.definitions, scope.is_result))
    if kind is typing.Annotated:
        inner = shape_of(arguments[0], scope)
        notes = [{"description": note} if isinstance(note, str) else note for note in arguments[1:]]
        extra = {key: value for note in notes if isinstance(note, dict) for key, value in note.items()}
        return Shape({**inner.schema, **extra}, inner.build)
    if kind in _SIMPLE:
        return _SIMPLE[kind]
    if kind is typing.Literal:
        return Shape({"enum": list(arguments)})
    if kind in (typing.Union, getattr(types, "UnionType", typing.Union)):
        return _union([shape_of(argument, scope) for argument in arguments])
    if kind in _ARRAYS:
        return _array(kind, arguments, scope)
    if kind in (dict, abc.Mapping) and (not arguments or arguments[0] in (str, Any)):
        item = shape_of(arguments[1] if arguments else Any, scope)
        return Shape({"type": "object", "additionalProperties": item.schema}, record({}, [], item).build)
    if isinstance(kind, enum.EnumMeta):
        members: abc.Mapping[str, enum.Enum] = kind.__members__
        return Shape({"enum": [member.value for member in members.values()]}, kind)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"):
        return _class(kind, scope)
    raise TypeError(f"{hint!r} has no JSON form")


def plain_value(value: Any) -> Any:
    """For json.dumps: a tool's result in the types that JSON has."""
    if hasattr(value, "model_dump") and hasattr(value, "__pydantic_serializer__"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, (set, frozenset)):
        return list(value)
    for method in ("model_dump", "tolist", "isoformat", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a result of type {type(value).__name__} has no JSON form")
