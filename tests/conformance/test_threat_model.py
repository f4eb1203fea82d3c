import re

from conftest import ROOT


def test_each_promise_names_tests_that_exist():
    sources = "".join(path.read_text() for kind in ("py", "cpp") for path in ROOT.glob(f"tests/**/*.{kind}"))
    defined = set(re.findall(r"^ *(?:def |TEST\w*\(\w+, )(\w+)", sources, re.MULTILINE))
    promises = re.findall(
        r"^\| \d+ \|.*\| (.*) \|$", (ROOT / "docs/threat-model.md").read_text(), re.MULTILINE
    )
    assert promises
    assert {name.strip("`") for names in promises for name in names.split(", ")} <= defined
