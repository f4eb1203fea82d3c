"""The manual's examples, run as a reader would run them.

Every `console` block runs, one page's blocks in one shell. In what it shows, `…` is any text and a line of
`...` is any lines. A block whose first line is `# NAME` is a file that the reader saves first.
"""

import functools
import os
import pathlib
import re
import signal
import subprocess
import tempfile
import time

import pytest
import tomllib
from conftest import PATIENCE, ROOT
from receivers import free_port

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *ROOT.glob("skills/*/*.md"),
]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# What differs between runs and hosts.
VARYING = {
    r"\d{4}-\d\d-\d\dT[\d:.]+Z": "TIME",
    r"\b01[0-9A-Z]{3,24}(…|\b)": "ID",
    r"\b([0-9a-f]{64}\b|[0-9a-f]{8}…)": "HASH",
    r"\+[\d.]+ ms|\bms=[\d.]+": "MS",
    r"\buid[= ]\d+": "UID",
    r"\bby[= ](vmm|bpf-lsm)": "ENFORCER",
    r"bash: line \d+: +\d+ Killed .*\n": "",
}
# These show a state that the command before them has only begun to change, so a reader would look again.
LOOKS = re.compile(r"cordon (ps|status|audit search) |curl ")
OTHER_PROGRAMS_OPTIONS = {"--no-sandbox", "--result", "--sessions"}  # Chromium, call_tool, tools/soak


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return [text for kind, text in FENCE.findall(page.read_text()) if kind == language]


def prose(page):
    return FENCE.sub("", page.read_text())


def steady(text):
    for pattern, name in VARYING.items():
        text = re.sub(pattern, name, text)
    return [" ".join(line.split()) for line in text.splitlines()]


def matches(shown, printed):
    pattern = "".join(
        r"(.*\n)*" if line == "..." else re.escape(line).replace("…", ".*") + "\n" for line in steady(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in steady(printed))) is not None


def steps(transcript):
    """Each command, with the output that is shown for it."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE)


class Terminal:
    """A shell whose background jobs print among its commands' output."""

    def __init__(self, folder, environment):
        self.screen = folder.parent / "screen"
        self.seen = 0
        self.screen.touch()
        self.shell = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        print(f"exec 3>&1 >>{self.screen} 2>&1", file=self.shell.stdin)

    def enter(self, command):
        print(f"{{ {command}\n}} </dev/null 3>&-; echo >&3", file=self.shell.stdin, flush=True)
        assert self.shell.stdout.readline(), f"the shell ended at: {command}"

    def printed(self):
        return self.screen.read_bytes()[self.seen :].decode(errors="replace")

    def expect(self, command, shown):
        self.enter(command)
        looks = LOOKS.match(command)
        prints_later = command.endswith("&") or "kill " in command
        deadline = time.monotonic() + (PATIENCE if looks or prints_later else 0)
        while not matches(shown, printed := self.printed()):
            assert time.monotonic() < deadline, f"$ {command}\n{printed}\nbut the page shows:\n{shown}"
            time.sleep(0.02)
            if looks:
                self.seen += len(printed.encode())
                self.enter(command)
        self.seen += len(printed.encode())

    def close(self):
        os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.communicate()


