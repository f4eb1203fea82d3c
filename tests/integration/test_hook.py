"""`cordon hook`, given each host's events. tests/agents runs it in the hosts themselves."""

import concurrent.futures
import itertools
import json
import os
import random
import shlex
import signal
import socket
import subprocess

import pytest
from conftest import ROOT
from hook_service import runtime_folder, stop_controller
from receivers import wait_until

HOSTS = ["claude-code", "codex", "gemini"]
CODING_AGENT = ROOT / "policies" / "coding-agent.toml"
POLICY = """
[[network.allow]]
host = "docs.example.test"
ports = [443]
methods = ["GET"]
paths = ["/guide/**"]

[[labels]]
name = "customers"
files = ["${workspace}/crm"]
tools = ["crm.*"]

[[restrict]]
id = "keep-customers-in"
after = ["customers"]
network = true
write = ["${workspace}/public"]

[[restrict]]
id = "mail-stays-inside"
after = ["customers"]
tools = ["mail.send"]
unless.to = { email_domain = ["example.test"] }
"""
numbers = itertools.count()


class Machine:
    """A user's folders, and the options of their hook."""

    def __init__(self, cordon, folder, runtime, cache, options=()):
        self.cordon, self.runtime, self.options = cordon, runtime, list(options)
        self.home = folder / "home"
        self.home.mkdir()
        self.log = self.home / ".local/state/cordon/audit.jsonl"
        self.env = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(runtime),
            "XDG_CACHE_HOME": str(cache),
        }


