"""The policy commands for one team, and for a pull request."""

import json
import pathlib
from xml.etree import ElementTree

import jsonschema
import pytest
import tomllib
from conftest import ROOT

SCHEMA = json.loads((ROOT / "policies/policy.schema.json").read_text())


@pytest.fixture
def config(tmp_path):
    for name, text in {
        "org": "files.deny = [{path = '/srv/*/keys', id = 'keys'}]",
        "red": "files.read = ['/srv/red']",
        "blue": "files.read = ['/srv/blue']",
        "cordon": "service = {ceilings = ['org.toml'], audit_log = 'log/audit.jsonl'}\n"
        + "".join(f"profiles.{t} = {{policies = ['{t}.toml'], everyone = true}}\n" for t in ("red", "blue")),
    }.items():
        (tmp_path / f"{name}.toml").write_text(text)
    return tmp_path / "cordon.toml"


def test_explain_and_show_answer_for_a_profile(cli, report, config, policy_file):
    config.write_text(config.read_text().replace("log/audit", "/var/log/team/audit"))
    red = ["--config", config, "--profile", "red"]
    paths = ["/srv/red/a", "/srv/blue/a", "/srv/red/keys", "/var/log/team/audit.jsonl"]
    rules = [report("explain", *red, "read", path)["rule"] for path in paths]
    assert rules == ["red.toml:1", "default-deny", "keys", "protected"]
    assert [row["origin"] for row in report("show", *red)["rules"]] == ["keys", "red.toml:1"]
    candidate = policy_file("files.read = ['/srv/green']")
    assert [row["value"] for row in report("show", *red, "-p", candidate)["rules"]] == [
        "/srv/*/keys",
        "/srv/green",
    ]
    assert "one of blue, red" in cli("policy", "show", "--config", config, "--profile", "green").stderr


def test_replay_and_learn_take_one_profile_and_a_time(serve, report, config, policy_file):
    server = serve("--config", config)
    for team, name in [("red", "old"), ("red", "new"), ("blue", "other")]:
        server.run(f"open('/mnt/{name}/a')", profile=team)
    records = map(json.loads, (config.parent / "log/audit.jsonl").read_text().splitlines())
    since = next(one["time"] for one in records if one.get("target") == "/mnt/new/a")
    red = ["--config", config, "--profile", "red"]

    def learned(*options):
        return tomllib.loads(report("learn", *red, *options)["policy"])["files"]["read"]

    assert (learned(), learned("--since", since)) == (["/mnt/new/a", "/mnt/old/a"], ["/mnt/new/a"])
    assert report("replay", *red)["changes"] == []
    changes = report("replay", *red, "--since", since, "-p", policy_file("files.read = ['/mnt']"))["changes"]
    assert [one["target"] for one in changes] == ["/mnt/new/a"]


