"""Runs an agent's code in a fresh KVM guest, with your functions as its tools."""

from ._options import RunOptions, SessionOptions
from ._results import (
    ApprovalRequest,
    CallReference,
    CordonError,
    File,
    Label,
    Result,
    SessionState,
    ToolCall,
    ToolDescription,
    Violation,
)
from ._sandbox import AsyncSandbox, Sandbox, run, run_async
from ._session import AsyncSession, Session
from ._tools import Tool, tool

__all__ = [
    "ApprovalRequest",
    "AsyncSandbox",
    "AsyncSession",
    "CallReference",
    "CordonError",
    "File",
    "Label",
    "Result",
    "RunOptions",
    "Sandbox",
    "Session",
    "SessionOptions",
    "SessionState",
    "Tool",
    "ToolCall",
    "ToolDescription",
    "Violation",
    "run",
    "run_async",
    "tool",
]
