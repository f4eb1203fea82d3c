"""What the tests of `cordon hook` share."""

import contextlib
import os
import pathlib
import select
import shutil
import signal
import socket
import struct
import tempfile


def controller_pid(path):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def stop_controller(path):
    process = os.pidfd_open(controller_pid(path))
    signal.pidfd_send_signal(process, signal.SIGTERM)
    select.select([process], [], [], 300)
    os.close(process)


@contextlib.contextmanager
def runtime_folder():
    """A short path for XDG_RUNTIME_DIR. The controllers that hooks start there stop with it."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="cordon-"))
    try:
        yield folder
    finally:
        for path in folder.glob("cordon/*.sock"):
            with contextlib.suppress(ConnectionRefusedError):
                stop_controller(path)
        shutil.rmtree(folder)
