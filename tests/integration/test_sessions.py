"""Sessions: state lasts between actions, and every effect stays with the action that started it."""

import json
import os
import pathlib
import select
import signal
import socketserver
import subprocess
import sys
import textwrap
import time

import pytest
from receivers import wait_until
from web_servers import LoopbackServer

SHELL = "exec.allow = ['/usr/bin']\n"
# For guests: until(path) waits for another action, or the test, to make a file.
UNTIL = """
import os, time
def until(path):
    while not os.path.exists(path):
        time.sleep(0.01)
"""


class Session:
    def __init__(self, server, name="work", **params):
        self.server, self.client = server, server.client
        self.params = {"session": name, **params}

    def send(self, code, **params):
        """A list is a program's argv."""
        if isinstance(code, list):
            return self.client.send("exec", argv=code, **self.params, **params)
        return self.client.send("run", code=textwrap.dedent(code), **self.params, **params)

    def __call__(self, code, **params):
        return self.client.wait(self.send(code, **params))

    def out(self, code, **params):
        result = self(code, **params)
        assert result["status"] == "ok", result
        return result["stdout"]

    def bash(self, code, **params):
        return self.out(code, language="bash", **params)


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """Files that `session` refuses, in a folder that it may list."""
    folder = tmp_path_factory.mktemp("secrets")
    for name in "abc":
        (folder / name).write_text("secret")
    return [str(folder / name) for name in "abc"]


@pytest.fixture
def session(serve, secrets):
    return Session(
        serve(policy=f"{SHELL}files = {{read = ['{os.path.dirname(secrets[0])}'], deny = {secrets}}}")
    )


def has_gone(pid):
    stat = pathlib.Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_globals_and_private_files_last_and_a_fresh_action_sees_none(session, records):
    first = session("import math; x = 41; open('/tmp/kept', 'w').write('file')", tool_call_id="one")
    second = session("print(x + 1, math.floor(2.5))", tool_call_id="two")
    assert second["stdout"] == "42 2\n"
    assert first["session"] == {"name": "work", "id": first["session"]["id"], "new": True}
    assert second["session"] == {**first["session"], "new": False}
    assert session.out(["cat", "/tmp/kept"]) == "file"
    fresh = session.server.run("import os; print('x' in globals(), os.path.exists('/tmp/kept'))")
    assert (fresh["stdout"], fresh.get("session")) == ("False False\n", None)

    assert session.client.call("close_session", session="work") == {"closed": True}
    (end,) = wait_until(lambda: records("session_end"))
    assert (end["session"], end["count"], end["reason"]) == ("work", 3, "its caller closed it")
    own = [record["type"] for record in records() if record.get("session_id") == first["session"]["id"]]
    assert own == ["session_start", *["action_start", "action_end"] * 3, "session_end"]
    again = session("x")
    assert "NameError" in again["stderr"]
    assert (again["session"]["new"], again["session"]["previous_ended"]) == (True, "its caller closed it")


def test_errors_and_exits_end_only_their_turn(session):
    session("x = 1")
    for code, exit_code in [("1 / 0", 1), ("def", 1), ("import sys; sys.exit(3)", 3), ("exit(4)", 4)]:
        assert session(code)["exit_code"] == exit_code
    session("sys.stdout.close()")
    forks = "import os\nchild = os.fork()\nif child: os.waitpid(child, 0)\nprint(bool(child))"
    assert session.out(forks) == "False\nTrue\n"
    assert session.out("print(input())", stdin="first\nunread\n") == "first\n"
    assert session.out("import sys; print(x, repr(sys.stdin.read()))", stdin="second") == "1 'second'\n"
    assert session.out("saved = os.dup(1); os.dup2(2, 1); os.dup2(saved, 1); print('a')") == "a\n"
    assert session.out("print('b'); os.system('echo c'); os.write(saved, b'd')") == "b\nc\nd"
    with pytest.raises(session.server.Error, match="absent"):
        session(["/usr/bin/absent"])
    assert session.out("print(x)") == "1\n"

    lost = session("os._exit(7)")
    assert (lost["exit_code"], lost["session"]["ended"]) == (7, "its Python interpreter exited with code 7")
    assert session("pass")["session"]["new"]


