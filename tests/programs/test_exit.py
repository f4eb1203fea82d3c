"""However an action ends, it keeps what it wrote. Native Python is the oracle."""

import signal
import subprocess
import sys

import pytest
from receivers import wait_until

LAST = "class Last:\n    def __del__(self, write=__import__('os').write): write(1, b'finalised')\n"
UNCLOSED = "def unused(): pass\nf = open('r.txt', 'w'); f.write('data')\n"
ENDINGS = {
    "a global file": UNCLOSED,
    "a csv writer": "import csv\ndef unused(): pass\n"
    "w = csv.writer(open('r.csv', 'w')); w.writerows([n, n] for n in range(2000))",
    "a binary file in a cycle": "a = [open('r', 'w+b')]; a.append(a); a[0].write(b'data')",
    "a file on an old class": "import json; k = json.JSONEncoder; k.f = open('r', 'w'); k.f.write('data')",
    "a compressed file": "import gzip\ndef unused(): pass\n"
    "import io; f = io.TextIOWrapper(gzip.GzipFile('r.gz', 'w', mtime=0)); f.write('data'); f.flush()",
    "a temporary file": "import tempfile\ndef unused(): pass\nf = tempfile.NamedTemporaryFile(dir='.')",
    "a second standard output": "import io, sys\ndef unused(): pass\n"
    "out = io.TextIOWrapper(sys.stdout.buffer); out.write('data')",
    "a finaliser that writes a file": UNCLOSED + "class Last:\n    def __del__(self): f.write('!')\n"
    "import sys; sys.last = Last()",
    "an object on a module": LAST + "import json; json.last = Last()",
    "an object on an old class": LAST + "import textwrap; textwrap.TextWrapper.last = Last()",
    "an object on a class that tools use": LAST + "import json; json.JSONEncoder.last = Last()",
    "an object in builtins": LAST + "import builtins; builtins.last = Last()",
    "an object in a cache": LAST + "import functools\nf = functools.cache(lambda: Last()); f()",
    "a frozen object": LAST + "import gc, json; json.last = Last(); gc.freeze()",
    "a suspended generator": "def g():\n    try: yield\n    finally: print('closed')\n"
    "import json; json.g = g(); next(json.g)",
    # Whether this runs depends on what has been imported, and every template has `random`.
    "a weak reference": "import json, os, random, weakref\nclass A: pass\njson.a = A()\n"
    "os.r = weakref.ref(json.a, lambda _, write=os.write: write(1, b'gone'))",
    "a daemon thread": UNCLOSED + "import threading, time\n"
    "threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
    "a handler in C": "import ctypes; c = ctypes.CDLL(None); c.strdup.restype = ctypes.c_void_p\n"
    "c.__cxa_atexit(c.puts, ctypes.c_void_p(c.strdup(b'from C')), None)",
    "an exception": UNCLOSED + "1 / 0",
    "an exception's frame": "def f():\n    f = open('r', 'w'); f.write('data'); 1 / 0\nf()",
    "an exit code": UNCLOSED + "raise SystemExit(3)",
    "an interrupt": UNCLOSED + "import json; json.f = f; raise KeyboardInterrupt",
    "a child": "import os\nif os.fork(): os.wait(); os._exit(0)\n" + UNCLOSED,
}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_an_action_finalises_what_python_does(serve, tmp_path, pytestconfig):
    python = pytestconfig.getoption("python") or sys.executable
    server = serve(policy=f"files.write = ['{tmp_path}']")
    native, confined = {}, {}
    for number, (name, code) in enumerate(ENDINGS.items()):
        here, there = tmp_path / f"native{number}", tmp_path / f"confined{number}"
        here.mkdir()
        there.mkdir()
        done = subprocess.run([python, "-c", code], cwd=here, capture_output=True, text=True)
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        native[name] = status, done.stdout, contents(here)
        result = server.run(code, output=str(there))
        confined[name] = result["exit_code"], result["stdout"], contents(there)
    assert confined == native


# Notes each completed print in a mapped file, which needs no system call.
COUNTING = """
import itertools, mmap, os, signal, time
def count():
    for n in itertools.count(1):
        print(n)
        done[0] = n
        sum(range(3000))
with open("done", "w+b") as file:
    file.truncate(8)
    done = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
def kill_when_counting(pid):
    while done[0] < 100: time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
"""
KILLS = {
    "its timeout": ("count()", 124),
    "an alarm": ("signal.setitimer(signal.ITIMER_REAL, 0.1); count()", 128 + signal.SIGALRM),
    "its child": ("count() if os.fork() else kill_when_counting(os.getppid())", 128 + signal.SIGKILL),
    "its parent": ("kill_when_counting(os.fork() or count()); os.wait()", 0),
}


def assert_every_print_is_there(result, folder):
    completed = int.from_bytes((folder / "done").read_bytes(), "little")
    printed = result["stdout"].split()
    assert completed <= len(printed) <= completed + 1
    assert printed == [str(n + 1) for n in range(len(printed))]


@pytest.mark.parametrize("killer", KILLS)
def test_a_kill_loses_no_completed_print(serve, tmp_path, killer):
    code, exit_code = KILLS[killer]
    server = serve(policy=f"files.write = ['{tmp_path}']")
    timeout = {"timeout": 1} if killer == "its timeout" else {}
    result = server.run(COUNTING + code, output=str(tmp_path), **timeout)
    assert result["exit_code"] == exit_code, result["stderr"]
    assert_every_print_is_there(result, tmp_path)


def test_cancelling_loses_no_completed_print(serve, tmp_path):
    client = serve(policy=f"files.write = ['{tmp_path}']").client
    request = client.send("run", code=COUNTING + "count()", output=str(tmp_path))
    wait_until(lambda: (tmp_path / "done").exists() and any((tmp_path / "done").read_bytes()[1:]))
    client.send("cancel", id=request)
    result = client.wait(request)
    assert result["status"] == "cancelled"
    assert_every_print_is_there(result, tmp_path)
