"""What depends on how the guest's Python was built. `tools/test interpreters` runs this with each."""

import subprocess
import sys

PRINTERS = """
import sys, threading
def count(stream, name):
    for n in range(3000):
        stream.write(f"{name} {n}\\n".encode())
threads = [threading.Thread(target=count, args=(stream.buffer, name))
           for name, stream in enumerate([sys.stdout, sys.stdout, sys.stdout, sys.stderr])]
for thread in threads: thread.start()
for thread in threads: thread.join()
"""


def test_the_guest_is_that_interpreter_and_keeps_its_gil_setting(run, pytestconfig):
    code = "import sys; print(sys.version, getattr(sys, '_is_gil_enabled', list)())"
    python = pytestconfig.getoption("python") or sys.executable
    result = run(code)
    assert result["stdout"] == subprocess.check_output([python, "-c", code], text=True)
    assert (result["stderr"], result["violations"]) == ("", [])


def test_a_plain_action_needs_no_full_shutdown(run):
    code = "import sys; print(sys.modules['cordon_guest.shutdown'].close_forgotten_files())"
    assert run(code)["stdout"] == "True\n"


def test_threads_that_print_at_once_lose_nothing(run):
    result = run(PRINTERS)
    lines = (result["stdout"] + result["stderr"]).splitlines()
    assert len(lines) == 12000
    for name in "0123":
        assert [line for line in lines if line[0] == name] == [f"{name} {n}" for n in range(3000)]


def test_threads_that_are_refused_at_once_report_their_line(run):
    result = run("""from concurrent.futures import ThreadPoolExecutor
def attempt(_):
    try: open("/etc/shells")
    except PermissionError: pass
list(ThreadPoolExecutor(4).map(attempt, range(100)))""")
    assert result["status"] == "ok"
    assert sum(violation["count"] for violation in result["violations"]) == 100
    assert result["violations"][0]["line"] == 3
