"""The socket API: methods, limits and the life of a service."""

import base64
import fcntl
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from conftest import ROOT
from receivers import wait_until

SLEEP = "import time; time.sleep(600)"
ADD = {"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}


def running(client):
    return [action for action in client.call("ps")["actions"] if action["state"] == "running"]


@pytest.fixture
def configured(serve, policy_file):
    return lambda toml, *options: serve("--config", policy_file(toml, "cordon.toml"), *options)


def test_two_actions_share_nothing(serve):
    server = serve()
    code = (
        "import json, os, random, secrets, ssl, tempfile, uuid\n"
        "print('left' in globals(), hasattr(json, 'left'), os.listdir('/tmp'), os.listdir('/output'))\n"
        "print(random.random(), secrets.token_hex(), uuid.uuid4(),\n"
        "      ssl.RAND_bytes(8).hex(), tempfile.mktemp())\n"
        "left = json.left = 1\n"
        "for folder in '/tmp', '/output': open(folder + '/left', 'w').close()"
    )
    outputs = [server.run(code)["stdout"].splitlines() for _ in range(10)]
    assert {state for state, _ in outputs} == {"False False [] []"}
    assert len({value for _, values in outputs for value in values.split()}) == 50


def test_many_requests_are_in_flight_and_one_can_be_cancelled(serve):
    client = serve().client
    slow = client.send("run", code=SLEEP, tool_call_id="slow")
    quick = [client.send("run", code=f"print({number})") for number in range(20)]
    assert [client.wait(request)["stdout"] for request in quick] == [f"{number}\n" for number in range(20)]
    assert client.call("cancel", id=slow) == {"cancelled": True}
    assert client.wait(slow)["status"] == "cancelled"
    assert client.call("cancel", id=slow) == {"cancelled": False}


def test_closing_the_connection_ends_its_action(serve, records):
    server = serve()
    client = server.connect()
    client.send("run", code=SLEEP)
    (action,) = wait_until(lambda: running(server.client))
    client.close()
    wait_until(lambda: not os.path.exists(f"/proc/{action['pid']}"))
    assert wait_until(lambda: records("action_end"))[0]["status"] == "cancelled"


def test_a_client_that_only_stops_sending_gets_its_answer(serve):
    client = serve().client
    request = client.send("run", code="import time; time.sleep(0.05); print(1)")
    client.socket.shutdown(socket.SHUT_WR)
    assert client.wait(request)["stdout"] == "1\n"
    assert client.lines.readline() == b""


def test_tools_and_approvals_go_to_the_client(serve):
    client = serve(policy="tools.ask = ['add']").client
    answers = iter([True, False])
    client.handlers["approve"] = lambda params: next(answers)
    client.handlers["call_tool"] = lambda params: sum(params["arguments"].values())
    result = client.run("print(call_tool('add', a=2**70, b=1))\ncall_tool('add')", tools=[ADD], approver=True)
    assert result["stdout"] == f"{2**70 + 1}\n"
    assert [call["status"] for call in result["tool_calls"]] == ["ok", "denied"]
    assert result["violations"][0]["after_call"] == {"seq": 1, "tool": "add"}


def test_a_malformed_tool_reply_fails_only_its_call(configured):
    client = configured("limits.request_size = '64KiB'").client
    code = "for _ in range(4):\n    try: print(call_tool('add'))\n    except Exception as error: print(error)"
    request = client.send("run", code=code, tools=[ADD])
    for value in ("{oops", "[" * 1000, '"' + "x" * 200_000 + '"', "3"):
        client.socket.sendall(f'{{"jsonrpc":"2.0","id":"{client.read()["id"]}","result":{value}}}\n'.encode())
    assert [call["status"] for call in client.wait(request)["tool_calls"]] == ["error"] * 3 + ["ok"]


def test_output_streams_while_input_is_still_open(serve):
    client = serve().client
    request = client.send("exec", argv=["cat"], stdin="one\n", stdin_open=True, stream=True)
    assert base64.b64decode(client.read()["params"]["base64"]) == b"one\n"
    assert client.call("input", id=request, base64="") is True
    assert client.wait(request)["status"] == "ok"


def test_the_cli_works_through_the_socket(serve, cli, policy_file):
    through = ["--socket", serve().socket]
    data = os.urandom(300_000)
    assert cli("exec", *through, "--", "cat", input=data, text=False).stdout == data
    done = cli("run", *through, "-c", "print('out'); open('/etc/shells')")
    assert (done.returncode, done.stdout) == (1, "out\n")
    assert "violation: file read /etc/shells" in done.stderr
    assert (
        cli("run", *through, "--ceiling", policy_file("limits.timeout = '100ms'"), "-c", SLEEP).returncode
        == 124
    )
    assert cli("run", *through, "-p", policy_file(""), "-c", "pass").returncode == 125


def test_a_request_cannot_lengthen_the_timeout(serve):
    assert serve(policy="limits.timeout = '100ms'").run(SLEEP, timeout=500)["status"] == "timeout"


def test_ps_and_kill(serve, cli):
    server = serve()
    request = server.client.send("run", code=SLEEP, tool_call_id="call\x1b[2J")
    (action,) = wait_until(lambda: running(server.client))
    listing = cli("ps", "--socket", server.socket).stdout
    assert action["action_id"] in listing
    assert "\x1b" not in listing
    assert cli("kill", "--socket", server.socket, action["action_id"]).returncode == 0
    assert server.client.wait(request)["status"] == "cancelled"
    assert cli("kill", "--socket", server.socket, action["action_id"]).returncode == 1


def test_a_confined_cell_runs_nothing_until_its_start_is_logged(serve, audit_log, tmp_path):
    server = serve()
    (lock,) = audit_log.parent.glob("*/lock")
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        request = server.client.send("run", code="open('ran', 'w')", output=str(tmp_path))
        time.sleep(0.3)
        # After a second, the start is kept in a spool instead.
        assert not (tmp_path / "ran").exists() or list(lock.parent.glob("*.spool"))
    assert server.client.wait(request)["files"][0]["path"] == "/output/ran"


def test_a_crashed_cell_fails_only_its_action(serve):
    server = serve()
    request = server.client.send("run", code=SLEEP)
    os.kill(wait_until(lambda: running(server.client))[0]["pid"], signal.SIGKILL)
    result = server.client.wait(request)
    assert (result["status"], result["reason"]) == ("error", "the cell ended unexpectedly")
    assert server.run("print(1)")["stdout"] == "1\n"


LIMITS = "[limits]\nmemory = '128MiB'\nprocesses = 8\ndisk = '16MiB'\noutput = '1MiB'\ntimeout = '60s'"
IDLE_CHILDREN = "import os, time\nwhile os.fork(): pass\ntime.sleep(600)"
GREEDY_CHILDREN = "import os, time\nos.fork(); os.fork()\nkept = b'x' * (48 << 20)\ntime.sleep(600)"
ENDLESS = {
    "allocation": ("kept = []\nwhile True: kept.append(b'x' * (1 << 20))", "memory", 137, "memory limit"),
    "allocation in children": (GREEDY_CHILDREN, "memory", 137, "memory limit"),
    "output": ("while True: print('x' * 1000)", "error", 137, "output limit"),
    "forking": (IDLE_CHILDREN, "error", 1, "BlockingIOError"),
    "disk": (
        "file = open('/tmp/big', 'wb', 0)\nwhile True: file.write(bytes(1 << 20))",
        "error",
        1,
        "No space",
    ),
}


def test_each_limit_ends_its_action_and_spares_a_neighbour(serve):
    client = serve(policy=LIMITS).client
    neighbour = client.send("run", code="print(input())", stdin_open=True)
    for name, (code, status, exit_code, words) in ENDLESS.items():
        result = client.run(code)
        assert (result["status"], result["exit_code"]) == (status, exit_code), name
        assert words in result.get("reason", result["stderr"]), name
        assert (result["truncated"], len(result["stdout"])) == (
            (True, 1 << 20) if name == "output" else (False, 0)
        )
    client.call("input", id=neighbour, base64=base64.b64encode(b"unharmed\n").decode())
    assert client.wait(neighbour)["stdout"] == "unharmed\n"


def test_memory_that_forks_share_counts_once(serve):
    code = "import os, time\nkept = b'x' * (48 << 20)\nos.fork(); os.fork()\ntime.sleep(0.4)"
    assert serve(policy=LIMITS).run(code)["status"] == "ok"


def test_bad_requests_are_named_and_the_connection_survives(serve):
    server = serve()
    for method, params, code, words in [
        ("launch", {}, -32601, "launch"),
        ("run", {}, -32602, "code"),
        ("run", {"code": 1}, -32602, "code"),
        ("run", {"code": "", "timout": 1}, -32602, "timout"),
        ("run", {"code": "", "timeout": -1}, -32602, "timeout"),
        ("run", {"code": "", "input": "relative"}, -32602, "absolute"),
        ("run", {"code": "", "input": "/srv\0/other"}, -32602, "NUL"),
        ("run", {"code": "", "profile": "absent"}, -32602, "absent"),
        ("run", {"code": "", "tool_call_id": "x" * 2000}, -32602, "1024"),
        ("run", {"code": "", "tools": [ADD, ADD]}, -32602, "two tools"),
        ("exec", {"argv": []}, -32602, "program"),
    ]:
        with pytest.raises(server.Error, match=words) as refusal:
            server.client.call(method, **params)
        assert refusal.value.code == code
    for line, words in [
        (b"{", "message"),
        (b"[]", "object"),
        (b'{"id":1}', "method"),
        (b"[" * 100_000, "128"),
    ]:
        server.client.socket.sendall(line + b"\n")
        assert words in server.client.read()["error"]["message"]
    assert server.run("print(1)")["stdout"] == "1\n"


def test_a_large_or_slow_request_is_refused_at_its_limit(configured):
    server = configured(
        "[limits]\nrequest_size = '64KiB'\nrequest_timeout = '200ms'\nconnections_per_user = 3"
    )
    large, slow, extra = server.connect(), server.connect(), server.connect()
    large.socket.sendall(b" " * 70_000)
    slow.socket.sendall(b'{"jsonrpc"')
    for client, words in [(large, "65536 bytes"), (slow, "200 ms"), (extra, "3 connections")]:
        assert words in client.read()["error"]["message"]
    assert server.run("#" * 60_000)["status"] == "ok"


def test_large_messages_keep_their_order(serve):
    client = serve().client
    data = os.urandom(300_000)
    encoded = base64.b64encode(data).decode()
    client.handlers["call_tool"] = lambda params: "y" * 200_000
    code = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); call_tool('add')[199_999]"
    request = client.send("run", code=code, tools=[ADD], stdin={"base64": encoded}, stdin_open=True)
    assert client.call("input", id=request, base64=encoded) is True
    client.send("input", id=request, base64="")
    result = client.wait(request)
    assert (result["status"], base64.b64decode(result["stdout_base64"])) == ("ok", data * 2)

    last = {"jsonrpc": "2.0", "id": 0, "method": "run", "params": {"code": "print(1)#" + "x" * 200_000}}
    client.socket.sendall(json.dumps(last).encode())
    client.socket.shutdown(socket.SHUT_WR)
    assert client.wait(0)["stdout"] == "1\n"


