"""Enforcement holds when set-up fails, when the controller dies, and when many actions run at once."""

import ctypes
import errno
import fcntl
import os
import select
import subprocess
import sys

import pytest
from conftest import PATIENCE

IN_RIG = "CORDON_RIG" in os.environ
# The calls that build a cell's jail and its Landlock domain.
STEPS = [
    "unshare",
    "mount",
    "clone",
    "pidfd_open",
    "setsid",
    "fsopen",
    "fsconfig",
    "fsmount",
    "fchdir",
    "prctl",
]
STEPS += ["capset", "seccomp", "landlock_create_ruleset", "landlock_add_rule", "landlock_restrict_self"]
STEPS += ["setgroups", "setresgid", "setresuid"] if os.geteuid() == 0 else []


def open_fifo(path):
    os.mkfifo(path)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def read_soon(fifo, size=1):
    assert select.select([fifo], [], [], PATIENCE)[0]
    return os.read(fifo, size)


def make_fail(call):
    """Makes `call` give EIO in this process and all that it starts."""
    allow, fail = 0x7FFF0000, 0x50000 | errno.EIO
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    assert seccomp.seccomp_rule_add(rules, fail, seccomp.seccomp_syscall_resolve_name(call.encode()), 0) == 0
    assert seccomp.seccomp_load(rules) == 0


@pytest.mark.parametrize("call", STEPS)
def test_a_failed_step_runs_nothing(cli, policy_file, tmp_path, call):
    marker = tmp_path / "marker"
    policy = policy_file("[enforcement]\nrequire = ['landlock']")
    command = ["run", "--output", tmp_path, "-p", policy, "-c", "open('/output/marker', 'w')"]
    assert cli(*command).returncode == 0
    marker.unlink()
    done = cli(*command, preexec_fn=lambda: make_fail(call))
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (125, "", 1), done.stderr
    assert not marker.exists()


def test_no_process_survives_a_controller_killed_as_it_starts(cordon, cli):
    assert cli("run", "-c", "").returncode == 0
    # As a subreaper this inherits every orphan, so it ends only if they all do.
    reaper = """
import contextlib, ctypes, os, subprocess, sys, time
assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0
for step in range(30):
    with subprocess.Popen([sys.argv[1], "run", "-c", "import time; time.sleep(600)"]) as controller:
        time.sleep(0.001 * 1.2**step)
        controller.kill()
with contextlib.suppress(ChildProcessError):
    while True:
        os.waitpid(-1, 0x40000000)  # __WALL
"""
    subprocess.run(
        [sys.executable, "-c", reaper, cordon], stdin=subprocess.DEVNULL, timeout=PATIENCE, check=True
    )


if IN_RIG:

    @pytest.mark.rig
    def test_a_cell_that_cannot_be_bound_runs_nothing(serve, tmp_path):
        server = serve()
        code, output = "open('/output/marker', 'w')", str(tmp_path)
        assert "bpf-lsm" in server.run("", output=output)["enforcers"]
        strace = ["strace", "-p", str(server.process.pid), "--trace=bpf", "--inject=bpf:error=ENOMEM"]
        with subprocess.Popen(strace, stderr=subprocess.PIPE, text=True) as tracer:
            try:
                assert "attached" in tracer.stderr.readline()
                with pytest.raises(server.Error, match=r"under BPF LSM|give the kernel a policy"):
                    server.run(code, output=output)
                with pytest.raises(server.Error, match="give the kernel a policy"):
                    server.run(code, output=output, input="/usr/share/zoneinfo")
            finally:
                tracer.terminate()
        assert list(tmp_path.iterdir()) == []


@pytest.mark.rig
def test_killing_the_controller_ends_every_guest(serve, tmp_path, tmp_path_factory):
    guarded = tmp_path_factory.mktemp("input") / "guarded"
    guarded.write_text("untouched")
    alive = open_fifo(tmp_path / "alive")
    code = """
import os
alive = os.open('/output/alive', os.O_WRONLY)
if os.fork() == 0:
    os.setsid()
    os.write(alive, b'!')
while True:
    try:
        os.truncate('/input/guarded', 0)
    except OSError:
        pass
"""
    server = serve()
    server.client.send("run", code=code, input=str(guarded.parent), output=str(tmp_path))
    assert read_soon(alive) == b"!"
    server.process.kill()
    assert read_soon(alive) == b"", "the pipe closes once the last guest has ended"
    assert guarded.read_text() == "untouched"


@pytest.mark.rig
def test_no_verdict_or_event_crosses_between_64_actions(serve, tmp_path, tmp_path_factory, records):
    folders = [tmp_path / f"input{number}" for number in range(64)]
    for folder in folders:
        folder.mkdir()
        (folder / "file").write_text(folder.name)
    pairs = list(zip(folders, folders[1:] + folders[:1]))
    meeting = tmp_path_factory.mktemp("meeting")
    arrived = open_fifo(meeting / "arrived")
    code = """
import fcntl, os
os.write(os.open('/output/arrived', os.O_WRONLY), b'!')
fcntl.flock(os.open('/output/gate', os.O_RDONLY), fcntl.LOCK_SH)
for _ in range(3):
    for folder in {folders}:
        try:
            print(open(folder + '/file').read())
        except PermissionError:
            pass
"""
    server = serve()
    with open(meeting / "gate", "w") as gate, open(meeting / "arrived", "w"):
        fcntl.flock(gate, fcntl.LOCK_EX)
        requests = [
            server.client.send(
                "run",
                code=code.format(folders=[str(own), str(other)]),
                input=str(own),
                output=str(meeting),
                tool_call_id=own.name,
            )
            for own, other in pairs
        ]
        for _ in pairs:
            assert read_soon(arrived) == b"!"

    for request, (own, other) in zip(requests, pairs):
        result = server.client.wait(request)
        assert result["stdout"] == f"{own.name}\n" * 3, result
        # A repeat whose line comes late is listed apart.
        refused = [v["target"] for v in result["violations"] for _ in range(v["count"])]
        assert refused == [f"{other}/file"] * 3, str(result["violations"])
        assert result["violations"][0]["enforcer"] == "bpf-lsm" or not IN_RIG
    logged = {(record["tool_call_id"], record["target"]) for record in records("violation")}
    assert logged == {(own.name, f"{other}/file") for own, other in pairs}
