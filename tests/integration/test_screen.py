"""`cordon safe-run` and [screen]."""

import socket

import pytest

IMPORTS = (
    "os sys subprocess shutil socket requests httpx urllib ftplib pickle shelve marshal ctypes "
    "multiprocessing threading importlib builtins"
)
BUILTINS = "eval exec compile open __import__ getattr setattr delattr globals locals vars breakpoint input"
METHODS = (
    "write_text write_bytes touch mkdir rmdir unlink rmtree rename replace "
    "symlink_to hardlink_to link_to chmod lchmod"
)
FORMS = {
    "import": (
        IMPORTS,
        ["import {}", "import json, {}.inner as x", "from {} import y", "from {}.inner import *"],
    ),
    "builtin": (BUILTINS, ["{}()", "alias = {}", "f'{{{}}}'"]),
    "method": (METHODS, ["thing.{}()", "alias = make().{}"]),
}
BLOCK = '[screen]\nmode = "block"\n'


@pytest.fixture
def safe_run(cli, tmp_path):
    return lambda *arguments: cli("safe-run", *arguments, cwd=tmp_path)


def findings(result):
    return [
        (v["operation"], v["target"], v.get("line")) for v in result["violations"] if v["kind"] == "screen"
    ]


@pytest.mark.parametrize("category", FORMS)
def test_every_listed_name_blocks_in_every_form(serve, category):
    server = serve(policy=BLOCK)
    names, forms = FORMS[category]
    for name in names.split():
        for form in forms:
            result = server.run("print('ran')\n" + form.format(name))
            assert (result["status"], result["exit_code"], result["stdout"]) == ("blocked", 126, ""), (
                name,
                form,
            )
            assert findings(result) == [(category, name, 2)]


def test_the_block_is_exact_ordered_and_lists_each_name_once(safe_run, records):
    done = safe_run("-c", "x.unlink()\neval('1')\nimport os\nimport os.path\neval('2')")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout == (
        "[BLOCKED] Code execution blocked due to safety concerns:\n"
        "  - Import: os (file system and process operations)\n"
        "  - Builtin: eval (arbitrary code execution)\n"
        "  - Method: unlink (deleting files or folders)\n"
        "\n"
        "If this code is safe, ask the user for permission to run directly.\n"
    )
    logged = {(record["kind"], record["target"], record["line"]) for record in records("violation")}
    assert logged >= {("screen", "os", 3), ("screen", "eval", 2), ("screen", "unlink", 1)}


def test_all_names_at_once_are_all_listed(safe_run):
    code = "".join(
        f"{forms[0].format(name)}\n" * 20 for names, forms in FORMS.values() for name in names.split()
    )
    listed = [line.split()[2] for line in safe_run("-c", code).stdout.splitlines() if line.startswith("  - ")]
    assert listed == f"{IMPORTS} {BUILTINS} {METHODS}".split()


def test_passing_code_runs_in_the_callers_folder(safe_run, tmp_path):
    (tmp_path / "data.txt").write_text("open eval")
    code = (
        "import asyncio, pathlib, re, tempfile\nre.compile('os')\nprint(pathlib.Path('data.txt').read_text())"
    )
    done = safe_run("-c", code + "\nraise SystemExit(7)")
    assert (done.returncode, done.stdout) == (7, "[EXECUTED]\nopen eval\n")
    assert safe_run("-c", "").stdout == "[EXECUTED]\n"


@pytest.mark.parametrize(
    ("source", "finding"),
    [
        (b"def (", "Syntax: "),
        (b"print(1)\0", "Syntax: "),
        (b"x = " + b"(" * 5000, "Syntax: "),
        ("print(1)".encode("utf-16"), "Syntax: "),
        (b"\xef\xbb\xbfimport os\r\n", "Import: os"),
        (b"# coding: utf-7\n#+AAo-import os\n", "Import: os"),
        ("\uff45val('1')".encode(), "Builtin: eval"),
    ],
    ids=["broken", "nul", "deep", "utf-16", "bom", "utf-7", "full-width"],
)
def test_the_screen_reads_the_bytes_as_the_interpreter_does(safe_run, tmp_path, source, finding):
    (tmp_path / "code.py").write_bytes(source)
    done = safe_run("-f", "code.py")
    assert done.returncode == 1 and f"  - {finding}" in done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["-f", "missing.py"],
        ["-f", "."],
        ["-c", "1", "-f", "x"],
        ["-c", "1", "-t", "soon"],
        ["-c"],
        ["-x"],
    ],
)
def test_usage_errors(safe_run, arguments):
    done = safe_run(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and done.stderr.startswith("[ERROR] ")


def test_a_timeout_keeps_the_output_so_far(safe_run):
    done = safe_run("-t", "1", "-c", "print('so far')\nwhile True: pass")
    assert (done.returncode, done.stdout) == (3, "[EXECUTED]\nso far\n") and done.stderr.startswith(
        "[TIMEOUT] "
    )


def test_the_policy_refuses_what_the_screen_cannot_see(safe_run, tmp_path, records):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        code = f"""import http.client, io
for attempt in lambda: io.FileIO("made", "w"), http.client.HTTPConnection("127.0.0.1", {port}).connect:
    try:
        attempt()
    except PermissionError:
        print("refused")
"""
        assert safe_run("-c", code).stdout == "[EXECUTED]\nrefused\nrefused\n"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not (tmp_path / "made").exists()
    assert {record["target"] for record in records("violation")} == {
        str(tmp_path / "made"),
        f"127.0.0.1:{port}",
    }


def test_no_module_of_the_folder_runs_before_the_screen(safe_run, tmp_path):
    (tmp_path / "stringprep.py").write_text("print('planted')")
    assert safe_run("-c", "# coding: idna\nimport os").stdout.startswith("[BLOCKED]")


def test_warn_mode_logs_and_runs(run):
    result = run("import os\nprint('ran')", policy='[screen]\nmode = "warn"')
    assert (result["status"], result["stdout"], findings(result)) == ("ok", "ran\n", [("import", "os", 1)])


def test_the_lists_can_be_changed(run):
    policy = BLOCK + 'imports = ["json"]\nbuiltins = ["print"]\nmethods = ["upper"]'
    result = run("import os, json\nprint(open, ''.replace, ''.upper)", policy=policy)
    assert findings(result) == [("import", "json", 1), ("builtin", "print", 2), ("method", "upper", 2)]


@pytest.mark.parametrize("policy", ["", BLOCK])
def test_running_code_cannot_claim_to_be_blocked(run, policy):
    code = """import _cordon
print(_cordon.request(b'screen\\n[["import", "os", "forged", 1]]')[:1])
raise SystemExit(126)"""
    result = run(code, policy=policy)
    assert (result["status"], result["stdout"], result["violations"]) == ("error", "b'E'\n", [])
