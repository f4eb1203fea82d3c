"""Runs conformance cases through `cordon serve`, many to an action, and judges what each one did."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pathlib
import select
import socket
import stat
import subprocess

from conformance_cases import POLICY, PRELUDE, TREES, Case

BATCH = 60
GUEST_LOOP = """
outcomes = []
for code in %r:
    try:
        exec(code)
        outcomes.append(0)
    except Exception as error:
        outcomes.append(getattr(error, "errno", None) or repr(error))
print(json.dumps(outcomes))
"""
PORTS = {
    "tcp": ("127.0.0.1", socket.SOCK_STREAM),
    "udp": ("127.0.0.1", socket.SOCK_DGRAM),
    "tcp6": ("::1", socket.SOCK_STREAM),
    "udp6": ("::1", socket.SOCK_DGRAM),
}
KINDS = {"exec": "exec"} | dict.fromkeys(("socket", "connect", "send", "bind", "listen"), "network")


def write(path, content=b"changed", mode=0o644):
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, mode)
    os.write(descriptor, content)
    os.close(descriptor)


def program(path, content=None):
    write(path, content or pathlib.Path("/usr/bin/true").read_bytes(), 0o755)


def walk(path):
    """Each path at or beneath `path`, with what any change to it would alter."""
    status = os.lstat(path)
    yield path, (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if stat.S_ISDIR(status.st_mode):
        for name in os.listdir(path):
            yield from walk(f"{path}/{name}")


class Fixtures(dict):
    """One case's folders and listeners, each made when the case first names it."""

    def __init__(self, suite, number):
        super().__init__(suite.shared, id=f"case{number:03}x")
        self.suite = suite
        self.folders = []
        self.listeners = []
        self.ports = []

    def __missing__(self, name):
        if name in PORTS:
            self[name] = self.suite.listen_on_new_port(name, self.listeners)
            self.ports.append(self[name])
        else:
            self[name] = f"{self['root']}/{TREES[name]}/{self['id']}"
            os.makedirs(f"{self[name]}/folder")
            write(f"{self[name]}/file", b"content")
            self.folders.append(self[name])
        return self[name]

    def run_on_host(self, code):
        def listen(address, kind=socket.SOCK_STREAM):
            family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
            self.listeners.append(self.suite.listen(family, kind, address))

        names = {"os": os, "write": write, "program": program, "listen": listen}
        exec(
            code,
            {**names, "SOCK_DGRAM": socket.SOCK_DGRAM, "read": lambda path: pathlib.Path(path).read_text()},
        )

    def supports_unnamed_files(self):
        with contextlib.suppress(OSError):
            os.close(os.open(self["root"], os.O_TMPFILE | os.O_RDWR))
            return True
        return False

    def snapshot(self):
        return dict(entry for folder in self.folders for entry in walk(folder))

    def owns(self, target):
        return self["id"] in target or target.endswith(tuple(f":{port}" for port in self.ports))


@dataclasses.dataclass
class Outcome:
    case: Case  # with its fixtures filled in
    fixtures: Fixtures
    before: dict
    result: dict = None
    error: object = None
    violations: list = None
    logged: list = None

    def check(self):
        case = self.case
        if not case.violation:
            assert (self.error, self.violations) == (0, []), (self.error, self.violations)
            self.fixtures.run_on_host(case.check)
            return
        assert self.error == case.refusal, self.error
        operation, target = case.violation.split(" ", 1)
        if target.endswith("/#") and self.violations:
            target += self.violations[0]["target"].partition("/#")[2]  # an unnamed file's inode number
        by_kernel = "bpf-lsm" in self.result["enforcers"] and not case.by_cell
        if "O_TMPFILE" in case.name and not self.fixtures.supports_unnamed_files():
            by_kernel = False  # the call fails before any hook
        expected = [(KINDS.get(operation, "file"), operation, target, "bpf-lsm" if by_kernel else "vmm", 1)]
        for seen in (self.violations, self.logged):
            assert [
                (v["kind"], v["operation"], v["target"], v["enforcer"], v["count"]) for v in seen
            ] == expected, seen
            assert seen[0]["rule"].endswith(case.rule), seen
        assert self.logged[0]["tool_call_id"] == self.result["tool_call_id"]
        assert self.fixtures.snapshot() == self.before
        assert select.select(self.fixtures.listeners, [], [], 0)[0] == []


class Suite:
    """The fixtures under `root`, and a controller whose policy covers them."""

    def __init__(self, root, cases, log, stack: contextlib.ExitStack):
        self.cases, self.log, self.stack = cases, log, stack
        self.ports = set()
        self.outcomes = {}
        self.server = None  # to be started with `policy` and `log`
        for tree in TREES.values():
            (root / tree).mkdir(parents=True)
        self.shared = {f"open_{name}": self.listen_on_new_port(name, []) for name in PORTS}
        self.shared |= {"root": root, "mounts": f"/data/{root.name}"}
        self.policy = POLICY.format_map(self.shared)

    def mount_twice(self):
        root = self.shared["root"]
        for point in (root / "ro/twice", root / "none/twice"):
            point.mkdir()
            subprocess.run(["/run/rig/busybox", "mount", "--bind", root / TREES["twice"], point], check=True)
            self.stack.callback(subprocess.run, ["/run/rig/busybox", "umount", point], check=True)

    def listen(self, family, kind, address):
        listener = self.stack.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener

    def listen_on_new_port(self, name, listeners):
        """A rule covers both protocols, so no two listeners may share a number."""
        host, kind = PORTS[name]
        while True:
            listener = self.listen(socket.AF_INET6 if ":" in host else socket.AF_INET, kind, (host, 0))
            port = listener.getsockname()[1]
            if port not in self.ports:
                self.ports.add(port)
                listeners.append(listener)
                return port

    def prepare(self, case):
        fixtures = Fixtures(self, self.cases.index(case))
        texts = {
            name: getattr(case, name).format_map(fixtures)
            for name in ("code", "violation", "setup", "check", "input", "output")
        }
        fixtures.run_on_host(texts["setup"])
        return Outcome(dataclasses.replace(case, **texts), fixtures, fixtures.snapshot())

    def run(self, batch):
        outcomes = [self.prepare(case) for case in batch]
        call = f"call-{len(self.outcomes)}"
        code = PRELUDE + GUEST_LOOP % [outcome.case.code for outcome in outcomes]
        offset = self.log.stat().st_size
        folders = {name: getattr(outcomes[0].case, name) for name in ("input", "output")}
        result = self.server.run(
            code, tool_call_id=call, **{name: path for name, path in folders.items() if path}
        )
        assert (result["status"], result["tool_call_id"]) == ("ok", call), result
        records = [json.loads(line) for line in self.log.read_bytes()[offset:].splitlines()]
        logged = [r for r in records if r["type"] == "violation" and r["action_id"] == result["action_id"]]
        claimed = []
        for case, outcome, error in zip(batch, outcomes, json.loads(result["stdout"])):
            outcome.result, outcome.error = result, error
            outcome.violations, outcome.logged = (
                [v for v in seen if case.alone or outcome.fixtures.owns(v["target"])]
                for seen in (result["violations"], logged)
            )
            claimed += outcome.violations
            self.outcomes[case] = outcome
        strays = [violation for violation in result["violations"] if violation not in claimed]
        assert not strays, strays

    def outcome(self, case):
        if case not in self.outcomes:
            together = [other for other in self.cases if not other.alone]
            start = 0 if case.alone else together.index(case) // BATCH * BATCH
            self.run([case] if case.alone else together[start : start + BATCH])
        return self.outcomes[case]