def test_a_result_lists_only_its_own_files(session):
    for name in ("first", "second"):
        result = session(f"open('/output/{name}', 'w').write('x')")
        assert [file["path"] for file in result["files"]] == [f"/output/{name}"]
    assert session("pass")["files"] == []


def test_python_takes_turns_and_commands_run_beside_it(session):
    turns = [session.send(UNTIL + "until('/tmp/go'); order = []")]
    turns += [session.send(f"order.append({number}); print(order)") for number in range(3)]
    waiting = session.send("until [ -e /tmp/go ]; do sleep 0.01; done; echo waited", language="bash")
    assert session.out(["sh", "-c", "echo now; : > /tmp/go"]) == "now\n"
    assert session.client.wait(waiting)["stdout"] == "waited\n"
    assert [session.client.wait(turn)["stdout"] for turn in turns] == ["", "[0]\n", "[0, 1]\n", "[0, 1, 2]\n"]


def test_a_shell_keeps_its_folder_and_exported_variables(session):
    odd = "two\nlines 'and' $(more)"
    slow = session.send("until [ -e /tmp/go ]; do sleep 0.01; done; export SLOW=1", language="bash")
    session.bash("mkdir '/tmp/a b'; cd '/tmp/a b'; export ODD=$GIVEN GONE=1; plain=1", env={"GIVEN": odd})
    show = 'printf "%s|" "$PWD" "$ODD" "${GONE-no}" "${plain-no}" "${GIVEN-no}" "${SLOW-no}"'
    assert session.bash(show) == f"/tmp/a b|{odd}|1|no|no|no|"
    failed = session(
        "set -eu; trap 'echo $?' EXIT; unset GONE; : > /tmp/go; cd /tmp; exit 3", language="bash"
    )
    assert (failed["exit_code"], failed["stdout"], failed["stderr"]) == (3, "3\n", "")
    session.client.wait(slow)
    assert session.bash(show, env={"ODD": "own"}, cwd="/output") == "/output|own|no|no|no|1|"
    assert session.bash(show) == f"/tmp|{odd}|no|no|no|1|"
    assert session.server.run("echo $0 $PWD", language="bash")["stdout"] == "bash /output\n"


@pytest.mark.rig
def test_a_server_is_tested_in_the_next_action_and_its_refusal_is_the_firsts(session, secrets, records):
    server = """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
open("/tmp/up", "w").close()
while True:
    with listener.accept()[0] as peer:
        print("serving", flush=True)
        try:
            peer.sendall(open(peer.recv(999), "rb").read())
        except PermissionError:
            peer.sendall(b"refused")
"""
    first = session(
        'python3 -S -c "$SERVER" & until [ -e /tmp/up ]; do sleep 0.05; done',
        language="bash",
        env={"SERVER": server},
        tool_call_id="start",
    )
    assert (first["status"], first["violations"]) == ("ok", []), first
    second = session(
        f"""
        import socket
        with socket.create_connection(("127.0.0.1", 8000)) as peer:
            peer.sendall({secrets[0].encode()})
            print(peer.recv(99).decode())
        """,
        tool_call_id="test",
    )
    assert second["stdout"] == "refused\n"
    (late,) = second["violations"]
    (logged,) = records("violation")
    for violation in (late, logged):
        assert (violation["target"], violation["tool_call_id"]) == (secrets[0], "start")
        assert violation["action_id"] == first["action_id"]
        assert violation["enforcer"] == ("bpf-lsm" if "CORDON_RIG" in os.environ else "vmm")
    assert logged["session_id"] == first["session"]["id"]
    assert session("pass")["violations"] == []


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_threads_and_their_children_stay_with_the_turn_that_started_them(session, secrets, records):
    a, b, c = secrets
    background = f"""import subprocess, threading
go = threading.Event()
def job():
    go.wait()
    print("thread")
    subprocess.run(["cat", {b!r}])
    try: open({a!r})
    except PermissionError: pass
thread = threading.Thread(target=job)
thread.start()
"""
    session(background, tool_call_id="first")
    second = session(f"go.set(); thread.join(); print('own')\nopen({c!r})", tool_call_id="second")
    assert second["stdout"] == "own\n"
    assert "cat:" not in second["stderr"]
    late = {violation["target"]: violation.get("tool_call_id") for violation in second["violations"]}
    assert late == {a: "first", b: "first", c: None}
    logged = {record["target"]: record for record in records("violation")}
    assert [logged[path]["tool_call_id"] for path in secrets] == ["first", "first", "second"]
    assert (logged[a]["line"], logged[c]["line"]) == (7, 2)


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_naming_a_program_grants_it_to_that_action_alone(serve):
    session = Session(serve())
    assert session.out(["/usr/bin/basename", "a/b"]) == "b\n"
    for refused in (
        session("import os; os.posix_spawn('/usr/bin/basename', ['x'], {})"),
        session(["env", "basename"]),
    ):
        assert [(v["operation"], v["target"]) for v in refused["violations"]] == [
            ("exec", "/usr/bin/basename")
        ]


