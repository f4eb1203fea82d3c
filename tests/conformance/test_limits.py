"""Limits hold whatever the controller does, cover what the kernel keeps, and spare the neighbours."""

import contextlib
import json
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import PATIENCE
from receivers import wait_until

MIB = 1 << 20
# One policy for most tests, so that they share a template.
SMALL = "[limits]\nmemory = '128MiB'"
ALLOW_FILES = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))\n"


def descendants(pid):
    with contextlib.suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield int(child)
                yield from descendants(child)


def start(server, code, **params):
    """Starts an action that prints when it is ready, and waits for that. Gives its process 1."""
    client = server.connect()
    client.send("run", code=code, stream=True, stdin_open=True, **params)
    assert client.read().get("method") == "output"
    return server.client.call("ps")["actions"][-1]["pid"]


@pytest.mark.parametrize(
    ("status", "timeout", "code"),
    [
        ("timeout", 1, "time.sleep(600)"),
        ("memory", 600, "kept = b'x' * (300 << 20); time.sleep(600)"),
        ("ok", 3, "os._exit(0)"),
    ],
)
def test_limits_hold_while_the_controller_is_stopped(
    cordon, policy_file, records, tmp_path, status, timeout, code
):
    os.mkfifo(tmp_path / "gate")
    code = f"import os, time; open('/output/gate').read(); {code}"
    command = [
        cordon,
        "run",
        "--json",
        "-p",
        policy_file(SMALL),
        "--timeout",
        f"{timeout}",
        "--output",
        tmp_path,
    ]
    with subprocess.Popen(
        [*command, "-c", code], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as controller:
        try:
            with open(tmp_path / "gate", "w"):
                controller.send_signal(signal.SIGSTOP)
            init = records("action_start")[0]["pid"]
            wait_until(lambda: not list(descendants(init)), 20)
        except BaseException:
            controller.kill()
            raise
        controller.send_signal(signal.SIGCONT)
        assert json.loads(controller.communicate(timeout=PATIENCE)[0])["status"] == status


FILL = """
import fcntl, os, select, socket, time
kept = []
def full_pair():
    sender, receiver = socket.socketpair()
    sender.setblocking(False)
    sender.send(bytes(1 << 20))
    return sender, receiver
"""
HOARDS = {
    "sockets": "kept = [full_pair() for _ in range(900)]",
    "closed senders": "kept = [full_pair()[1] for _ in range(900)]",
    "in flight": """
carrier = socket.socketpair()
for _ in range(9):
    batch = [full_pair()[1] for _ in range(100)]
    socket.send_fds(carrier[0], [b'x'], [receiver.fileno() for receiver in batch])
del batch
""",
    "backlogs": """
for name in range(9):
    kept.append(socket.socket(socket.AF_UNIX))
    kept[-1].bind(f'/tmp/{name}')
    kept[-1].listen(100)
    for _ in range(100):
        with socket.socket(socket.AF_UNIX) as sender:
            sender.connect(f'/tmp/{name}')
            sender.send(bytes(200_000))
""",
    "loopback connections": """
server = socket.create_server(('127.0.0.1', 0))
for _ in range(400):
    kept += [socket.create_connection(server.getsockname()), server.accept()]
    kept[-2].send(bytes(4 << 20), socket.MSG_DONTWAIT)
""",
    "closed loopback connections": """
server = socket.create_server(('127.0.0.1', 0), backlog=400)
for _ in range(400):
    with socket.create_connection(server.getsockname()) as sender:
        sender.send(bytes(4 << 20), socket.MSG_DONTWAIT)
""",
    "pipes": """
ballast = b'x' * (80 << 20)
for _ in range(56):
    kept.append(os.pipe())
    os.write(kept[-1][1], bytes(fcntl.fcntl(kept[-1][1], fcntl.F_SETPIPE_SZ, 1 << 20)))
""",
}


@pytest.mark.parametrize("hoard", HOARDS)
def test_what_the_kernel_keeps_counts_as_memory(run, hoard):
    result = run(f"{ALLOW_FILES}{FILL}{HOARDS[hoard]}\ntime.sleep(5)", policy=SMALL)
    assert result["status"] == "memory", result


def test_idle_descriptors_and_shared_pages_are_no_false_alarm(run):
    code = """
import os, socket, time
kept = [(socket.socketpair(), os.pipe()) for _ in range(200)]
shared = b'x' * (48 << 20)
for _ in range(4):
    if os.fork() == 0:
        time.sleep(0.4)
        os._exit(0)
for _ in range(4):
    os.wait()
"""
    assert run(code, policy=SMALL)["status"] == "ok"


# Each child keeps its count of mebibytes in /output/progress. A session of its own would earn it a larger
# share of the processors than the supervisor has.
BURST = """
import mmap, os, time
progress = mmap.mmap(os.open('/output/progress', os.O_RDWR), 0)
gate, opener = os.pipe()
for child in range(30):
    if os.fork() == 0:
        os.setsid()
        os.close(opener)
        os.read(gate, 1)
        kept = []
        for _ in range(12):
            kept.append(b'x' * (4 << 20))
            progress[child] += 4
        time.sleep(60)
time.sleep(0.5)
print(flush=True)
input()
os.close(opener)
time.sleep(60)
"""


@pytest.mark.parametrize("supervisor_stops_for", [0, 1])
def test_a_burst_by_many_processes_is_caught(serve, tmp_path, supervisor_stops_for):
    (output := tmp_path / "out").mkdir()
    (output / "progress").write_bytes(bytes(30))
    server = serve(policy="[limits]\nmemory = '256MiB'")
    request = server.client.send("run", code=BURST, output=str(output), stream=True, stdin_open=True)
    assert server.client.read()["method"] == "output"
    init = server.connect().call("ps")["actions"][-1]["pid"]
    supervisor = int(Path(f"/proc/{init}/stat").read_text().rpartition(") ")[2].split()[1])
    if supervisor_stops_for:
        os.kill(supervisor, signal.SIGSTOP)
    try:
        server.client.send("input", id=request, base64="Cg==")
        time.sleep(supervisor_stops_for)
    finally:
        os.kill(supervisor, signal.SIGCONT)
    assert server.client.wait(request)["status"] == "memory"
    assert sum((output / "progress").read_bytes()) <= 256 * 1.5


QUOTAS = {
    "timers": """
import ctypes
def take():
    if ctypes.CDLL(None).syscall(222, 1, None, ctypes.byref(ctypes.c_int())) < 0:
        raise OSError
""",
    "signals": """
import signal, threading
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
def take():
    signal.pthread_kill(threading.get_ident(), signal.SIGRTMIN)
""",
    "descriptors": """
import socket
carrier = socket.socketpair()
def take():
    socket.send_fds(carrier[0], [b'x'], [0] * 20)
""",
}


@pytest.mark.parametrize("quota", QUOTAS)
def test_one_action_cannot_use_up_its_users_quota(serve, quota):
    # Small quotas keep this quick, and leave the user's other processes theirs.
    def lower_quotas():
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (1000, 1000))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1000, 1000))

    server = serve(preexec_fn=lower_quotas)
    hoard = "try:\n    while True: take()\nexcept OSError:\n    print(flush=True); input()"
    start(server, QUOTAS[quota] + hoard)
    neighbour = server.run(QUOTAS[quota] + "import os; take(); os.fork() or os._exit(0); print(os.wait()[1])")
    assert neighbour["stdout"] == "0\n", neighbour


