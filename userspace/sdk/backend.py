"""A PEP 517 backend with no requirements, so that pip installs the SDK on a host with no package index."""

from __future__ import annotations

import base64
import hashlib
import io
import pathlib
import re
import tarfile
import zipfile

_TEXT = pathlib.Path("pyproject.toml").read_text()
# tomllib needs Python 3.11.
_PROJECT = dict(re.findall(r'^([\w-]+) = "(.*)"$', _TEXT, re.MULTILINE))
_STEM = f"{_PROJECT['name']}-{_PROJECT['version']}"
_METADATA = (
    "Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: {description}\n"
    "Requires-Python: {requires-python}\n".format_map(_PROJECT).encode()
)
_PACKAGE = [*sorted(pathlib.Path("cordon").rglob("*.py")), pathlib.Path("cordon/py.typed")]


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    info = f"{_STEM}.dist-info"
    files = {str(path): path.read_bytes() for path in _PACKAGE}
    files[f"{info}/METADATA"] = _METADATA
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: cordon\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = "".join(_record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    filename = f"{_STEM}-py3-none-any.whl"
    with zipfile.ZipFile(pathlib.Path(wheel_directory, filename), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return filename


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    filename = f"{_STEM}.tar.gz"
    with tarfile.open(pathlib.Path(sdist_directory, filename), "w:gz") as archive:
        for path in ["pyproject.toml", "backend.py", *map(str, _PACKAGE)]:
            archive.add(path, f"{_STEM}/{path}")
        metadata = tarfile.TarInfo(f"{_STEM}/PKG-INFO")
        metadata.size = len(_METADATA)
        archive.addfile(metadata, io.BytesIO(_METADATA))
    return filename