def test_killing_a_server_by_name_spares_the_script_and_the_session(session):
    session("x = 1")
    start = 'rm -f /tmp/up; python3 -c \'import time; open("/tmp/up", "w"); time.sleep(999)\' &'
    for name in ("python", "-f time.sleep"):
        session.bash(f"{start} until [ -e /tmp/up ]; do sleep 0.01; done")
        assert session.bash(f"pkill {name} && echo killed") == "killed\n"
    assert session.out("print(x)") == "1\n"


def test_a_turn_that_is_busy_with_calls_keeps_its_own_streams(session):
    """Such a process has its calls made by another host thread."""
    busy = """
        import os, select
        for n in range(1000):
            os.write(1, os.read(0, 1) if select.select([0], [], [])[0] else b"")
            os.stat("/tmp")
            poll = select.poll(); poll.register(1)
            assert poll.poll() == [(1, select.POLLOUT)]
        for n in range(200):
            with open("/dev/stderr", "w") as errors: errors.write("e")
    """
    for letter in "ab":
        result = session(busy, stdin=letter * 1000)
        assert (result["stdout"], result["stderr"]) == (letter * 1000, "e" * 200)


def test_a_background_job_that_prints_much_is_not_held_up(session):
    session.bash("{ until [ -e /tmp/go ]; do sleep 0.01; done; seq 200000 && : > /tmp/done; } &")
    assert session.out(UNTIL + "open('/tmp/go', 'w').close(); until('/tmp/done')") == ""


def test_what_a_background_job_prints_is_kept_in_a_file(serve, cli):
    server = serve(policy=SHELL + "limits.output = '64KiB'")
    session = Session(server)
    wait = "until [ -e /tmp/go ]; do sleep 0.01; done"
    brief = session(f"{{ {wait}; echo late >&2; }} &", language="bash")["action_id"]
    endless = session(f"{{ {wait}; seq 200000; }} &", language="bash")["action_id"]
    brief, endless = (f"/tmp/cordon-{action}.log" for action in (brief, endless))
    command = f"touch /tmp/go; until grep -qs late {brief} && grep -qs limit {endless}; do sleep 0.01; done"
    done = cli(
        "run", "--socket", server.socket, "--session", "work", "--language=bash", "-t20", "-c", command
    )
    assert (done.returncode, done.stdout) == (0, "")
    assert sorted(line.split()[-1] for line in done.stderr.splitlines()) == [brief, endless]
    result = session(["cat", brief])
    assert (result["stdout"], result["session"].get("background_output")) == ("late\n", None)
    assert session.bash(f"head -1 {endless}; tail -1 {endless}; rm {endless}") == (
        "1\ncordon: the rest is past the output limit\n"
    )


def test_tool_calls_belong_to_the_action_that_started_the_thread(session, records):
    def slow_echo(call):
        time.sleep(0.01)  # long enough for an awaited call to need the listening thread
        return call["action_id"]

    session.client.handlers["call_tool"] = slow_echo
    session.params["tools"] = [{"name": "whose"}]
    first = session("""
        import threading
        go, seen = threading.Event(), []
        thread = threading.Thread(target=lambda: go.wait() and seen.append(call_tool("whose")))
        thread.start()
    """)
    second = session("go.set(); thread.join(); print(*seen, call_tool('whose'))")
    ids = [first["action_id"], second["action_id"]]
    assert second["stdout"].split() == [record["action_id"] for record in records("tool_call")] == ids
    for _ in range(3):
        awaited = session("print(await call_tool('whose'))")
        assert awaited["stdout"].split() == [awaited["action_id"]]
    wait_until(lambda: session.out("import _thread; print(_thread._count())") == "0\n")


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(line)


