"""What the log says by default of the programs that an action started, and what it changed and reached."""

import collections
import json
import os
import pathlib
import random
import socket
import tarfile
import tempfile

import pytest
from audit_logs import of_action, write_log
from receivers import free_port, wait_until

ENFORCERS = ["bpf-lsm", "landlock"] if "CORDON_RIG" in os.environ else ["kvm"]
LOOPBACK = "[[network.allow]]\ncidr = '127.0.0.1/32'\nports = {}\n"


def told(records, folder):
    keys = ("operation", "target", "new_target", "error")
    lines = (" ".join(one[key] for key in keys if key in one) for one in records if "operation" in one)
    return [line.replace(f"{folder}/", "") for line in lines]


def changed(records, operation):
    """Every path in the records, folded or not."""
    return [
        os.path.join(one["target"], name) if name else one["target"]
        for one in records
        if one["operation"] == operation
        for name in one.get("files", [""])
    ]


@pytest.mark.rig
@pytest.mark.parametrize("enforcer", ENFORCERS)
def test_effects_and_refusals_are_told_in_order(run, records, folder, enforcer):
    (folder / "full/inner").mkdir(parents=True)
    (folder / "old").write_text("text")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        heard, closed = listener.getsockname()[1], free_port()
        code = f"""
import contextlib, os, socket, subprocess
os.chdir('{folder}')
quietly = contextlib.suppress(OSError)
open('old').read(), open('/tmp/own', 'w'), open('/dev/null', 'w')
os.rename('old', 'new')
with quietly: open('/etc/shells')
with quietly: os.rmdir('full')
with quietly: open('/etc/shells', 'w')
subprocess.run(['true'])
socket.create_connection(('127.0.0.1', {heard}), timeout=60)
with quietly: socket.create_connection(('127.0.0.1', {closed}), timeout=60)
socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {closed}))
os.chmod('new', 0o700)
"""
        policy = f"files.write = ['{folder}']\nexec.allow = ['/usr/bin/true']\n"
        policy += f"enforcement.require = ['{enforcer}']\n" + LOOPBACK.format([heard, closed])
        assert run(code, policy=policy)["exit_code"] == 0
    assert told(records(), folder) == [
        "rename old new",
        "read /etc/shells",
        "remove full ENOTEMPTY",
        "write /etc/shells",
        "exec /usr/bin/true",
        f"connect 127.0.0.1:{heard}",
        f"connect 127.0.0.1:{closed} ECONNREFUSED",
        f"send 127.0.0.1:{closed}",
        "setattr new",
    ]
    assert {one["enforcer"] for one in records("access")} == {"bpf-lsm" if enforcer == "bpf-lsm" else "vmm"}


def test_an_output_folder_in_the_hosts_shared_memory_is_no_device(run, records):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as output:
        assert run("open('made', 'w')", "--output", output)["exit_code"] == 0
    assert told(records(), output) == ["create made"]


def test_a_programs_arguments_stay_apart(run, cli, audit_log, records, folder):
    (folder / "script").write_text('#!/bin/sh\nfor n in $(seq 40); do /usr/bin/true hunter2 "a $n"; done')
    (folder / "script").chmod(0o755)
    code = f"import subprocess; subprocess.run(['{folder}/script', 'hunter1'])"
    policy = f"files.read = ['{folder}']\nexec.allow = ['/usr/bin', '{folder}']"
    assert run(code, policy=policy)["exit_code"] == 0
    assert "hunter" not in audit_log.read_text() + cli("audit", "export", "--format", "ecs").stdout
    counts = collections.Counter()
    for one in records("access"):
        counts[os.path.basename(one["target"])] += one["count"]
    assert counts == {"script": 1, "dash": 1, "seq": 1, "true": 40}
    shown = cli("audit", "export", "--format", "ecs", "--include-code", "--type", "access").stdout
    events = [json.loads(line) for line in shown.splitlines()]
    assert events[1]["process"]["command_line"] == f"/bin/sh {folder}/script hunter1"
    lines = [line for event in events for line in event["cordon"].get("commands", [])]
    lines += [event["process"].get("command_line", "") for event in events]
    assert sum("hunter2" in line for line in lines) == 40


