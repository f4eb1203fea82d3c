"""The syntax screen. It is a courtesy to the user, not a boundary: the policy binds whatever passes."""

from __future__ import annotations

import ast
import gc
import json
import sys
import warnings

from . import magics, tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_REASONS = {
    "import": {
        "os": "file system and process operations",
        "sys": "interpreter internals",
        "subprocess": "running other programs",
        "shutil": "copying, moving and deleting files",
        **dict.fromkeys(["socket", "requests", "httpx", "urllib", "ftplib"], "network access"),
        **dict.fromkeys(["pickle", "shelve", "marshal"], "loading data that can run code"),
        "ctypes": "native code and raw memory",
        "multiprocessing": "starting processes",
        "threading": "starting threads",
        "importlib": "importing by a computed name",
        "builtins": "indirect access to builtins",
    },
    "builtin": {
        **dict.fromkeys(["eval", "exec", "compile"], "arbitrary code execution"),
        "open": "file access",
        "__import__": "importing by a computed name",
        **dict.fromkeys(["getattr", "setattr", "delattr"], "attribute access by a computed name"),
        **dict.fromkeys(["globals", "locals", "vars"], "access to whole namespaces"),
        "breakpoint": "interactive debugger",
        "input": "waiting for the user",
    },
    "method": {
        **dict.fromkeys(["write_text", "write_bytes", "touch"], "writing files"),
        "mkdir": "making folders",
        **dict.fromkeys(["rmdir", "unlink", "rmtree"], "deleting files or folders"),
        **dict.fromkeys(["rename", "replace"], "moving files"),
        **dict.fromkeys(["symlink_to", "hardlink_to", "link_to"], "making links"),
        **dict.fromkeys(["chmod", "lchmod"], "changing permissions"),
    },
}
_LINES_PER_NAME = 10


def _uses(tree: ast.AST) -> Iterator[tuple[int, int, str, str]]:
    """Every name that a list could hold, as (line, column, category, name)."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id == magics.COMMAND:
            yield node.lineno, node.col_offset, "import", "subprocess"
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.lineno, node.col_offset, "builtin", node.id
        elif isinstance(node, ast.Attribute):
            yield node.end_lineno or node.lineno, node.end_col_offset or 0, "method", node.attr
        elif isinstance(node, ast.Import):
            for index, alias in enumerate(node.names):
                yield node.lineno, node.col_offset + index, "import", alias.name.partition(".")[0]
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.lineno, node.col_offset, "import", node.module.partition(".")[0]


def _parse(source: bytes, filename: str) -> ast.AST:
    # The parser imports codecs and unicodedata on demand, and the action's folder must not supply them.
    own_folder = sys.path.pop(0)
    try:
        with warnings.catch_warnings():  # the compiler gives them again if the code runs
            warnings.simplefilter("ignore")
            return ast.parse(source, filename)
    finally:
        sys.path.insert(0, own_folder)


def _findings(source: bytes, filename: str, lists: dict[str, Any]) -> list[tuple[str, str, str, int]]:
    """(category, name, reason, line), by category and then by first use."""
    try:
        tree = _parse(source, filename)
    except SyntaxError as error:
        return [("syntax", error.msg, f"line {error.lineno or 1}", error.lineno or 1)]
    except (ValueError, RecursionError, MemoryError) as error:
        return [("syntax", str(error) or "the code is nested too deeply", "cannot be parsed", 0)]
    listed = {}
    for category, defaults in _REASONS.items():
        setting = lists[category + "s"]
        listed[category] = {*setting["names"], *(defaults if setting["defaults"] else ())}
    lines: dict[str, dict[str, list[int]]] = {category: {} for category in _REASONS}
    for line, _, category, name in sorted(use for use in _uses(tree) if use[3] in listed[use[2]]):
        seen = lines[category].setdefault(name, [])
        if len(seen) < _LINES_PER_NAME and line not in seen:
            seen.append(line)
    return [
        (category, name, _REASONS[category].get(name, "listed in the policy"), line)
        for category, names in lines.items()
        for name, seen in names.items()
        for line in seen
    ]


def check(source: bytes, filename: str, settings: str) -> bool:
    """Reports the findings and returns whether the code may run.

    `settings` is JSON that gives each category's further `names`, and whether its `defaults` apply. The
    report is sent even when empty: the broker takes only the first, so the code cannot add its own.
    """
    gc.disable()  # it would walk the growing tree again and again
    findings = _findings(source, filename, json.loads(settings))
    gc.enable()
    return bool(tools.request(b"screen\n" + json.dumps(findings).encode()))
