"""The socket's `judge` method: what an own folder waives, and the limits on load."""

import os

import pytest
from receivers import wait_until

BUSY = -32001


def call(*uses, **terms):
    return {"tool": "Tool", "session": "s", "uses": uses, **terms}


def test_an_own_folder_waives_only_grants_and_the_requests_ceilings(serve, policy_file, tmp_path):
    own = tmp_path / "own"
    own.mkdir()
    (own / "link").symlink_to("free")
    ceiling = f"""[files]
        deny_write = [{{path = '{own}/site', id = 'site'}}]
        read = ['{own}/free', '{own}/site', '{own}/team', '{own}/read-only']
        write = ['{own}/free', '{own}/site', '{own}/team']"""
    policy = f"files.deny_write = [{{path = '{own}/team', id = 'team'}}, '**/link']"
    client = serve("--ceiling", policy_file(ceiling, "site.toml"), policy=policy).client

    def judge(kind, name, ceilings):
        use = {"kind": kind, "target": str(own / name), "own_folder": str(own)}
        verdict = client.call("judge", **call(use, ceilings=ceilings))
        return verdict["reason"].partition("(rule ")[2].rstrip(")") or verdict["decision"]

    expected = {
        ("write", "free/a"): "allow",
        ("write", "site/a"): "site",
        ("write", "team/a"): "team",
        ("write", "link/a"): "policy.toml:2",
        ("write", "read-only/a"): "site.toml:5",
        ("read", "read-only/a"): "allow",
        ("read", "other/a"): "site.toml:4",
        ("write", "../a"): "default-deny",
    }
    assert {use: judge(*use, [f"files.deny_write = ['{own}']"]) for use in expected} == expected
    assert {use: judge(*use, []) for use in expected} == expected


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    (folder / "0").symlink_to("nothing")
    for name in range(1, 500):
        os.link(folder / "0", folder / str(name), follow_symlinks=False)
    return folder


def test_a_callers_judgements_are_capped_and_end_with_their_connection(serve, tree, records):
    server = serve(policy=f"files.read = ['{tree}']")
    short = call({"kind": "search", "target": str(tree)})
    assert server.client.call("judge", **short)["decision"] == "allow"
    greedy = server.connect()
    greedy.send("judge", **call(*short["uses"] * 4096))
    last = [greedy.send("judge", **short) for _ in range(64)][-1]
    with pytest.raises(server.Error, match="too many calls") as refusal:
        greedy.wait(last)
    assert refusal.value.code == BUSY
    greedy.close()
    wait_until(lambda: len(records("action_refused")) == 64)
    assert all("no longer waits" in record["error"] for record in records("action_refused"))
    assert server.client.call("judge", **short)["decision"] == "allow"


def test_nothing_is_judged_during_a_shutdown(serve):
    server = serve()
    server.client.send("run", code="import time; time.sleep(1000)")
    assert server.client.call("ps")["actions"]
    server.process.terminate()

    def is_refused():
        try:
            server.client.call("judge", **call())
        except server.Error as error:
            return error.code == BUSY and "shutting down" in str(error)
        return False

    wait_until(is_refused)