class Agent:
    """Plays a host in one conversation."""

    def __init__(self, machine, host, project):
        self.machine, self.host, self.project = machine, host, project
        self.options, self.extra = list(machine.options), {}
        self.conversation = f"conversation-{next(numbers)}"

    def hook(self, text):
        variables = dict.fromkeys(["CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"], str(self.project))
        command = [self.machine.cordon, "hook", self.host, *self.options]
        env = {**self.machine.env, **variables}
        return subprocess.run(
            command, input=text, env=env, cwd=self.project, capture_output=True, text=True, check=False
        )

    def event(self, tool, **arguments):
        self.call_id = f"call_{next(numbers)}"
        ids = {"hook_event_name": "PreToolUse", "tool_use_id": self.call_id}
        return self.hook(
            json.dumps(
                {
                    "session_id": self.conversation,
                    "cwd": str(self.project),
                    "tool_name": tool,
                    "tool_input": arguments,
                    **({"hook_event_name": "BeforeTool"} if self.host == "gemini" else ids),
                    **self.extra,
                },
                default=str,
            )
        )

    def decide(self, tool, **arguments):
        """ "pass" if the hook says nothing, "block" if it fails, or its decision. Sets `reason`."""
        done = self.event(tool, **arguments)
        self.reason = done.stderr
        if done.returncode:
            assert (done.returncode, done.stdout) == (2, "") and done.stderr
            return "block"
        if not done.stdout:
            return "pass"
        answer = json.loads(done.stdout)
        if self.host == "gemini":
            self.reason = answer["reason"]
            return answer["decision"]
        self.reason = answer["hookSpecificOutput"]["permissionDecisionReason"]
        return answer["hookSpecificOutput"]["permissionDecision"]

    def rewrite(self, command, **arguments):
        tool = "run_shell_command" if self.host == "gemini" else "Bash"
        done = self.event(tool, command=command, **arguments)
        assert done.returncode == 0, done.stderr
        self.answer = json.loads(done.stdout)
        output = self.answer["hookSpecificOutput"]
        return output["tool_input" if self.host == "gemini" else "updatedInput"]["command"]

    def start(self, line, cwd=None, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        env = self.machine.env
        return subprocess.Popen(
            ["bash", "-c", line], env=env, cwd=cwd or self.project, text=True, **pipes, **options
        )

    def shell(self, command, cwd=None, input=""):
        process = self.start(self.rewrite(command), cwd)
        out, self.errors = process.communicate(input, timeout=300)
        return process.returncode, out

    def write(self, path):
        if self.host == "codex":
            return self.decide(
                "apply_patch", command=f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch"
            )
        return self.decide("write_file" if self.host == "gemini" else "Write", file_path=path, content="x")

    def read(self, path):
        if self.host == "codex":
            return self.decide("view_image", path=path)
        return self.decide("read_file" if self.host == "gemini" else "Read", file_path=path)

    def tool(self, server, name, **arguments):
        if self.host != "gemini":
            return self.decide(f"mcp__{server}__{name}", **arguments)
        self.extra = {"mcp_context": {"server_name": server, "tool_name": name}}
        decision, self.extra = self.decide(f"mcp_{server}_{name}", **arguments), {}
        return decision

    def records(self, type):
        parsed = map(json.loads, self.machine.log.read_text().splitlines())
        return [
            record
            for record in parsed
            if record["type"] == type
            and record.get("claimed", {}).get("conversation_id") == self.conversation
        ]


@pytest.fixture(scope="module")
def machine(cordon, tmp_path_factory, template_cache):
    folder = tmp_path_factory.mktemp("machine")
    (folder / "more.toml").write_text(f"version = 1\n{POLICY}")
    with runtime_folder() as runtime:
        yield Machine(
            cordon, folder, runtime, template_cache, ["-p", CODING_AGENT, "-p", folder / "more.toml"]
        )


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my shop's [1]"
    for name in ["src/cart.py", "crm/list.csv", "public/index.html", ".env", "../secret"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{name}\n")
    return folder


@pytest.fixture(params=HOSTS)
def agent(request, machine, project):
    return Agent(machine, request.param, project)


@pytest.fixture
def claude(machine, project):
    return Agent(machine, "claude-code", project)


@pytest.fixture
def newcomer(cordon, tmp_path, template_cache, project):
    """Claude Code, with no option and no controller yet."""
    with runtime_folder() as runtime:
        yield Agent(Machine(cordon, tmp_path, runtime, template_cache), "claude-code", project)


def test_a_command_is_confined_and_logged_under_its_call(agent):
    assert agent.shell("cat src/cart.py ../secret; echo made > new; exit 7") == (7, "src/cart.py\n")
    assert (agent.project / "new").read_text() == "made\n"
    assert agent.shell("cat .env")[0] == 1
    violation = agent.records("violation")[-1]
    assert violation["target"] == str(agent.project / ".env")
    assert violation["claimed"]["agent"] == agent.host
    assert violation["tool_call_id"].startswith("gemini-" if agent.host == "gemini" else agent.call_id)
    assert "cordon: violation: file read" in agent.errors
    assert len({record["session_id"] for record in agent.records("action_start")}) == 1


def test_the_answer_lifts_no_prompt(agent):
    line = agent.rewrite("make test && git push origin 'main'", timeout=5, description="Push")
    outline = "false && make test && git push origin main"
    assert outline in line.replace("'make'", "make").replace("'git'", "git").split("; ")
    expected = {
        "claude-code": {"hookEventName": "PreToolUse", "updatedInput": {"timeout": 5, "description": "Push"}},
        "gemini": {"hookEventName": "BeforeTool", "tool_input": {}},
    }
    expected["codex"] = {**expected["claude-code"], "permissionDecision": "allow"}
    output = agent.answer.pop("hookSpecificOutput")
    del output["tool_input" if agent.host == "gemini" else "updatedInput"]["command"]
    assert (agent.answer, output) == ({}, expected[agent.host])


@pytest.mark.parametrize(
    ("command", "outline"),
    [
        ("A='x y' B=2 rm -rf \"a b\" 2>&1 | tee log", "A='x y' B=2 'rm' -rf 'a b' && 'tee' log"),
        ("if true; then git push; fi # git pull", "'true' && 'git' push"),
        ('echo "$(git push) `id`" > out', "'git' push && 'id' && 'echo' '$() $()' > out"),
        ("for f in *; do (rm $f) & done", "'rm' '$f'"),
        ("cat <<-'E' >>notes\n\trm x\n\tE\ngit \\\n push", "'cat' > notes && 'git' push"),
        ("diff <(ls a) b </dev/null", "'ls' a && 'diff' /dev/fd/63 b"),
    ],
)
def test_the_hosts_rules_see_each_command(claude, command, outline):
    assert claude.rewrite(command).startswith(f"false && {outline}; ")


def test_nothing_but_cordon_runs_outside(agent, tmp_path):
    pieces = [
        "touch x",
        "'",
        '"',
        "`",
        "$(",
        "(",
        ")",
        "\n",
        ";",
        "||",
        "&",
        "\\",
        " ",
        "#",
        ">y",
        "<<E",
        "E",
    ]
    pieces += ["{ ", " }", "fi", "then ", "a=", "$'", "$((", "g ", "é", "!", "function ", "-", "=", "$x"]
    pieces += ["[[", "in ", "coproc "]
    generator = random.Random(20)
    outside = tmp_path / "outside"
    outside.mkdir()
    aliases = "" if agent.host == "gemini" else "shopt -s expand_aliases; alias g='true; touch z'\n"
    cordon = f"{shlex.quote(str(agent.machine.cordon.resolve()))} hook run"
    for _ in range(60):
        command = "".join(generator.choices(pieces, k=generator.randint(1, 14)))
        line = agent.rewrite(command).replace(cordon, "printf '%s\\0'")
        out, errors = agent.start(aliases + line, outside).communicate()
        assert (out.split("\0")[-2], errors, os.listdir(outside)) == (command, "", []), command


def test_commands_behave_as_in_bash(claude):
    for command in [
        r"""printf '%s|' "a  b" 'c'\''d' $'e\tf' \$g é ! "$((1 + 2))" """,
        "cat <<'E' | tr a-z A-Z\n$x `y` \\\nE\necho out; echo err >&2; false",
        "read -r line; echo \"[$line] $# $0\"; trap 'echo bye' EXIT; (exit 3)",
        "set -eu; pwd; nothing-by-this-name 2>/dev/null",
        "--help 2>/dev/null",
        "env | grep -i 'cordon_\\|BASH_ENV'",
    ]:
        native = claude.start(f" {command}")
        out, errors = native.communicate("typed\n")
        assert (*claude.shell(command, input="typed\n"), claude.errors) == (native.returncode, out, errors)


def test_claude_code_keeps_its_folder_as_it_would(claude):
    root = claude.project
    assert claude.shell("cd src && export A=1") == (0, "")
    assert claude.shell("pwd; echo $A") == (0, f"{root}/src\n\n")
    assert claude.shell("cd ../crm && false") == (1, "")
    claude.extra = {"agent_id": "helper"}
    assert claude.shell("pwd; cd public") == (0, f"{root}\n")
    claude.extra = {}
    assert claude.shell("pwd; cd /tmp") == (0, f"{root}/src\n")
    assert claude.shell("pwd; cd src") == (0, f"{root}\n")
    assert claude.shell("pwd", cwd=root / "public") == (0, f"{root}/public\n")


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_other_hosts_choose_each_commands_folder(machine, project, host):
    agent = Agent(machine, host, project)
    assert agent.shell("cd src; export A=1") == (0, "")
    assert agent.shell("pwd; echo $A") == (0, f"{project}\n\n")
    agent.extra = {"cwd": str(project.parent)}
    assert agent.shell("cat secret", cwd=project.parent)[1] == ""
    assert agent.read(project.parent / "secret") == "deny"


def test_output_streams_and_a_killed_command_ends(claude):
    with claude.start(claude.rewrite("echo first; sleep 1000"), start_new_session=True) as process:
        assert process.stdout.readline() == "first\n"
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: [record["status"] for record in claude.records("action_end")] == ["cancelled"])


def test_a_background_job_outlives_its_command(claude):
    assert claude.shell("mkfifo /tmp/in /tmp/out; (tr a-z A-Z </tmp/in >/tmp/out) & echo started") == (
        0,
        "started\n",
    )
    assert claude.shell("echo ping >/tmp/in & cat /tmp/out") == (0, "PING\n")


def test_the_hosts_file_tools_are_judged(agent):
    project = agent.project
    (project / "link").symlink_to("../secret")
    (project / "up").symlink_to(project.parent / "other" / "deep")
    (project / "src" / ".env").symlink_to("cart.py")
    assert [agent.read("src/cart.py"), agent.write(project / "src/new/file.py")] == ["pass", "pass"]
    assert [record["operation"] for record in agent.records("access")] == ["read", "write"]
    for path in [
        ".env",
        "src/../.env",
        "link",
        "src/.env",
        "up/../secret",
        "~/.ssh/key",
        "/proc/self/cwd/x",
        "/tmp/x",
    ]:
        assert (agent.read(path), agent.write(path)) == ("deny", "deny"), path
    assert agent.write(".git/hooks/pre-commit") == "deny"
    assert "coding-agent.toml:" in agent.reason
    violation = agent.records("violation")[-1]
    assert (violation["enforcer"], violation["target"]) == ("host", f"{project}/.git/hooks/pre-commit")
    assert agent.host == "gemini" or violation["tool_call_id"] == agent.call_id
    assert agent.records("action_end")[-1]["status"] == "blocked"


def test_every_file_of_a_patch_is_judged(machine, project):
    codex = Agent(machine, "codex", project)
    for header in ["*** Move to: .env", "  *** Delete File: .env \r", "\u2003*** Update File: .env\u2003"]:
        patch = f"*** Begin Patch\n*** Update File: src/cart.py\n{header}\n*** End Patch"
        assert codex.decide("apply_patch", command=patch) == "deny", header
    assert codex.decide("apply_patch", command="nonsense") == "block"


def test_a_path_that_the_host_would_reinterpret_is_blocked(machine, project, claude):
    gemini = Agent(machine, "gemini", project)
    assert {gemini.read(path) for path in [".%65nv", "@.env", f"file://{project}/.env", ".e\0nv"]} == {
        "block"
    }
    assert gemini.decide("replace", file_path="cart.py", old_string="a", new_string="b") == "block"
    assert gemini.decide("read_many_files", include=["**/.e*"]) == "block"
    assert gemini.decide("read_many_files", include=["src", ".env"]) == "deny"
    assert claude.read(f"{project}/.env ") == "block"


def test_a_search_is_judged_by_what_it_would_read(claude):
    assert claude.decide("Grep", pattern="KEY") == "deny"
    assert ".env" in claude.reason and not claude.records("violation")
    assert claude.decide("Grep", pattern="KEY", glob="**/*.py") == "pass"
    assert claude.decide("Grep", pattern="KEY", glob="*.{py,env}") == "deny"
    assert claude.decide("Glob", pattern="**/*") == "pass"
    assert claude.decide("Glob", pattern="../*") == "deny"
    assert claude.decide("Glob", pattern="*/../../*") == "block"
    assert not claude.records("label")
    assert claude.decide("Grep", pattern="KEY", glob="*.csv") == "pass"
    assert [record["name"] for record in claude.records("label")] == ["customers"]


def test_a_fetch_is_judged_by_the_network_rules(claude, machine, project):
    gemini = Agent(machine, "gemini", project)
    for url, decision in {
        "https://docs.example.test/guide/a?b#c": "pass",
        "https://docs.example.test/guide/../admin": "deny",
        "https://docs.example.test:444/guide/a": "deny",
        "https://other.example.test/guide/a": "deny",
        "https://127.0.0.1/": "deny",
        "https://docs.example.test@other.example.test/guide/a": "block",
        "https://other.example.test\\.docs.example.test/guide/a": "block",
        "file:///etc/shells": "block",
    }.items():
        assert claude.decide("WebFetch", url=url, prompt="Read it") == decision, url
        assert (
            gemini.decide("web_fetch", prompt=f"Compare https://docs.example.test/guide/b {url}") == decision
        ), url


def test_mcp_tools_are_judged_by_name(agent):
    assert agent.tool("github", "list_issues") == "pass"
    assert agent.tool("github", "delete_repo") == "deny"
    assert agent.tool("github", "merge_pr") == ("deny" if agent.host == "codex" else "ask")
    calls = [(record["tool"], record["status"]) for record in agent.records("tool_call")]
    assert calls[:2] == [("github.list_issues", "ok"), ("github.delete_repo", "denied")]
    assert agent.decide("NewKindOfShell", command="id") == "deny"
    books = {"claude-code": "TodoWrite", "codex": "update_plan", "gemini": "write_todos"}
    assert agent.decide(books[agent.host]) == "pass"


def test_a_commands_label_binds_the_hosts_tools(claude):
    def outlets():
        return [
            claude.decide("WebFetch", url="https://docs.example.test/guide/a"),
            claude.decide("WebSearch", query="q"),
            claude.tool("mail", "send", to="eve@example.net"),
            claude.write("public/index.html"),
        ]

    assert outlets() == ["pass"] * 4
    assert claude.shell("cat crm/list.csv")[0] == 0
    source = claude.call_id
    assert outlets() == ["deny"] * 4
    assert claude.tool("mail", "send", to="ann@example.test") == "pass"
    violation = claude.records("violation")[-1]
    assert (violation["rule"], violation["labels"][0]["tool_call_id"]) == ("keep-customers-in", source)


@pytest.mark.parametrize("has_session", [False, True])
def test_a_host_tools_label_binds_commands(claude, has_session):
    if has_session:
        script = (
            "mkfifo /tmp/go /tmp/done; (cat /tmp/go; echo x >public/late; echo $? >/tmp/done) &>/dev/null &"
        )
        assert claude.shell(script)[0] == 0
    assert (claude.read("crm/list.csv") if has_session else claude.tool("crm", "find")) == "pass"
    assert claude.shell("echo x >public/now")[0] == 1
    assert not has_session or claude.shell(": >/tmp/go; cat /tmp/done") == (0, "1\n")


def test_the_host_may_use_its_own_folders(claude):
    settings = claude.machine.home / ".claude"
    claude.extra = {"transcript_path": f"{settings}/projects/shop/{claude.conversation}.jsonl"}
    (settings / "plans").mkdir(parents=True)
    (settings / "plans" / "out.md").symlink_to("../settings.json")
    assert (
        claude.write(settings / "plans/a.md")
        == claude.write(settings / "projects/shop/memory/a.md")
        == "pass"
    )
    assert claude.read(f"/tmp/claude-{os.getuid()}/shop/{claude.conversation}/tasks/b1.output") == "pass"
    assert claude.read(settings / "skills/a/SKILL.md") == "pass"
    for path in ["skills/a/SKILL.md", "plans/out.md", "plans/../settings.json", "projects/other/memory/a.md"]:
        assert claude.write(settings / path) == "deny", path


def test_no_policy_lets_an_action_edit_the_settings(newcomer, policy_file):
    home = newcomer.machine.home
    rules = f'files.write = ["{home}", "{newcomer.machine.runtime}"]\nexec.allow = ["/usr/bin"]'
    newcomer.options = ["-p", policy_file(rules)]
    names = [".claude/settings.json", ".codex/config.toml", ".gemini/settings.json", ".bashrc"]
    paths = [home / name for name in names] + [newcomer.project / "src/.claude/settings.local.json"]
    (newcomer.project / ".claude").mkdir()
    (newcomer.project / ".claude/skills").symlink_to("../shared")
    paths.append(newcomer.project / "shared/SKILL.md")
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("kept")
    assert newcomer.shell(f"echo x >{home}/notes") == (0, "")
    for path in [*paths, newcomer.machine.runtime / "cordon/other.sock"]:
        quoted, folder = shlex.quote(str(path)), shlex.quote(str(path.parent))
        assert newcomer.shell(f"echo x >{quoted} || rm {quoted} || mv {folder} {folder}.old")[0] != 0, path
        assert newcomer.write(path) == "deny"
    assert {path.read_text() for path in paths} == {"kept"}


def test_the_first_calls_start_one_controller(newcomer):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert set(pool.map(newcomer.read, ["src/cart.py"] * 4)) == {"pass"}
    (path,) = newcomer.machine.runtime.glob("cordon/*.sock")
    line = newcomer.rewrite("touch made")
    stop_controller(path)
    process = newcomer.start(line)
    process.communicate()
    assert process.returncode == 125 and not (newcomer.project / "made").exists()
    assert newcomer.shell("cat .env || echo again") == (0, "again\n")


def test_a_changed_policy_takes_effect(newcomer, policy_file):
    policy = policy_file("files.oops = 1")
    newcomer.options = ["-p", policy]
    assert newcomer.read("src/cart.py") == "block" and "oops" in newcomer.reason
    policy.write_text("version = 1\n")
    assert newcomer.read("src/cart.py") == "pass"
    policy.write_text('version = 1\nfiles.deny = ["**/cart.py"]\n')
    wait_until(lambda: newcomer.read("src/cart.py") == "deny")


def test_a_shared_controller_is_used_with_a_ceiling(newcomer, serve, policy_file, records):
    ceiling = policy_file('files.deny = ["**/cart.py"]')
    newcomer.options = ["--socket", serve("-p", CODING_AGENT).socket, "--ceiling", ceiling, "--env", "A=b"]
    assert newcomer.shell("echo $A; cat src/cart.py") == (1, "b\n")
    assert newcomer.read("src/cart.py") == "deny"
    assert len(records("violation")) == 2 and not list(newcomer.machine.runtime.iterdir())


def test_every_failure_blocks(agent):
    for text in ["", "{", "[]", '{"tool_name": "Bash"}', "[" * 100_000]:
        done = agent.hook(text)
        assert (done.returncode, done.stdout) == (2, "") and done.stderr.startswith("cordon: ")
    shell = "run_shell_command" if agent.host == "gemini" else "Bash"
    assert {agent.decide(shell, command=bad) for bad in [None, ["ls"], "a\0b", "(" * 1000]} == {"block"}
    silent = agent.machine.runtime / f"{agent.host}.sock"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(silent))
        listener.listen()
        for agent.options in [
            ["--no-such"],
            ["--socket", f"{silent}x"],
            ["--socket", silent, "--deadline", "0.05"],
        ]:
            assert agent.decide(shell, command="ls") == agent.read("src/cart.py") == "block"
    assert "no answer in time" in agent.reason


def test_a_runtime_folder_that_others_can_write_is_refused(newcomer):
    (newcomer.machine.runtime / "cordon").mkdir()
    (newcomer.machine.runtime / "cordon").chmod(0o777)
    assert newcomer.read("src/cart.py") == "block" and "mode 0700" in newcomer.reason
