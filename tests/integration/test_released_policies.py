"""Policies as 0.1.0 shipped and documented them still open whole. Never edit the files to make this pass."""

import json
import pathlib

import pytest

RELEASED = pathlib.Path(__file__).resolve().parents[1] / "released" / "policy-1"
# What `cordon policy show --json` of 0.1.0 printed for each.
SHOWN = json.loads((RELEASED / "shown.json").read_text())


@pytest.mark.parametrize("name", SHOWN)
def test_every_rule_and_setting_is_read_as_it_was(cli, name):
    role = "--ceiling" if name in ("org-baseline.toml", "trial-ceiling.toml") else "-p"
    shown = json.loads(cli("policy", "show", "--json", role, RELEASED / name).stdout)

    def rows(key):
        return [" ".join((row["origin"], row["key"], row["value"])) for row in shown[key]]

    assert shown["sha256"] == SHOWN[name]["sha256"]
    assert rows("rules") == SHOWN[name]["rules"]
    assert set(rows("settings")) >= set(SHOWN[name]["settings"])


def test_the_released_cases_still_pass(cli):
    assert cli("policy", "test", *RELEASED.glob("*.test.toml")).stdout == "38 passed, 0 failed\n"
