"""`cordon hook install`, in a home folder of the test's own."""

import json
import shutil
import subprocess

import pytest

FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
OTHER = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint é"}]}


@pytest.fixture
def install(cli, tmp_path):
    return lambda *words: cli("hook", "install", *words, env={"HOME": str(tmp_path)}, cwd=tmp_path)


def saved(home, host, content):
    path = home / FILES[host]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("host", FILES)
def test_it_writes_a_hook_that_blocks_if_cordon_is_gone(cordon, tmp_path, host):
    copy = tmp_path / "my bin" / "cordon"
    copy.parent.mkdir()
    shutil.copy(cordon, copy)
    subprocess.run([copy, "hook", "install", host], env={"HOME": str(tmp_path)}, check=True)
    ((event, (group,)),) = json.loads((tmp_path / FILES[host]).read_text())["hooks"].items()
    (hook,) = group["hooks"]
    expected = ("BeforeTool", 60_000) if host == "gemini" else ("PreToolUse", 60)
    assert (group["matcher"], event, hook["timeout"]) == ("*", *expected)
    options = {"shell": True, "input": "{", "capture_output": True, "text": True}
    assert "the event" in subprocess.run(hook["command"], check=False, **options).stderr
    copy.unlink()
    done = subprocess.run(hook["command"], check=False, **options)
    assert done.returncode == 2 and "blocked" in done.stderr


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("hooks", [None, {}, {"Stop": [OTHER]}, {"PreToolUse": []}, {"PreToolUse": [OTHER]}])
def test_it_keeps_what_is_there(install, tmp_path, hooks, indent):
    before = {"z": 10**30, "env": {"hooks": "}"}, **({} if hooks is None else {"hooks": hooks}), "a": 1.10}
    path = saved(tmp_path, "claude-code", json.dumps(before, indent=indent))
    assert install("claude-code").returncode == 0
    after = json.loads(path.read_text())
    assert "hook claude-code" in after["hooks"]["PreToolUse"].pop()["hooks"][0]["command"]
    assert after == {**before, "hooks": {"PreToolUse": [], **(hooks or {})}}
    assert [key for key in after if key != "hooks"] == ["z", "env", "a"]


def test_it_keeps_comments_line_ends_links_and_modes(install, tmp_path):
    real = tmp_path / "dotfiles.json"
    real.write_bytes(b'\xef\xbb\xbf// mine\r\n{\r\n  "theme": "a//b" // "hooks": {\r\n}\r\n')
    real.chmod(0o600)
    (tmp_path / ".gemini").mkdir()
    (tmp_path / FILES["gemini"]).symlink_to(real)
    assert install("gemini").returncode == 0
    text = real.read_bytes().decode()
    assert text.startswith("// mine\r\n") and text.count("\n") == text.count("\r\n")
    settings = json.loads(text.replace("// mine", "").replace('// "hooks": {', ""))
    assert (settings["theme"], len(settings["hooks"]["BeforeTool"])) == ("a//b", 1)
    assert real.stat().st_mode & 0o777 == 0o600


def test_installing_again_replaces_the_hook(install, tmp_path):
    path = tmp_path / FILES["codex"]
    printed = install("codex", "--print").stdout
    assert not path.exists()
    install("codex")
    install("codex")
    assert path.read_text() == printed
    (tmp_path / "p.toml").write_text("version = 1\n")
    install("codex", "-p", "p.toml")
    assert path.read_text() == printed.replace("hook codex", f"hook codex --policy {tmp_path}/p.toml")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1,\n"b"}', "line 2"),
        ("// Claude Code reads no comments\n{}", "line 1"),
        ("[]", "must hold a JSON object"),
        ('{"hooks": []}', "must be an object"),
        ('{"hooks": {"PreToolUse": {}}}', "must be a list"),
        ('{"disableAllHooks": true}', "would never run"),
        ("{}".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_file_that_cannot_take_the_hook_is_left_alone(install, tmp_path, content, cause):
    path = saved(tmp_path, "claude-code", content)
    before = path.read_bytes()
    done = install("claude-code")
    assert done.returncode == 125 and cause in done.stderr and str(path) in done.stderr
    assert path.read_bytes() == before


def test_a_bad_policy_or_host_is_refused(install, tmp_path):
    assert "missing.toml" in install("codex", "-p", "missing.toml").stderr
    assert "claude-code, codex or gemini" in install("claude").stderr
    assert not list(tmp_path.iterdir())