def test_a_large_archive_makes_few_records_that_name_every_file(run, cli, records, folder, policy_file):
    chance = random.Random(5)
    names = {f"tree/{chance.randrange(30)}/{chance.choice(['a b', 'é', 'x' * 200])}{n}" for n in range(3000)}
    with tarfile.open(folder / "all.tar", "w") as archive:
        for name in sorted(names):
            archive.addfile(tarfile.TarInfo(name))
    assert run(["tar", "xf", "all.tar"], "--workspace", folder)["exit_code"] == 0
    made = [one for one in records("access") if "error" not in one]
    assert set(changed(made, "create")) >= {f"{folder}/{name}" for name in names}
    assert len(records("access")) < 150
    assert cli("audit", "search", "--target", f"{folder}/{max(names)}").stdout

    narrower = policy_file(f"files.deny_write = ['{folder}/{max(names)}']")
    replayed = json.loads(cli("policy", "replay", "--json", "-p", narrower).stdout)
    assert [change["target"] for change in replayed["changes"]] == [f"{folder}/{max(names)}"]
    assert (replayed["actions"], replayed["unrecorded"]) == (1, {"reads": 1, "effects": 0})


def test_replay_says_what_the_log_lacks(cli, audit_log, policy_file):
    starts = [{"recorded": "all"}, {"recorded": "effects"}, {}, {}]
    log = [of_action(n, "action_start", **start) for n, start in enumerate(starts)]
    write_log(audit_log, [*log, of_action(3, "access", kind="file", operation="read", target="/a")])
    replay = ["policy", "replay", "-p", policy_file("")]
    assert json.loads(cli(*replay, "--json").stdout)["unrecorded"] == {"reads": 2, "effects": 1}
    assert "What 2 of 4 actions read is not in the log" in cli(*replay).stdout


def test_folded_renames_keep_both_ends_of_any_name(run, cli, records, folder, policy_file):
    for side in ("from", "to"):
        (folder / side).mkdir()
    for number in range(40):
        (folder / "from" / os.fsdecode(b"\xff\n%d" % number)).touch()
    code = "import os\nfor name in os.listdir('from'): os.rename('from/' + name, 'to/new' + name)"
    assert run(code, "--workspace", folder)["exit_code"] == 0
    (fold,) = records("access")
    assert (fold["target"], fold["new_target"], fold["count"]) == (f"{folder}/from", f"{folder}/to", 40)
    assert set(zip(fold["files"], fold["new_files"])) == {
        (f"\\xff\n{n}", f"new\\xff\n{n}") for n in range(40)
    }
    narrower = policy_file(f"files.deny_write = ['{folder}/to']")
    assert json.loads(cli("policy", "replay", "--json", "-p", narrower).stdout)["changed"] == 40


def test_a_kill_loses_no_change(run, records, folder):
    code = """
import itertools, os, time
for worker in range(3):
    if not os.fork():
        for number in itertools.count(): os.mkdir(f'{worker}-{number}-' + 'x' * 200)
while len(os.listdir()) < 4000: time.sleep(0.01)
os.kill(0, 9)
"""
    run(code, "--workspace", folder)
    made = {str(path) for path in folder.iterdir()}
    sure = set(changed([one for one in records("access") if "error" not in one], "create"))
    unsure = set(changed([one for one in records("access") if one.get("error") == "unfinished"], "create"))
    assert len(made) >= 4000 and len(unsure) <= 3
    assert sure <= made <= sure | unsure


def test_a_call_that_is_cancelled_midway_is_unfinished(serve, records, folder):
    os.mkfifo(folder / "pipe")
    server = serve()
    code = """
import threading, time
threading.Thread(target=open, args=('pipe', 'w')).start()
time.sleep(0.5)
open('mark', 'w')
time.sleep(300)
"""
    request = server.client.send("run", code=code, workspace=str(folder))
    # A running action's changes do not wait for its end.
    wait_until(lambda: "create mark" in told(records(), folder))
    server.client.call("cancel", id=request)
    assert server.client.wait(request)["status"] == "cancelled"
    assert told(records(), folder) == ["create mark", "write pipe unfinished"]
    assert records()[-1]["type"] == "action_end"


