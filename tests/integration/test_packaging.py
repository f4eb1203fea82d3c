"""What `cpack` and `cmake --install` give, used away from the checkout."""

import json
import os
import re
import shutil
import subprocess

import pytest
from conftest import ROOT


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def check_it_runs(cordon):
    command = [cordon, "run", "--json", "-c", "print(6 * 7); open('/etc/shells')"]
    result = json.loads(subprocess.run(command, cwd="/", capture_output=True, check=False).stdout)
    assert (result["stdout"], [v["target"] for v in result["violations"]]) == ("42\n", ["/etc/shells"])


@pytest.fixture
def build(cordon):
    if not (cordon.parent / "CPackConfig.cmake").exists():
        pytest.skip("the binary under test is not in a build folder")
    return cordon.parent


def test_the_deb_works_unpacked(build, tmp_path):
    output_of("cpack", "-G", "DEB", "-B", tmp_path, cwd=build)
    (package,) = tmp_path.glob("cordon_*_amd64.deb")
    root = tmp_path / "root"
    output_of("dpkg-deb", "--raw-extract", package, root)
    assert {"libssl3", "libcurl4", "python3"} <= set(
        re.findall(r"\w+", output_of("dpkg-deb", "-f", package, "Depends").replace("t64", ""))
    )
    assert all((root / name[1:]).is_file() for name in (root / "DEBIAN/conffiles").read_text().split())
    assert (root / "etc/cordon/ceiling.d").is_dir()

    # verify looks for the programs that the unit names, and for the units that every service needs.
    shutil.copy(shutil.which("kill"), root / "usr/bin")
    units = root / "usr/lib/systemd/system"
    (units / "sysinit.target").write_text("[Unit]\n")
    verify = ["systemd-analyze", "verify", "--man=no", f"--root={root}", units / "cordon.service"]
    assert output_of(*verify, stderr=subprocess.STDOUT) == ""

    check_it_runs(root / "usr/bin/cordon")


def test_the_rpm_works_unpacked(build, tmp_path):
    output_of("cpack", "-G", "RPM", "-B", tmp_path, cwd=build)
    (package,) = tmp_path.glob("cordon-*.x86_64.rpm")

    def query(option):
        return output_of("rpm", "--dbpath", tmp_path / "db", "-qp", option, package).splitlines()

    assert {"libssl.so.3()(64bit)", "libcurl.so.4()(64bit)", "python3"} <= set(query("--requires"))
    assert query("--configfiles") == ["/etc/cordon/cordon.toml"]
    # Owning a folder of the system's would conflict with its package.
    others = {name for name in query("--list") if "cordon" not in name}
    assert others == {"/usr/share/zsh/vendor-completions"}
    output_of("sh", "-c", 'rpm2cpio "$0" | cpio -id --quiet', package, cwd=tmp_path)
    check_it_runs(tmp_path / "usr/bin/cordon")


def test_the_tarball_works_in_any_prefix(build, tmp_path):
    output_of("cpack", "-G", "TGZ", "-B", tmp_path, cwd=build)
    (package,) = tmp_path.glob("cordon-*-linux-x86_64.tar.gz")
    prefix = tmp_path / "prefix"
    prefix.mkdir()
    output_of("tar", "-C", prefix, "--strip-components=1", "-xf", package)
    assert {path.name for path in prefix.iterdir()} == {"bin", "lib", "share"}
    check_it_runs(prefix / "bin/cordon")


def test_install_stays_in_its_prefix_and_documents_every_option(build, tmp_path):
    output_of("cmake", "--install", build, "--prefix", "/opt/c", env={**os.environ, "DESTDIR": tmp_path})
    assert [path.name for path in tmp_path.iterdir()] == ["opt"]
    prefix = tmp_path / "opt/c"
    pages = list((prefix / "share/man/man1").iterdir())
    assert {"cordon.1.gz", "cordon-run.1.gz", "cordon-policy-check.1.gz"} <= {page.name for page in pages}
    options = set(re.findall(r"--[a-z-]+", output_of(prefix / "bin/cordon", "serve", "--help")))
    page = output_of("zcat", prefix / "share/man/man1/cordon-serve.1.gz").replace("\\-", "-")
    assert options == set(re.findall(r"--[a-z-]+", page))


@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("ru", ["run"]),
        ("policy ch", ["check"]),
        ("run --json --ti", ["--timeout"]),
        ("run ''", []),
        ("write", []),
    ],
)
def test_bash_completion(cordon, line, offers):
    script = f"""source "$1"; COMP_WORDS=(cordon {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _cordon "$2"; echo "${{COMPREPLY[@]}}" """
    completion = ROOT / "tools/packaging/completions/cordon.bash"
    assert output_of("bash", "-c", script, "bash", completion, cordon).split() == offers


def test_the_default_socket_is_the_packaged_services(cli):
    (path,) = re.findall(r'^socket = "(.*)"', (ROOT / "tools/packaging/cordon.toml").read_text(), re.M)
    assert path in cli("ps", "--help").stdout


def test_the_release_check_names_the_step_that_failed():
    script = 'git() { return 7; }; export -f git; "$1"'
    command = ["bash", "-c", script, "-", ROOT / "tools/packaging/check-release"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 7
    assert "failed with status 7" in done.stderr


def test_the_release_check_outwaits_a_slow_boot(tmp_path):
    """In place of the boot, a process that has no child for longer than the first look."""
    script = """unshare() { exec /usr/bin/python3 -c 'import time; time.sleep(1.2); print("late words")'; }
        export -f unshare; CORDON_RIG=stand-in TMPDIR="$2" "$1" """
    command = ["bash", "-c", script, "-", ROOT / "tools/packaging/rig/under-systemd", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        1,
        "under-systemd: systemd ended before it was ready\nlate words\n",
    )
