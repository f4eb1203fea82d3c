"""Usage: job.py (--sdk | COMMAND...). Totals a table, and tries to read what it was not given."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile

CODE = """
import csv, subprocess, threading
total = sum(int(row["units"]) for row in csv.DictReader(open("/input/sales.csv")))
writer = threading.Thread(target=lambda: open("/output/total.txt", "w").write(str(total)))
writer.start()
writer.join()
open("/etc/shells")
"""

with tempfile.TemporaryDirectory() as name:
    given, made = pathlib.Path(name, "in"), pathlib.Path(name, "out")
    given.mkdir()
    made.mkdir()
    (given / "sales.csv").write_text("units\n40\n2\n")
    if sys.argv[1] == "--sdk":
        sdk = __import__("cordon")
        violations = [vars(each) for each in sdk.run(CODE, input=given, output=made).violations]
    else:
        command = [*sys.argv[1:], "--json", f"--input={given}", f"--output={made}", "-c", CODE]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        assert done.stdout, f"{command[:2]} printed no result, and exited with {done.returncode}"
        violations = json.loads(done.stdout)["violations"]
    assert (made / "total.txt").read_text() == "42", "the total is wrong"
    assert (made / "total.txt").stat().st_uid == os.getuid(), "the total is not its caller's"
    assert [each["target"] for each in violations] == ["/etc/shells"], violations
    print(f"ok: {' '.join(sys.argv[1:])} as uid {os.getuid()}, enforced by {violations[0]['enforcer']}")
