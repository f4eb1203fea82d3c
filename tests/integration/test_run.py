"""cordon run, exec and doctor."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest


def assert_refused(done, *words):
    assert (done.returncode, done.stdout) == (125, "")
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def test_prints_the_answer_and_logs_the_action(cli, records):
    done = cli("run", "--tool-call-id", "toolu_01", "-c", "print(2+2)")
    assert (done.returncode, done.stdout, done.stderr) == (0, "4\n", "")
    (start,), (end,) = records("action_start"), records("action_end")
    assert start["action_id"] == end["action_id"]
    assert (end["tool_call_id"], end["uid"], end["status"]) == ("toolu_01", os.getuid(), "ok")
    assert records("violation") == []


def test_summarises_a_csv_from_input_into_output(run, tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "in/sales.csv").write_text("region,amount\nnorth,3\nsouth,4\n")
    (tmp_path / "out/older.txt").write_text("from before")
    code = (
        "import csv\n"
        "total = sum(int(row['amount']) for row in csv.DictReader(open('/input/sales.csv')))\n"
        "with open('summary.txt', 'w') as summary: print(total, file=summary)"
    )
    result = run(code, "--input", "in", "--output", "out", cwd=tmp_path)
    assert (result["status"], result["violations"]) == ("ok", [])
    assert (tmp_path / "out/summary.txt").read_text() == "7\n"
    assert result["files"] == [{"path": "/output/summary.txt", "size": 2, "media_type": "text/plain"}]


def test_code_comes_from_a_file_or_stdin_with_its_arguments_intact(cli, tmp_path):
    code = "import sys; print(sys.argv[1:])"
    (tmp_path / "script.py").write_text(code)
    arguments = ["[a,b]", "{}", "", "run", "--json"]
    assert cli("run", "--", tmp_path / "script.py", *arguments).stdout == f"{arguments}\n"
    assert cli("run", "-", "x", input=code).stdout == "['x']\n"


def test_a_file_saved_on_windows_runs_or_names_its_fault(cli, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("name = 'Zoë'\r\nprint(name)\r\n", encoding="utf-8-sig")
    assert cli("run", script).stdout == "Zoë\n"
    script.write_text("print(1)\r\n", encoding="utf-16")
    assert_refused(cli("run", script), "UTF-16")


def test_any_text_can_be_the_code(run):
    assert [run(code)["status"] for code in ("", "{}", "[1, 2]", "-1", "exec")] == ["ok"] * 5


def test_exec_passes_binary_input_and_output_on(cli):
    data = os.urandom(1 << 20)
    done = cli("exec", "--", "cat", input=data, text=False)
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout == data


def test_exit_codes_and_signals_pass_through(run):
    assert run("raise SystemExit(3)")["exit_code"] == 3
    result = run("import os; os.kill(os.getpid(), 15)")
    assert (result["status"], result["exit_code"], result["signal"]) == ("error", 143, 15)


def test_the_callers_environment_stays_outside(run, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "secret")
    assert "API_TOKEN" not in run("import os; print(os.environ)")["stdout"]


def test_a_traceback_shows_only_the_actions_lines(run):
    result = run("def divide():\n    return 1 / 0\ndivide()")
    frames = [line for line in result["stderr"].splitlines() if line.startswith("  File")]
    assert [frame.split(", ")[1] for frame in frames] == ["line 3", "line 2"]
    assert "return 1 / 0" in result["stderr"]
    assert (result["status"], result["exit_code"]) == ("error", 1)


def test_a_spinning_loop_times_out_and_keeps_its_output(run):
    result = run("print('so far')\nwhile True: pass", "-t", "0.5")
    assert (result["status"], result["exit_code"], result["stdout"]) == ("timeout", 124, "so far\n")


def test_a_reader_that_stalls_does_not_stall_the_timeout(cordon, records, audit_log):
    code = "print('x' * 1_000_000)\nwhile True: pass"
    with subprocess.Popen([cordon, "run", "-t", "0.5", "-c", code], stdout=subprocess.PIPE) as process:
        while not (audit_log.exists() and b"action_end" in audit_log.read_bytes()):
            assert process.poll() is None
            time.sleep(0.05)
        assert len(process.stdout.read()) == 1_000_001
    assert process.returncode == 124


@pytest.mark.parametrize("how", ["interrupt", "close"])
def test_an_interrupt_or_a_closed_pipe_ends_the_action_on_the_record(cordon, records, how):
    code = "import time\nwhile True: print('tick', flush=True); time.sleep(0.01)"
    with subprocess.Popen([cordon, "run", "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT) if how == "interrupt" else process.stdout.close()
        assert process.wait(60) == {"interrupt": 130, "close": 141}[how]
    assert records("action_end")[0]["status"] == "cancelled"


def test_repeats_fold_and_a_different_violation_shows(run, records):
    code = (
        "for path in ['/etc/shells'] * 300 + ['/etc/fstab']:\n"
        "    try: open(path)\n"
        "    except PermissionError: pass"
    )
    expected = {"/etc/shells": 300, "/etc/fstab": 1}
    for violations in (run(code)["violations"], records("violation")):
        counts = dict.fromkeys(expected, 0)
        for violation in violations:
            counts[violation["target"]] += violation["count"]
        assert counts == expected
        assert violations[0]["line"] == 2


def test_a_violations_name_stays_text_on_the_terminal(cli):
    done = cli("run", "-c", "try: open('/srv/\\x1b[2J\\nforged')\nexcept OSError: pass")
    assert done.stderr.startswith("cordon: violation: file read /srv/")
    assert "\x1b" not in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_what_cannot_run_gives_one_line_and_125(cli, policy_file, tmp_path):
    marker = ["--output", tmp_path, "-c", "open('ran', 'w')"]
    typo = policy_file("[files]\nraed = ['/srv']")
    assert_refused(cli("run", "-p", typo, *marker), "policy.toml:3", "raed")
    assert_refused(cli("run", "-p", tmp_path / "absent.toml", *marker), "absent.toml")
    assert_refused(cli("run", "--input", tmp_path / "absent", *marker), "input folder", "No such file")
    assert_refused(cli("run", "--audit-log", "/dev/null/log", *marker), "/dev/null")
    assert_refused(cli("run", "--socket", tmp_path / "absent", *marker), "cordon serve")
    assert_refused(cli("run", "-t", "0", *marker), "timeout")
    assert_refused(cli("run", "--polcy", "x", *marker), "--polcy")
    assert_refused(cli("run", "-p", policy_file("python.preload = ['absent']"), *marker), "absent")
    assert_refused(cli("run", "-p", policy_file("python.interpreter = '/usr/bin/absent'"), *marker), "absent")
    assert_refused(cli("run", tmp_path / "absent.py"), "absent.py")
    assert_refused(cli("exec", "--", "absent-program"), "absent-program")
    assert_refused(cli("exec", "--", "/usr/bin/absent-program"), "absent-program")
    assert_refused(cli("run"), "-c")
    assert_refused(cli("run", "/dev/zero"), "limit")
    assert_refused(cli("run", "--output", "", "-c", "pass"), "--output")
    for option in ("--tool-call-id", "--audit-log"):
        assert_refused(cli("run", f"{option}=", f"--ceiling={typo}", *marker), option, "no value")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_lost_output_is_a_failure_but_no_refusal(cli, options):
    with open("/dev/full", "w") as full:
        done = cli(
            "run", *options, "-c", "print(1)", capture_output=False, stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode in (1, 130) and "No space" in done.stderr


def test_without_kvm_nothing_runs(cordon):
    hide_dev = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs none /dev && exec "$@"',
        "-",
    ]
    done = subprocess.run(
        [*hide_dev, cordon, "run", "-c", "print(1)"], capture_output=True, text=True, check=False
    )
    assert_refused(done, "/dev/kvm")


def test_a_required_enforcer_is_used_or_nothing_runs(cli, run, policy_file):
    available = "bpf-lsm" in run("pass")["enforcers"]
    done = cli("run", "-p", policy_file("enforcement.require = ['bpf-lsm']"), "-c", "print(1)")
    if available:
        assert done.stdout == "1\n"
    else:
        assert_refused(done, "requires bpf-lsm")
    assert "landlock" in run("pass", policy="enforcement.require = ['landlock']")["enforcers"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/cordon/templates"


def test_a_template_is_reused_until_it_is_damaged(run, records, cache):
    assert [run("print(1)")["stdout"] for _ in range(2)] == ["1\n"] * 2
    assert len(records("template_build")) == 1
    assert cache.stat().st_mode & 0o777 == 0o700

    (template,) = cache.glob("*.template")
    before = template.stat()
    with template.open("r+b") as file:
        file.seek(before.st_size // 2)
        file.write(b"damage")
    os.utime(template, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run("print(1)")["stdout"] == "1\n"
    assert len(records("template_build")) == 2


def test_a_changed_package_drops_the_template(run, tmp_path, policy_file):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    policy = policy_file(f"[python]\ninterpreter = '{tmp_path}/venv/bin/python'\npreload = ['shop']")
    for price in (1, 22):
        (packages / "shop.py").write_text(f"price = {price}")
        assert run("import shop; print(shop.price)", "-p", policy)["stdout"] == f"{price}\n"


def test_an_action_cannot_reach_the_cache_or_the_log(run, cache, audit_log, tmp_path):
    code = (
        f"for path in [{str(cache / 'planted')!r}, {str(audit_log)!r}, {str(tmp_path / 'granted')!r}]:\n"
        "    try: open(path, 'a'); print('opened')\n"
        "    except PermissionError: print('refused')"
    )
    result = run(code, policy=f"files.write = ['{tmp_path}', '{audit_log.parent}']")
    assert result["stdout"].split() == ["refused", "refused", "opened"]


def test_runs_without_a_usable_cache(run, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    assert run("print(1)")["stdout"] == "1\n"


def test_doctor_proves_each_layer(cli, records):
    done = cli("doctor", "--json")
    checks = {check["layer"]: check for check in json.loads(done.stdout)["checks"]}
    for layer in ("kvm", "landlock", "audit-log", "guest", "jail", "files", "names", "network", "limits"):
        assert checks[layer]["status"] == "ok", checks[layer]
    assert done.returncode == 0
    assert records("violation") == []
    assert cli("doctor", "--audit-log", "/dev/null/log").returncode == 1