def test_a_connect_that_the_peer_never_answers_is_not_said_to_succeed(run, records):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            code = f"import socket\nsocket.create_connection({address}, timeout=0.05)"
            assert "TimeoutError" in run(code, policy=LOOPBACK.format([address[1]]))["stderr"]
    assert [(one["operation"], one["error"]) for one in records("access")] == [("connect", "unfinished")]


def test_a_command_line_larger_than_the_journal_is_kept(run, cli):
    code = "import subprocess; subprocess.run(['true', *(str(n) * 100_000 for n in range(7))])"
    assert run(code, policy="exec.allow = ['/usr/bin/true']")["exit_code"] == 0
    found = cli("audit", "export", "--format", "ecs", "--include-code", "--type", "access").stdout
    assert json.loads(found)["process"]["command_line"].endswith(" " + "6" * 100_000)


@pytest.mark.parametrize("session", [{}, {"session": "work"}], ids=["action", "session"])
def test_recording_leaves_calls_in_the_mailbox(serve, records, folder, monkeypatch, session):
    monkeypatch.setenv("CORDON_SYSCALLS", "mailbox")
    server = serve()
    switches = []

    def count_switches(_):
        status = pathlib.Path(f"/proc/{server.process.pid}/status").read_text()
        switches.append(int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0]))

    server.client.handlers["call_tool"] = count_switches
    # An earlier action's idle thread must not make the caller unknown.
    idle = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    assert server.run(idle, workspace=str(folder), **session)["status"] == "ok"
    code = "import os\ncall_tool('count')\nfor n in range(300): os.mkdir(str(n))\ncall_tool('count')"
    result = server.run(code, tools=[{"name": "count"}], workspace=str(folder), **session)
    assert result["status"] == "ok"
    assert len(changed(records("access"), "create")) == 300
    assert {one["action_id"] for one in records("access")} == {result["action_id"]}
    assert switches[1] - switches[0] < 100

    # Opening a FIFO waits, which shows the thread that makes the call.
    os.mkfifo(folder / "pipe")
    code = "import os\nfor _ in range(3000): os.stat('.')\nopen('pipe', 'w').close()"
    request = server.client.send("run", code=code, workspace=str(folder), **session)
    watcher = server.connect()
    init = wait_until(lambda: sum(action["pid"] for action in watcher.call("ps")["actions"][-1:]))
    guest = pathlib.Path(f"/proc/{init}/task/{init}/children").read_text().split()[0]

    def waiting():
        threads = pathlib.Path(f"/proc/{guest}/task").iterdir()
        return [
            one.name for one in threads if (one / "wchan").read_text() in ("wait_for_partner", "fifo_open")
        ]

    assert wait_until(waiting, 30) != [guest]
    (folder / "pipe").read_bytes()
    assert server.client.wait(request)["status"] == "ok"


@pytest.mark.rig
@pytest.mark.slow_in_rig
@pytest.mark.parametrize("path", ["mailbox", "exits"])
def test_each_effect_in_a_session_is_its_own_actions(serve, records, folder, monkeypatch, path):
    monkeypatch.setenv("CORDON_SYSCALLS", path)
    server = serve(policy="exec.allow = ['/usr/bin']")
    session = {"session": "work", "workspace": str(folder)}
    first = """
import os, threading
go = threading.Event()
def later():
    go.wait()
    for n in range(60): os.mkdir(f'first{n}')
thread = threading.Thread(target=later)
thread.start()
"""
    second = "go.set()\nfor n in range(60): os.mkdir(f'second{n}')\nthread.join()"
    assert server.run(first, tool_call_id="first", **session)["status"] == "ok"
    assert server.run(second, tool_call_id="second", **session)["status"] == "ok"
    server.client.call("exec", argv=["sh", "-c", "mkdir third0; true"], tool_call_id="third", **session)
    wait_until(lambda: len(changed(records("access"), "create")) == 121)
    for one in records("access"):
        names = {os.path.basename(path).rstrip("0123456789") for path in changed([one], "create")}
        assert names == {one["tool_call_id"]} or (one["target"], one["tool_call_id"]) == (
            "/usr/bin/mkdir",
            "third",
        )
