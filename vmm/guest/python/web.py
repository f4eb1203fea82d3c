"""The http_get and http_post built-ins. They are ordinary clients: the egress broker does the checking."""

from __future__ import annotations

import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _send(
    method: str, url: str, body: bytes | None, headers: dict[str, str], timeout: float
) -> dict[str, object]:
    # Imported here, since most actions never use the network and every one would pay for it.
    import urllib.error
    import urllib.request

    class Redirects(urllib.request.HTTPRedirectHandler):
        """urllib would hand the caller's credentials to whatever site a redirect names."""

        def redirect_request(self, req: urllib.request.Request, *rest: Any, **named: Any) -> Any:
            following = super().redirect_request(req, *rest, **named)
            if following and (following.type, following.host) != (req.type, req.host):
                following.remove_header("Authorization")
                following.remove_header("Cookie")
            return following

    if not url.lower().startswith(("http://", "https://")):
        raise ValueError(f"not an http or https URL: {url!r}")
    try:
        response = urllib.request.build_opener(Redirects).open(
            urllib.request.Request(url, body, headers, method=method), None, timeout
        )
    except urllib.error.HTTPError as error:
        response = error
    except urllib.error.URLError as error:
        if isinstance(error.reason, PermissionError):
            raise PermissionError(
                error.reason.errno, "the policy does not allow the connection", url
            ) from None
        raise (error.reason if isinstance(error.reason, OSError) else error) from None

    with response:
        content: bytes = response.read()
    outcome = response.headers.get("Cordon-Broker")
    if outcome:
        raise (PermissionError if outcome == "refused" else ConnectionError)(content.decode().strip())
    text_or_bytes: str | bytes
    try:
        text_or_bytes = content.decode(response.headers.get_content_charset("utf-8"))
    except (UnicodeError, LookupError):
        text_or_bytes = content
    names = dict.fromkeys(name.lower() for name in response.headers)
    return {
        "status": response.status,
        "headers": {name: ", ".join(response.headers.get_all(name)) for name in names},
        "body": text_or_bytes,
    }


def http_get(url: str, *, headers: dict[str, str] | None = None, timeout: float = 60) -> dict[str, object]:
    """Returns the response's status, headers and body. Raises PermissionError if the policy refuses."""
    return _send("GET", url, None, headers or {}, timeout)


def http_post(
    url: str,
    body: object = "",
    content_type: str = "application/json",
    *,
    headers: dict[str, str] | None = None,
    timeout: float = 60,
) -> dict[str, object]:
    """Like http_get. A body that is neither text nor bytes is sent as JSON."""
    import json

    if not isinstance(body, (bytes, bytearray, str)):
        body = json.dumps(body)
    content = body.encode() if isinstance(body, str) else bytes(body)
    return _send("POST", url, content, {"Content-Type": content_type, **(headers or {})}, timeout)


def install() -> None:
    vars(builtins).update(http_get=http_get, http_post=http_post)
