"""What the controller reports, as typed values."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any, Literal


class CordonError(Exception):
    """The action did not run, or the controller was lost. A failing program gives a Result instead."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class CallReference:
    seq: int
    tool: str


@dataclass(frozen=True)
class ToolCall:
    seq: int
    tool: str
    status: str


@dataclass(frozen=True)
class Label:
    """A label, and what gave it."""

    name: str
    kind: str
    target: str
    tool_call_id: str
    action_id: str


@dataclass(frozen=True)
class Violation:
    kind: str
    operation: str
    target: str
    rule: str
    enforcer: str
    count: int
    line: int | None
    after_call: CallReference | None
    reason: str
    trial: bool
    labels: list[Label]
    """Those that made the rule bind, if it is a restriction."""
    action_id: str | None = None
    """With `tool_call_id`, set only if the violation is by background work of a session's earlier action."""
    tool_call_id: str | None = None


@dataclass(frozen=True)
class File:
    path: str
    size: int
    media_type: str
    content: bytes | None = field(repr=False)
    """None if the file is in the `output` folder on the host, or is past the output limit."""


@dataclass(frozen=True)
class ApprovalRequest:
    tool: str
    arguments: dict[str, Any]
    rule: str
    line: int | None
    action_id: str
    reason: str = ""
    """The labels and arguments that made a restriction ask."""


@dataclass(frozen=True)
class SessionState:
    name: str
    id: str
    new: bool
    """This action started the session, so nothing is left of any earlier one."""
    ended: str | None = None
    """Why the session ended during this action, if it did."""
    previous_ended: str | None = None
    """With `new`, why the last session of this name ended, if the controller remembers."""
    background_output: tuple[str, ...] = ()
    """New files in the session, with what earlier actions print in the background."""


@dataclass(frozen=True)
class ToolDescription:
    """The tool that runs code, as a model's API takes it."""

    name: str
    description: str
    input_schema: dict[str, Any]


@dataclass(frozen=True)
class Result:
    action_id: str
    tool_call_id: str | None
    status: Literal["ok", "error", "timeout", "memory", "blocked", "cancelled"]
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool
    duration_ms: float
    enforcers: list[str]
    labels: list[str]
    violations: list[Violation]
    tool_calls: list[ToolCall]
    files: list[File]
    raw: dict[str, Any] = field(repr=False)
    """The controller's JSON, which has further fields."""
    results: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """In notebook mode, a MIME bundle for each thing displayed, and last for a final expression's value."""
    session: SessionState | None = None
    reason: str | None = None
    """Why Cordon ended the action, if it did."""
    label_sources: list[Label] = field(default_factory=list, repr=False)
    narration: str | None = field(default=None, repr=False)
    """With `narrate=True`, the result in words for a model."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def text(self) -> str | None:
        """The plain text of the last of `results`."""
        return self.results[-1]["text/plain"] if self.results else None


def _labels(raw: list[dict[str, str]]) -> list[Label]:
    return [Label(*(one[key] for key in Label.__annotations__)) for one in raw]


def _violation(raw: dict[str, Any]) -> Violation:
    call = raw.get("after_call")
    return Violation(
        kind=raw["kind"],
        operation=raw["operation"],
        target=raw["target"],
        rule=raw["rule"],
        enforcer=raw["enforcer"],
        count=raw["count"],
        line=raw.get("line"),
        after_call=CallReference(call["seq"], call["tool"]) if call else None,
        reason=raw.get("reason", ""),
        trial=raw.get("trial", False),
        labels=_labels(raw.get("labels", [])),
        action_id=raw.get("action_id"),
        tool_call_id=raw.get("tool_call_id") or None,
    )


def _file(raw: dict[str, Any]) -> File:
    content = base64.b64decode(raw["content"]) if "content" in raw else None
    return File(raw["path"], raw["size"], raw["media_type"], content)


def read_result(raw: dict[str, Any]) -> Result:
    session = raw.get("session")
    return Result(
        action_id=raw["action_id"],
        tool_call_id=raw.get("tool_call_id") or None,
        status=raw["status"],
        exit_code=raw["exit_code"],
        stdout=raw["stdout"],
        stderr=raw["stderr"],
        truncated=raw["truncated"],
        duration_ms=raw["duration_ms"],
        enforcers=raw["enforcers"],
        labels=raw["labels"],
        violations=[_violation(one) for one in raw["violations"]],
        tool_calls=[ToolCall(one["seq"], one["tool"], one["status"]) for one in raw["tool_calls"]],
        files=[_file(one) for one in raw["files"]],
        raw=raw,
        results=raw.get("results", []),
        session=SessionState(
            session["name"],
            session["id"],
            session["new"],
            session.get("ended"),
            session.get("previous_ended"),
            tuple(session.get("background_output", ())),
        )
        if session
        else None,
        reason=raw.get("reason"),
        label_sources=_labels(raw.get("label_sources", [])),
        narration=raw.get("narration"),
    )
