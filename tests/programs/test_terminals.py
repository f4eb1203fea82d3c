"""An action's own terminal, its standard input, and programs that watch its processes."""

import fcntl
import os
import pathlib
import select
import struct
import subprocess
import termios

import pytest
from conftest import PATIENCE

TOOLS = '[exec]\nallow = ["/usr/bin"]'
KIND = ["/usr/bin/stat", "-Lc", "%F", "-"]


class Screen:
    """A command in the foreground of a terminal."""

    def __init__(self, *command):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.modes = termios.tcgetattr(self.slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = subprocess.Popen(["setsid", "--ctty", *map(str, command)], **streams)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys, *, until):
        os.write(self.master, keys.encode())
        seen = b""
        while until.encode() not in seen:
            assert select.select([self.master], [], [], PATIENCE)[0], seen
            seen += os.read(self.master, 1)


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
def test_an_interactive_shell_has_job_control(cordon, serve, policy_file, served):
    options = ["--socket", serve(policy=TOOLS).socket] if served else ["-p", policy_file(TOOLS)]
    screen = Screen(cordon, "exec", "--tty", "--env", "PS1=ready> ", *options, "--", "bash", "--norc")
    try:
        screen.type("", until="ready> ")
        screen.type("stty size\n", until="30 100")
        screen.type("sed s/a/b/\naaa\n", until="baa")
        screen.type("\x1a", until="Stopped")
        screen.type("", until="ready> ")
        screen.type("fg\n", until="sed s/a/b/")
        screen.type("cab\n", until="cbb")
        screen.type("\x03", until="ready> ")
        screen.type("echo ended=$?\n", until="ended=130")
        screen.type(
            "(trap 'stty size; exit' WINCH; echo $((6 * 7)); while sleep 0.05; do :; done)\n", until="42"
        )
        screen.resize(40, 120)
        screen.type("", until="40 120")
        screen.type("exit 3\n", until="exit")
        assert screen.process.wait(PATIENCE) == 3
    finally:
        screen.process.kill()
    assert termios.tcgetattr(screen.slave) == screen.modes


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_the_tty_param_types_the_input_and_keeps_all_output(serve):
    server = serve()
    code = "import os, sys; shown = sys.stdin.read(), *os.get_terminal_size(), os.environ['TERM']"
    code += "; print(*shown, file=sys.stderr); print('x' * 99999)"
    result = server.run(code, tty={"rows": 5}, stdin="unended")
    assert result["stdout"] == "unendedunended 80 5 xterm\r\n" + "x" * 99999 + "\r\n"
    assert (result["stderr"], result["violations"]) == ("", [])
    for wrong in ({"tty": {"rows": 0}}, {"tty": "yes"}, {"tty": {"width": 3}}, {"tty": True, "session": "a"}):
        with pytest.raises(server.Error, match=r"tty|terminal"):
            server.run("", **wrong)


def test_a_terminal_is_no_session_on_the_host(serve, tmp_path):
    """A real one would be an autogroup, with a share of the processors."""
    os.mkfifo(tmp_path / "started")
    server = serve()
    code = "import pty, time\nif pty.fork()[0] == 0: open('started', 'w').close()\ntime.sleep(999)"
    server.client.send("run", code=code, output=str(tmp_path), tty=True)
    (tmp_path / "started").read_text()
    [action] = server.client.call("ps")["actions"]

    def family(pid):
        listed = "".join(path.read_text() for path in pathlib.Path(f"/proc/{pid}/task").glob("*/children"))
        return [pid, *(member for child in listed.split() for member in family(int(child)))]

    assert [os.getsid(pid) for pid in family(action["pid"])] == [action["pid"]] * 3


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_a_deny_rule_forbids_terminals(run):
    result = run("import os; os.openpty()", policy='[files]\ndeny = ["/dev/pts"]')
    assert (result["exit_code"], result["violations"][0]["target"]) == (1, "/dev/pts/ptmx")


def test_an_action_has_few_terminals_and_cannot_push_input(run):
    result = run("""
import fcntl, os, termios
pairs = []
try:
    while True:
        pairs.append(os.openpty())
except OSError:
    print(len(pairs))
try:
    fcntl.ioctl(pairs[0][1], termios.TIOCSTI, b"x")
except OSError as error:
    print(error.errno)
""")
    assert (result["stdout"], result["unsupported"]) == ("32\n25\n", ["ioctl 0x5412"])


