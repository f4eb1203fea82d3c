"""Notebook mode: `display`, shown figures and the value of a final expression become `results`."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import re

from . import bundles, figures, imports, magics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import ModuleType
    from typing import Any

_VALUE = "__cordon_value__"
_MOST_COLUMNS = 1000
_SEMICOLON = re.compile(rb"[ \t]*;")

_class_files: dict[str, str] = {}


def display(*values: Any, raw: bool = False, **_: object) -> None:
    """Adds each value to the action's results. With `raw`, each is a MIME bundle already."""
    for value in values:
        if raw:
            bundles.publish({"text/plain": f"<{', '.join(value)}>", **value})
        elif figures.is_figure(value):
            figures.show(value)
        else:
            bundles.publish(bundles.bundle_of(value))


def _widen_frames(pandas: Any) -> None:
    pandas.set_option("display.max_columns", _MOST_COLUMNS, "display.expand_frame_repr", False)


def _take_over_display(module: Any) -> None:
    module.display = display


def _locate_classes(inspect: Any) -> None:
    """`inspect` looks for a class in its module's one file, and a session's module has many."""
    file_of = inspect.getfile

    @functools.wraps(file_of)
    def getfile(object: Any) -> Any:
        if isinstance(object, type) and object.__module__ == "__main__":
            return _class_files.get(object.__qualname__.partition(".")[0]) or file_of(object)
        return file_of(object)

    inspect.getfile = getfile


@functools.cache
def _install() -> None:
    vars(builtins).update(display=display)
    magics.install()
    figures.watch_pyplot()
    imports.when_imported(
        {
            "IPython.core.display_functions": _take_over_display,
            "inspect": _locate_classes,
            "pandas": _widen_frames,
        }
    )


def _is_silenced(statement: ast.stmt, source: bytes) -> bool:
    """Whether a semicolon follows it."""
    if b";" not in source or statement.end_lineno is None:
        return False
    line = magics.decode(source).split("\n")[statement.end_lineno - 1].encode()
    return _SEMICOLON.match(line, statement.end_col_offset or 0) is not None


def parse(source: bytes, filename: str) -> ast.Module:
    """The cell's tree, changed to keep the value of a final expression."""
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | ast.PyCF_ONLY_AST
    tree: ast.Module = compile(source, filename, "exec", flags, dont_inherit=True)
    for statement in tree.body:
        if isinstance(statement, (ast.ClassDef, ast.FunctionDef)):
            _class_files[statement.name] = filename
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not _is_silenced(last, source):
        target = ast.copy_location(ast.Name(_VALUE, ast.Store()), last)
        tree.body[-1] = ast.copy_location(ast.Assign([target], last.value), last)
    return tree


@contextlib.contextmanager
def showing_results(module: ModuleType) -> Iterator[None]:
    """Around the code that `parse` gave. An interrupted cell draws nothing more, so that it stops in time."""
    _install()
    figures.begin_cell()
    try:
        try:
            yield
        except (Exception, SystemExit):
            figures.show_remaining()
            raise
        value = vars(module).pop(_VALUE, None)
        figures.show_remaining(but=value)
        if value is not None:
            vars(builtins)["_"] = value
            display(value)
    finally:
        figures.end_cell()
