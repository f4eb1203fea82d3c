"""What Cordon leaves in the kernel binds nobody else."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

if "CORDON_RIG" in os.environ:

    @pytest.mark.rig
    def test_a_namespace_that_reuses_a_cells_number_is_not_bound(serve):
        server = serve()
        server.client.send("exec", argv=["/bin/sh", "-c", "echo; read x"], stdin_open=True, stream=True)
        assert server.client.read()["method"]
        [action] = server.connect().call("ps")["actions"]
        number = os.readlink(f"/proc/{action['pid']}/ns/pid")
        children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text().split()
        [detach] = [pid for pid in children if Path(f"/proc/{pid}/comm").read_text() == "cordon-detach\n"]
        # While it is stopped, the hooks and the dead cell's entry stay.
        os.kill(int(detach), signal.SIGSTOP)
        strangers = []
        try:
            server.process.kill()
            # The kernel gives out the lowest free number, so each stranger is kept until one has the cell's.
            for _ in range(200):
                command = ["unshare", "-pf", "sh", "-c", "readlink /proc/self/ns/pid; exec cat"]
                strangers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
                seen = strangers[-1].stdout.readline().decode().strip()
                assert seen, "an unrelated process could not start"
                if seen == number:
                    return
            pytest.fail("the number was never reused")
        finally:
            os.kill(int(detach), signal.SIGCONT)
            for stranger in strangers:
                stranger.communicate()
