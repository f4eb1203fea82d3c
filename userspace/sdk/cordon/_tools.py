"""Functions as tools."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import typing
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Callable, Generic, TypeVar, overload

from . import _pydantic
from ._hints import Scope, Shape, record, shape_of

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _parameters(function: Callable[..., Any], hints: dict[str, Any]) -> Shape:
    members, required, others = {}, [], None
    scope, defaults = Scope((), {}), {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self":  # of a method that is decorated in its class
            continue
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            raise TypeError(f"{name} cannot be passed by keyword")
        hint = hints.get(name, Any)
        is_field = _pydantic.is_field(parameter.default)
        shape = shape_of(typing.Annotated[hint, parameter.default] if is_field else hint, scope)
        if parameter.kind is parameter.VAR_KEYWORD:
            others = shape
            continue
        if parameter.default is parameter.empty or (is_field and parameter.default.is_required()):
            required.append(name)
        elif is_field:
            defaults[name] = functools.partial(parameter.default.get_default, call_default_factory=True)
        elif type(parameter.default) in (bool, int, type(None)):  # a default string may be a credential
            shape = Shape({**shape.schema, "default": parameter.default}, shape.build)
        members[name] = shape
    given = record(members, required, others)
    return Shape(
        scope.complete(given.schema),
        lambda value: (
            {name: make() for name, make in defaults.items() if name not in value} | given.build(value)
        ),
    )


class Tool(Generic[_Function]):
    """A function that actions may call. It can still be called directly."""

    def __init__(
        self,
        function: _Function,
        *,
        name: str | None = None,
        description: str | None = None,
        input_schema: dict[str, Any] | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name: str = name or function.__name__
        self.description = description if description is not None else inspect.getdoc(function) or ""
        self.output_schema: dict[str, Any] = {}
        if input_schema is not None:
            self._shape = Shape(input_schema)
            return
        try:
            hints = typing.get_type_hints(function, include_extras=True)
            self._shape = _parameters(function, hints)
        except (TypeError, NameError) as error:
            raise TypeError(f"cannot describe the tool {self.name}: {error}; give input_schema") from None
        with contextlib.suppress(TypeError):
            scope = Scope((), {}, is_result=True)
            self.output_schema = scope.complete(shape_of(hints.get("return", Any), scope).schema)

    @property
    def input_schema(self) -> dict[str, Any]:
        return self._shape.schema

    def invoke(self, arguments: dict[str, Any]) -> Any:
        """Calls the function with JSON arguments, turned into the hinted types."""
        return self.function(**self._shape.build(arguments))

    if TYPE_CHECKING:
        __call__: _Function
    else:

        def __call__(self, /, *arguments, **keywords):
            return self.function(*arguments, **keywords)

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            bound = copy.copy(self)
            bound.function = self.function.__get__(instance)
            return bound


@overload
def tool(function: _Function, /) -> Tool[_Function]: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, input_schema: dict[str, Any] | None = None
) -> Callable[[_Function], Tool[_Function]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Makes a function a tool, described by its name, docstring and type hints."""
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)


def tools_by_name(functions: Iterable[Callable[..., Any]]) -> dict[str, Tool[Any]]:
    tools: dict[str, Tool[Any]] = {}
    for function in functions:
        tool = function if isinstance(function, Tool) else Tool(function)
        if tools.setdefault(tool.name, tool) is not tool:
            raise ValueError(f"two tools are named {tool.name}")
    return tools