@pytest.mark.parametrize("served", [False, True], ids=["alone", "served"])
def test_standard_input_keeps_its_kind(run, serve, tmp_path, served):
    options = ["--socket", serve(policy=TOOLS).socket] if served else ["-p", tmp_path / "tools.toml"]
    (tmp_path / "tools.toml").write_text(f"version = 1\n{TOOLS}")
    assert run(KIND, *options)["stdout"] == "character special file\n"
    assert run(KIND, *options, input="")["stdout"] == "fifo\n"
    data = tmp_path / "data"
    data.write_text("one\ntwo\n")
    script = "stat -Lc '%F %s' - /dev/stdin; tail -n1; cat /dev/stdin; echo changed >&0"
    with data.open("r+") as file:
        result = run(["/bin/sh", "-c", script], *options, stdin=file)
    assert result["stdout"] == "regular file 8\n" * 2 + "two\none\ntwo\n"
    assert (result["violations"], data.read_text()) == ([], "one\ntwo\n")


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_a_handed_file_can_only_be_read(run, serve, tmp_path):
    data = tmp_path / "data"
    data.write_text("text")
    before = data.stat()
    code = """
import os, sys
print(sys.stdin.seek(0, os.SEEK_END), open("/dev/stdin").read())
for change in (lambda: os.chmod(0, 0o777), lambda: os.utime(0), lambda: open("/dev/stdin", "w")):
    try:
        change()
    except OSError:
        print("refused")
"""
    with data.open() as file:
        for options in [], ["--session", "s", "--socket", serve().socket]:
            file.seek(0)
            assert run(code, *options, stdin=file)["stdout"] == "4 text\n" + "refused\n" * 3
    assert data.stat().st_ctime_ns == before.st_ctime_ns


def test_a_request_without_input_has_dev_null(serve):
    server = serve(policy=TOOLS)
    assert server.client.call("exec", argv=KIND)["stdout"] == "character special file\n"
    assert server.client.call("exec", argv=KIND, stdin="a")["stdout"] == "fifo\n"
    assert server.client.call("exec", argv=KIND, session="s")["stdout"] == "character special file\n"


def test_ps_lists_the_actions_live_processes_and_no_other(run):
    script = "cat /proc/self/stat >/dev/null; sleep 999 & until pgrep -x sleep >/dev/null; do :; done"
    result = run(["/bin/sh", "-c", f"{script}; ps -eo ppid=,comm=; cat /proc/$!/environ"], policy=TOOLS)
    listed = [line.split() for line in result["stdout"].splitlines()]
    assert listed == [["1", "sh"], ["2", "sleep"], ["2", "ps"]]
    assert (result["stderr"].endswith("Permission denied\n"), result["violations"]) == (True, [])


def test_each_action_of_a_session_is_told_what_is_missing(serve):
    server = serve()
    code = "import ctypes; ctypes.CDLL(None).fcntl(0, 1024, 0)"
    assert [server.run(code, session="s")["unsupported"] for _ in range(2)] == [["fcntl 0x400"]] * 2


def test_a_missing_flag_is_named_and_a_probe_is_not(run):
    result = run("""
import contextlib, fcntl, os, termios
with open("file", "w") as file:
    for request in (termios.TCGETS, termios.TIOCGWINSZ, 0x40049409, 0x80086601):
        with contextlib.suppress(OSError):
            fcntl.ioctl(file, request, bytes(64))
    with contextlib.suppress(OSError):
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
""")
    assert result["unsupported"] == ["ioctl 0x80086601", "fcntl 0x400"]


def test_an_ordinary_users_action_has_terminals_and_processes(cordon, policy_file):
    script = "script -qc 'ps -o tty=,comm=; true' /dev/null"
    command = [cordon, "exec", "--tty", "-p", policy_file(TOOLS), "--", "/bin/sh", "-c", script]
    as_user = ["unshare", "--map-user=1", "--map-group=1"]
    done = subprocess.run([*as_user, *command], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert b"pts/1 ps" in b" ".join(done.stdout.split())
