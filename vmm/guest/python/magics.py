"""IPython's `!command` and `%magic` lines, which models write from habit. Each works or gives advice."""

from __future__ import annotations

import builtins
import importlib.util
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The built-ins that such lines become. The first starts programs, which the screen has to know.
COMMAND = "__cordon_command__"
MAGIC = "__cordon_magic__"

_MAY_HOLD_ONE = re.compile(rb"(?:^|[\r=]|\xef\xbb\xbf)[ \t]*[!%]", re.MULTILINE)
_CELL = r"(\s*)%%(\w+)(.*)\n?([\s\S]*)"
_LINE = r"([ \t]*)([\w.]+[ \t]*=[ \t]*)?(!|%(?=[A-Za-z]))((?:\\\n|.)*)"
# As much of Python's syntax as it takes to find where a statement starts.
_TOKEN = (
    r"""(?s)#[^\n]*|('''|\"\"\")(?:\\.|.)*?(?:\1|\Z)|(['"])(?:\\.|[^\n])*?(?:\2|(?=\n)|\Z)|\\\n|[][(){}\n]"""
)
_VARIABLE = r"\$\{\w+\}|\{(([A-Za-z_]\w*)[^{}]*)\}|\$([A-Za-z_]\w*)(?=(?:[^']*'[^']*')*[^']*$)"

_SHELLS = ("bash", "sh")
_WITHOUT_EFFECT = ("matplotlib", "config", "load_ext", "reload_ext", "autoreload")
_INSTEAD = {
    "time": "time.perf_counter()",
    "timeit": "timeit.timeit(...)",
    "env": "os.environ",
    "ls": "os.listdir()",
    "run": "runpy.run_path(...)",
    "writefile": "pathlib.Path(...).write_text(...)",
    "capture": "contextlib.redirect_stdout(...)",
    "conda": "%pip",
}


class UsageError(Exception):
    __module__ = "builtins"


def decode(source: bytes) -> str:
    return importlib.util.decode_source(source)


def _call_for(mark: str, rest: str, is_assigned: bool) -> str:
    name, arguments = re.findall(r"(\S*)\s*(.*)", rest.replace("\\\n", " ").strip())[0]
    if name in ("pip", "pip3") and not is_assigned:
        return f"{COMMAND}('pip', {arguments!a})"
    if mark == "%":
        return f"{MAGIC}({name!a}, {arguments!a})"
    return f"{COMMAND}({'lines' if is_assigned else 'shell'!r}, {f'{name} {arguments}'!a})"


def _translate_lines(text: str) -> str:
    line, token = re.compile(_LINE), re.compile(_TOKEN)
    parts, copied, position, depth, at_start = [], 0, 0, 0, True
    while True:
        if at_start and (found := line.match(text, position)):
            indent, assignment, mark, rest = found.groups("")
            call = _call_for(mark, rest, bool(assignment))
            parts += [text[copied:position], indent, assignment, call, "\n" * rest.count("\n")]
            copied = position = found.end()
        if not (found := token.search(text, position)):
            return "".join([*parts, text[copied:]])
        position = found.end()
        depth += (found[0] in "([{") - (found[0] in ")]}")
        at_start = found[0] == "\n" and depth <= 0


def translate(source: bytes) -> bytes:
    """Python with the same line numbers. Valid code is left alone: no statement starts with these marks."""
    if not _MAY_HOLD_ONE.search(source):
        return source
    try:
        text = decode(source)
    except (SyntaxError, UnicodeError):  # the compiler says it better
        return source
    if cell := re.fullmatch(_CELL, text):
        space, name, arguments, body = cell.groups()
        call = (
            f"{COMMAND}({name!a}, {body!a})" if name in _SHELLS else f"{MAGIC}({'%' + name!a}, {arguments!a})"
        )
        return ("\n" * space.count("\n") + call).encode()
    translated = _translate_lines(text)
    if translated == text:
        return source
    import tokenize

    return translated.encode(tokenize.detect_encoding(iter(source.splitlines(True)).__next__)[0])


def _expand(command: str, variables: dict[str, Any]) -> str:
    """Fills in `{expression}` and `$name` where they name a variable, and leaves the rest to the shell."""

    def value(found: re.Match[str]) -> str:
        if (found[2] or found[3]) not in variables:
            return found[0]
        return str(eval(found[1] or found[3], variables))

    return re.sub(_VARIABLE, value, command)


def _start(argv: list[str], **options: Any) -> Any:
    import subprocess

    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, check=False, **options)
    except PermissionError:
        raise PermissionError(
            f"the policy does not let this action run {argv[0]}. Do it in Python, with os, pathlib or "
            "shutil; or ask the user to list the programs under [exec] allow."
        ) from None


def _pip(arguments: str) -> None:
    """Installs into the private home folder, since the interpreter's own folders are read-only."""
    import shlex
    import site

    folder = site.getusersitepackages()
    place = {"PIP_USER": "1"} if site.ENABLE_USER_SITE else {"PIP_TARGET": folder}
    settings = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_RETRIES": "1"}
    words = shlex.split(arguments, comments=True)
    environment = {**settings, **(place if "install" in words else {}), **os.environ}
    if _start([sys.executable, "-m", "pip", *words], env=environment).returncode:
        raise UsageError(
            "pip failed. It can download only if the policy allows the package index under [network]. "
            "Otherwise use the packages that are installed, or ask the user to add this one."
        )
    if os.path.isdir(folder) and folder not in sys.path:
        sys.path.insert(1, folder)
        site.addsitedir(folder)
    importlib.invalidate_caches()


def _command(kind: str, text: str) -> list[str] | None:
    if kind in _SHELLS:
        if status := _start([f"/bin/{kind}", "-c", text]).returncode:
            raise SystemExit(status)
        return None
    caller = sys._getframe(1)
    text = _expand(text, {**caller.f_globals, **caller.f_locals})
    shell = ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", text]
    if kind == "lines":
        import subprocess

        done = _start(shell, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        return list(done.stdout.splitlines())
    if kind == "pip":
        _pip(text)
    else:
        caller.f_globals["_exit_code"] = _start(shell).returncode
    return None


_MAGICS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(_WITHOUT_EFFECT, lambda _: None),
    "cd": lambda folder: os.chdir(os.path.expanduser(folder.strip("'\"") or "~")),
    "pwd": lambda _: os.getcwd(),
}


def _magic(name: str, arguments: str) -> object:
    if name not in _MAGICS:
        instead = _INSTEAD.get(name.lstrip("%"), "plain Python")
        raise UsageError(f"%{name} is not supported here; use {instead}")
    caller = sys._getframe(1)
    return _MAGICS[name](_expand(arguments, {**caller.f_globals, **caller.f_locals}))


def install() -> None:
    vars(builtins).update({COMMAND: _command, MAGIC: _magic})
