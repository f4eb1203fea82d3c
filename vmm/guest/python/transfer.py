"""The guest's end of put_file and get_file. Each is an action, so the policy binds it and the log shows it.

api/file_transfer.cpp writes the calls, and passes the path and the numbers in sys.argv. The runtime adds
the output limit."""

from __future__ import annotations

import builtins
import os
import stat
import sys

_LONGEST_SIZE_LINE = 21


def _open_regular(path: str, flags: int) -> int:
    """Opening a FIFO would otherwise wait."""
    descriptor = os.open(path, flags | os.O_NONBLOCK, 0o666)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "Not a regular file")
    return descriptor


def _put(path: str, offset: int) -> None:
    if folder := os.path.dirname(path):
        os.makedirs(folder, exist_ok=True)
    with open(path, "ab" if offset else "wb", opener=_open_regular) as file:
        if file.tell() != offset:
            raise OSError(0, f"The offset is {offset}, but the file has {file.tell()} bytes")
        while part := os.read(0, 1 << 20):
            file.write(part)


def _get(path: str, offset: int, most: int, output_limit: int) -> None:
    """Prints the file's size on a line, and then the part. sys.stdout may have been replaced."""
    with open(path, "rb", opener=_open_regular) as file, open(1, "wb", closefd=False) as output:
        output.write(b"%d\n" % os.fstat(file.fileno()).st_size)
        file.seek(offset)
        output.write(file.read(max(1, min(most, output_limit - _LONGEST_SIZE_LINE))))


def _transfer() -> None:
    verb, path, *numbers = sys.argv
    try:
        if verb == "put_file":
            _put(path, int(numbers[0]))
        else:
            _get(path, *map(int, numbers))
    except OSError as error:
        os.write(2, str(error.strerror).encode())
        raise SystemExit(error.errno or 1) from None


def install() -> None:
    vars(builtins).update(__cordon_transfer__=_transfer)
