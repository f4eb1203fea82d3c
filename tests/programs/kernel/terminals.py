"""Pseudo-terminals and job control. Every step waits for the one before, so the output is fixed."""

import errno
import fcntl
import os
import pty
import signal
import struct
import termios
import time


def error_of(call, *arguments):
    try:
        call(*arguments)
    except (OSError, termios.error) as error:
        return errno.errorcode[error.args[0]]
    return "ok"


def read_until(master, text):
    seen = b""
    while text not in seen:
        seen += os.read(master, 1)
    return seen


def in_session(body):
    """Runs `body` as the leader of a session with a new terminal."""
    child, master = pty.fork()
    if child == 0:
        # Linux may echo a key before or after what its signal's handler prints.
        modes = termios.tcgetattr(0)
        modes[3] &= ~termios.ECHO
        termios.tcsetattr(0, termios.TCSANOW, modes)
        body()
        os._exit(0)
    return child, master


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def outcome(child, flags=0):
    status = os.waitpid(child, flags)[1]
    if os.WIFSTOPPED(status):
        return f"stopped by {signal.Signals(os.WSTOPSIG(status)).name}"
    return signal.Signals(os.WTERMSIG(status)).name if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def start_job(body):
    job = os.fork()
    if job == 0:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        body()
        os._exit(0)
    return job


def wait_until_asleep(pid):
    while True:
        with open(f"/proc/{pid}/stat") as stat:
            if stat.read().rpartition(") ")[2][0] == "S":
                return
        time.sleep(0.01)


master, slave = os.openpty()
print(os.isatty(slave), os.ttyname(slave).startswith("/dev/pts/"), error_of(os.tcgetpgrp, slave))
os.write(master, b"wrong\x15right\n")
print(os.read(slave, 99), error_of(fcntl.ioctl, slave, termios.TIOCSCTTY, 0))
os.close(slave)
read_until(master, b"right\r\n")
print(error_of(os.read, master, 1), error_of(termios.tcgetattr, os.open("/dev/null", os.O_RDONLY)))
os.close(master)


def keys():
    caught = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, signal.SIGHUP}
    signal.pthread_sigmask(signal.SIG_BLOCK, caught)
    with open("/dev/tty", "w") as terminal:
        print(os.tcgetpgrp(0) == os.getsid(0) == os.getpid(), file=terminal)
    say(os.read(0, 99))
    while (number := signal.sigwait(caught)) != signal.SIGHUP:
        say(number.name, *os.get_terminal_size())
    os._exit(7)


child, master = in_session(keys)
print(read_until(master, b"\n"))
os.write(master, b"\x16\x03\n")
print(read_until(master, b"'\r\n"))
for key in b"\x03", b"\x1c":
    os.write(master, key)
    print(read_until(master, b"\n"))
fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
print(read_until(master, b"\n"))
os.close(master)
print(outcome(child))


def shell():
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    job = start_job(lambda: termios.tcflush(0, termios.TCIFLUSH))
    say(outcome(job, os.WUNTRACED))
    os.kill(job, signal.SIGKILL)
    job = start_job(lambda: [say("got", os.read(0, 99)) for _ in range(9)])
    say(outcome(job, os.WUNTRACED), error_of(os.tcsetpgrp, 0, os.getppid()))
    os.tcsetpgrp(0, job)
    os.kill(job, signal.SIGCONT)
    say("job", job, ".")
    stop = outcome(job, os.WUNTRACED)
    os.tcsetpgrp(0, os.getpid())
    os.kill(job, signal.SIGCONT)
    say(stop, "then", outcome(job, os.WUNTRACED))
    os.tcsetpgrp(0, job)
    os.kill(job, signal.SIGCONT)
    say("again")
    say(outcome(job))


child, master = in_session(shell)
print(read_until(master, b"job"))
job = int(read_until(master, b".\r\n").split()[0])
os.write(master, b"line\n")
print(read_until(master, b"'\r\n"))
wait_until_asleep(job)
os.write(master, b"\x1a")
print(read_until(master, b"again\r\n"))
os.write(master, b"\x03")
print(read_until(master, b"\n"), outcome(child))
os.close(master)

# The end of a leader hangs up on the job in the foreground.
heard, told = os.pipe()


def leader():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    job = start_job(lambda: os.write(told, signal.sigwait({signal.SIGHUP}).name.encode()))
    os.setpgid(job, job)
    os.tcsetpgrp(0, job)
    os.kill(os.getpid(), signal.SIGKILL)


child, master = in_session(leader)
print(outcome(child), os.read(heard, 99))

child = os.fork()
if child == 0:
    os.setsid()
    os.kill(0, signal.SIGTSTP)  # does nothing in an orphaned group
    before = error_of(os.open, "/dev/tty", os.O_RDWR)
    master, slave = os.openpty()
    os.open(os.ttyname(slave), os.O_RDWR)
    os._exit((before, error_of(os.open, "/dev/tty", os.O_RDWR)) == ("ENXIO", "ok"))
print(outcome(child))