def test_a_connection_and_an_address_outlast_their_turn(serve, tmp_path, records):
    config = tmp_path / "cordon.toml"
    config.write_text("[network.hosts]\n'db.test' = ['127.0.0.1']")
    with LoopbackServer(Echo) as echo:
        rules = [
            f"[[network.allow]]\n{to}\nports = [{echo.port}]\n"
            for to in ("host = 'db.test'", "cidr = '127.0.0.1/32'")
        ]
        session = Session(serve("--config", config, policy="".join(rules)))
        ask = "peer.sendall(b'hi\\n'); print(peer.recv(9).decode(), end='')"
        connect = f"peer = socket.create_connection((address, {echo.port})); {ask}"
        session.out(
            f"import socket; address = socket.gethostbyname('db.test'); {connect}", tool_call_id="open"
        )
        session("pass")
        assert session.out(ask) == "hi\n"
        assert session.out(f"peer.close(); {connect}", tool_call_id="again") == "hi\n"
        session.client.call("close_session", session="work")
        wait_until(lambda: records("session_end"))
    assert sorted(record["tool_call_id"] for record in records("egress")) == ["again", "open"]


def test_an_interrupt_ends_the_actions_processes_and_keeps_the_state(session):
    start = "import subprocess, time; {0} = subprocess.Popen(['sleep', '999'], start_new_session=True)\n"
    session(start.format("spared"))
    spinning = session.send(
        start.format("doomed") + "open('/tmp/up', 'w').close(); print('so far')\nwhile True: pass"
    )
    session.bash("until [ -e /tmp/up ]; do sleep 0.01; done")
    session.client.call("cancel", id=spinning)
    cancelled = session.client.wait(spinning)
    assert (cancelled["status"], cancelled["stdout"]) == ("cancelled", "so far\n")
    assert "KeyboardInterrupt" in cancelled["stderr"]

    session.client.handlers["cancel_call"] = lambda call: None
    sleeper = session("time.sleep(999)", timeout=0.05)
    command = session("trap '' INT TERM; sleep 999", language="bash", timeout=0.05)
    for result in (sleeper, command):
        assert (result["status"], result["exit_code"], result["session"].get("ended")) == (
            "timeout",
            124,
            None,
        )
    assert session.out("print(spared.poll(), doomed.wait())") == "None -9\n"


@pytest.mark.parametrize(
    ("language", "code", "status", "state_lasts"),
    [
        ("python", "time.sleep(999)", "timeout", True),
        ("python", "pass", "ok", True),
        ("python", "signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(999)", "timeout", False),
        ("bash", "sleep 999", "timeout", True),
        ("bash", "true", "ok", True),
    ],
)
def test_timeouts_hold_while_the_controller_is_stopped(serve, tmp_path, language, code, status, state_lasts):
    """The test holds the far end of `gate` open until the action lets go of it."""
    os.mkfifo(gate := tmp_path / "gate")
    session = Session(serve(policy=f"{SHELL}files.write = ['{gate}']"))
    session("import signal, time")
    held = {
        "python": f"with open('{gate}', 'rb', 0) as gate:\n    gate.read(1); {code}",
        "bash": f"exec 3< {gate}; read -n 1 -u 3; {code}",
    }
    request = session.send(held[language], language=language, timeout=1)
    with open(gate, "wb", 0) as opened:
        session.server.process.send_signal(signal.SIGSTOP)
        try:
            opened.write(b"!")
            closing = select.poll()
            closing.register(opened, 0)
            assert closing.poll(20_000)
            time.sleep(1 if status == "ok" else 0.1)
        finally:
            session.server.process.send_signal(signal.SIGCONT)
    assert session.client.wait(request)["status"] == status
    assert session("pass")["session"]["new"] != state_lasts


def test_an_interrupt_ends_the_wait_for_a_tool(session):
    session("x = 1")
    waiting = session.send("call_tool('never')", tools=[{"name": "never"}])
    assert session.client.read()["method"] == "call_tool"
    session.client.call("cancel", id=waiting)
    assert session.client.wait(waiting)["status"] == "cancelled"
    assert session.out("print(x)") == "1\n"


