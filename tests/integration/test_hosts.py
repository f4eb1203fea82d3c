"""What differs from one host to the next: its C library, its kernel's limits, and its clock."""

import json
import os
import pathlib
import re
import subprocess

import pytest
from conftest import ROOT

IN_OWN_NAMESPACES = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]


def output_of(*command):
    return subprocess.run(
        command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ).stdout


def release(text):
    return tuple(map(int, text.split(".")))


def checks_of(report):
    return {check["layer"]: check for check in json.loads(report)["checks"]}


built_as_a_release = pytest.mark.skipif(
    os.confstr("CS_GNU_LIBC_VERSION") != "glibc 2.36", reason="releases are built on Debian 12"
)


@built_as_a_release
def test_the_binary_needs_only_libraries_that_every_server_has(cordon):
    needed = set(re.findall(r"NEEDED +(\S+)", output_of("objdump", "-p", cordon)))
    assert needed - {"libm.so.6", "libgcc_s.so.1", "ld-linux-x86-64.so.2"} == {"libc.so.6"}


@built_as_a_release
def test_the_binary_needs_nothing_newer_than_rhel_9_has(cordon):
    newest = {"GLIBC": (2, 34), "GCC": (7, 0, 0)}
    # The guest's Python loads the extension, against the host's C library.
    symbols = output_of("objdump", "-T", cordon, *cordon.parent.glob("vmm/_cordon.abi3.so"))
    needs = re.findall(r"\*UND\*.*\(([A-Z]+)_([\d.]+)\) +(\S+)", symbols)
    assert len(needs) > 100
    assert [name for family, version, name in needs if release(version) > newest[family]] == []


@built_as_a_release
def test_the_binary_calls_only_what_the_first_openssl_3_has(cordon):
    stubs = set(output_of("nm", "--format=just-symbols", cordon).split())
    exports = output_of(
        "nm", "-D", *(f"/usr/lib/x86_64-linux-gnu/lib{name}.so.3" for name in ("ssl", "crypto"))
    )
    versions = {version for name, version in re.findall(r"(\w+)@@OPENSSL_(\S+)", exports) if name in stubs}
    assert versions == {"3.0.0"}


def test_actions_run_when_no_ipc_namespace_is_left(cordon):
    """Linux 6.1 frees them so slowly that steady load reaches the limit."""
    script = 'echo 0 >/proc/sys/user/max_ipc_namespaces; "$0" exec -- /bin/echo ran'
    assert output_of(*IN_OWN_NAMESPACES, script, cordon) == "ran\n"


@pytest.mark.parametrize(
    ("available", "exits"),
    [
        ("kvm-clock tsc acpi_pm", False),
        ("hyperv_clocksource_tsc_page tsc hyperv_clocksource_msr", False),
        ("hyperv_clocksource_tsc_page hyperv_clocksource_msr", True),
        ("kvm-clock tsc-early", True),
    ],
)
def test_a_clock_read_exits_only_if_the_kernel_distrusts_the_counter(cordon, tmp_path, available, exits):
    sources = pathlib.Path("/sys/devices/system/clocksource/clocksource0")
    if "tsc" not in (sources / "available_clocksource").read_text().split():
        pytest.skip("this host's counter is not steady")
    (tmp_path / "available_clocksource").write_text(available + " \n")
    (tmp_path / "current_clocksource").write_text(available.split()[0] + "\n")
    script = """mount --bind "$1" "$2"
        strace -f --seccomp-bpf -e trace=clock_gettime -o "$1/trace" "$0" run -c "$3" """
    code = "import time\nfor _ in range(500): time.monotonic()"
    output_of(*IN_OWN_NAMESPACES, script, cordon, tmp_path, sources, code)
    assert ((tmp_path / "trace").read_text().count("CLOCK_MONOTONIC") >= 500) == exits


@pytest.mark.rig
@pytest.mark.skipif("CORDON_RIG" not in os.environ, reason="it changes the machine's cgroups")
def test_a_process_with_no_room_for_kvms_thread_says_so_and_ends(serve, monkeypatch):
    monkeypatch.setenv("CORDON_SYSCALLS", "exits")
    server = serve()
    cgroup = pathlib.Path("/sys/fs/cgroup/one-more-task")

    def leave_room_for_one_task(_):
        (init,) = (action["pid"] for action in server.connect().call("ps")["actions"])
        (cgroup.parent / "cgroup.subtree_control").write_text("+pids")
        cgroup.mkdir()
        (cgroup / "cgroup.procs").write_text(pathlib.Path(f"/proc/{init}/task/{init}/children").read_text())
        (cgroup / "pids.max").write_text(str(int((cgroup / "pids.current").read_text()) + 1))

    server.client.handlers["call_tool"] = leave_room_for_one_task
    code = "import os\ncall_tool('limit')\nos.fork() or os._exit(0)\nprint(os.wait()[1] & 127)"
    result = server.run(code, tools=[{"name": "limit"}], timeout=30)
    assert result["status"] == "ok"
    if os.environ["CORDON_RIG"] == "6.1":  # where the thread is the kernel's own
        assert (result["stdout"], result["stderr"]) == ("0\n", "")
    else:
        assert result["stdout"] == "6\n"
        assert "the host is at a limit on tasks" in result["stderr"]


def test_doctor_fails_a_landlock_that_is_too_old_for_a_cell(cordon, tmp_path):
    inject = "--inject=landlock_create_ruleset:retval=1:when=1"  # the first call asks for the version
    command = ["strace", "-o", tmp_path / "trace", inject, cordon, "doctor", "--json"]
    checks = checks_of(subprocess.run(command, capture_output=True, check=False).stdout)
    assert checks["landlock"]["status"] != "ok"
    assert "needs ABI 2" in checks["landlock"]["detail"]
    # The rest of the same report.
    create, close = map(float, re.findall(r"([\d.]+) ms", checks["vm-creation"]["detail"]))
    exit, clock_read = map(float, re.findall(r"([\d.]+) us", checks["vm-exit"]["detail"]))
    assert min(create, close, exit, clock_read) > 0


def test_another_distribution_is_told_which_packages_it_needs(tmp_path):
    (tmp_path / "os-release").write_text('ID="rocky"\nVERSION_ID="9.4"\n')
    script = 'mount --bind "$1/os-release" /etc/os-release; "$0" build 2>&1'
    installer = ROOT / "tools/install-packages"
    said = output_of(*IN_OWN_NAMESPACES, script, installer, tmp_path)
    assert {"g++", "libbpf-dev", "libseccomp-dev"} <= set(said.partition("the equivalents of:")[2].split())
