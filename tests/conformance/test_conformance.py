"""One suite for both enforcers: the cell where BPF LSM is unavailable, and the kernel in the rig."""

import contextlib
import errno
import functools
import os
import pathlib
import tempfile

import pytest
from conformance_cases import ALL, FILES, MOUNTED_TWICE
from conformance_runner import Suite
from conftest import Server

IN_RIG = "CORDON_RIG" in os.environ
# For each enforcer that a controller must use: where fixtures live, and the cases to run there.
# Not under /tmp, where a path that nothing grants is the action's own.
PLACES = {"kvm": {"/var/tmp": ALL}}
if IN_RIG:
    ON_DISK = FILES + MOUNTED_TWICE
    PLACES = {
        "bpf-lsm": {"/run/rig/tmpfs": ALL, "/run/rig/ext4": ON_DISK, "/run/rig/overlayfs": FILES},
        "landlock": {"/run/rig/ext4": ON_DISK},
    }
    if place := os.environ.get("CORDON_PLACE"):  # a folder on another file system
        PLACES = {enforcer: {place: ON_DISK} for enforcer in PLACES}


@pytest.fixture(scope="module")
def audit_log():
    """Replaces the log for each test: these share their controller's."""


@pytest.fixture(scope="module")
def suites(template_cache, tmp_path_factory):
    """suites(cordon, enforcer): a Suite for each place, all on one controller."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(cordon, enforcer):
            log = tmp_path_factory.mktemp("state") / "audit.jsonl"
            arguments = ["--audit-log", log]
            started = {}
            for place, cases in PLACES[enforcer].items():
                root = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=place)))
                suite = started[place] = Suite(root, cases, log, stack)
                if MOUNTED_TWICE[0] in cases:
                    suite.mount_twice()
                (root / "policy.toml").write_text(f"{suite.policy}[enforcement]\nrequire = ['{enforcer}']\n")
                arguments += ["-p", root / "policy.toml"]
            server = Server(cordon, arguments, {"env": {**os.environ, "XDG_CACHE_HOME": str(template_cache)}})
            stack.callback(server.stop)
            for suite in started.values():
                suite.server = server
            return started

        yield start


@pytest.mark.rig
@pytest.mark.parametrize(
    ("enforcer", "place", "case"),
    [
        pytest.param(enforcer, place, case, id=f"{enforcer}-{os.path.basename(place)}-{case.name}")
        for enforcer, places in PLACES.items()
        for place, cases in places.items()
        for case in cases
    ],
)
def test_case(cordon, suites, enforcer, place, case):
    suites(cordon, enforcer)[place].outcome(case).check()


def test_refusals_fail_without_enforcement(cordon, suites):
    (suite,) = suites(cordon.parent / "tests/conformance/cordon-unenforced", "kvm").values()
    for case in suite.cases:
        outcome = suite.outcome(case)
        if not case.violation:
            outcome.check()
            continue
        with pytest.raises(AssertionError):
            outcome.check()
        # Ordinary permissions must not be what refuses a case, unless that is its subject.
        assert outcome.error != errno.EACCES or case.name == "unreadable file", case.name