def test_an_action_is_one_group_to_the_scheduler(serve):
    code = """
import os, subprocess, sys
subprocess.Popen([sys.executable, '-ISc', 'input()'], start_new_session=True)
if os.fork() == 0:
    os.setsid()
    assert os.getsid(0) == os.getpgid(0) == os.getpid() != os.getsid(os.getppid())
    print(flush=True)
input()
"""
    init = start(serve(), code)
    # Linux makes a scheduling group of each session.
    assert [os.getsid(pid) for pid in descendants(init)] == [init] * 3


SPIN = """
import os, time
began = time.monotonic()
child = os.fork()
while time.process_time() < 0.15:
    pass
if child == 0:
    os._exit(0)
os.wait()
print(time.monotonic() - began)
"""


def test_cpus_caps_all_of_an_actions_processes(run, policy_file):
    ceiling = policy_file("[limits]\ncpus = 0.2")
    result = run(SPIN, "--ceiling", ceiling, policy="[limits]\ncpus = 2")
    assert float(result["stdout"]) > 1.0


def test_a_session_that_sleeps_off_its_cap_is_not_taken_for_idle(serve):
    code = "import time\nwhile time.process_time() < began + 0.08: pass"
    server = serve(policy=f"{SMALL}\ncpus = 0.05")
    server.run("import time; began = time.process_time()", session="slow")
    assert server.run(code, session="slow", timeout=8)["status"] == "ok"


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "'1.5'", "0.001", "true"])
def test_a_bad_cpu_cap_is_named(cli, policy_file, value):
    done = cli("policy", "check", policy_file(f"[limits]\ncpus = {value}"))
    assert done.returncode != 0
    assert "it must be" in done.stdout + done.stderr


if "CORDON_RIG" in os.environ:

    @pytest.fixture
    def cgroup(tmp_path):
        root = Path("/sys/fs/cgroup")
        (root / "cgroup.subtree_control").write_text("+cpu +memory +pids")
        (root / tmp_path.name).mkdir()
        return root / tmp_path.name

    def inside(cgroup):
        return {"preexec_fn": lambda: (cgroup / "cgroup.procs").write_text("0")}

    @pytest.mark.rig
    @pytest.mark.slow_in_rig
    def test_a_cgroup_that_is_not_delegated_is_left_alone(run, cgroup):
        assert run(["true"], **inside(cgroup))["status"] == "ok"
        assert not [entry for entry in cgroup.iterdir() if entry.is_dir()]

    @pytest.mark.rig
    @pytest.mark.slow_in_rig
    def test_each_action_gets_a_cgroup_of_a_delegated_subtree(serve, cgroup):
        os.setxattr(cgroup, "user.delegate", b"1")
        server = serve(policy=f"{SMALL}\ndisk = '16MiB'\ncpus = 1.5\nprocesses = 18", **inside(cgroup))
        prepared = set(cgroup.glob("cell-*"))
        init = start(server, "print(flush=True); input()")
        own = cgroup / Path(f"/proc/{init}/cgroup").read_text().strip().rpartition("/")[2]
        assert own in prepared
        wait_until(lambda: (own / "cpu.max").read_text() == "150000 100000\n", 20)
        assert int((own / "memory.max").read_text()) == (128 + 16) * MIB
        assert int((own / "pids.max").read_text()) == 3 * 18 + 128

        assert server.run(f"{ALLOW_FILES}{FILL}{HOARDS['in flight']}\ntime.sleep(30)")["status"] == "memory"
        hoard = HOARDS["closed loopback connections"]
        assert server.run(f"{FILL}{hoard}\ntime.sleep(30)")["status"] == "memory"
        assert server.run("b'x' * (1 << 30)")["status"] == "memory"
        assert server.run("b'x' * (64 << 20)")["status"] == "ok"
        server.clients[1].close()
        wait_until(lambda: not own.exists(), 20)
