"""An action's loopback is its own. tests/programs/kernel/localhost.py compares its behaviour with Linux's."""

import json
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile
import threading

import pytest
from conftest import PATIENCE
from receivers import free_port

HERE = "127.0.0.1"
TALK_TO_ITSELF = """
import socket
server = socket.create_server(('localhost', 0))
client = socket.create_connection(('localhost', server.getsockname()[1]))
server.accept()[0].sendall(b'pong')
print(client.recv(4).decode())
"""


# As urllib3 does when it is imported.
PROBE = """
import socket
with socket.socket(socket.AF_INET6) as probe:
    probe.bind(('::1', 0))
socket.if_nameindex()
"""


def grant(port, where='cidr = "127.0.0.1"'):
    return f"[[network.allow]]\n{where}\nports = [{port}]"


def quiet_output(result):
    assert (result["status"], result["violations"]) == ("ok", []), result
    return result["stdout"]


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_nobody_outside_reaches_it_and_two_actions_share_a_port(serve):
    port, name = free_port(), f"\0cordon-{os.getpid()}"
    code = f"""
import select, socket
tcp = socket.create_server(('', {port}))
udp, local = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX)
udp.bind(('', {port}))
local.bind({name!r})
local.listen()
credentials = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
credentials.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
credentials.sendto(b'x', credentials.getsockname())
with socket.create_connection(('127.0.0.1', %d)) as gate:
    gate.sendall(b'up')
    gate.recv(1)
print(select.select([tcp, udp, local], [], [], 0)[0])
"""
    with socket.create_server((HERE, 0)) as gate:
        gate.settimeout(PATIENCE)
        gate_port = gate.getsockname()[1]
        server = serve(policy=grant(gate_port))
        requests = [server.client.send("run", code=code % gate_port, timeout=PATIENCE) for _ in range(2)]
        waiting = [gate.accept()[0] for _ in requests]
        # The host can take all three names, so none of them is the actions' here.
        with (
            socket.create_server((HERE, port)),
            socket.socket(type=socket.SOCK_DGRAM) as udp,
            socket.socket(socket.AF_UNIX) as local,
        ):
            udp.bind((HERE, port))
            local.bind(name)
            socket.create_connection((HERE, port)).close()
            udp.sendto(b"x", (HERE, port))
        for connection in waiting:
            connection.recv(2)
            connection.close()
        assert [quiet_output(server.client.wait(request)) for request in requests] == ["[]\n"] * 2


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_an_own_server_hides_a_granted_one_while_it_lasts(run):
    def greet(listener):
        with listener.accept()[0] as connection:
            connection.sendall(b"host")

    with socket.create_server((HERE, 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=greet, args=[listener], daemon=True).start()
        code = f"""
import socket
with socket.create_server(('127.0.0.1', {port})) as server:
    client = socket.create_connection(('127.0.0.1', {port}))
    server.accept()[0].sendall(b'own')
    print(client.recv(9))
print(socket.create_connection(('127.0.0.1', {port})).recv(9))
"""
        assert quiet_output(run(code, policy=grant(port))) == "b'own'\nb'host'\n"


def test_a_bound_udp_client_hears_a_granted_server(run):
    with socket.socket(type=socket.SOCK_DGRAM) as echo:
        echo.bind((HERE, 0))
        threading.Thread(target=lambda: echo.sendto(*echo.recvfrom(9)), daemon=True).start()
        code = f"""
import socket
client = socket.socket(type=socket.SOCK_DGRAM)
client.bind(('127.0.0.1', 0))
client.sendto(b'echo', {echo.getsockname()})
print(client.recv(9))
"""
        assert quiet_output(run(code, policy=grant(echo.getsockname()[1]))) == "b'echo'\n"


def test_a_host_rule_for_localhost_leaves_the_actions_own(run):
    waiting = f"print(socket.socket().connect_ex(('localhost', {free_port()})))"
    result = run(TALK_TO_ITSELF + waiting, policy=grant(free_port(), 'host = "localhost"'))
    assert quiet_output(result) == "pong\n111\n"


def test_only_an_action_that_uses_it_gets_one(serve):
    def spawners_networks():
        found, waiting = set(), [server.process.pid]
        for pid in waiting:
            try:
                found.add(os.readlink(f"/proc/{pid}/ns/net"))
                for children in pathlib.Path(f"/proc/{pid}/task").glob("*/children"):
                    waiting += children.read_text().split()
            except OSError:
                continue  # it has just ended
        return len(found)

    with socket.create_server((HERE, 0)) as gate:
        gate.settimeout(PATIENCE)
        server = serve(policy=grant(gate.getsockname()[1]))
        wait = f"socket.create_connection({gate.getsockname()}).recv(1)"
        for code, networks in (PROBE, 1), (TALK_TO_ITSELF, 2):
            request = server.client.send("run", code=code + wait, timeout=PATIENCE)
            with gate.accept()[0]:
                assert spawners_networks() == networks
            quiet_output(server.client.wait(request))


@pytest.mark.rig
@pytest.mark.slow_in_rig
@pytest.mark.skipif("CORDON_RIG" not in os.environ, reason="opens /dev/kvm to everybody")
def test_an_ordinary_user_has_one_too(cordon):
    os.chmod("/dev/kvm", 0o666)
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 65534, 65534)
        output = subprocess.check_output(
            [shutil.copy(cordon, home), "run", "--json", "-t", str(PATIENCE), "-c", TALK_TO_ITSELF],
            user=65534,
            group=65534,
            extra_groups=[],
            env={"HOME": home},
            cwd=home,
            stdin=subprocess.DEVNULL,
        )
    assert quiet_output(json.loads(output)) == "pong\n"


def test_a_lookup_that_asks_for_configured_families_finds_a_granted_host(run):
    code = """
from socket import *
print([getaddrinfo(name, 1, family, SOCK_STREAM, flags=AI_ADDRCONFIG)[0][4][0]
       for name, family in [('a.example.test', AF_INET), ('::1', AF_UNSPEC)]])
"""
    assert quiet_output(run(code, policy=grant(1, 'host = "a.example.test"'))) == "['240.0.0.2', '::1']\n"


def test_what_is_missing_is_named(run):
    code = """
import contextlib, socket
with contextlib.suppress(OSError):
    socket.socket(socket.AF_CAN, socket.SOCK_RAW)
with contextlib.suppress(OSError):
    socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 1)
"""
    result = run(code)
    assert quiet_output(result) == ""
    assert sorted(result["unsupported"]) == ["setsockopt SOL_SOCKET 0x24", "socket family 0x1d"]
