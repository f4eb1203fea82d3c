"""Each project's work.sh prints the same natively and under coding-agent.toml, with no violation."""

import base64
import functools
import hashlib
import http.server
import io
import json
import os
import pathlib
import shutil
import subprocess
import tarfile
import tempfile
import threading
import zipfile

import pytest

HERE = pathlib.Path(__file__).resolve().parent
POLICY = HERE.parents[1] / "policies/coding-agent.toml"
QUICK = ["c", "git", "pytest"]
SLOW = ["go", "java", "node", "python", "rust"]


def publish_wheel(folder):
    files = {
        "greeting.py": "def main():\n    print('hello from a wheel')\n",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeting-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreet = greeting:main\n",
        "greeting-1.0.dist-info/RECORD": "",
    }
    (folder / "simple/greeting").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/greeting/greeting-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def publish_npm_package(folder, url):
    manifest = {
        "name": "@shop/greeting",
        "version": "1.0.0",
        "bin": {"greet": "greet.js"},
        "scripts": {"postinstall": "echo built > built.txt"},
    }
    files = {
        "package.json": json.dumps(manifest),
        "index.js": "module.exports = (name) => `hello ${name}`;\n",
        "greet.js": "#!/usr/bin/env node\nconsole.log(require('.')('from a package'));\n",
    }
    with tarfile.open(folder / "greeting.tgz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512((folder / "greeting.tgz").read_bytes()).digest()).decode()
    version = {**manifest, "dist": {"tarball": f"{url}/greeting.tgz", "integrity": f"sha512-{digest}"}}
    (folder / "@shop").mkdir()
    (folder / "@shop/greeting").write_text(
        json.dumps(
            {"name": manifest["name"], "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        )
    )


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The port of a package index for pip and npm, on the host's loopback."""
    folder = tmp_path_factory.mktemp("registry")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        publish_wheel(folder)
        publish_npm_package(folder, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def checkout():
    """checkout(project): a new repository of its files. Like a user's, it is not under /tmp."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:

        def copy(project):
            folder = shutil.copytree(
                HERE / "projects" / project, pathlib.Path(tempfile.mkdtemp(dir=top), "shop")
            )
            subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
            return folder

        yield copy


@pytest.mark.parametrize(
    "project", QUICK + [pytest.param(name, marks=pytest.mark.toolchains) for name in SLOW]
)
def test_a_project_gives_the_same_result_confined(project, checkout, registry, run, tmp_path):
    url = f"http://127.0.0.1:{registry}"
    environment = {
        "PATH": "/usr/bin",
        "HOME": str(tmp_path),
        "LANG": "C.UTF-8",
        "EMAIL": "sam@example.test",
        "PYTHONDONTWRITEBYTECODE": "1",
        "REGISTRY": url,
    }
    native = subprocess.run(
        ["./work.sh"],
        cwd=checkout(project),
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
        timeout=600,
    )
    assert native.returncode == 0 and native.stdout, native.stderr

    options = [
        "-p",
        POLICY,
        "--workspace",
        checkout(project),
        "--env",
        "PATH=/usr/bin",
        "--env",
        f"REGISTRY={url}",
    ]
    grant = f'network.allow = [{{cidr = "127.0.0.1", ports = [{registry}]}}]'
    result = run(["./work.sh"], *options, policy=grant)
    refused = [f"{violation['operation']} {violation['target']}" for violation in result["violations"]]
    assert (result["exit_code"], refused) == (0, []), "\n".join([*refused, result["stderr"]])
    assert result["stdout"] == native.stdout


@pytest.mark.toolchains
def test_chromium_renders_a_page_served_inside_the_action(checkout, cordon):
    workspace = checkout("chromium")
    # Whatever else a new Chromium tries to reach, this namespace has only loopback.
    isolated = ["unshare", "--net"] + ([] if os.getuid() == 0 else ["--map-current-user"])
    command = [cordon, "exec", "--json", "-p", POLICY, "--workspace", workspace, "--", "./work.sh"]
    done = subprocess.run([*isolated, *command], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert done.stdout, done.stderr
    result = json.loads(done.stdout)
    assert '<p id="total">total 42</p>' in result["stdout"], result["stderr"]
    assert (workspace / "page.png").read_bytes().startswith(b"\x89PNG")
    assert result["violations"] == []


def test_launchers_find_the_processors_real_features(run):
    def flags(text):
        return set(next(line for line in text.splitlines() if line.startswith("flags")).split()[2:])

    host = flags(pathlib.Path("/proc/cpuinfo").read_text())
    assert host & {"sse2", "pni", "sse4_2", "avx2"} <= flags(run(["cat", "/proc/cpuinfo"])["stdout"]) <= host