def test_slow_preparation_holds_up_no_other_request(serve, tmp_path):
    """A request that arrives with a slow one finds that one still queued."""
    server = serve()
    client = server.client
    (tmp_path / "subfolder").mkdir()
    (tmp_path / "older").touch()
    code = "open('subfolder/made', 'w').close()"
    assert [file["path"] for file in client.run(code, output=str(tmp_path))["files"]] == [
        "/output/subfolder/made"
    ]

    long_ceiling = f"files.deny = {[f'/srv/{number}' for number in range(1000)]}"
    for slow in (
        {"output": str(tmp_path)},
        {"ceilings": ["limits.timeout = '9s'"]},
        {"ceilings": [long_ceiling]},
    ):
        messages = [
            {"id": "slow", "method": "run", "params": {"code": "", **slow}},
            {"id": "ps", "method": "ps"},
            {"method": "cancel", "params": {"id": "slow"}},
        ]
        client.socket.sendall(
            "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in messages).encode()
        )
        assert [action["state"] for action in client.wait("ps")["actions"]] == ["queued"]
        assert client.wait("slow")["status"] == "cancelled"
    assert client.run("print(1)", ceilings=[long_ceiling])["stdout"] == "1\n"


def test_a_full_queue_answers_busy(configured):
    server = configured("[limits]\nactions = 1\nqueue = 1")
    first, second, third = (server.client.send("run", code=code) for code in (SLEEP, "print(2)", "print(3)"))
    with pytest.raises(server.Error, match="busy") as refusal:
        server.client.wait(third)
    assert refusal.value.code == -32001
    assert [action["state"] for action in server.client.call("ps")["actions"]].count("queued") >= 1
    server.client.call("cancel", id=first)
    assert server.client.wait(second)["stdout"] == "2\n"


