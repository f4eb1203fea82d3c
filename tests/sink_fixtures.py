"""Fixtures for the tests of sinks: `configure`, `sink`, `delivering` and `collector`."""

import contextlib
import json
import subprocess

import pytest
from receivers import Collector


def toml_value(value):
    if not isinstance(value, dict):
        return json.dumps(value, default=str)
    return "{" + ", ".join(f"{json.dumps(key)} = {toml_value(item)}" for key, item in value.items()) + "}"


@pytest.fixture
def configure(tmp_path):
    """configure(*sinks, more=toml): writes the configuration. Each sink is a dict, named after its type."""

    def write(*sinks, more=""):
        for sink in sinks:
            settings = {"name": sink["type"], **sink}
            more += "\n[[sinks]]\n" + "".join(
                f"{key} = {toml_value(value)}\n" for key, value in settings.items()
            )
        (tmp_path / "cordon.toml").write_text(more)
        return tmp_path / "cordon.toml"

    return write


@pytest.fixture
def sink(cli, tmp_path):
    """sink(command, *arguments): what `cordon sink` says of the first sink."""

    def call(*arguments):
        done = cli("sink", *arguments, "--config", tmp_path / "cordon.toml", "--json")
        assert done.stdout, done.stderr
        sinks = json.loads(done.stdout)["sinks"]
        assert done.returncode == (0 if all(each["ok"] for each in sinks) else 1)
        return sinks[0]

    return call


@pytest.fixture
def delivering(cordon, tmp_path):
    """A context in which `cordon sink run` is running."""

    @contextlib.contextmanager
    def context():
        with subprocess.Popen([cordon, "sink", "run", "--config", tmp_path / "cordon.toml"]) as process:
            try:
                yield process
            finally:
                process.terminate()

    return context


@pytest.fixture
def collector():
    with Collector() as server:
        yield server
