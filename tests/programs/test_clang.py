"""clang looks for toolkits that the file it compiles has no use for."""

import json
import subprocess

from conftest import ROOT


def test_an_installed_cuda_is_no_violation_until_it_is_used(cordon, tmp_path):
    local, project = tmp_path / "local", tmp_path / "project"
    (local / "cuda-13.0/bin").mkdir(parents=True)
    (local / "cuda").symlink_to("cuda-13.0")
    project.mkdir()
    (project / "a.c").write_text("int a;\n")
    with_cuda = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /usr/local && exec "$@"', local]
    options = ["--json", "-p", ROOT / "policies/coding-agent.toml", "--workspace", project]
    script = "clang -c a.c && ls /usr/local/cuda/bin"
    done = subprocess.run(
        [*with_cuda, cordon, "exec", *options, "--", "sh", "-c", script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    assert (project / "a.o").exists(), done
    assert {each["target"] for each in json.loads(done.stdout)["violations"]} == {"/usr/local/cuda-13.0/bin"}
