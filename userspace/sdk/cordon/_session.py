"""Sessions: one guest for many actions."""

from __future__ import annotations

import base64
import contextlib
import io
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, Union, cast

from ._controller import Path
from ._exchange import RunOptions, SessionOptions, as_params, check_options
from ._results import CordonError, Result

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._sandbox import AsyncSandbox, Sandbox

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
        part = base64.b64decode(answer["content"])
        self._size = max(answer["size"], len(part)) if self._size is None else self._size
        if not part and self.offset < self._size:
            raise CordonError(f"cannot read {self.path}: it shrank while it was being read")
        self._parts.append(part[: self._size - self.offset])
        self.offset += len(part)

    def content(self) -> bytes:
        return b"".join(self._parts)


class _Session:
    def __init__(self, name: str | None, options: SessionOptions) -> None:
        check_options(options, SessionOptions, "session")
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
        return cast(RunOptions, {**self._shared(), **given, "tools": [*self._tools, *given.get("tools", ())]})

    def _transfer(self, path: Path, offset: int) -> dict[str, Any]:
        shared = {name: value for name, value in self._shared().items() if name != "approve"}
        return {**shared, "path": os.fspath(path), "offset": offset}

    def _uploads(self, path: Path, content: Content) -> Iterator[dict[str, Any]]:
        content = content.encode() if isinstance(content, str) else content
        file = io.BytesIO(content) if isinstance(content, (bytes, bytearray, memoryview)) else content
        offset, part = 0, file.read(_PART_BYTES)
        while True:
            yield {**self._transfer(path, offset), "content": base64.b64encode(part).decode()}
            offset += len(part)
            if not (part := file.read(_PART_BYTES)):
                return


class Session(_Session):
    """Globals, imports, private files and background processes last from one action to the next."""

    def __init__(self, sandbox: Sandbox, name: str | None, options: SessionOptions) -> None:
        super().__init__(name, options)
        self._sandbox = sandbox

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the guest, and all that runs in it."""
        if not self._is_closed:
            self._is_closed = True
            with contextlib.suppress(CordonError):  # a controller that is gone has no sessions
                self._sandbox._call("close_session", {"session": self.name})
            self._sandbox._lasting.close(self.name)

    def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        return self._sandbox.run(code, **self._options(options))

    def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        return self._sandbox.exec(argv, **self._options(options))

    def put(self, path: Path, content: Content) -> None:
        """Writes bytes, text or an open binary file to `path` in the guest, or raises CordonError."""
        for params in self._uploads(path, content):
            self._sandbox._call("put_file", params)

    def get(self, path: Path) -> bytes:
        """Reads a file in the guest, of any size. Raises CordonError if it cannot."""
        download = _Download(path)
        while not download.is_complete():
            download.add(self._sandbox._call("get_file", self._transfer(path, download.offset)))
        return download.content()


class AsyncSession(_Session):
    """Session, under asyncio."""

    def __init__(self, sandbox: AsyncSandbox, name: str | None, options: SessionOptions) -> None:
        super().__init__(name, options)
        self._sandbox = sandbox

    async def __aenter__(self) -> AsyncSession:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            with contextlib.suppress(CordonError):
                await self._sandbox._call("close_session", {"session": self.name})
            self._sandbox._lasting.close(self.name)

    async def run(self, code: str, **options: Unpack[RunOptions]) -> Result:
        return await self._sandbox.run(code, **self._options(options))

    async def exec(self, argv: Iterable[Path], **options: Unpack[RunOptions]) -> Result:
        return await self._sandbox.exec(argv, **self._options(options))

    async def put(self, path: Path, content: Content) -> None:
        for params in self._uploads(path, content):
            await self._sandbox._call("put_file", params)

    async def get(self, path: Path) -> bytes:
        download = _Download(path)
        while not download.is_complete():
            download.add(await self._sandbox._call("get_file", self._transfer(path, download.offset)))
        return download.content()