def test_an_interrupt_that_races_with_the_end_never_reaches_the_next_turn(session):
    session("import time")
    for step in range(60):
        session(f"time.sleep({step / 30_000})", timeout=0.001)
        assert session.out("time.sleep(0.001); print(end='.')") == "."


def test_code_that_will_not_stop_loses_the_session_and_says_so(session):
    session("import signal, time")
    deaf = session.send("signal.signal(signal.SIGINT, signal.SIG_IGN); open('/tmp/up', 'w'); time.sleep(999)")
    queued, beside = session.send("pass"), session.send(["sleep", "999"])
    session.bash("until [ -e /tmp/up ]; do sleep 0.01; done")
    session.client.call("cancel", id=deaf)
    for request, status in ((deaf, "cancelled"), (beside, "error")):
        result = session.client.wait(request)
        assert (result["status"], result["session"]["ended"]) == (status, "an action's code would not stop")
        assert "its state is lost" in result["reason"]
    with pytest.raises(session.server.Error, match="the session ended"):
        session.client.wait(queued)
    assert session("pass")["session"]["new"]


def test_limits_count_for_the_whole_session(serve):
    session = Session(serve(policy=SHELL + "limits = {memory = '200MiB', processes = 4, disk = '3MiB'}"))
    write = "open('/tmp/{}', 'wb').write(bytes(2 << 20))"
    session.out(write.format("one"))
    assert "No space left" in session(write.format("two"))["stderr"]
    session.out("import subprocess, time; jobs = [subprocess.Popen(['sleep', '999']) for _ in range(3)]")
    for _ in range(50):  # the command may fail before or after it is told what to run
        with pytest.raises(session.server.Error, match=r"limits\.processes"):
            session(["true"])
    session.out("for job in jobs: job.kill(); job.wait()\nfirst = b'1' * (110 << 20)")
    time.sleep(0.6)  # the supervisor stops looking at an idle session
    result = session("second = b'2' * (110 << 20); time.sleep(8)")
    assert (result["status"], result["session"]["ended"]) == (
        "memory",
        "it passed its memory limit of 200MiB",
    )


def test_an_idle_session_wakes_no_process(session, records):
    session.bash("true")
    init = records("session_start")[0]["pid"]
    spawner = pathlib.Path(f"/proc/{init}/stat").read_text().split()[3]
    interpreter = pathlib.Path(f"/proc/{init}/task/{init}/children").read_text().split()[0]

    def slices():
        return [pathlib.Path(f"/proc/{pid}/schedstat").read_text() for pid in (spawner, init, interpreter)]

    def is_still():
        before = slices()
        time.sleep(0.6)
        return slices() == before

    wait_until(is_still, patience=30)


def test_the_first_request_fixes_the_folders_and_ceilings(session, tmp_path):
    (tmp_path / "data").write_text("data")
    ceiling = "version = 1\nlimits.output = '1MiB'"
    first = session("pass", input=str(tmp_path), ceilings=[ceiling])
    left_out = session("print(open('/input/data').read())")
    assert (left_out["stdout"], left_out["policy_sha256"]) == ("data\n", first["policy_sha256"])
    for other in ({"input": "/usr"}, {"output": str(tmp_path)}, {"ceilings": ["version = 1"]}):
        with pytest.raises(session.server.Error, match="a later request cannot change that"):
            session("pass", **other)
    with pytest.raises(session.server.Error, match="a session's name"):
        session.server.run("pass", session="a/b")


def test_a_changed_policy_ends_sessions_and_an_unchanged_one_does_not(serve, policy_file, records):
    ceiling = policy_file("")
    session = Session(serve("--ceiling", ceiling, policy=SHELL))
    session.bash("sleep 999 &")
    session.server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(records("policy_load")) == 2)
    assert not session("pass")["session"]["new"]
    ceiling.write_text("version = 1\nlimits.session_idle = '0s'")
    session.server.process.send_signal(signal.SIGHUP)
    (end,) = wait_until(lambda: records("session_end"))
    assert end["reason"] == "its policy or a ceiling changed"
    assert has_gone(records("session_start")[0]["pid"])
    with pytest.raises(session.server.Error, match="forbids sessions"):
        session("pass")


