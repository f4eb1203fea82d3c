import ctypes
import fcntl
import mmap
import os
import signal
import subprocess
import sys

PR_SET_CHILD_SUBREAPER = 36


def status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def in_child(work):
    if pid := os.fork():
        return pid
    os._exit(work() or 0)


reader, writer = os.pipe()
print(status(in_child(lambda: os.write(writer, b"child") and 7)), os.read(reader, 9))
print(status(in_child(os.abort)), status(in_child(lambda: os.execv("/usr/bin/sh", ["sh", "-c", "exit 5"]))))

with open("script", "w") as script:
    script.write('#!/usr/bin/sh -e\necho "$0 $1 $GREETING"\n')
os.chmod("script", 0o755)
actions = [(os.POSIX_SPAWN_DUP2, writer, 1)]
print(
    status(os.posix_spawn("./script", ["x", "one"], {"GREETING": "hi"}, file_actions=actions)),
    os.read(reader, 99),
)

os.chmod("script", 0o644)
for program in ("./script", "./missing"):
    try:
        subprocess.run([program], check=False)
    except OSError as error:
        print(type(error).__name__)

sleeper = subprocess.Popen(["/usr/bin/sleep", "1000"], start_new_session=True)
print(os.getsid(sleeper.pid) == os.getpgid(sleeper.pid) == sleeper.pid)
os.killpg(sleeper.pid, signal.SIGSTOP)
print(os.WIFSTOPPED(os.waitpid(sleeper.pid, os.WUNTRACED)[1]))
os.killpg(sleeper.pid, signal.SIGTERM)
os.killpg(sleeper.pid, signal.SIGCONT)
print(sleeper.wait())
print(subprocess.run(["/usr/bin/pwd"], cwd="/usr/lib", umask=0o77, capture_output=True, check=True).stdout)

# The guest remembers its process id and which signals are untouched, and must know when to forget.
parent, reports = os.getpid(), os.pipe()
if (child := os.fork()) == 0:
    os.write(reports[1], f"{os.getpid()} {os.getpid()}".encode())
    os._exit(0)
print(os.read(reports[0], 99).decode() == f"{child} {child}", os.wait()[0] == child, os.getpid() == parent)
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
asking = "import signal; print(signal.getsignal(signal.SIGUSR2), signal.getsignal(signal.SIGUSR1))"
print(subprocess.check_output([sys.executable, "-Sc", asking]))


def lock_and_map():
    os.setpgid(0, 0)
    locked = os.open("script", os.O_RDWR)
    fcntl.flock(locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
    sys.kept = mmap.mmap(locked, 0)


def is_group_gone(group):
    try:
        os.killpg(group, 0)
    except ProcessLookupError:
        return True
    return False


# Nothing is left of a process once it has been waited for, not even for a subreaper.
print({(status(child), is_group_gone(child)) for child in (in_child(lock_and_map) for _ in range(10))})
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
status(in_child(lock_and_map))
try:
    print(os.wait())
except ChildProcessError:
    print("no other child")
