"""Turns a value into a MIME bundle by Jupyter's conventions, and adds it to the action's `results`."""

from __future__ import annotations

import base64
import json
import sys

from . import tools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_METHODS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}
_MOST_PLAIN_CHARACTERS = 1 << 20


def _base64(value: Any) -> str:
    return base64.b64encode(value).decode()


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_base64).encode


def _ask(value: object, method: str, **arguments: object) -> Any:
    """What the method offers, without its metadata. One that fails costs only its own form."""
    # Asking the type passes over classes, and objects that claim every attribute.
    if not callable(getattr(type(value), method, None)):
        return None
    try:
        form = getattr(value, method)(**arguments)
        form = form[0] if isinstance(form, tuple) and len(form) == 2 else form
        _encode(form)
    except NotImplementedError:
        return None
    except Exception as error:
        print(f"{type(value).__name__}.{method} failed: {type(error).__name__}: {error}", file=sys.stderr)
        return None
    return form


def _plain_text(value: object) -> str:
    text = repr(value)
    if len(text) <= _MOST_PLAIN_CHARACTERS:
        return text
    half = _MOST_PLAIN_CHARACTERS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def bundle_of(value: object) -> dict[str, Any]:
    offered = _ask(value, "_repr_mimebundle_", include=None, exclude=None)
    bundle = dict(offered) if isinstance(offered, dict) else {}
    for method, media_type in _METHODS.items():
        if media_type not in bundle and (form := _ask(value, method)) is not None:
            bundle[media_type] = form
    plain = bundle.pop("text/plain", None)
    return {"text/plain": plain if isinstance(plain, str) else _plain_text(value), **bundle}


def publish(bundle: dict[str, Any]) -> None:
    """Bytes become base64. Raises RuntimeError past the output limit."""
    try:
        tools.request(b"display\n" + _encode(bundle).encode(errors="replace"))
    except tools.ToolError as error:
        raise RuntimeError(*error.args) from None
