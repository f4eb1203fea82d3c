"""A shared controller: who may use which policy, ceilings over faulty files, and the pools behind them."""

import json
import pathlib
import signal
import urllib.request

import pytest
from receivers import free_port, wait_until


class Organisation:
    """Two teams that may read `data`, under two ceilings."""

    def __init__(self, folder, serve):
        self.folder, self.port = folder, free_port()
        self.data = folder / "data"
        self.data.mkdir()
        for name in "xyz":
            (self.data / name).write_text(name)
        self.grant = f"files.read = ['{self.data}']"
        self.good = {
            "red": self.grant,
            "blue": self.grant,
            "org": "",
            "legal": self.deny("z"),
            "cordon": "service.ceilings = ['org.toml', 'legal.toml']\n"
            f"metrics.listen = '127.0.0.1:{self.port}'\n"
            + "".join(
                f"profiles.{t} = {{policies = ['{t}.toml'], everyone = true}}\n" for t in ("red", "blue")
            ),
        }
        for name, text in self.good.items():
            self.write(name, text)
        self.server = serve("--config", folder / "cordon.toml")

    def deny(self, name):
        return f"files.deny = ['{self.data / name}']"

    def write(self, name, text):
        (self.folder / "draft").write_text(f"version = 1\n{text}")
        (self.folder / "draft").replace(self.folder / f"{name}.toml")

    def readable(self, team):
        code = (
            f"import os; print(*(n for n in 'xyz' if os.access('{self.data}/' + n, os.R_OK)), sep='', end='')"
        )
        return self.server.run(code, profile=team)["stdout"]

    def fetch(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}{path}") as response:
            return response.read().decode()

    def is_stale(self):
        return "\ncordon_policy_stale 1\n" in self.fetch("/metrics")


@pytest.fixture
def org(tmp_path, serve):
    return Organisation(tmp_path, serve)


@pytest.mark.parametrize(
    ("spoilt", "text"),
    [
        ("red", "files.raed = []"),
        ("red", "python.preload = ['absent_module']"),
        ("legal", "files.dney = []"),
        ("cordon", "[servcie]"),
    ],
)
def test_a_valid_ceiling_binds_whatever_else_is_wrong(org, records, spoilt, text):
    org.write(spoilt, text)
    org.write("org", org.deny("x"))
    wait_until(lambda: any("error" in record for record in records("policy_load")))
    assert (org.readable("red"), org.readable("blue")) == ("y", "y")
    assert org.is_stale()
    health = json.loads(org.fetch("/healthz"))
    assert (health["status"], health["policy_stale"]) == ("degraded", True)

    org.write(spoilt, org.good[spoilt])
    wait_until(lambda: not org.is_stale())
    assert org.readable("red") == "y"


def test_nothing_widens_while_a_file_is_spoilt(org, records):
    def change(name, text):
        failures = sum("error" in record for record in records("policy_load"))
        org.write(name, text)
        org.server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: sum("error" in record for record in records("policy_load")) > failures)

    change("red", f"{org.grant}\nfiles.dney = ['{org.data}/z']")
    change("legal", "")
    assert org.readable("red") == "xy"
    org.write("org", org.deny("x"))
    wait_until(lambda: org.readable("red") == "y")
    change("org", "files.dney = []")
    assert org.readable("red") == "y"


def test_a_profile_that_contradicts_a_new_ceiling_runs_nothing(org, records):
    org.write("red", f"{org.grant}\npython.interpreter = '/bin/python3'")
    org.server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: sum(record.get("profile") == "red" for record in records("policy_load")) == 2)
    org.write("org", f"{org.deny('x')}\npython.interpreter = '/usr/bin/python3'")
    wait_until(lambda: "error" in records("policy_load")[-1])
    assert org.readable("blue") == "y"
    with pytest.raises(org.server.Error, match="contradicts a ceiling"):
        org.readable("red")


def test_naming_no_profile_is_no_way_round_the_profiles(org):
    with pytest.raises(org.server.Error, match='no profile "default"'):
        org.server.run("print(open('/input/x').read())", input=str(org.data))


def descendants(pid):
    children = [
        child
        for task in pathlib.Path(f"/proc/{pid}/task").glob("*/children")
        for child in task.read_text().split()
    ]
    return len(children) + sum(map(descendants, children))


def test_requests_with_ceilings_of_their_own_leave_few_processes(serve):
    server = serve()

    def processes():
        try:
            return descendants(server.process.pid)
        except OSError:
            return 1 << 20

    def run(number):
        assert server.run("pass", ceilings=[f"version = 1\nlimits.tool_calls = {number}"])["status"] == "ok"

    idle, ready = processes(), server.client.call("ps")["ready_cells"]
    for number in range(11):
        run(number)
    assert server.client.call("ps")["ready_cells"] == ready
    wait_until(lambda: processes() <= idle + 8)
    run(10)
    wait_until(lambda: server.client.call("ps")["ready_cells"] == 2 * ready)