def test_sigterm_drains(serve):
    server = serve()
    request = server.client.send("run", code="import sys; sys.stdin.read(); print('done')", stdin_open=True)
    wait_until(lambda: running(server.client))
    server.process.terminate()
    with pytest.raises(server.Error, match="shutting down"):
        wait_until(lambda: not server.run("pass"))
    server.client.send("input", id=request, base64="")
    assert server.client.wait(request)["stdout"] == "done\n"
    assert server.process.wait(60) == 0
    assert not server.socket.exists()


def test_draining_has_a_deadline(configured):
    server = configured("service.drain_timeout = '100ms'")
    request = server.client.send("run", code=SLEEP)
    wait_until(lambda: running(server.client))
    server.process.terminate()
    assert server.client.wait(request)["status"] == "cancelled"


def test_a_live_socket_is_not_taken_over(serve, cli):
    server = serve()
    done = cli("serve", "--socket", server.socket)
    assert (done.returncode, "another program" in done.stderr) == (125, True)
    assert server.connect().run("print(1)")["stdout"] == "1\n"


def test_an_unset_variable_does_not_drop_the_configuration(cli, tmp_path):
    done = cli("serve", "--socket", tmp_path / "socket", "--config", "", "--exit-with-stdin", input="")
    assert (done.returncode, "--config: it is empty" in done.stderr) == (125, True)