def test_idle_time_lifetime_and_number_are_bounded(serve, tmp_path, records):
    config = tmp_path / "cordon.toml"
    config.write_text("limits.sessions_per_caller = 2")
    server = serve("--config", config)
    Session(server, "idle", ceilings=["version = 1\nlimits.session_idle = '50ms'"]).out(
        "import time; time.sleep(0.2)"
    )
    assert wait_until(lambda: records("session_end"))[0]["reason"] == "it was idle for 50ms"
    old = Session(server, "old", ceilings=["version = 1\nlimits.session_lifetime = '1s'"])(
        "import time; time.sleep(999)"
    )
    assert (old["status"], old["session"]["ended"]) == ("timeout", "it reached its lifetime of 1s")
    for name in "ab":
        server.run("pass", session=name)
    with pytest.raises(server.Error, match="sessions_per_caller"):
        server.run("pass", session="c")


ASK = """
import socket, sys
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendall(sys.argv[2].encode() + b'\\n')
print(connection.makefile().readline())
"""


@pytest.mark.skipif(os.getuid() != 0, reason="only root serves other users")
def test_two_callers_cannot_see_or_name_each_others_sessions(serve, tmp_path):
    config = tmp_path / "cordon.toml"
    config.write_text("service.socket_mode = '0666'")
    session = Session(serve("--config", config))
    session.server.folder.chmod(0o755)
    ours = session("x = 'ours'")["session"]

    def ask(method, **params):
        request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        command = [sys.executable, "-c", ASK, session.server.socket, request]
        reply = subprocess.check_output(command, user=65534, group=65534, extra_groups=[], cwd="/")
        return json.loads(reply)["result"]

    assert ours["id"] not in json.dumps([ask("ps"), ask("list_sessions")])
    assert ask("close_session", session="work") == {"closed": False}
    assert ask("kill", action_id=ours["id"]) == {"killed": False}
    theirs = ask("run", session="work", code="print('x' in globals(), file=open('/dev/stdout', 'w')); x = 0")
    assert (theirs["stdout"], theirs["session"]["new"]) == ("False\n", True)
    assert session.out("print(x)") == "ours\n"


def test_64_sessions_share_nothing_and_end_with_the_controller(serve, records):
    server = serve()
    sessions = [Session(server, f"s{number}") for number in range(64)]

    def in_each(code):
        requests = [each.send(code.format(n=n), tool_call_id=str(n)) for n, each in enumerate(sessions)]
        return [server.client.wait(request) for request in requests]

    in_each("import os; x{n} = {n}; open('/tmp/{n}', 'w').close()")
    results = in_each("print([x for x in dir() if x[0] == 'x'], os.listdir('/tmp')); open('/root/{n}')")
    for n, result in enumerate(results):
        assert result["stdout"] == f"['x{n}'] ['{n}']\n"
        assert [violation["target"] for violation in result["violations"]] == [f"/root/{n}"]
    logged = {
        (record["target"], record["tool_call_id"], record["session_id"]) for record in records("violation")
    }
    assert logged == {(f"/root/{n}", str(n), result["session"]["id"]) for n, result in enumerate(results)}

    cells = [record["pid"] for record in records("session_start")]
    assert len(cells) == 64 and not any(map(has_gone, cells))
    server.process.kill()
    wait_until(lambda: all(map(has_gone, cells)))


def test_turns_leave_no_descriptor_behind(session, records):
    session("pass")
    init = records("session_start")[0]["pid"]
    (interpreter,) = pathlib.Path(f"/proc/{init}/task/{init}/children").read_text().split()
    pids = (session.server.process.pid, init, interpreter)

    def counts():
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in pids]

    before = counts()
    for turn in range(200):
        session("print(1)" if turn % 10 else ["true"])
    wait_until(lambda: all(now <= then + 16 for now, then in zip(counts(), before)), patience=10)


def test_a_stopping_controller_finishes_the_action_and_logs_the_end(session, records):
    session.bash("sleep 999 &")
    last = session.send("import time; time.sleep(0.2); print('done')")
    wait_until(lambda: len(records("action_start")) == 2)
    session.server.process.terminate()
    assert session.client.wait(last)["stdout"] == "done\n"
    assert session.server.process.wait() == 0
    assert [record["reason"] for record in records("session_end")] == ["the controller stopped"]
