"""The HTTP API. Each request has a connection to itself, so closing that connection cancels it."""

from __future__ import annotations

import contextlib
import functools
import http.client
import json
import os
import selectors
import socket
import ssl
import threading
import time
import urllib.parse
import weakref
from typing import Any, NamedTuple

from . import _workers
from ._exchange import Cancel, Event, Exchange, Output, Post, encode_json
from ._results import CordonError

_CONNECT_SECONDS = 30
_IDLE_SECONDS = 4  # well under the time after which a controller closes an idle connection
_MAX_IDLE_CONNECTIONS = 8
_MAX_ERROR_CHARACTERS = 500
_CODES = {"invalid": -32602, "forbidden": -32602, "set_up": -32000, "busy": -32001}


class _Request(NamedTuple):
    verb: str
    path: str
    body: bytes | None = None
    media_type: str = "application/octet-stream"


class _Idle(NamedTuple):
    connection: http.client.HTTPSConnection
    since: float
    owner: int

    def is_usable(self) -> bool:
        if self.owner != os.getpid() or time.monotonic() - self.since > _IDLE_SECONDS:
            return False
        with selectors.DefaultSelector() as selector:
            selector.register(self.connection.sock, selectors.EVENT_READ)
            return not selector.select(0)


def _request_for(method: str, params: dict[str, Any]) -> _Request:
    # The name is in the URL, so that a load balancer can keep the session on its controller.
    base = (
        f"/v1/sessions/{urllib.parse.quote(params['session'], safe='')}" if params.get("session") else "/v1"
    )
    if method == "close_session":
        return _Request("DELETE", base)
    if method in ("put_file", "get_file"):
        if not params["path"].startswith("/"):
            raise CordonError(f"over HTTPS a path must be absolute: {params['path']}")
        path = f"{base}/files{urllib.parse.quote(os.fsencode(params['path']))}?offset={params['offset']}"
        return _Request("PUT", path, params["content"]) if method == "put_file" else _Request("GET", path)
    path = "/v1/tool" if method == "describe_tool" else f"{base}/actions"
    return _Request("POST", path, encode_json(params).encode(), "application/json")


def _refusal(error: dict[str, str]) -> CordonError:
    return CordonError(error["message"], _CODES.get(error["code"]))


def _read_answer(request: _Request, response: http.client.HTTPResponse, post: Post) -> Event:
    if response.headers.get_content_type() == "application/x-ndjson":
        for line in response:
            message = json.loads(line)
            if "output" not in message:
                response.read()
                return _refusal(message["error"]) if "error" in message else dict(message["result"])
            post(Output.read(message["output"]))
        raise ConnectionError("its answer is incomplete")
    body = response.read()
    if response.status < 300:
        return dict(json.loads(body)) if request.verb == "POST" else {"size": len(body), "content": body}
    try:
        return _refusal(json.loads(body)["error"])
    except (ValueError, LookupError, TypeError):  # from a proxy, or for a request that was not read
        text = body.decode(errors="replace").strip()[:_MAX_ERROR_CHARACTERS]
        return CordonError(f"HTTP {response.status}: {text}")


class _Cancellation:
    """Lets another thread end a request, for as long as that request has the connection."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._is_cancelled = False

    def watch(self, connection: socket.socket | None) -> None:
        with self._lock:
            if self._is_cancelled:
                raise ConnectionAbortedError("it was cancelled")
            self._socket = connection

    def cancel(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._is_cancelled = True
            if self._socket:
                # SSLSocket's own method would drop the TLS state under the thread that is using it.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


def _close_idle(idle: list[_Idle]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop().connection.close()


class Remote:
    """A controller on another machine, or a fleet behind one URL."""

    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None) -> None:
        self._url = parts = urllib.parse.urlsplit(url)
        if parts.scheme != "https" or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("`url` must be https://HOST[:PORT][/PATH]")
        if token and not (token.isascii() and token.strip().isprintable()):
            raise ValueError("`token` must be one line of ASCII")  # http.client's message would show it
        self._headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self._tls = tls or ssl.create_default_context()
        self._idle: list[_Idle] = []
        self._closed = False
        weakref.finalize(self, _close_idle, self._idle)

    def close(self) -> None:
        self._closed = True
        _close_idle(self._idle)

    def submit(self, exchange: Exchange, post: Post) -> Cancel:
        if self._closed:
            raise CordonError("the sandbox is closed")
        cancellation = _Cancellation()
        request = _request_for(exchange.method, exchange.params)
        _workers.start(functools.partial(self._carry_out, request, cancellation, post))
        return cancellation.cancel

    def _carry_out(self, request: _Request, cancellation: _Cancellation, post: Post) -> None:
        """Nothing is sent twice, since it may have run."""
        try:
            with contextlib.ExitStack() as unless_kept:
                connection = unless_kept.enter_context(contextlib.closing(self._connect()))
                cancellation.watch(connection.sock)
                with self._send(connection, request) as response:
                    answer = _read_answer(request, response, post)
                cancellation.watch(None)
                if connection.sock and not self._closed and len(self._idle) < _MAX_IDLE_CONNECTIONS:
                    unless_kept.pop_all()
                    self._idle.append(_Idle(connection, time.monotonic(), os.getpid()))
        except Exception as error:  # the caller waits for some answer
            answer = CordonError(f"the request to the controller at {self._url.netloc} failed: {error}")
        post(answer)

    def _send(self, connection: http.client.HTTPSConnection, request: _Request) -> http.client.HTTPResponse:
        headers = {**self._headers, "Content-Type": request.media_type}
        # A controller refuses without reading the body, and its answer says why.
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
            connection.request(request.verb, self._url.path.rstrip("/") + request.path, request.body, headers)
        return connection.getresponse()

    def _connect(self) -> http.client.HTTPSConnection:
        with contextlib.suppress(IndexError):
            while not (idle := self._idle.pop()).is_usable():
                idle.connection.close()
            return idle.connection
        connection = http.client.HTTPSConnection(
            self._url.netloc, timeout=_CONNECT_SECONDS, context=self._tls
        )
        connection.connect()
        connection.sock.settimeout(None)  # an action's own timeout bounds the wait
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        return connection
