#!/usr/bin/python3
"""Runs modules of CPython's regression suite natively and in a guest, and compares them case by case."""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
SETTINGS = tomllib.loads((HERE / "suite.toml").read_text())
REQUIRED_SHARE = 0.995
TIMEOUT = 600
# An action has no capability, and with them the suite would set the machine's clock.
UNPRIVILEGED = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def outcomes(command, scratch, environment):
    subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT + 10
    )
    log = scratch / "results"
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return {case: (outcome, detail) for case, outcome, detail in map(json.loads, lines)}


def compare(cordon, module):
    """How many cases pass natively, and what became of those that do not pass in a guest."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "home").mkdir()
        driver = [str(HERE / "driver.py"), module]
        bare = {
            "PATH": "/usr/bin",
            "LANG": "C.UTF-8",
            "HOME": str(scratch / "home"),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        native = outcomes([*UNPRIVILEGED, sys.executable, *driver, str(scratch / "results")], scratch, bare)
        options = [
            "-p",
            str(HERE / "policy.toml"),
            "--input",
            str(HERE),
            "--output",
            name,
            "-t",
            str(TIMEOUT),
        ]
        command = [str(cordon), "run", *options, *driver, "/output/results"]
        confined = outcomes(command, scratch, dict(os.environ))
    passing = [case for case, (outcome, _) in native.items() if outcome == "passed"]
    verdicts = {case: confined.get(case, ("not run", "")) for case in passing}
    return len(passing), {case: verdict for case, verdict in verdicts.items() if verdict[0] != "passed"}


def known_reason(case):
    for known in SETTINGS["known"]:
        if any(fnmatch.fnmatch(case.removeprefix("test."), pattern) for pattern in known["cases"]):
            return known["reason"]
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=SETTINGS["modules"])
    parser.add_argument("--cordon", type=Path, default=HERE.parents[1] / "build/cordon")
    parser.add_argument("--quick", action="store_true", help="run only a few short modules")
    arguments = parser.parse_args()
    if arguments.quick:
        arguments.modules = SETTINGS["quick"]
    total = missed = unexplained = 0
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(lambda module: compare(arguments.cordon, module), arguments.modules)
        for module, (count, misses) in zip(arguments.modules, reports):
            print(f"{module}: {count - len(misses)} of {count}", flush=True)
            total += count
            missed += len(misses)
            for case, (outcome, detail) in misses.items():
                reason = known_reason(case)
                unexplained += reason is None
                last_line = detail.strip().rpartition("\n")[2]
                print(f"  {case}: {reason or f'UNEXPLAINED, {outcome}: {last_line}'}")
    print(f"{total - missed} of {total} cases that pass natively pass in a guest")
    return total == 0 or unexplained > 0 or total - missed < REQUIRED_SHARE * total


if __name__ == "__main__":
    sys.exit(main())
