"""Seeded runs of calls on files, in which each must see what all the earlier ones did."""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import signal
import socket
import subprocess
import threading
import zlib

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long
chance = random.Random(7)
CONTENT = chance.randbytes(700_000)


def raw(number, *arguments):
    """Past libc's functions, to the stub."""
    result = libc.syscall(number, *map(ctypes.c_long, arguments))
    return result if result >= 0 else errno.errorcode[ctypes.get_errno()]


def raw_read(fd, size):
    buffer = ctypes.create_string_buffer(size)
    return buffer[: raw(0, fd, ctypes.addressof(buffer), size)]


def through_copy(fd):
    copy = os.dup(fd)
    try:
        return os.read(copy, 10), os.read(copy, 10), os.read(fd, 10), os.read(copy, 10)
    finally:
        os.close(copy)


def in_thread(call, *arguments):
    out = []
    thread = threading.Thread(target=lambda: out.append(call(*arguments)))
    thread.start()
    thread.join()
    return out


def step(fd, writer):
    size = chance.choice([1, 5, 100, 4096, 8192, 70_000])
    return chance.choice(
        [
            *[lambda: [os.read(fd, size) for _ in range(chance.randrange(12))]] * 4,
            *[lambda: [raw_read(fd, size) for _ in range(chance.randrange(12))]] * 2,
            lambda: (os.fstat(fd).st_size, os.isatty(fd), os.lseek(fd, 0, os.SEEK_CUR)),
            lambda: (raw(8, fd, 0, os.SEEK_CUR), raw(0, fd, 8, 1), raw(5, fd, 1 << 45), raw(0, fd, 8, 0)),
            lambda: os.lseek(fd, size, os.SEEK_SET),
            lambda: os.pwrite(writer, b"changed", os.lseek(fd, 0, os.SEEK_CUR) + 3),
            lambda: os.pwrite(writer, b"changed", size),
            lambda: os.ftruncate(writer, size * 3),
            lambda: through_copy(fd),
        ]
    )()


for _ in range(60):
    writer = os.open("file", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(writer, CONTENT[: chance.choice([0, 7, 9000, len(CONTENT)])])
    fd = os.open("file", os.O_RDONLY)
    seen = [step(fd, writer) for _ in range(chance.randrange(8))]
    os.close(fd)
    print(zlib.crc32(repr(seen).encode()), raw(3, fd), raw(0, fd, 0, 1), os.open("file", os.O_RDONLY) == fd)
    os.close(fd)
    os.close(writer)

with open("file", "wb") as file:
    file.write(CONTENT)


def opened():
    """A descriptor with bytes waiting in the guest."""
    fd = os.open("file", os.O_RDONLY)
    for _ in range(4):
        os.read(fd, 100)
    return fd


fd = opened()
print("thread", in_thread(os.read, fd, 5), os.read(fd, 5))
fd = opened()
subprocess.run(["sh", "-c", "read line"], stdin=fd, check=True)
print("child", os.read(fd, 5))
fd = opened()
os.dup2(os.open("/dev/zero", os.O_RDONLY), fd)
print("replaced", os.read(fd, 5))
near, far = socket.socketpair()
socket.send_fds(near, [b"."], [fd := opened()])
passed = socket.recv_fds(far, 1, 1)[1][0]
print("passed", [os.read(each, 3) for each in (fd, fd, fd, passed, fd)])

# Signals find the stub at work, while three threads share out one file.
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
fd, pieces = os.open("file", os.O_RDONLY), []
readers = [threading.Thread(target=pieces.extend, args=[iter(lambda: raw_read(fd, 500), b"")]) for _ in "ab"]
for reader in readers:
    reader.start()
pieces.extend(iter(lambda: raw_read(fd, 500), b""))
for reader in readers:
    reader.join()
signal.setitimer(signal.ITIMER_REAL, 0)
print("shared", sorted(pieces) == sorted(CONTENT[at : at + 500] for at in range(0, len(CONTENT), 500)))

# A program that computes after its close has still let go of its lock.
with open("locked", "w") as locked:
    fcntl.flock(locked, fcntl.LOCK_EX)
    waiter = threading.Thread(
        target=lambda: (fcntl.flock(os.open("locked", os.O_WRONLY), fcntl.LOCK_EX), pieces.clear())
    )
    waiter.start()
    locked.write("text")
while pieces:
    pass
waiter.join()

# Shared memory carries news from another process with no system call.
flags = mmap.mmap(-1, 2)
if os.fork() == 0:
    writer = os.open("file", os.O_WRONLY)
    for round in range(1, 4):
        while flags[0] < round:
            os.sched_yield()
        os.pwrite(writer, bytes([round]), 400)
        flags[1] = round
    os._exit(0)
for round in range(1, 4):
    fd = opened()
    flags[0] = round
    while flags[1] < round:
        pass
    print("told", os.read(fd, 1))
os.wait()
