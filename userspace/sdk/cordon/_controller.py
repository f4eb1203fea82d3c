"""Connections to a controller, which is started here if the user names none."""

from __future__ import annotations

import contextlib
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile
import threading
import weakref
from typing import Union

from ._results import CordonError

Path = Union[str, "os.PathLike[str]"]

_MAX_IDLE_CONNECTIONS = 8
_STOP_PATIENCE_SECONDS = 10


def find_binary() -> str:
    """$CORDON_BINARY, else `cordon` in PATH, else the build of the source tree that holds this file."""
    built = pathlib.Path(__file__).resolve().parent.parent
    in_tree = shutil.which(built.parent.parent / "build" / "cordon") if built.name == "sdk" else None
    found = os.environ.get("CORDON_BINARY") or shutil.which("cordon") or in_tree
    if not found:
        raise CordonError("cannot find the cordon binary; put it in PATH or set CORDON_BINARY")
    return str(found)


def _stop(process: subprocess.Popen[bytes], folder: str, owner: int) -> None:
    if os.getpid() != owner:
        return
    process.terminate()
    try:
        process.communicate(timeout=_STOP_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
    shutil.rmtree(folder, ignore_errors=True)


class _PrivateController:
    """`cordon serve`, on a socket in a folder that only this user can enter. It ends with this process."""

    def __init__(self, binary: Path | None, arguments: list[str]) -> None:
        program = binary or find_binary()
        folder = tempfile.mkdtemp(prefix="cordon-")
        self.socket = os.path.join(folder, "api.sock")
        with tempfile.TemporaryFile() as errors:
            try:
                self.process = subprocess.Popen(
                    [program, "serve", "--socket", self.socket, "--exit-with-stdin", *arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    env={name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"},
                    start_new_session=True,  # Ctrl-C cancels the action, not the controller
                )
            except OSError as error:
                os.rmdir(folder)
                raise CordonError(f"cannot start {program}: {error.strerror}") from None
            self.stop = weakref.finalize(self, _stop, self.process, folder, os.getpid())
            if not (self.process.stdout and self.process.stdout.readline()):
                self.stop()
                errors.seek(0)
                raise CordonError(
                    errors.read().decode(errors="replace").strip() or f"{program} ended at once"
                )


def _is_idle(connection: socket.socket) -> bool:
    try:
        connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _close_all(connections: list[socket.socket]) -> None:
    while connections:
        connections.pop().close()


class Connections:
    """Each running action has a connection to itself, so closing that connection cancels the action."""

    def __init__(self, path: Path | None, binary: Path | None, arguments: list[str]) -> None:
        self._path, self._binary, self._arguments = path, binary, arguments
        self._private: _PrivateController | None = None
        self._idle: list[socket.socket] = []
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self._closed = False
        weakref.finalize(self, _close_all, self._idle)

    def _after_fork(self) -> None:
        if self._owner != os.getpid():
            self._owner, self._lock, self._private = os.getpid(), threading.Lock(), None
            _close_all(self._idle)

    def reuse(self) -> socket.socket | None:
        """An open connection, if there is one. It never blocks."""
        self._after_fork()
        with contextlib.suppress(IndexError):
            while not _is_idle(connection := self._idle.pop()):
                connection.close()
            return connection
        return None

    def open(self) -> socket.socket:
        self._after_fork()
        with self._lock:
            if self._closed:
                raise CordonError("the sandbox is closed")
            path = self._path or self._private_socket()
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(None)
        try:
            connection.connect(os.fspath(path))
        except OSError as error:
            connection.close()
            raise CordonError(f"cannot reach the controller at {path}: {error.strerror or error}") from None
        return connection

    def _private_socket(self) -> str:
        if self._private is None or self._private.process.poll() is not None:
            self._private = _PrivateController(self._binary, self._arguments)
        return self._private.socket

    def keep(self, connection: socket.socket) -> None:
        if self._closed or len(self._idle) >= _MAX_IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            _close_all(self._idle)
            if self._private:
                self._private.stop()
