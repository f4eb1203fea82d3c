"""Notebook mode: `results`, figures, IPython's lines, and output files that are too large to return."""

import base64
import io
import random

import PIL.Image
import pytest
from mcp_peers import LineProcess

PLOT = "import matplotlib.pyplot as plt\n"
RICH = """
class Rich:
    def __repr__(self): return 'rich'
    def _repr_html_(self): return '<b>rich</b>'
    def _repr_png_(self): return b'\\x89PNG', {'width': 1}
    def _repr_json_(self): return {'a': [1]}
    def _repr_latex_(self): return None
    def _repr_svg_(self): raise ValueError('no picture')
    def _repr_mimebundle_(self, include, exclude): return {'text/html': '<i>first</i>', 'text/csv': 'a,b'}
"""


@pytest.fixture
def cell(serve):
    server = serve()
    return lambda code, **params: server.run(code, notebook=True, **params)


def plain(result):
    assert result["status"] == "ok", result["stderr"]
    return [bundle["text/plain"] for bundle in result["results"]]


def colours(png):
    """Which of pure red and pure blue an image holds."""
    found = {
        colour
        for _, colour in PIL.Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB").getcolors(1 << 24)
    }
    return [name for name, colour in [("red", (255, 0, 0)), ("blue", (0, 0, 255))] if colour in found]


def test_results_hold_what_is_displayed_and_then_the_final_value(cell):
    for code, expected in [
        ("2 + 2", ["4"]),
        ("display(1, 'a'); display([2])\n3", ["1", "'a'", "[2]", "3"]),
        ("'only a string'", ["'only a string'"]),
        ("1\n2", ["2"]),
        ("x = 1", []),
        ("print(1)", []),
        ("", []),
        ("'é' + 'é' ;  # silenced", []),
        ("x = 1; x  # not silenced;", ["1"]),
        ("if True:\n    5", []),
        ("import asyncio\nawait asyncio.sleep(0, 7)", ["7"]),
        ("class A:\n    def __repr__(self): return '\\udc80\\0'\nA()", ["?\0"]),
    ]:
        assert plain(cell(code)) == expected, code
    failed = cell("display(1)\n1 / 0")
    assert failed["results"] == [{"text/plain": "1"}] and "line 2, in <module>\n    1 / 0" in failed["stderr"]


def test_a_script_has_no_results(run, cli):
    assert "results" not in run("2 + 2") and "NameError" in run("display(1)")["stderr"]
    assert run("2 + 2", "--notebook")["results"] == [{"text/plain": "4"}]
    assert cli("run", "--notebook", "-c", "print('a'); 2 + 2").stdout == "a\n4\n"


def test_rich_forms_follow_jupyters_conventions(cell):
    result = cell(RICH + "from unittest import mock\ndisplay(Rich, mock.MagicMock())\nRich()")
    of_class, of_mock, of_value = result["results"]
    assert list(of_class) == list(of_mock) == ["text/plain"]
    assert of_value == {
        "text/plain": "rich",
        "text/html": "<i>first</i>",
        "text/csv": "a,b",
        "image/png": "iVBORw==",
        "application/json": {"a": [1]},
    }
    assert result["stderr"] == "Rich._repr_svg_ failed: ValueError: no picture\n"


def test_results_are_bounded_and_checked(serve):
    server = serve(policy='limits.output = "200KiB"')
    result = server.run("while True: display('a' * 90_000)", notebook=True)
    assert len(result["results"]) == 2 and "may take 204800 bytes in all" in result["stderr"]
    for forged in ["{", "[]", '{"text/plain": 1}', '{"text/plain": ""}], "status": ["x"']:
        code = f"import _cordon; print(_cordon.request(b'display\\n' + {forged.encode()})[:1])"
        result = server.run(code, notebook=True)
        assert (result["stdout"], result["results"]) == ("b'E'\n", [])


def test_wide_frames_keep_their_columns(cell):
    result = cell("import pandas\nf = pandas.DataFrame({f'column{n}': [n] for n in range(40)})\nprint(f)\nf")
    for text in (result["stdout"], *result["results"][0].values()):
        assert all(f"column{n}" in text for n in range(40))
    assert "<table" in result["results"][0]["text/html"] and len(result["stdout"].splitlines()) == 2


