"""The options of a request, and the parameters that they become."""

from __future__ import annotations

import base64
import os
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Callable, TypedDict, Union

from ._controller import Path
from ._results import ApprovalRequest, Label

Approve = Callable[[ApprovalRequest], Union[bool, Awaitable[bool]]]


class SessionOptions(TypedDict, total=False):
    """What a session's actions have in common."""

    tools: Iterable[Callable[..., Any]]
    """Offered beside the sandbox's own."""
    approve: Approve
    """Decides the calls that the policy marks `ask`, in place of the sandbox's. Only True approves."""
    timeout: float
    input: Path
    output: Path
    workspace: Path
    """Writable under its own path. The action starts there."""
    env: Mapping[str, str]
    profile: str
    agent: str
    conversation_id: str
    """Actions with the same id share their labels, whichever controller runs them."""
    labels: Iterable[str | Label]
    """To hold from the start: names, or the `label_sources` of another sandbox's result."""


class RunOptions(SessionOptions, total=False):
    cwd: Path
    """Where to start, as the action sees it."""
    stdin: str | bytes
    tty: bool
    """The standard streams are a terminal, at which `stdin` is typed."""
    language: str
    notebook: bool
    """Fills `results`. By default it is on in a session."""
    narrate: bool
    """Fills `narration`."""
    session: str
    tool_call_id: str
    traceparent: str
    on_stdout: Callable[[str], object]
    """Gets the output as it is printed, on the caller's thread or loop. The result still has all of it."""
    on_stderr: Callable[[str], object]


def check_options(options: Mapping[str, object], kind: type, function: str) -> None:
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")


def as_params(options: Mapping[str, Any]) -> dict[str, Any]:
    params = {name: value for name, value in options.items() if value is not None}
    for folder in params.keys() & {"input", "output", "workspace"}:
        params[folder] = os.path.abspath(params[folder])
    if "cwd" in params:
        params["cwd"] = os.fspath(params["cwd"])
    if "labels" in params:
        labels = params["labels"]
        params["labels"] = [labels] if isinstance(labels, (str, Label)) else list(labels)
    if isinstance(params.get("stdin"), (bytes, bytearray, memoryview)):
        params["stdin"] = {"base64": base64.b64encode(params["stdin"]).decode()}
    if "env" in params:
        params["env"] = dict(params["env"])
    return params
