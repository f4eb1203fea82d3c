"""What a guest sees that a native process would not, and how it starts and ends."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_system_call_page_matches_the_table(cordon):
    manual = subprocess.check_output([cordon.parent / "vmm/cordon-cell", "--manual"], text=True)
    assert (ROOT / "docs/syscalls.md").read_text() == manual


def test_an_unknown_call_fails_and_is_named(run):
    result = run(
        "import ctypes; c = ctypes.CDLL(None, use_errno=True); print(c.ptrace(0), ctypes.get_errno())"
    )
    assert (result["stdout"], result["unsupported"]) == ("-1 38\n", ["ptrace"])


def test_hypercalls_refuse_wild_pointers_and_a_second_start(run):
    result = run("""if True:
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        def call(number, *arguments):
            failed = libc.syscall(0x1000 + number, *map(ctypes.c_long, arguments)) == -1
            return errno.errorcode[ctypes.get_errno()] if failed else "ok"
        print(call(0, 8), call(1), call(2, 8, 99), call(3, 8, 99, 8, -1), call(3, 8, 99, 1 << 45, 9))
        print(call(7), call(99))
        print(list_tools())
    """)
    assert result["stdout"] == "EBUSY EPERM EPERM EMSGSIZE EFAULT\nEPERM ENOSYS\n[]\n", result["stderr"]


def test_proc_shows_nothing_of_the_host_or_the_cell(run):
    result = run("""
import fcntl, json, os
def is_open(number):
    try:
        return fcntl.fcntl(number, fcntl.F_GETFD) >= 0
    except OSError:
        return False
print(json.dumps({
    "exe": os.readlink("/proc/self/exe"),
    "processes": [name for name in os.listdir("/proc") if name.isdigit()],
    "open": list(filter(is_open, range(1024))),
    "init": os.path.exists("/proc/1/cmdline"),
    "memory": open("/proc/meminfo").readline(),
    "cell": any(word in open("/proc/self/maps").read() for word in ("kvm", "cordon")),
    "host": os.uname().nodename,
}))""")
    assert json.loads(result["stdout"]) == {
        "exe": str(Path(sys.executable).resolve()),
        "processes": ["2"],
        "open": [0, 1, 2],
        "init": False,
        "memory": "MemTotal: 1048576 kB\n",
        "cell": False,
        "host": "cordon",
    }


def test_proc_tells_the_time_that_the_process_has_used(run):
    result = run("""
import time
while time.process_time() < 0.2: pass
print(sum(map(int, open("/proc/self/stat").read().split()[13:15])) / 100, time.process_time())""")
    reported, used = map(float, result["stdout"].split())
    assert 0.15 < reported <= used


@pytest.mark.rig
def test_a_crash_is_its_signal_and_keeps_the_output(serve):
    server = serve()
    crashed = server.run("import ctypes; print('before', end=''); ctypes.string_at(8)")
    assert (crashed["exit_code"], crashed["stdout"]) == (128 + signal.SIGSEGV, "before")
    assert server.run("print('after')")["stdout"] == "after\n"


def test_descendants_end_with_the_action(run, tmp_path):
    result = run(
        """
import fcntl, os, time
held = open("held", "w")
fcntl.flock(held, fcntl.LOCK_EX)
if os.fork() == 0:
    os.setsid()
    time.sleep(1000)
""",
        "--output",
        tmp_path,
    )
    assert result["status"] == "ok"
    subprocess.run(["flock", "--nonblock", tmp_path / "held", "true"], check=True)


def test_output_keeps_its_order_and_follows_a_redirection(run):
    result = run("""
import os, subprocess, sys
print("one", end=" ")
os.write(1, b"two ")
print("x" * 200_000)
subprocess.run([sys.executable, "-Sc", "print('three')"])
os.dup2(2, 1)
print("elsewhere")
""")
    assert (result["stdout"], result["stderr"]) == ("one two " + "x" * 200_000 + "\nthree\n", "elsewhere\n")


def test_the_two_streams_never_mix(run):
    printing = "for n in range(9000): print(n, file=sys.stderr if n % 7 < 3 else sys.stdout)"
    result = run(f"import os, sys\n{printing}\nos.dup2(1, 2)\nprint('moved', file=sys.stderr)")
    assert result["stdout"].split() == [str(n) for n in range(9000) if n % 7 >= 3] + ["moved"]
    assert result["stderr"].split() == [str(n) for n in range(9000) if n % 7 < 3]


def test_shutdown_does_what_the_interpreter_would(run, tmp_path):
    result = run(
        """
import atexit, threading, time
class Last:
    def __del__(self): print("finalised", word)
word, last = "whole", Last()
atexit.register(print, "at exit")
threading.Thread(target=lambda: time.sleep(0.05) or print("thread")).start()
threading.unclosed = open("unclosed", "w")
threading.unclosed.write("kept")
""",
        "--output",
        tmp_path,
    )
    assert result["stdout"] == "thread\nat exit\nfinalised whole\n"
    assert (tmp_path / "unclosed").read_text() == "kept"


WORKER = """
import queue, threading
questions, answers, own_source = queue.Queue(), queue.Queue(), open(__file__)
def work():
    while True:
        try:
            answers.put(open(questions.get()).read(6))
        except OSError as error:
            answers.put(type(error).__name__)
