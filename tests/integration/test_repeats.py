"""A violation that keeps happening is counted exactly, in few records."""

import math

import pytest

REPEAT = """
import time
count, end = 0, time.monotonic() + 1
while time.monotonic() < end or count < 50:
    try: open({path!r}).close()
    except OSError: pass
    count += 1
    time.sleep(0.005)
print(count)
"""


@pytest.mark.parametrize("trial", [False, True])
def test_records_grow_with_the_logarithm_of_the_time(run, records, policy_file, tmp_path, trial):
    (tmp_path / "file").touch()
    ceiling = policy_file(f"report_only = {str(trial).lower()}\nfiles.deny = ['{tmp_path}/file']")
    code = REPEAT.format(path=f"{tmp_path}/file")
    result = run(code, "--ceiling", ceiling, policy=f"files.read = ['{tmp_path}']")
    logged = [record for record in records("violation") if record["target"] == f"{tmp_path}/file"]
    assert sum(record["count"] for record in logged) == int(result["stdout"])
    # On a busy host a refusal may be logged without its line, which makes it another violation.
    for line in {record.get("line") for record in logged}:
        assert sum(record.get("line") == line for record in logged) <= 3 + math.log2(
            result["duration_ms"] / 25
        )
