"""Each program runs natively and in a guest, with Linux as the oracle."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SHELL_TOOLS = '[exec]\nallow = ["/usr/bin/sh", "/usr/bin/sleep", "/usr/bin/pwd", "/output"]'

QUICK_IN_RIG = {"bad_arguments", "descriptors", "memory", "processes", "threads"}
KERNEL_SCRIPTS = [
    pytest.param(path, id=path.stem, marks=() if path.stem in QUICK_IN_RIG else pytest.mark.slow_in_rig)
    for path in sorted(HERE.glob("kernel/*.py"))
]


@pytest.fixture
def natively(tmp_path):
    def call(*command):
        environment = {"PATH": "/usr/bin", "LANG": "C.UTF-8", "HOME": tmp_path, "MPLBACKEND": "Agg"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.stdout, done.stderr
        return done.stdout.splitlines(), done.returncode

    return call


@pytest.fixture
def run(run, tmp_path_factory):
    # When another file system is under test, the confined program works there too.
    output = ["--output", tmp_path_factory.mktemp("output")] if "CORDON_PLACE" in os.environ else []
    return lambda code, **options: run(code, "--timeout", 120, *output, **options)


@pytest.fixture(params=["exits", pytest.param("mailbox", marks=pytest.mark.slow_in_rig)])
def each_path(request, monkeypatch):
    """Left alone, a guest mixes the two ways of making a call by how busy it and the machine are."""
    monkeypatch.setenv("CORDON_SYSCALLS", request.param)


def outcome(result):
    assert result["violations"] == []
    assert not result.get("unsupported")
    return result["stdout"].splitlines(), result["exit_code"]


@pytest.mark.parametrize("script", sorted(HERE.glob("libraries/*.py")), ids=lambda path: path.stem)
def test_library_under_the_default_policy(run, natively, script):
    result = run(script.read_text())
    assert outcome(result) == natively(sys.executable, script), result["stderr"]
    assert result["status"] == "ok"


@pytest.mark.rig
@pytest.mark.parametrize("script", KERNEL_SCRIPTS)
def test_kernel_feature(run, natively, script, each_path):
    result = run(script.read_text(), policy=SHELL_TOOLS)
    assert outcome(result) == natively(sys.executable, script), result["stderr"]
    assert result["stderr"] == ""


# These take only numbers, or pointers whose faults Linux ignores or, with no groups, never meets.
NOTHING_TO_SPOIL = """
alarm brk clone close_range epoll_create epoll_create1 eventfd eventfd2 exit exit_group fork getegid geteuid
getgid getgroups getpgid getpgrp getpid getppid getpriority getsid gettid getuid ioprio_get
kill pause pidfd_open
rt_sigreturn sched_get_priority_max sched_get_priority_min sched_getscheduler sched_yield set_tid_address
setgid setpgid setpriority setregid setresgid setresuid setreuid setsid setuid socket tgkill timerfd_create
tkill umask vfork inotify_init inotify_init1
"""


def test_every_call_in_the_table_meets_bad_arguments():
    table = (HERE.parents[1] / "docs/syscalls.md").read_text()
    spoiled = re.findall(r"\d ([a-z]\w+)", (HERE / "kernel/bad_arguments.py").read_text())
    supported = re.findall(r"`(\w+)` \| (?:forwarded|emulated)", table)
    assert set(supported) - set(spoiled) == set(NOTHING_TO_SPOIL.split())


@pytest.mark.rig
@pytest.mark.parametrize("linking", [pytest.param("dynamic", marks=pytest.mark.slow_in_rig), "static"])
@pytest.mark.parametrize("name", ["signals", "busy_calls"])
def test_c_program(cordon, run, natively, name, linking, each_path):
    program = cordon.parent / "tests" / f"{name}_{linking}"
    assert outcome(run([program])) == natively(program)


LOCALE = """
locale -ck LC_CTYPE LC_NUMERIC LC_TIME LC_COLLATE LC_MONETARY LC_MESSAGES LC_PAPER LC_NAME LC_ADDRESS
locale -ck LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION
printf 'é\\n' | wc -m; LC_ALL=xx_YY.UTF-8 locale charmap 2>&1
"""
# Two files of their own would be mapped a page apart.
DISTANCE_BETWEEN_CATEGORIES = """
import ctypes, locale
locale.setlocale(locale.LC_ALL, "")
look_up = ctypes.CDLL(None).nl_langinfo
look_up.restype = ctypes.c_void_p
print(abs(look_up(locale.RADIXCHAR) - look_up(locale.ABDAY_1)))
"""


@pytest.mark.rig
def test_the_locale_comes_from_one_file(run, natively):
    policy = '[exec]\nallow = ["/usr/bin"]'
    command = ["/usr/bin/sh", "-c", LOCALE]
    assert outcome(run(command, policy=policy)) == natively(*command)
    if os.path.exists("/usr/lib/locale/locale-archive"):
        return
    assert int(run([sys.executable, "-c", DISTANCE_BETWEEN_CATEGORIES])["stdout"]) < 2048
    denied = run(["/usr/bin/wc"], policy='files.deny = ["/usr/lib/locale/C.utf8/LC_TIME"]')
    assert [violation["target"] for violation in denied["violations"]] == ["/usr/lib/locale/C.utf8/LC_TIME"]


PIPELINE = "printf 'b\\na\\nb\\n' | sort | uniq -c | awk '{print $2 $1}'; diff <(echo 1) <(echo 2); echo $?"
GIT = """
export GIT_AUTHOR_DATE='2020-01-01 00:00 +0000' GIT_COMMITTER_DATE='2020-01-01 00:00 +0000'
git config --global user.name Test && git config --global user.email test@example.test
git init -qb main one && cd one && echo text > file && git add file && git commit -qm first && git gc -q
git clone -q . ../two && git -C ../two log --stat
"""
NODE = """
const fs = require('fs'), {Worker} = require('worker_threads');
fs.promises.writeFile('file', require('zlib').gzipSync('text')).then(() => {
  console.log(require('crypto').createHash('md5').update(fs.readFileSync('file')).digest('hex'));
  console.log(require('child_process').execFileSync('/usr/bin/echo', ['child']).toString());
  new WebAssembly.Memory({initial: 1});
  const answer = 'require("worker_threads").parentPort.postMessage(6 * 7)';
  new Worker(answer, {eval: true}).on('message', console.log);
});
"""


@pytest.mark.parametrize(
    "command",
    [["/usr/bin/bash", "-c", PIPELINE], ["/usr/bin/bash", "-c", GIT], ["/usr/bin/node", "-e", NODE]],
    ids=["bash", "git", "node"],
)
def test_program_with_exec_grants(run, natively, command, each_path):
    result = run(command, policy='[exec]\nallow = ["/usr/bin", "/usr/lib/git-core"]')
    assert outcome(result) == natively(*command), result["stderr"]