threading.Thread(target=work, daemon=True).start()
"""


@pytest.fixture
def environment(tmp_path):
    """environment(source): the policy for a virtual environment that preloads a module with that source."""

    def create(source):
        venv.create(tmp_path / "venv", symlinks=True)
        (next(tmp_path.glob("venv/lib/*/site-packages")) / "preloaded.py").write_text(source)
        return f'[python]\ninterpreter = "{tmp_path}/venv/bin/python"\npreload = ["preloaded"]'

    return create


def test_a_preloaded_module_keeps_its_thread_and_open_file(serve, environment):
    server = serve(policy=environment(WORKER))
    code = """
import sys
module = sys.modules["preloaded"]
for path in (module.__file__, "/etc/shells"):
    module.questions.put(path)
    print(module.answers.get().strip())
print(module.own_source.read(7).strip(), sys.prefix.endswith("venv"))
"""
    for _ in range(3):
        assert server.run(code)["stdout"] == "impor\nPermissionError\nimport True\n"


def test_a_preloaded_module_may_not_keep_a_pipe(cli, policy_file, environment):
    done = cli("run", "-p", policy_file(environment("import os; ends = os.pipe()")), "-c", "pass")
    assert done.returncode == 125
    assert "keeps a pipe" in done.stderr


def test_clones_share_no_random_numbers(serve, tmp_path, environment):
    used_before_the_save = (
        "import random, ssl, tempfile; random.random(), ssl.RAND_bytes(1), tempfile.mktemp()"
    )
    server = serve(policy=environment(used_before_the_save))
    code = "import random, ssl, tempfile; print(random.random(), ssl.RAND_bytes(9).hex(), tempfile.mktemp())"
    words = [word for _ in range(10) for word in server.run(code)["stdout"].split()]
    assert len(set(words)) == 30


GENERATORS = """
import multiprocessing, os, random, sys
sys.path.append("/usr/lib/python3/dist-packages")
import numpy.random
free, seeded = random.Random(), random.Random(7)
free_numpy, seeded_numpy = numpy.random.default_rng(), numpy.random.default_rng(7)
token = [os.urandom(8)]
os.register_at_fork(after_in_child=lambda: token.append(os.urandom(8)))
"""


def test_clones_renew_what_a_preloaded_module_drew_and_keep_what_it_seeded(serve, environment):
    server = serve(policy="files.read = ['/usr/lib/python3/dist-packages']\n" + environment(GENERATORS))
    code = """
from preloaded import *
print(multiprocessing.current_process().authkey.hex(), free.random(), free_numpy.random(), token[-1].hex())
print(seeded.random(), seeded_numpy.random())
"""
    columns = zip(*(server.run(code)["stdout"].split() for _ in range(3)), strict=True)
    assert [len(set(column)) for column in columns] == [3, 3, 3, 3, 1, 1]


def test_a_preloaded_object_is_finalised(run, environment):
    source = "class Batch(list):\n    def __del__(self): print(*self)\nbatch = Batch()"
    result = run("import preloaded; preloaded.batch.append('sent')", policy=environment(source))
    assert result["stdout"] == "sent\n"


def test_preloaded_numpy_is_reseeded_and_keeps_its_threads_working(serve):
    server = serve(policy='[python]\npreload = ["pandas"]')
    code = "import numpy as n; print(n.random.random(), (n.ones((400, 400)) @ n.ones((400, 400))).sum())"
    outputs = [server.run(code)["stdout"].split() for _ in range(3)]
    assert len({number for number, _ in outputs}) == 3
    assert {total for _, total in outputs} == {"64000000.0"}


def test_shared_memory_cannot_be_hidden_from_the_limits(run):
    code = """
import mmap
hoard = mmap.mmap(-1, 256 << 20)
for start in range(0, len(hoard), 1 << 20):
    hoard[start : start + (1 << 20)] = bytes(1 << 20)
    hoard.madvise(mmap.MADV_DONTNEED)
"""
    result = run(code, policy='[limits]\nmemory = "128MiB"\ndisk = "16MiB"')
    assert result["exit_code"] == 128 + signal.SIGBUS


@pytest.mark.rig
def test_an_ordinary_user_gets_the_same_guest(cordon):
    if os.geteuid() != 0 or os.stat("/dev/kvm").st_mode & 0o006 != 0o006:
        pytest.skip("needs root, and a /dev/kvm that is open to all, as in the rig")
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, 1000, 1000)
        binary = shutil.copy(cordon, home)
        script = "id -u; echo kept > /tmp/file; cat /tmp/file /etc/shells"
        Path(home, "policy.toml").write_text('version = 1\nexec.allow = ["/usr/bin"]')
        command = [binary, "exec", "--json", "-p", "policy.toml", "--", "sh", "-c", script]
        identity = {"user": 1000, "group": 1000, "extra_groups": []}
        done = subprocess.run(
            command, cwd=home, env={"HOME": home}, capture_output=True, input=b"", **identity
        )
    result = json.loads(done.stdout)
    assert (result["stdout"], result["enforcers"][-1]) == ("1000\nkept\n", "landlock")
    assert [violation["target"] for violation in result["violations"]] == ["/etc/shells"]
