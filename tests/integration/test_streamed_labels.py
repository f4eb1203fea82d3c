"""Output that a client has read carries its labels, even if no result follows."""

import shutil

import cordon as sdk
import pytest
from receivers import wait_until

POLICY = """
files.read = ["/etc/debian_version"]
labels = [{name = "private", files = ["/etc/debian_version"]}]
"""
CODE = """
import time
print("public")
call_tool("wait")
print("secret", open("/etc/debian_version").read())
time.sleep(600)
"""


def test_a_cancelled_action_leaves_its_labels_with_the_sandbox(serve, records, audit_log):
    heard = []

    def hear(text):
        heard.append(text)
        if "secret" in text:
            raise ZeroDivisionError

    def wait() -> None:
        wait_until(lambda: heard)

    with sdk.Sandbox(socket=serve(policy=POLICY).socket, tools=[wait]) as box:
        with pytest.raises(ZeroDivisionError):
            box.run(CODE, conversation_id="c", on_stdout=hear)
        wait_until(lambda: records("action_end"))
        shutil.rmtree(f"{audit_log}.d/conversations")  # as on another controller
        assert box.run("pass", conversation_id="c").labels == ["private"]
        assert box.run("pass", conversation_id="another").labels == []
