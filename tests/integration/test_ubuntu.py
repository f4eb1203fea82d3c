"""What Ubuntu does differently from Debian, with stand-ins laid over this host in a mount namespace."""

import json
import os
import shutil
import subprocess

import pytest

# Like apport's: it is on unless its settings say otherwise, and then examines the host.
CRASH_REPORTER = """
import re, sys
def is_enabled():
    try:
        return not re.search("^enabled=0$", open("/etc/default/apport").read(), re.M)
    except OSError:
        return True
def hook(*error):
    try:
        if is_enabled():
            open("/var/crash/python.crash", "w")
    finally:
        sys.__excepthook__(*error)
def install():
    sys.excepthook = hook
"""


@pytest.fixture
def on_ubuntu(cordon, tmp_path, monkeypatch):
    """on_ubuntu(*arguments): what that command of Cordon's prints."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    programs, modules = tmp_path / "sbin", tmp_path / "modules"
    programs.mkdir()
    shutil.copy("/sbin/ldconfig", programs / "ldconfig.real")
    (programs / "ldconfig").write_text('#!/bin/sh\nexec /sbin/ldconfig.real "$@"\n')
    (programs / "ldconfig").chmod(0o755)
    modules.mkdir()
    (modules / "apport_python_hook.py").write_text(CRASH_REPORTER)
    script = (
        'mount --bind "$0" /sbin && mount --bind "$1" /usr/lib/python3/dist-packages && shift && exec "$@"'
    )

    def call(*arguments):
        command = ["unshare", "-rm", "sh", "-c", script, programs, modules, cordon, *arguments]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        assert done.stdout, done.stderr
        return done.stdout

    return call


def test_an_exception_does_not_wake_the_crash_reporter(on_ubuntu):
    code = """import subprocess, sys
child = "import sys; print(sys.excepthook.__module__); 1 / 0"
print(subprocess.run([sys.executable, "-c", child], stdout=subprocess.PIPE, text=True).stdout, end="")
[][0]"""
    result = json.loads(on_ubuntu("run", "--json", "-c", code))
    assert (result["stdout"], result["violations"]) == ("apport_python_hook\n", [])
    assert result["stderr"].count("Traceback") == 2
    assert "line 4, in <module>\n    [][0]\n" in result["stderr"]


def test_ldconfig_runs_without_a_shell(on_ubuntu):
    code = "import ctypes.util, os; print(ctypes.util.find_library('m')); os.execv('/bin/sh', ['sh'])"
    result = json.loads(on_ubuntu("run", "--json", "-c", code))
    assert result["stdout"] == "libm.so.6\n"
    assert [violation["target"] for violation in result["violations"]] == [os.path.realpath("/bin/sh")]
    assert on_ubuntu("policy", "explain", "exec", "/sbin/ldconfig").startswith("allow")
