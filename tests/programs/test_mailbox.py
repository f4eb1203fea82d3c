"""What a busy guest's calls may and may not do on their way round the exit."""

import pathlib

import pytest

BUSY = "import os\nfor _ in range(200): os.stat(os.__file__)\n"


@pytest.mark.parametrize(("path", "redirected"), [("", 1), ("exits", 0)])
def test_a_busy_call_site_is_redirected(cordon, run, monkeypatch, path, redirected):
    monkeypatch.setenv("CORDON_SYSCALLS", path)
    result = run([cordon.parent / "tests/busy_calls_static", "look"])
    assert result["stdout"].endswith(f"redirected: {redirected}\n")


@pytest.mark.parametrize(("path", "served"), [("mailbox", True), ("exits", False)])
def test_another_host_thread_makes_the_calls(serve, monkeypatch, path, served):
    monkeypatch.setenv("CORDON_SYSCALLS", path)
    server = serve()
    reads_by_others = []

    def count_reads(_):
        (init,) = (action["pid"] for action in server.connect().call("ps")["actions"])
        guest = pathlib.Path(f"/proc/{init}/task/{init}/children").read_text().split()[0]
        for thread in pathlib.Path(f"/proc/{guest}/task").iterdir():
            if thread.name != guest:
                reads_by_others.append(int((thread / "io").read_text().split("syscr:")[1].split()[0]))

    server.client.handlers["call_tool"] = count_reads
    code = "import os\nfd = os.open(os.__file__, 0)\nfor _ in range(3000): os.read(fd, 1)\ncall_tool('count')"
    assert server.run(code, tools=[{"name": "count"}])["status"] == "ok"
    assert (sum(reads_by_others) > 250) == served


@pytest.mark.rig
def test_a_posted_call_is_refused_once_and_with_its_line(run, monkeypatch):
    monkeypatch.setenv("CORDON_SYSCALLS", "mailbox")
    result = run(BUSY + "open('/etc/shadow')")
    assert "PermissionError" in result["stderr"]
    seen = [(each["target"], each["count"], each["line"]) for each in result["violations"]]
    assert seen == [("/etc/shadow", 1, 3)]


def test_an_unknown_path_is_named(cli, monkeypatch):
    monkeypatch.setenv("CORDON_SYSCALLS", "exit")
    done = cli("run", "-c", "print(1)")
    assert (done.stdout, done.returncode) == ("", 125)
    assert "CORDON_SYSCALLS must be exits or mailbox" in done.stderr
