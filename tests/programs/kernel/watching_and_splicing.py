"""inotify, splice, and giving a name to a file that was made without one."""

import ctypes
import errno
import os
import select
import struct
import threading

libc = ctypes.CDLL(None, use_errno=True)
IN_MODIFY, IN_MOVE, IN_CREATE, IN_DELETE, IN_ATTRIB = 0x2, 0xC0, 0x100, 0x200, 0x4
IN_ONLYDIR, IN_DONT_FOLLOW, IN_MASK_CREATE, IN_MASK_ADD = 1 << 24, 1 << 25, 1 << 28, 1 << 29


def watch(path, mask):
    number = libc.inotify_add_watch(watcher, path, mask)
    return errno.errorcode[ctypes.get_errno()] if number < 0 else number


def events():
    data = os.read(watcher, 65536) if select.select([watcher], [], [], 0)[0] else b""
    while data:
        number, mask, _, size = struct.unpack_from("iIII", data)
        yield number, hex(mask), data[16 : 16 + size].rstrip(b"\0")
        data = data[16 + size :]


os.mkdir("watched")
os.symlink("watched", "link")
watcher = libc.inotify_init1(os.O_CLOEXEC)
print(watch(b"watched", IN_CREATE), watch(b"link", IN_MODIFY | IN_MOVE | IN_DELETE | IN_MASK_ADD))
print(watch(b"link", IN_ATTRIB | IN_DONT_FOLLOW), watch(b"watched", IN_CREATE | IN_MASK_CREATE))
print(watch(b"missing", IN_CREATE), watch(b"link", IN_CREATE | IN_DONT_FOLLOW | IN_ONLYDIR), watch(b".", 0))
with open("watched/a", "w") as file:
    file.write("text")
os.rename("watched/a", "watched/b")
os.unlink("watched/b")
print(*events())
print(libc.inotify_rm_watch(watcher, 1), libc.inotify_rm_watch(watcher, 1), *events())
for _ in range(200):
    os.close(libc.inotify_init())

reader, writer = os.pipe()
target = os.open("spliced", os.O_RDWR | os.O_CREAT)
threading.Timer(0.05, os.write, [writer, b"late words"]).start()
print(os.splice(reader, target, 1 << 30), os.splice(target, writer, 4, offset_src=5))
print(os.splice(reader, target, 4, offset_dst=0), os.pread(target, 99, 0), os.lseek(target, 0, os.SEEK_CUR))
for attempt in (
    lambda: os.splice(reader, target, 1, flags=os.SPLICE_F_NONBLOCK),
    lambda: os.splice(target, target, 1),
):
    try:
        attempt()
    except OSError as error:
        print(errno.errorcode[error.errno])