def test_a_mistake_in_the_configuration_is_located(cli, policy_file, tmp_path):
    config = policy_file("[limits]\nqeue = 1", "cordon.toml")
    done = cli("serve", "--socket", tmp_path / "socket", "--config", config)
    assert (done.returncode, "cordon.toml:3:1" in done.stderr) == (125, True)


def replace(path, text):
    path.with_suffix(".new").write_text(f"version = 1\n{text}")
    path.with_suffix(".new").replace(path)


def test_reloads_under_load_fail_no_action(serve, records, tmp_path, pytestconfig):
    for name in "ab":
        (tmp_path / name).write_text(name)
    policy = tmp_path / "policy.toml"
    replace(policy, "")
    server = serve("-p", policy)
    client = server.client
    code = (
        "import time\n"
        "for name in 'abab':\n"
        f"    try: print(open('{tmp_path}/' + name).read(), end='')\n"
        "    except OSError: time.sleep(0.002)"
    )
    expected = {client.call("describe")["policy_sha256"]: ""}
    requests, results = [], []
    for turn in range(pytestconfig.getoption("reloads")):
        name = "ab"[turn % 2]
        before = client.call("describe")["policy_sha256"]
        replace(policy, f"files.read = ['{tmp_path / name}']")
        requests += [client.send("run", code=code) for _ in range(2)]
        server.process.send_signal(signal.SIGHUP)
        while (after := client.call("describe")["policy_sha256"]) == before:
            time.sleep(0.001)
        expected[after] = name * 2
        while len(requests) > 6:
            results.append(client.wait(requests.pop(0)))
    results += map(client.wait, requests)

    logged = {record["action_id"]: record["policy_sha256"] for record in records("action_start")}
    for result in results:
        assert (result["status"], result["stdout"]) == ("ok", expected[logged[result["action_id"]]])
    assert {result["stdout"] for result in results} >= {"aa", "bb"}
    assert len(records("policy_load")) == pytestconfig.getoption("reloads") + 1


def test_a_bad_reload_keeps_the_old_policy(serve, records, tmp_path):
    policy = tmp_path / "policy.toml"
    replace(policy, f"files.read = ['{tmp_path}']")
    server = serve("-p", policy)
    replace(policy, "files.raed = []")
    server.process.send_signal(signal.SIGHUP)
    assert "raed" in wait_until(lambda: records("policy_load")[-1].get("error"))
    assert server.run(f"open('{policy}')")["status"] == "ok"


@pytest.mark.parametrize("profile", [None, "named"])
def test_a_reload_whose_preload_fails_changes_nothing(serve, records, tmp_path, profile):
    policy, config = tmp_path / "policy.toml", tmp_path / "cordon.toml"
    table = f"[profiles.{profile}]\neveryone = true" if profile else "[service]"
    replace(policy, "")
    replace(config, f"{table}\npolicies = ['policy.toml']")
    server = serve("--config", config)
    before = server.run("pass", profile=profile)["policy_sha256"]

    replace(policy, "python.preload = ['absent_module']")
    replace(config, f"limits.request_size = '1KiB'\n{table}\npolicies = ['policy.toml']")
    server.process.send_signal(signal.SIGHUP)
    while "error" not in records("policy_load")[-1]:
        assert server.run("pass", profile=profile)["policy_sha256"] == before
    assert "absent_module" in records("policy_load")[-1]["error"]
    assert server.connect().run("#" * 2000, profile=profile)["policy_sha256"] == before
    assert "old settings stay in force" in server.stderr.read_text()

    replace(policy, "python.preload = ['colorsys']")
    server.process.send_signal(signal.SIGHUP)
    code = "import sys; print('colorsys' in sys.modules)"
    wait_until(lambda: server.run(code, profile=profile)["stdout"] == "True\n")