def test_each_figure_is_returned_once(serve):
    server = serve(policy='python.preload = ["matplotlib.pyplot"]')
    red, blue = "plt.bar(0, 1, color='red')\n", "plt.bar(1, 1, color='blue')\n"
    for code, shown, saved in [
        (red + "plt.show(); plt.close()", [["red"]], []),
        (red + "plt.show()\n" + blue + "plt.show()", [["red"], ["blue"]], []),
        (red + "plt.figure()\n" + blue + "plt.figure();", [["red"], ["blue"]], []),
        (red + "plt.gcf()", [["red"]], []),
        (red + "1 / 0", [["red"]], []),
        (red + "plt.savefig('a.png')", [], [["red"]]),
        (red + "plt.savefig('/tmp/a.png')", [["red"]], []),
        (red + "plt.savefig('a.png')\n" + blue + "pass", [["red", "blue"]], [["red"]]),
        (red + "plt.show(); plt.savefig('a.png')", [["red"]], [["red"]]),
    ]:
        result = server.run(PLOT + code, notebook=True)
        assert [colours(bundle["image/png"]) for bundle in result["results"]] == shown, code
        assert [colours(file["content"]) for file in result["files"]] == saved, code
        # A script gets the same images as files, and one that it has saved is not added again.
        as_files = [colours(file["content"]) for file in server.run(PLOT + code)["files"]]
        assert as_files == saved + shown, code
    assert [file["path"] for file in server.run(PLOT + red + "plt.savefig('a'); plt.show()")["files"]] == [
        "/output/a.png"
    ]


def test_mcp_shows_values_and_each_image_once(cordon):
    with LineProcess(cordon, "mcp") as server:

        def execute(code):
            params = {"name": "execute_code", "arguments": {"code": code}}
            return server.ask({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params})["result"]

        server.ask(
            {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}
        )
        result = execute("print('a')\n2 + 2")
        assert (result["content"][0]["text"], result["structuredContent"]["displayed"]) == ("a\n4\n", "4\n")
        code = (
            "import matplotlib; matplotlib.use('Agg')\n"
            + PLOT
            + "plt.plot([1]); plt.savefig('a'); plt.show()"
        )
        assert [block["type"] for block in execute(code)["content"]] == ["text", "image"]
        result = execute("open('big.bin', 'wb').write(bytes(5 << 20));")
        assert result["isError"] and "They are lost" in result["content"][0]["text"]


def test_shell_lines_run_if_the_policy_allows(serve, cell):
    server = serve(policy='exec.allow = ["/usr/bin/*"]')
    code = "name = 'x y'\nfor n in [1]:\n    !echo {name.upper()} $n '$n' | awk '{print $0}'\n"
    code += "lines = !seq 2\nlines"
    result = server.run(code, notebook=True)
    assert (result["stdout"], plain(result)) == ("X Y 1 $n\n", ["['1', '2']"])
    result = server.run("\n%%bash\necho one\nexit 3", notebook=True)
    assert (result["stdout"], result["exit_code"]) == ("one\n", 3)

    refused = cell("x = 1\n!ls")
    assert "[exec] allow" in refused["stderr"] and "line 2, in <module>\n    !ls" in refused["stderr"]
    assert [(one["kind"], one["line"]) for one in refused["violations"]] == [("exec", 2)]
    assert cell("!ls", screen=True)["violations"][0]["target"] == "subprocess"


def test_magics_work_or_say_what_to_write(cell):
    assert plain(cell("%matplotlib inline\n%cd /tmp\n%pwd")) == ["'/tmp'"]
    assert "use timeit.timeit" in cell("%timeit 1 + 1")["stderr"]
    assert "%%time is not supported here; use time.perf_counter" in cell("%%time\nx = 1")["stderr"]


def test_pip_installs_into_the_private_home(cell):
    code = """
import zipfile
with zipfile.ZipFile('/tmp/tiny-1-py3-none-any.whl', 'w') as wheel:
    wheel.writestr('tiny.py', 'value = 42')
    wheel.writestr('tiny-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n')
    wheel.writestr('tiny-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n')
    wheel.writestr('tiny-1.dist-info/RECORD', '')
%pip install --no-index -q /tmp/tiny-1-py3-none-any.whl
import tiny
tiny.value
"""
    assert plain(cell(code, timeout=300)) == ["42"]


def test_valid_python_is_never_taken_for_a_magic(cell):
    pieces = [
        'v += """\n!a\n%b \\""" \'\n"""',
        "v += '''\n%%c # ''' + '\"'",
        "n = (7\n%n_or_3)",
        "n = 8 \\\n%n_or_3",
        "v += str([1\n!= 2])  # it's (",
        "v += '\\\n!d'",
        "v += r'\\'' + '[#'",
    ]
    chosen = random.Random(1)
    for _ in range(30):
        lines = ["v, n, n_or_3 = '', 0, 3", *chosen.choices(pieces, k=5)]
        variables = {}
        exec("\n".join(lines), variables)
        lines.insert(chosen.randrange(len(lines)), "%matplotlib inline")
        assert plain(cell("\n".join([*lines, "v, n"]))) == [repr((variables["v"], variables["n"]))]


def test_a_file_that_cannot_be_returned_fails_the_action(run, records, tmp_path):
    code, policy = "open('big.bin', 'wb').write(bytes(5000))", 'limits.output = "4KiB"'
    result = run(code, policy=policy)
    assert result["status"] == records("action_end")[0]["status"] == "error"
    assert "/output/big.bin" in result["reason"] and "output folder or a session" in result["reason"]
    assert run(code, "--output", tmp_path, policy=policy)["status"] == "ok"
