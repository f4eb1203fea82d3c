import fcntl
import os
import select
import socket
import tempfile

near, far = socket.socketpair()
with tempfile.TemporaryFile() as passed:
    os.write(passed.fileno(), b"passed along")
    socket.send_fds(near, [b"here"], [passed.fileno()])
message, (received,), _, _ = socket.recv_fds(far, 10, 1)
print(message, os.pread(received, 99, 0))

with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as box:
    box.bind(folder + "/box")
    box.sendto(b"to myself", folder + "/box")
    print(box.recvfrom(99) == (b"to myself", folder + "/box"), box.getsockname() == folder + "/box")

reader, writer = os.pipe()
with select.epoll() as watcher:
    watcher.register(reader, select.EPOLLIN)
    print(watcher.poll(0), select.select([reader], [writer], [], 0) == ([], [writer], []))
    with open(f"/dev/fd/{writer}", "w") as reopened:
        reopened.write("x")
    print(watcher.poll(1) == [(reader, select.EPOLLIN)])
poller = select.poll()
poller.register(900)
print(poller.poll(0))

with open("locked", "w") as locked:
    fcntl.lockf(locked, fcntl.LOCK_EX)
    if os.fork() == 0:
        try:
            fcntl.lockf(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os._exit(1)
        os._exit(0)
    print(os.wait()[1])