def test_a_later_reload_replaces_one_whose_preload_hangs(serve, records, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "hangs.py").write_text(f"try: open('/etc/shells')\nexcept OSError: {SLEEP}")
    policy = tmp_path / "policy.toml"
    replace(policy, "")
    server = serve("-p", policy)
    replace(policy, f"[python]\ninterpreter = '{tmp_path}/venv/bin/python'\npreload = ['hangs']")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: records("violation"))
    assert server.run("print(1)")["stdout"] == "1\n"
    replace(policy, f"files.read = ['{tmp_path}']")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.run(f"open('{policy}')")["status"] == "ok")


def test_a_ceiling_reloads_when_its_link_is_swapped(serve, tmp_path):
    replace(tmp_path / "loose.toml", "")
    replace(tmp_path / "tight.toml", f"files.deny = ['{tmp_path}']")
    (tmp_path / "ceiling.toml").symlink_to("loose.toml")
    (tmp_path / "next").symlink_to("tight.toml")
    server = serve("--ceiling", tmp_path / "ceiling.toml", policy=f"files.read = ['{tmp_path}']")
    code = f"open('{tmp_path}/loose.toml')"
    assert server.run(code)["status"] == "ok"
    (tmp_path / "next").replace(tmp_path / "ceiling.toml")
    wait_until(lambda: server.run(code)["status"] == "error")


def test_a_profile_can_only_be_narrowed(configured, policy_file, tmp_path):
    for name in ("granted", "other"):
        (tmp_path / name).mkdir()
    granted = str(tmp_path / "granted")
    policy = policy_file(f"files.read = ['{granted}']")
    server = configured(
        f"[profiles.mine]\npolicies = ['{policy}']\ngroups = [{os.getgid()}]\n"
        f"[profiles.theirs]\npolicies = ['{policy}']\nusers = [{os.getuid() + 1}]"
    )
    code = f"import os; os.listdir('{granted}')"
    assert server.run(code, profile="mine", input=granted)["status"] == "ok"
    assert server.run(code, profile="mine", ceilings=["files.read = []"])["status"] == "error"
    for widening in ({"input": str(tmp_path / "other")}, {"output": granted}):
        with pytest.raises(server.Error, match="cannot widen"):
            server.run(code, profile="mine", **widening)
    with pytest.raises(server.Error):
        server.client.call("exec", argv=["/usr/bin/sort"], profile="mine")
    with pytest.raises(server.Error, match="no profile"):
        server.run(code, profile="theirs")


@pytest.mark.skipif(os.getuid() != 0, reason="only root serves other users")
def test_an_action_has_its_callers_rights(configured, records):
    server = configured("service.socket_mode = '0666'")
    server.folder.chmod(0o755)
    for name, mode in [("shared", 0o777), ("private", 0o700)]:
        (server.folder / name).mkdir()
        (server.folder / name).chmod(mode)
    (server.folder / "private/inner").mkdir()
    (server.folder / "shared/secret").touch(0o600)

    ask = functools.partial(server.ask_as, 65534)

    result = ask("run", code="open('made', 'w'); open('secret')", output=str(server.folder / "shared"))[
        "result"
    ]
    assert "PermissionError" in result["stderr"]
    assert (server.folder / "shared/made").stat().st_uid == records("action_start")[0]["uid"] == 65534
    for hidden in ("private/inner", "private/absent"):
        assert (
            "Permission denied" in ask("run", code="", input=str(server.folder / hidden))["error"]["message"]
        )

    server.client.send("run", code=SLEEP)
    (action,) = wait_until(lambda: running(server.client))
    assert ask("ps")["result"]["actions"] == []
    assert ask("kill", action_id=action["action_id"])["result"] == {"killed": False}


def test_a_short_soak_leaks_nothing(cordon):
    soak = ROOT / "tools/soak"
    done = subprocess.run(
        [soak, "--cordon", cordon, "--count", "200"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