@pytest.fixture
def checkout(tmp_path):
    """One team's cases pass, and another's fail, in a folder whose name needs escaping."""
    for name, text in {
        "red/policy.toml": "files.read = ['/srv/red', '/proc/${user}']",
        "red/policy.test.toml": "allow.read = ['/srv/red/a']",
        "b <&> é/policy.toml": "version = 1",
        "b <&> é/policy.test.toml": "deny.read = ['/srv/a']\nallow.read = ['/srv/\"<{0}>']",
        ".git/broken.test.toml": "[",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def sarif_results(done):
    report = json.loads(done.stdout)
    [run] = report["runs"]
    assert report["version"] == "2.1.0"
    assert {one["ruleId"] for one in run["results"]} <= {
        rule["id"] for rule in run["tool"]["driver"]["rules"]
    }
    places = [one["locations"][0]["physicalLocation"] for one in run["results"]]
    return [
        (one["ruleId"], one["level"], place["artifactLocation"]["uri"], place["region"]["startLine"])
        for one, place in zip(run["results"], places, strict=True)
    ]


def test_a_folders_cases_are_reported_as_sarif_and_junit(cli, checkout):
    assert cli("policy", "test", checkout).stdout.endswith("2 passed, 1 failed\n")
    done = cli("policy", "test", checkout, "--format", "sarif", cwd=checkout)
    assert done.returncode == 1
    assert sarif_results(done) == [("failed-case", "error", "b%20%3C%26%3E%20%C3%A9/policy.test.toml", 2)]
    suites = ElementTree.fromstring(cli("policy", "test", ".", "--format", "junit", cwd=checkout).stdout)
    assert (suites.get("tests"), suites.get("failures"), suites.get("errors")) == ("3", "1", "0")
    [failed] = suites.findall("testsuite/testcase[failure]")
    assert (failed.get("name"), failed.get("file")) == ('allow read /srv/"<{0}>', "b <&> é/policy.test.toml")


def test_a_broken_file_hides_no_other_result(cli, checkout):
    (checkout / "b <&> é/policy.toml").write_text("[fils]")
    done = cli("policy", "test", checkout, "--format", "junit")
    suites = ElementTree.fromstring(done.stdout)
    assert (done.returncode, suites.get("tests"), suites.get("errors")) == (125, "2", "1")
    (checkout / "empty").mkdir()
    assert "there is no *.test.toml" in cli("policy", "test", checkout / "empty").stderr


def test_check_and_diff_point_at_the_line(cli, checkout):
    def results(*arguments):
        done = cli("policy", *arguments, "--format", "sarif", cwd=checkout)
        return done.returncode, sarif_results(done)

    assert results("check", "red") == (0, [("warning", "warning", "red/policy.toml", 1)])
    assert results("check", "red", "--strict") == (1, [("warning", "error", "red/policy.toml", 1)])
    assert results("check", "absent.toml") == (1, [("invalid", "error", "absent.toml", 1)])
    (checkout / "new.toml").write_text("version = 1\n\nfiles.read = ['/srv/a']")
    assert results("diff", "/dev/null", "new.toml", "--fail-on-widen") == (
        1,
        [("wider", "error", "new.toml", 3)],
    )


def tables_of(schema, path=()):
    """Each table that the schema describes, as its path (where 0 is a list's entry) and its keys."""
    if "$ref" in schema:
        schema = SCHEMA["definitions"][schema["$ref"].rpartition("/")[2]]
    if "properties" in schema:
        yield path, set(schema["properties"])
    inner = [(one, path) for one in schema.get("oneOf", [])]
    inner += [(one, (*path, key)) for key, one in schema.get("properties", {}).items()]
    inner += [(schema.get("items"), (*path, 0)), (schema.get("additionalProperties"), (*path, "any"))]
    for one, its_path in inner:
        if isinstance(one, dict):
            yield from tables_of(one, its_path)


def test_the_schema_has_the_parsers_keys_in_every_table(report, tmp_path):
    """The parser lists a table's keys when it meets one that is like none of them."""
    tables = dict(tables_of(SCHEMA))
    assert len(tables) > 25
    for number, path in enumerate(tables):
        text = "zzzzzzzzzzzzzzzzzzzzzzzz = 1"
        if path:
            text = f"{{{text}}}"
            for step in reversed(path[1:]):
                text = f"[{text}]" if step == 0 else f"{{{step} = {text}}}"
            text = f"{path[0]} = {text}"
        (tmp_path / f"{number}.toml").write_text(text)
    parsed = {
        list(tables)[int(pathlib.Path(one["file"]).stem)]: set(
            one["suggestion"].removeprefix("use one of ").split(", ")
        )
        for one in report("check", tmp_path)["errors"]
        if one["suggestion"].startswith("use one of ")
    }
    assert parsed == tables


def test_the_schema_and_the_parser_agree_on_values(report, tmp_path):
    good = ["'~'", "'~/a/${user}'", "{path = ['/a', '~/b'], id = 'a.b', reason = 'r', owner = 'o'}"]
    good += [
        f"{{path = '/a', expires = {when}}}"
        for when in ("2999-01-01", "'2999-01-01'", "2999-01-01T01:02:03+01:00")
    ]
    bad = ["'~ann'", "'${user}/a'", "{id = 'a'}", "{name = '/a'}", "{path = 1}", "{path = '/a', id = 'a b'}"]
    bad += [
        f"{{path = '/a', expires = {when}}}"
        for when in ("2999", "'01/02/2999'", "2999-01-01T01:02:03", "01:02:03")
    ]
    validator = jsonschema.Draft7Validator(SCHEMA)
    for number, entry in enumerate(good + bad):
        text = f"files.read = [{entry}]"
        (tmp_path / f"{number}.toml").write_text(text)
        # Editors give a date to the schema as text.
        assert validator.is_valid(json.loads(json.dumps(tomllib.loads(text), default=str))) == (
            entry in good
        ), entry
    refused = {int(pathlib.Path(one["file"]).stem) for one in report("check", tmp_path)["errors"]}
    assert refused == set(range(len(good), len(good + bad)))
