"""What the BPF programs cost a process that is not a cell. The rig's clock counts instructions for this."""

from __future__ import annotations

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time

OPENS = 2000
ROUNDS = 3


def seconds_per_open() -> float:
    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(OPENS):
            os.close(os.open("/run/rig/busybox", os.O_RDONLY))
        return time.perf_counter() - start

    return min(one_round() for _ in range(ROUNDS)) / OPENS


def measure_in_rig(cordon: str) -> float:
    before = seconds_per_open()
    with tempfile.TemporaryDirectory() as folder:
        policy = pathlib.Path(folder, "policy.toml")
        policy.write_text('version = 1\n[enforcement]\nrequire = ["bpf-lsm"]\n')
        command = [cordon, "exec", "-p", str(policy), "--", "/usr/bin/cat"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as action:
            assert action.stdin and action.stdout
            os.write(action.stdin.fileno(), b"running\n")
            if action.stdout.readline() != b"running\n":
                raise RuntimeError("no action ran under BPF LSM")
            return seconds_per_open() / before


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    script = pathlib.Path(__file__).resolve()
    rows = []
    for kernel in ("6.1", "6.12"):
        rig = [str(script.parents[1] / "vmtest"), "--kernel", kernel, "--timeout", "300"]
        rig.append("--count-instructions")
        command = [*rig, "/usr/bin/python3", str(script), str(cordon.resolve())]
        ratio = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))
        label = f"An unrelated process's open and close, from Python (rig, Linux {kernel})"
        rows.append((label, f"{ratio:.3f}x the instructions without the BPF programs"))
    return rows


if __name__ == "__main__":
    print(measure_in_rig(sys.argv[1]))