@pytest.fixture
def home(cordon):
    """A reader's home. It is not under /tmp, which a guest's own /tmp would hide."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        home = pathlib.Path(name).resolve()
        for folder in (home / "bin", home / "tour/build"):
            folder.mkdir(parents=True)
            (folder / "cordon").symlink_to(cordon.resolve())
        yield home


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "console")], ids=name_of)
def test_commands_print_what_the_page_shows(page, home, template_cache):
    text = page.read_text().replace("/home/ann", str(home)).replace(":9464", f":{free_port()}")
    environment = {
        "HOME": str(home),
        "PATH": f"{home}/bin:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "PYTHONPATH": str(ROOT / "userspace/sdk"),
        "XDG_CACHE_HOME": str(template_cache),
    }
    terminal = Terminal(home / "tour", environment)
    try:
        for language, block in FENCE.findall(text):
            if language == "console":
                assert block.startswith("$ ")
                for command, shown in steps(block):
                    terminal.expect(command, shown)
            elif file := re.match(r"# ([\w.]+)\n", block):
                (home / "tour" / file[1]).write_text(block)
    finally:
        terminal.close()


def test_shown_output_must_match_whole():
    assert matches("a … c\n...\nuid=1000\n", "a b  c\nd\ne\nuid=0\n")
    assert not any(matches("a … c\n", printed) for printed in ("", "a b\nc\n", "a b c\nd\n", "a b c d\n"))


def is_configuration(table):
    policy_audit_keys = {"allowed_access", "tool_arguments"}
    return (
        table.keys() & {"service", "profiles", "sinks"} or table.get("audit", {}).keys() - policy_audit_keys
    )


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")], ids=name_of)
def test_cordon_accepts_each_toml_block(page, cli, tmp_path):
    for block in blocks(page, "toml"):
        # The files that a block names are made here, and its groups are the caller's own.
        text = block.replace("/etc/cordon", str(tmp_path))
        text = re.sub(r'(group = |groups = \[)"\w+"', rf"\g<1>{os.getgid()}", text)
        text = re.sub(r"(users = \[).*\]", rf"\g<1>{os.getuid()}]", text)
        file = tmp_path / "page/example.toml"
        for name in ["example.toml", *re.findall(r'"([\w./-]+\.toml)"', text)]:
            (file.parent / name).parent.mkdir(parents=True, exist_ok=True)
            (file.parent / name).write_text("version = 1\n")
        table = tomllib.loads(text)
        # A fragment may use the labels that an earlier block declares.
        labels = [name for rule in table.get("restrict", []) for name in rule["after"]]
        labels += [name for case in table.get("given", []) for name in case["labels"]]
        declarations = "".join(f"[[labels]]\nname = '{name}'\n" for name in labels)
        if table.keys() & {"allow", "deny", "ask", "given"}:
            file.write_text(declarations)
            file = file.with_suffix(".test.toml")
            file.write_text(text)
            assert re.search(r"\d+ passed, \d+ failed", cli("policy", "test", file).stdout), block
            continue
        file.write_text(text + declarations)
        role = ["--as-ceilings"] if "report_only" in table else []
        done = (
            cli("status", "--config", file)
            if is_configuration(table)
            else cli("policy", "check", *role, file)
        )
        assert done.returncode == 0, f"{block}\n{done.stdout}{done.stderr}"


@pytest.fixture(scope="module")
def commands(cordon):
    """Each command's words, such as ("audit", "show"), with its options."""
    found = {}

    def visit(*words):
        text = subprocess.run([cordon, *words, "--help"], capture_output=True, text=True, check=True).stdout
        options, _, subcommands = text.partition("\nSubcommands:\n")
        names = re.findall(r"^  (-\S+)", options, re.MULTILINE)
        found[words] = set(re.findall(r"-[\w-]+", " ".join(names)))
        for name in re.findall(r"^  ([a-z][\w-]*)", subcommands, re.MULTILINE):
            visit(*words, name)

    visit()
    return found


def command_lines(page, commands):
    """The words after each `cordon` in a page's shell blocks and inline code."""
    groups = "|".join({words[0] for words in commands if len(words) > 1})
    inline = [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose(page))]
    lines = [f"cordon {code}" if re.match(rf"({groups}) [a-z]", code) else code for code in inline]
    lines += [command for block in blocks(page, "console") for command, _ in steps(block)]
    lines += [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    lines += [re.sub(r"^\$ |  .*", "", line) for block in blocks(page, "") for line in block.splitlines()]
    for line in lines:
        unquoted = re.sub(r"'[^']*'|\"[^\"]*\"|\\\n", "_", line)
        for rest in re.findall(r"(?:^|build/|[;&|(] ?)cordon ([^;&|#]*)", unquoted):
            yield rest.partition(" -- ")[0].split()


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_options_exist(page, commands):
    for words in command_lines(page, commands):
        command = max((known for known in commands if tuple(words[: len(known)]) == known), key=len)
        rest = words[len(command) :]
        if rest and any(known[:-1] == command for known in commands if known):
            assert not rest[0][0].islower(), f"no such command: {words}"
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", " ".join(rest))) <= commands[command], words
    anywhere = set().union(OTHER_PROGRAMS_OPTIONS, *commands.values())
    assert set(re.findall(r"`(--[a-z][\w-]*)", prose(page))) <= anywhere


@functools.cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({name_of(page)})" not in readme] == []
