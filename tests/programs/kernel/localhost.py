"""Servers on the loopback, and sockets that were shared or set up before their bind or connect."""

import asyncio
import ctypes
import errno
import os
import select
import socket
import struct
import threading
import time
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOL_SOCKET

HERE = "127.0.0.1"
libc = ctypes.CDLL(None, use_errno=True)


def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def greet(server, client):
    with server.accept()[0] as accepted:
        accepted.sendall(b"hello")
    return client.recv(5)


def vacant_port():
    with socket.socket() as probe:
        probe.bind((HERE, 0))
        return probe.getsockname()[1]


def in_child(task):
    if (child := os.fork()) == 0:
        task()
        os._exit(0)
    return os.waitpid(child, 0)[1]


print("nobody listens:", error_of(socket.create_connection, (HERE, vacant_port())))
with socket.socket(type=SOCK_DGRAM) as lonely:
    lonely.connect((HERE, vacant_port()))
    lonely.send(b"x")
    print("nobody receives:", error_of(lonely.recv, 1))

for family, bound, reached in [
    (AF_INET, HERE, "localhost"),
    (AF_INET, "", "127.0.0.9"),
    (AF_INET, "", "0.0.0.0"),
    (AF_INET6, "::1", "::1"),
    (AF_INET6, "::", HERE),
]:
    with socket.create_server((bound, 0), family=family, dualstack_ipv6=bound == "::") as server:
        client = socket.create_connection((reached, server.getsockname()[1]), 60)
        print("TCP", bound, reached, greet(server, client), client.getsockname()[0])

for family, host in [(AF_INET, HERE), (AF_INET6, "::1")]:
    server, client = socket.socket(family, SOCK_DGRAM), socket.socket(family, SOCK_DGRAM)
    server.bind((host, 0))
    client.sendto(b"ping", server.getsockname())
    data, sender = server.recvfrom(9)
    server.sendto(b"pong", sender)
    print("UDP", host, data, client.recv(9), sender[1] == client.getsockname()[1])

server = socket.create_server((HERE, 0))
address = server.getsockname()
print("port in use:", error_of(socket.socket().bind, address))
unbound = socket.socket()
unbound.listen()
print("listen alone:", greet(unbound, socket.create_connection((HERE, unbound.getsockname()[1]))))
print("source address:", greet(server, socket.create_connection(address, source_address=(HERE, 0))))

tuned = socket.socket(AF_INET6)
settings = [
    (SOL_SOCKET, socket.SO_REUSEADDR, 1),
    (SOL_SOCKET, socket.SO_REUSEPORT, 1),
    (SOL_SOCKET, socket.SO_RCVBUF, 50_000),
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 77),
    (socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1),
]
for setting in settings:
    tuned.setsockopt(*setting)
tuned.setblocking(False)
tuned.bind(("::", vacant_port()))
tuned.listen()
print("options:", [tuned.getsockopt(*setting[:2]) for setting in settings], error_of(tuned.accept))

early, watcher = socket.socket(), select.epoll()
copy = early.dup()
watcher.register(copy, select.EPOLLIN)
early.bind((HERE, vacant_port()))
early.listen()
print("watched duplicate, idle:", watcher.poll(0))
client = socket.create_connection(copy.getsockname())
print("and ready:", watcher.poll(60) == [(copy.fileno(), select.EPOLLIN)], greet(copy, client))

inherited, port = socket.socket(), vacant_port()
in_child(lambda: (inherited.bind((HERE, port)), inherited.listen()))
print("bound by a child:", greet(inherited, socket.create_connection((HERE, port))))
inherited = socket.socket()
in_child(lambda: inherited.connect(address))
print("connected by a child:", greet(server, inherited))

passed, (near, far) = socket.socket(), socket.socketpair()
socket.send_fds(near, [b"x"], [passed.fileno()])
with socket.socket(fileno=socket.recv_fds(far, 1, 1)[1][0]) as received:
    received.listen()
print("bound by its receiver:", greet(passed, socket.create_connection((HERE, passed.getsockname()[1]))))

echo, client = socket.socket(type=SOCK_DGRAM), socket.socket(type=SOCK_DGRAM)
echo.bind((HERE, 0))
waiter = threading.Thread(target=lambda: print("waiting before the first send:", client.recv(9)))
waiter.start()
time.sleep(0.05)
client.sendto(b"echo", echo.getsockname())
echo.sendto(*echo.recvfrom(9))
waiter.join()


async def converse():
    async with await asyncio.start_server(
        lambda _, writer: writer.write(b"async"), None, port := vacant_port()
    ):
        reader, _ = await asyncio.open_connection("localhost", port)
        return await reader.readexactly(5)


print(asyncio.run(converse()))

name = b"\0" + os.urandom(107)
print("no such name:", error_of(socket.socket(AF_UNIX).connect, name))
for _ in range(2):
    with socket.socket(AF_UNIX) as named, socket.socket(AF_UNIX) as caller:
        named.bind(name)
        named.listen()
        print("name in use:", error_of(socket.socket(AF_UNIX).bind, name))
        caller.connect(name)
        print("abstract:", named.getsockname() == caller.getpeername() == name, greet(named, caller))

box, sender = socket.socket(AF_UNIX, SOCK_DGRAM), socket.socket(AF_UNIX, SOCK_DGRAM)
box.setsockopt(SOL_SOCKET, socket.SO_PASSCRED, 1)
box.bind(name)
sender.bind("")
own = struct.pack("3i", os.getpid(), os.getuid(), os.getgid())
for control in [], [(SOL_SOCKET, socket.SCM_CREDENTIALS, own)]:
    sender.sendmsg([b"x"], control, 0, name)
    _, [(_, _, credentials)], _, source = box.recvmsg(1, 64)
    print("credentials:", credentials == own, source == sender.getsockname(), len(source))
print("peer credentials:", near.getsockopt(SOL_SOCKET, socket.SO_PEERCRED, 12) == own)


def batch(buffers):
    vectors = [(ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer)) for buffer in buffers]
    packed = b"".join(struct.pack("16xPN24xI4x", ctypes.addressof(vector), 1, 0) for vector in vectors)
    return ctypes.create_string_buffer(packed, len(packed)), vectors


client.connect(echo.getsockname())
sent = [ctypes.create_string_buffer(text, len(text)) for text in (b"one", b"three")]
taken = [ctypes.create_string_buffer(9) for _ in range(3)]
outgoing, incoming = batch(sent), batch(taken)
print("sendmmsg:", libc.sendmmsg(client.fileno(), outgoing[0], 2, 0))
print("recvmmsg:", libc.recvmmsg(echo.fileno(), incoming[0], 2, 0, None), [buffer.value for buffer in taken])
print("sizes:", list(struct.iter_unpack("56xI4x", incoming[0])))

print("interfaces:", socket.if_nameindex()[0], socket.if_nametoindex("lo"), socket.if_indextoname(1))
print("getifaddrs:", libc.getifaddrs(ctypes.byref(ctypes.c_void_p())))
