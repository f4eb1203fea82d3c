"""The sync and async sandboxes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Callable

from ._client import Client
from ._controller import Connections, Path
from ._https import Remote
from ._options import Approve, RunOptions, SessionOptions
from ._results import Result, ToolDescription
from ._session import AsyncSession, Session
from ._tools import tools_by_name
from ._waiting import in_thread

if TYPE_CHECKING:
    import ssl

    from typing_extensions import Unpack


def _flags(flag: str, paths: Path | Iterable[Path] | None) -> list[str]:
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths or ()
    return [f"{flag}={os.path.abspath(path)}" for path in listed]


class _Sandbox:
    def __init__(
        self,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        approve: Approve | None = None,
        policy: Path | Iterable[Path] = (),
        ceiling: Path | Iterable[Path] = (),
        audit_log: Path | None = None,
        socket: Path | None = None,
        binary: Path | None = None,
        url: str | None = None,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Uses the controller at `socket` or `url`, or else starts a private one with these policy files."""
        arguments = (
            _flags("--policy", policy) + _flags("--ceiling", ceiling) + _flags("--audit-log", audit_log)
        )
        if arguments and (socket or url is not None):
            given = "socket" if socket else "url"
            raise ValueError(
                f"a running controller has its own policy, ceiling and audit log; drop `{given}` or those"
            )
        if url is None and (token or tls):
            raise ValueError("`token` and `tls` need `url`")
        if url is not None and socket:
            raise ValueError("`socket` does not go with `url`")
        way: Connections | Remote = (
            Connections(socket, binary, arguments) if url is None else Remote(url, token, tls)
        )
        self._client = Client(way, tools_by_name(tools), approve)


class Sandbox(_Sandbox):
    """Runs actions, from any number of threads. Tools and the approver run on other threads."""

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs `code` in a fresh guest. KeyboardInterrupt cancels it. Raises CordonError if it cannot run."""
        return self._client.act("run", code, options)

    def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        """Runs a program, which is an absolute path or a name in the guest's PATH. Otherwise like `run`."""
        return self._client.act("exec", argv, options)

    def describe_tool(self, **options: Unpack[RunOptions]) -> ToolDescription:
        """What to tell a model about `run` with these options: the language, the policy and the tools."""
        return self._client.describe_tool(options)

    def session(self, name: str | None = None, **options: Unpack[SessionOptions]) -> Session:
        """One guest for many actions. It starts with the first; with a name, it may be running already."""
        return Session(self._client, name, options)


class AsyncSandbox(_Sandbox):
    """Runs actions under asyncio. Async tools run on the caller's loop, and plain ones on other threads."""

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await in_thread(self._client.close)

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        """Runs `code` in a fresh guest. Cancelling the task cancels it. Otherwise like Sandbox.run."""
        return await self._client.act_async("run", code, options)

    async def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        """Like Sandbox.exec."""
        return await self._client.act_async("exec", argv, options)

    async def describe_tool(self, **options: Unpack[RunOptions]) -> ToolDescription:
        """Like Sandbox.describe_tool."""
        return await self._client.describe_tool_async(options)

    def session(self, name: str | None = None, **options: Unpack[SessionOptions]) -> AsyncSession:
        """Like Sandbox.session."""
        return AsyncSession(self._client, name, options)


_default = Sandbox()
_default_async = AsyncSandbox()


def run(code: str, **options: Unpack[RunOptions]) -> Result:
    """Sandbox.run under the default policy, on a private controller that starts with the first call."""
    return _default.run(code, **options)


async def run_async(code: str, **options: Unpack[RunOptions]) -> Result:
    """AsyncSandbox.run under the default policy, on a private controller that starts with the first call."""
    return await _default_async.run(code, **options)
