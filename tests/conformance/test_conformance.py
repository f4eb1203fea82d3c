"""One suite for both enforcers: the cell where BPF LSM is unavailable, and the kernel in the rig."""

import contextlib
import errno
import functools
import os
import pathlib
import tempfile

import conformance_cases
import pytest
from conformance_runner import Suite
from conftest import Server

IN_RIG = "CORDON_RIG" in os.environ
# Where the fixtures live, and the cases to run there. Only files depend on the file system.
PLACES = {"native": conformance_cases.ALL}
if IN_RIG:
    PLACES = {"tmpfs": conformance_cases.ALL, "ext4": conformance_cases.FILES}
    PLACES["overlayfs"] = conformance_cases.FILES
    # The cell as enforcer, over an older Landlock than most hosts have.
    PLACES["landlock"] = conformance_cases.FILES


@pytest.fixture(scope="module")
def audit_log():
    """Replaces the log for each test: a suite has its own."""


@pytest.fixture(scope="module")
def start_suite(template_cache):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(cordon, place):
            # Not under /tmp, where a path that nothing grants is the action's own.
            parent = f"/run/rig/{place.replace('landlock', 'ext4')}" if IN_RIG else "/var/tmp"
            root = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
            suite = Suite(root, PLACES[place], stack)
            required = "landlock" if place == "landlock" else "bpf-lsm" if IN_RIG else "kvm"
            policy = root / "policy.toml"
            policy.write_text(f"{suite.policy}[enforcement]\nrequire = ['{required}']\n")
            environment = {**os.environ, "XDG_CACHE_HOME": str(template_cache)}
            suite.server = Server(cordon, ["-p", policy, "--audit-log", suite.log], {"env": environment})
            stack.callback(suite.server.stop)
            return suite

        yield start


@pytest.mark.rig
@pytest.mark.parametrize(
    ("place", "case"),
    [
        pytest.param(place, case, id=f"{place}-{'refused' if case.violation else 'allowed'}-{case.name}")
        for place, cases in PLACES.items()
        for case in cases
    ],
)
def test_case(cordon, start_suite, place, case):
    start_suite(cordon, place).outcome(case).check()


def test_refusals_fail_without_enforcement(cordon, start_suite):
    suite = start_suite(cordon.parent / "tests/conformance/cordon-unenforced", "native")
    for case in suite.cases:
        outcome = suite.outcome(case)
        if not case.violation:
            outcome.check()
            continue
        with pytest.raises(AssertionError):
            outcome.check()
        # Ordinary permissions must not be what refuses a case, unless that is its subject.
        assert outcome.error != errno.EACCES or case.name == "unreadable file", case.name
