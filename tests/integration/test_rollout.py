"""One organisation's story: a baseline, three teams, an exception, a pull request and an incident."""

import json
import os
import re
import shutil
import subprocess
import time
from xml.etree import ElementTree

import pytest
from conftest import ROOT
from dated_rules import before_expiry

MANUAL = (ROOT / "docs" / "policy.md").read_text()
PULL_REQUEST_JOB = re.search(r"### In a pull request.*?```sh\n(.*?)```", MANUAL, re.DOTALL)[1]
TEAMS = ("web", "data", "people")
AUDITORS, NOBODY = 4201, 65534


class Organisation:
    """A repository of policies, and the files that they are about."""

    def __init__(self, folder):
        self.folder, self.srv, self.repository = folder, folder / "srv", folder / "policies"
        for name in ("web/index", "data/orders", "data/.env", "people/pay", "common/prices", "finance/q1"):
            self.write(self.srv / name, name)
        self.write("baseline.toml", (ROOT / "policies" / "org-baseline.toml").read_text())
        self.write("org.toml", "include = ['baseline.toml']")
        self.write("common.toml", f"files.read = ['{self.srv}/common']")
        for team in TEAMS:
            self.grant(team)
            self.write(
                f"teams/{team}/policy.test.toml",
                f"allow.read = ['{self.srv}/{team}/a', '{self.srv}/common/prices']\n"
                f"deny.read = ['{self.srv}/{team}/.env', '~/.ssh/id_rsa']",
            )
        self.git("init")

    def write(self, name, text):
        (self.repository / name).parent.mkdir(parents=True, exist_ok=True)
        (self.repository / name).write_text(text)

    def grant(self, team, more=""):
        text = f"include = ['../../common.toml']\nfiles.read = [\n'{self.srv}/{team}',\n{more}]"
        self.write(f"teams/{team}/policy.toml", text)

    def except_finance(self, expires):
        note = f"id = 'finance-q1', owner = 'data-team', reason = 'Audit', expires = {expires}"
        self.grant("data", f"{{path = '{self.srv}/finance', {note}}}")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.test", *arguments]
        subprocess.run(command, cwd=self.repository, check=True, capture_output=True)

    def merge(self):
        self.git("add", "-A")
        self.git("commit", "-m", "Change the policies")

    def review(self):
        """Runs the manual's job on the uncommitted changes. Gives its exit code and its errors."""
        environment = {**os.environ, "PATH": f"{self.folder}:{os.environ['PATH']}", "BASE": "HEAD"}
        job = subprocess.run(
            ["sh", "-c", PULL_REQUEST_JOB], cwd=self.repository, env=environment, check=False
        )
        reports = self.repository / "reports"
        assert ElementTree.parse(reports / "test.xml").getroot().get("tests") == "12"
        errors = [
            (result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], result["message"]["text"])
            for report in sorted(reports.glob("*.sarif"))
            for result in json.loads(report.read_text())["runs"][0]["results"]
            if result["level"] == "error"
        ]
        shutil.rmtree(reports)
        self.git("worktree", "remove", "../base")
        return job.returncode, errors

    def configure(self, host):
        self.write(
            self.folder / f"{host}.toml",
            "service.ceilings = ['policies/org.toml']\nservice.ready_cells = 1\n"
            f"service.audit_log = 'logs/{host}/audit.jsonl'\n"
            f"audit = {{host = '{host}', group = {AUDITORS}}}\n"
            + "".join(
                f"profiles.{team} = {{policies = ['policies/teams/{team}/policy.toml'], everyone = true}}\n"
                for team in TEAMS
            ),
        )
        (self.folder / "logs" / host).mkdir(parents=True, exist_ok=True)
        return self.folder / f"{host}.toml"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
def test_a_rollout_from_its_baseline_to_an_incident(public_folder, serve, cli):
    org = Organisation(public_folder)

    def read(server, team, name, **more):
        return server.run(f"print(open('{org.srv}/{name}').read())", profile=team, **more)

    # The data team has an exception, and uses it in a session. No other team has.
    def start(expires):
        org.except_finance(expires)
        server = serve("--config", org.configure("east"))
        try:
            assert read(server, "data", "finance/q1", session="audit")["stdout"] == "finance/q1\n"
        except AssertionError:
            server.stop()
            raise
        return server

    moment, east = before_expiry(start, shortest=3)
    org.merge()
    west = serve("--config", org.configure("west"))
    assert read(west, "people", "common/prices")["stdout"] == "common/prices\n"
    assert read(west, "web", "people/pay")["status"] == "error"

    # It ends with no reload.
    time.sleep(max(0, moment - time.time()))
    late = read(east, "data", "finance/q1", session="audit")
    assert (late["status"], late["stdout"]) == ("error", "")
    assert late["session"]["previous_ended"].startswith("the grant finance-q1 expired on ")

    # A pull request that renews it, and takes a rule out of the baseline, is caught.
    org.except_finance("2999-01-01")
    baseline = (org.repository / "baseline.toml").read_text()
    org.write("baseline.toml", baseline.replace('"**/.kube", ', ""))
    code, errors = org.review()
    assert code == 1
    assert errors[0] == (
        "teams/data/policy.toml",
        f"wider read {org.srv}/finance: deny (default-deny) -> allow (finance-q1)",
    )
    assert any(".kube: deny (baseline-keys) -> allow" in message for _, message in errors)
    # One that only clears it away passes.
    org.write("baseline.toml", baseline)
    org.grant("data")
    assert org.review() == (0, [])

    # One conversation looks for secrets on both hosts.
    for server, call in ((west, "call-1"), (east, "call-2")):
        result = read(server, "data", "data/.env", conversation_id="incident", tool_call_id=call)
        assert result["violations"][0]["reason"] == "Environment files hold secrets"

    def audit(*arguments, groups=(AUDITORS,)):
        identity = {"user": NOBODY, "group": NOBODY, "extra_groups": groups, "cwd": "/"}
        logs = ["--audit-log", public_folder / "logs"]
        return cli("audit", *arguments, *logs, executable=public_folder / "cordon", **identity)

    # An auditor who is not root traces it.
    found = audit("search", "--profile", "data", "--id", "incident", "--type", "violation", "--json").stdout
    assert [
        (one["host"], one["tool_call_id"], one["rule"], one["rule_reason"])
        for one in map(json.loads, found.splitlines())
    ] == [
        ("west", "call-1", "baseline-env-files", "Environment files hold secrets"),
        ("east", "call-2", "baseline-env-files", "Environment files hold secrets"),
    ]
    assert 'id = "baseline-env-files"' in audit("show", "call-2", "--include-policy").stdout
    assert audit("verify").returncode == 0
    assert audit("search", groups=()).returncode != 0
