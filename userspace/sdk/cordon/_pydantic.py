"""Hints that Pydantic 2 describes and checks. It is never imported here: a hint that needs it has done so."""

from __future__ import annotations

import json
import sys
import typing
from typing import Any, Callable


def is_field(value: object) -> bool:
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo) and hasattr(value, "is_required")


def owns(hint: Any) -> bool:
    if "pydantic" not in sys.modules:
        return False
    if typing.get_origin(hint) is typing.Annotated:
        notes = typing.get_args(hint)[1:]
        return any(
            is_field(note) or owns(note) or type(note).__module__ == "annotated_types" for note in notes
        )
    return hasattr(hint, "__get_pydantic_core_schema__") or hasattr(hint, "__pydantic_core_schema__")


def describe(
    hint: Any, definitions: dict[str, Any], is_result: bool
) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """The schema, and how to build the value. What the schema refers to is added to `definitions`."""
    pydantic = sys.modules["pydantic"]
    # Two hints may each have a class of the same name.
    suffix = f"_{len(definitions)}" if definitions else ""
    try:
        adapter = pydantic.TypeAdapter(hint)
        schema = adapter.json_schema(
            by_alias=not is_result,
            mode="serialization" if is_result else "validation",
            ref_template="#/$defs/{model}" + suffix,
        )
    except pydantic.PydanticUserError as error:
        raise TypeError(f"{hint!r} has no JSON form: {error.message}") from None
    definitions.update({name + suffix: one for name, one in schema.pop("$defs", {}).items()})
    # From JSON text, since a strict model takes a date or a tuple in no other way.
    return schema, lambda value: adapter.validate_json(json.dumps(value))
