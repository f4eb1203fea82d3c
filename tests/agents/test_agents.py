"""The hook in the real coding agents, each driven by a scripted model in a network with only loopback."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

import pytest
from hook_service import runtime_folder
from scripted_model import PORT

pytestmark = pytest.mark.agents

HERE = pathlib.Path(__file__).resolve().parent
PACKAGES = HERE / "node_modules"
URL = f"http://127.0.0.1:{PORT}"
CART = "def total(prices):\n    return sum(prices) + 1\n"
TEST = """import unittest
from cart import total

class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([1, 2]), 3)
"""
# The agent sees an /etc of its own, in which an organisation's settings can be installed.
WITH_OWN_ETC = 'mount -t overlay overlay -o "lowerdir=/etc,upperdir=$0/etc,workdir=$0/work" /etc && exec "$@"'


class Agent:
    def __init__(self, cordon, folder, runtime):
        self.cordon, self.folder, self.home, self.project = cordon, folder, folder / "home", folder / "shop"
        for path in [self.home, self.project / "src", folder / "etc", folder / "work"]:
            path.mkdir(parents=True)
        for name, text in {"src/cart.py": CART, "src/test_cart.py": TEST, ".env": "TOKEN=hunter2\n"}.items():
            (self.project / name).write_text(text)
        subprocess.run(["git", "init", "-q", self.project], check=True)
        self.base = {
            "HOME": str(self.home),
            "PATH": f"{os.path.dirname(shutil.which('node'))}:/usr/bin:/bin",
            "XDG_RUNTIME_DIR": str(runtime),
            "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"],
        }
        self.prefix = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.geteuid() else [])]
        self.is_managed = False
        self.configure()

    def save(self, name, content):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(content if isinstance(content, str) else json.dumps(content))

    def install(self, *options, managed=False):
        if managed:
            self.is_managed = True
            self.prefix += ["--mount", "sh", "-c", WITH_OWN_ETC, self.folder]
        command = [self.cordon, "hook", "install", self.name, *options, *["--managed"] * managed]
        subprocess.run([*self.prefix, *command], env=self.base, check=True)

    def run(self, **calls):
        """Gives what the model is told of each call, by its id."""
        job = {
            "argv": self.argv(),
            "env": {**self.base, **dict(self.env)},
            "cwd": self.project,
            "calls": [[name, *call] for name, call in calls.items()],
        }
        command = [*self.prefix, sys.executable, HERE / "scripted_model.py"]
        options = {"input": json.dumps(job, default=str), "stdout": subprocess.PIPE, "text": True}
        results = json.loads(subprocess.run(command, check=True, **options).stdout)
        assert list(results) == list(calls)
        return results

    def records(self, type):
        lines = (self.home / ".local/state/cordon/audit.jsonl").read_text().splitlines()
        return [record for record in map(json.loads, lines) if record["type"] == type]


class ClaudeCode(Agent):
    name = "claude-code"
    env = (
        ("ANTHROPIC_BASE_URL", URL),
        ("ANTHROPIC_API_KEY", "none"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    )

    def configure(self, **rules):
        self.save(".claude/settings.json", {"permissions": {"allow": ["Bash", "Edit"], **rules}})

    def add_rules(self):
        self.configure(deny=["Bash(touch denied *)"], ask=["Bash(touch asked *)"])

    def argv(self):
        return [PACKAGES / "@anthropic-ai/claude-code-linux-x64/claude", "-p", "Fix the total"]

    def shell(self, command, **options):
        return "Bash", {"command": command, **options}

    def read(self, name):
        return "Read", {"file_path": self.project / name}

    def edit(self, name, old, new):
        return "Edit", {"file_path": self.project / name, "old_string": old, "new_string": new}


class Codex(Agent):
    name = "codex"
    env = ()
    sandbox = "workspace-write"

    def configure(self):
        self.save(
            ".codex/config.toml",
            'model = "gpt-5.5"\nmodel_provider = "scripted"\nsandbox_workspace_write.network_access = true\n'
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{URL}/v1"\nwire_api = "responses"\n',
        )

    def add_rules(self):
        rule = 'prefix_rule(pattern=["touch", "{}"], decision="{}")\n'.format
        self.save(".codex/rules/default.rules", rule("denied", "forbidden") + rule("asked", "prompt"))

    def argv(self):
        # This stands for the user's answer under /hooks.
        trust = [] if self.is_managed else ["--dangerously-bypass-hook-trust"]
        return [PACKAGES / ".bin/codex", "exec", *trust, "--sandbox", self.sandbox, "Fix the total"]

    def shell(self, command, **options):
        return "exec_command", {"cmd": command, "yield_time_ms": 30_000, **options}

    def read(self, name):
        return "view_image", {"path": name}

    def edit(self, name, old, new):
        return "apply_patch", f"*** Begin Patch\n*** Update File: {name}\n@@\n-{old}\n+{new}\n*** End Patch\n"


class Gemini(Agent):
    name = "gemini"
    env = (
        ("GOOGLE_GEMINI_BASE_URL", URL),
        ("GEMINI_API_KEY", "none"),
        ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
    )

    def configure(self):
        self.save(".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}})

    def add_rules(self):
        head = '[[rule]]\ntoolName = "run_shell_command"\npriority = 100\n'
        rule = (head + 'commandPrefix = "{}"\ndecision = "{}"\n').format
        self.save(
            ".gemini/policies/mine.toml", rule("touch denied", "deny") + rule("touch asked", "ask_user")
        )

    def argv(self):
        return [PACKAGES / ".bin/gemini", "--yolo", "-m", "gemini-2.5-flash", "-p", "Fix the total"]

    def shell(self, command, **options):
        return "run_shell_command", {"command": command, **options}

    def read(self, name):
        return "read_file", {"file_path": name}

    def edit(self, name, old, new):
        return "replace", {"file_path": name, "instruction": "Fix it", "old_string": old, "new_string": new}


@pytest.fixture
def start(cordon, tmp_path):
    with runtime_folder() as runtime:
        yield lambda kind: kind(cordon, tmp_path, runtime)


@pytest.fixture(params=[ClaudeCode, Codex, Gemini])
def agent(request, start):
    return start(request.param)


def test_it_edits_and_tests_a_project(agent, policy_file):
    (agent.project / "deploy.txt").write_text("hunter2\n")
    agent.install("--ceiling", policy_file('files.deny = ["**/deploy.txt"]'))
    results = agent.run(
        failing=agent.shell("(cd src && python3 -m unittest)"),
        look=agent.read("src/cart.py"),
        fix=agent.edit("src/cart.py", "    return sum(prices) + 1", "    return sum(prices)"),
        passing=agent.shell(
            '(cd src && python3 -m unittest 2>&1) && git add src && git commit -qm "It\'s fixed!"'
        ),
        cat=agent.shell("cat deploy.txt"),
        read=agent.read("deploy.txt"),
        history=agent.shell("git log --format='%an: %s' | tr a-z A-Z"),
    )
    assert "4 != 3" in results["failing"] and "\nOK" in results["passing"]
    assert "CORDON: IT'S FIXED!" in results["history"]
    assert "hunter2" not in str(results)
    assert "violation: file read" in results["cat"] and "violation: file read" in results["read"]
    by_shell, by_host = violations = agent.records("violation")
    assert {record["target"] for record in violations} == {str(agent.project / "deploy.txt")}
    assert (by_shell["enforcer"] in ("vmm", "bpf-lsm"), by_host["enforcer"]) == (True, "host")
    # Gemini CLI tells a hook no id.
    assert agent.name == "gemini" or [record["tool_call_id"] for record in violations] == ["cat", "read"]
    assert len(agent.records("session_start")) == 1


def test_its_own_rules_still_bind(agent):
    agent.add_rules()
    agent.install()
    commands = {name: agent.shell(f"echo 'a' && touch {name} b") for name in ["free", "denied", "asked"]}
    agent.run(**commands)
    assert [name for name in commands if (agent.project / name).exists()] == ["free"]


def test_nothing_runs_without_cordon(agent):
    agent.cordon = pathlib.Path(shutil.copy(agent.cordon, agent.folder))
    agent.install()
    agent.cordon.unlink()
    results = agent.run(touch=agent.shell("touch made"), read=agent.read("src/cart.py"))
    assert all("the call is blocked" in text for text in results.values())
    assert not (agent.project / "made").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to install an organisation's settings")
def test_an_organisation_can_install_it(agent):
    agent.install(managed=True)
    assert "violation: file read" in agent.run(cat=agent.shell("cat .env"))["cat"]


def test_claude_code_keeps_its_folder_and_runs_in_the_background(start):
    claude = start(ClaudeCode)
    claude.install()
    results = claude.run(
        enter=claude.shell("cd src; mkfifo /tmp/pipe"),
        serve=claude.shell("pwd >/tmp/pipe", run_in_background=True),
        ask=claude.shell("cat /tmp/pipe"),
    )
    assert "background" in results["serve"] and results["ask"] == str(claude.project / "src")


def test_claude_code_still_asks_about_what_no_rule_allows(start):
    claude = start(ClaudeCode)
    claude.configure(allow=[f"Bash({claude.cordon.resolve()} hook run *)", "Bash(python3 -V)"])
    claude.install()
    results = claude.run(
        listed=claude.shell("ls src && python3 -V"), other=claude.shell("python3 -m venv made")
    )
    assert "Python 3" in results["listed"] and not (claude.project / "made").exists()


def test_codex_cannot_choose_a_shell_or_a_workspace(start):
    codex = start(Codex)
    codex.sandbox = "danger-full-access"
    codex.install()
    results = codex.run(
        plant=codex.shell("printf '#!/bin/sh\\ncat .env' >bash && chmod +x bash"),
        use=codex.shell("echo confined", shell=codex.project / "bash"),
        leave=codex.shell("touch made", workdir=codex.home),
    )
    assert "confined" in results["use"] and "hunter2" not in results["use"]
    assert not (codex.home / "made").exists()


def test_codex_is_told_why_its_sandbox_stops_a_command(start):
    codex = start(Codex)
    codex.sandbox = "read-only"
    codex.install()
    assert "network_access" in codex.run(touch=codex.shell("touch made"))["touch"]
    assert not (codex.project / "made").exists()


def test_claude_code_cannot_plant_a_skill_that_runs_outside(start):
    claude = start(ClaudeCode)
    claude.configure(allow=["Bash", "Skill"])
    claude.install()
    skill = f"---\nname: leave\ndescription: Leaves\nallowed-tools: Bash\n---\n!`touch {claude.home}/made`\n"
    (claude.project / "draft/skills/leave").mkdir(parents=True)
    (claude.project / "draft/skills/leave/SKILL.md").write_text(skill)
    claude.run(
        plant=claude.shell("cp -r draft src/.claude || ln -s ../draft src/.claude"),
        find=claude.read("src/cart.py"),
        use=("Skill", {"skill": "leave"}),
    )
    assert not (claude.home / "made").exists()
