"""Runs an agent's Python in a fresh KVM guest, with your functions as its tools."""

from ._exchange import RunOptions
from ._results import ApprovalRequest, CallReference, CordonError, File, Result, ToolCall, Violation
from ._sandbox import AsyncSandbox, Sandbox, run, run_async
from ._tools import Tool, tool

__all__ = [
    "ApprovalRequest",
    "AsyncSandbox",
    "CallReference",
    "CordonError",
    "File",
    "Result",
    "RunOptions",
    "Sandbox",
    "Tool",
    "ToolCall",
    "Violation",
    "run",
    "run_async",
    "tool",
]
