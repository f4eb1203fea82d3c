"""Sessions: one guest for many actions."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, Union, cast

from ._client import Client
from ._controller import Path
from ._options import RunOptions, SessionOptions, as_params, check_options
from ._results import CordonError, Result, ToolDescription

if TYPE_CHECKING:
    from typing_extensions import Unpack

Content = Union[bytes, str, IO[bytes]]

_PART_BYTES = 4 << 20


class _Download:
    """A file's parts, up to the size that it had when the first was read."""

    def __init__(self, path: Path) -> None:
        self.path = os.fspath(path)
        self._parts: list[bytes] = []
        self.offset = 0
        self._size: int | None = None

    def is_complete(self) -> bool:
        return self._size is not None and self.offset >= self._size

    def add(self, answer: dict[str, Any]) -> None:
        content = answer["content"]
        part = content if isinstance(content, bytes) else base64.b64decode(content)
        self._size = max(answer["size"], len(part)) if self._size is None else self._size
        if not part and self.offset < self._size:
            raise CordonError(f"cannot read {self.path}: it shrank while it was being read")
        self._parts.append(part[: self._size - self.offset])
        self.offset += len(part)

    def content(self) -> bytes:
        return b"".join(self._parts)


class _Session:
    def __init__(self, client: Client, name: str | None, options: SessionOptions) -> None:
        check_options(options, SessionOptions, "session")
        self._client = client
        self.name = f"sdk-{uuid.uuid4().hex}" if name is None else name
        self._common = {**as_params(options), "session": self.name}
        self._tools = list(self._common.pop("tools", ()))
        self._is_closed = False

    def _shared(self) -> dict[str, Any]:
        if self._is_closed:
            raise CordonError("the session is closed")
        return self._common

    def _options(self, own: RunOptions) -> RunOptions:
        given = as_params(own)
        shared = self._shared()
        tools = [*self._tools, *given.get("tools", ())]
        labels = [*shared.get("labels", ()), *given.get("labels", ())]
        return cast(RunOptions, {**shared, **given, "tools": tools, "labels": labels})

    def _transfer(self, path: Path, offset: int) -> dict[str, Any]:
        shared = {name: value for name, value in self._shared().items() if name != "approve"}
        self._client.labels.add_to(shared)
        return {**shared, "path": os.fspath(path), "offset": offset}

    def _uploads(self, path: Path, content: Content) -> Iterator[dict[str, Any]]:
        content = content.encode() if isinstance(content, str) else content
        file = io.BytesIO(content) if isinstance(content, (bytes, bytearray, memoryview)) else content
        offset, part = 0, file.read(_PART_BYTES)
        while True:
            yield {**self._transfer(path, offset), "content": part}
            offset += len(part)
            if not (part := file.read(_PART_BYTES)):
                return


class Session(_Session):
    """Globals, imports, private files and background processes last from one action to the next."""

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the guest, and all that runs in it."""
        if not self._is_closed:
            self._is_closed = True
            with contextlib.suppress(CordonError):  # a controller that is gone has no sessions
                self._client.call("close_session", {"session": self.name})
            self._client.forget_session(self.name)

    def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        return self._client.act("run", code, self._options(options))

    def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        return self._client.act("exec", argv, self._options(options))

    def describe_tool(self, **options: Unpack[RunOptions]) -> ToolDescription:
        return self._client.describe_tool(self._options(options))

    def put(self, path: Path, content: Content) -> None:
        """Writes bytes, text or an open binary file to `path` in the guest, or raises CordonError."""
        for params in self._uploads(path, content):
            self._client.call("put_file", params)

    def get(self, path: Path) -> bytes:
        """Reads a file in the guest, of any size. Raises CordonError if it cannot."""
        download = _Download(path)
        while not download.is_complete():
            download.add(self._client.call("get_file", self._transfer(path, download.offset)))
        return download.content()


class AsyncSession(_Session):
    """Session, under asyncio."""

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with contextlib.suppress(CordonError):
                await self._client.call_async("close_session", {"session": self.name})
            self._client.forget_session(self.name)

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        return await self._client.act_async("run", code, self._options(options))

    async def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        return await self._client.act_async("exec", argv, self._options(options))

    async def describe_tool(self, **options: Unpack[RunOptions]) -> ToolDescription:
        return await self._client.describe_tool_async(self._options(options))

    async def put(self, path: Path, content: Content) -> None:
        for params in self._uploads(path, content):
            await self._client.call_async("put_file", params)

    async def get(self, path: Path) -> bytes:
        download = _Download(path)
        while not download.is_complete():
            download.add(await self._client.call_async("get_file", self._transfer(path, download.offset)))
        return download.content()
