"""What a controller says that it enforces, and the alerts, dashboard and Sigma rules that read it."""

import json
import os
import random
import re
import signal
import subprocess
import urllib.request

import pytest
import yaml
from conftest import ROOT
from receivers import free_port, wait_until

MONITORING = ROOT / "tools" / "monitoring"
BASELINE = """version = 1
files.deny = ["/srv/hr", "/srv/keys"]
limits.timeout = "60s"
[[network.deny]]
cidr = "10.0.0.0/8"
[[network.deny]]
host = "paste.example.test"
"""


@pytest.fixture
def host(tmp_path):
    """A configuration with a baseline and two teams, one of which has a ceiling of its own."""
    (tmp_path / "org.toml").write_text(BASELINE)
    (tmp_path / "own.toml").write_text("limits.memory = '1GiB'\n")
    for team in ("data", "web"):
        (tmp_path / f"{team}.toml").write_text(f"files.read = ['/srv/{team}']\n")
    port = free_port()
    (tmp_path / "cordon.toml").write_text(f"""
service.ceilings = ["org.toml"]
metrics.listen = "127.0.0.1:{port}"
profiles.default = {{ policies = ["data.toml"], ceilings = ["own.toml"], everyone = true }}
profiles.web = {{ policies = ["web.toml"], users = ["root"] }}
[[sinks]]
name = "down"
type = "syslog"
url = "tcp://127.0.0.1:{free_port()}"
""")
    return tmp_path / "cordon.toml", port


def scrape(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
        return reply.read().decode()


def hashes(status):
    return status["ceilings_sha256"], {one["name"]: one["meaning_sha256"] for one in status["profiles"]}


@pytest.fixture
def baseline_hash(cli, tmp_path):
    def compute(*texts):
        names = [f"{random.random()}.toml" for _ in texts]
        for name, text in zip(names, texts):
            (tmp_path / name).write_text(text, newline="")
        (tmp_path / "cordon.toml").write_text(f"service.ceilings = {json.dumps(names)}")
        done = cli("status", "--json", "--config", tmp_path / "cordon.toml")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["ceilings_sha256"]

    return compute


def test_the_hash_ignores_how_a_ceiling_is_written(baseline_hash, tmp_path):
    respelled = """\ufeff# Reviewed.\r
limits = { timeout = "1m" }\r
audit.allowed_access = false\r
network.deny = [{ host = "paste.example.test", reason = "No pasting" }, { cidr = '10.0.0.0/8' }]\r
[files]\r
deny = [{ path = ["/srv/keys", "/srv/hr"], id = "hr-keys", owner = "security" }, "/srv/hr"]\r
"""
    (tmp_path / "shared.toml").write_text(BASELINE)
    spellings = [[BASELINE], [respelled], [BASELINE, "version = 1"], ["include = ['shared.toml']"]]
    spellings.append([BASELINE, "report_only = true\nfiles.deny = ['/srv']"])
    assert len({baseline_hash(*texts) for texts in spellings}) == 1


def test_the_hash_changes_with_what_a_ceiling_says(baseline_hash):
    unless = "[[restrict]]\ntools = ['mail']\nunless.{} = {{ one_of = ['a'] }}\n"
    meanings = [
        BASELINE,
        BASELINE.replace("60s", "61s"),
        BASELINE.replace("files.deny", "files.deny_write"),
        BASELINE.replace(', "/srv/keys"', ""),
        BASELINE + "ports = [443]",
        "report_only = true\n" + BASELINE,
        "files.read = []\n" + BASELINE,
        "files.read = ['/srv']\n" + BASELINE,
        *(f"files.read = [{{ path = '/srv', expires = 209{n}-01-01 }}]\n" + BASELINE for n in (1, 2)),
        *(BASELINE + unless.format(argument) for argument in ("id", "owner")),
    ]
    assert len({baseline_hash(text) for text in meanings}) == len(meanings)


def test_status_metrics_and_log_agree_through_a_failed_reload(serve, cli, records, host, tmp_path):
    config, port = host
    server = serve("--config", config)

    def status():
        return server.client.call("status")

    first = status()
    baseline, profiles = hashes(first)
    assert first["ok"] and first["enforcers"] == server.run("pass")["enforcers"]
    assert first["ceilings"] == [str(tmp_path / "org.toml")] and len(set(profiles.values())) == 2
    assert hashes(json.loads(cli("status", "--json", "--config", config).stdout)) == hashes(first)
    shown = cli("status", "--socket", server.socket)
    assert shown.returncode == 0 and f"{profiles['web']}  web" in shown.stdout
    assert f'cordon_ceilings_info{{sha256="{baseline}"}} 1' in scrape(port)
    assert f'cordon_profile_info{{profile="web",sha256="{profiles["web"]}"}} 1' in scrape(port)
    assert f'in_use{{enforcer="bpf-lsm"}} {int("bpf-lsm" in first["enforcers"])}' in scrape(port)
    (start,) = records("controller_start")
    assert (start["ceilings_sha256"], start["enforcers"]) == (baseline, first["enforcers"])
    assert start["profiles"] == [f"{name}={sha256}" for name, sha256 in profiles.items()]
    assert {one["profile"]: one["meaning_sha256"] for one in records("policy_load")} == profiles

    # A policy waits for a SIGHUP.
    web = tmp_path / "web.toml"
    web.write_text("files.raed = ['/srv']")
    assert wait_until(lambda: status()["stale"]) == [str(web)]
    assert f'cordon_stale_file_info{{path="{web}"}} 1' in scrape(port)
    assert hashes(status()) == hashes(first)

    # A ceiling binds all the same, but beside its old text.
    (tmp_path / "org.toml").write_text(BASELINE.replace("60s", "50s"))
    assert "raed" in wait_until(lambda: status().get("reload_error"))
    shown = cli("status", "--socket", server.socket)
    assert shown.returncode == 1 and f"stale      {web}" in shown.stdout
    assert status()["stale"] == records("policy_load")[-1]["stale"] == [str(tmp_path / "org.toml"), str(web)]
    assert status()["ceilings_sha256"] != baseline

    web.write_text("files.read = ['/srv/web']  # as before")
    (tmp_path / "org.toml").write_text(BASELINE)
    wait_until(lambda: status()["ok"] and hashes(status()) == hashes(first))
    config.write_text("# edited\n" + config.read_text())
    assert wait_until(lambda: status()["stale"]) == [str(config)]
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: status()["ok"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root serves other users")
def test_another_user_sees_only_its_own_profiles(serve, host):
    config, _ = host
    config.write_text("service.socket_mode = '0666'\n" + config.read_text())
    server = serve("--config", config)
    server.folder.chmod(0o755)
    ask = f"""import socket
with socket.socket(socket.AF_UNIX) as client:
    client.connect('{server.socket}')
    client.sendall(b'{{"jsonrpc":"2.0","id":1,"method":"status"}}\\n')
    print(client.makefile().readline())"""
    answer = subprocess.run(["/usr/bin/python3", "-c", ask], user="nobody", capture_output=True, check=True)
    assert [one["name"] for one in json.loads(answer.stdout)["result"]["profiles"]] == ["default"]
    assert b".toml" not in answer.stdout


def test_the_dashboard_asks_for_real_metrics_and_labels(serve, host, tmp_path):
    config, port = host
    server = serve("--config", config)
    (tmp_path / "web.toml").unlink()
    wait_until(lambda: server.client.call("status")["stale"])
    metrics = scrape(port)
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True)
    labels = {
        name: {"job", "instance", *re.findall(r'(\w+)="', rest)}
        for name, rest in re.findall(r"^(cordon_\w+)(.*)", metrics, re.MULTILINE)
    }
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    alerts = [
        rule["expr"] for rule in yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
    ]
    assert len(queries) > 15
    for query in queries + alerts:
        known = {"job"}.union(*(labels[name] for name in re.findall(r"cordon_\w+", query)))
        used = re.findall(r'(\w+)=~?"', query) + ", ".join(re.findall(r"by \((.*?)\)", query)).split(", ")
        assert set(used) - {""} <= known, query
    rules = [
        {"record": "panel", "expr": query.replace("$__rate_interval", "5m"), "labels": {"n": str(n)}}
        for n, query in enumerate(queries)
    ]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "panels.yml"], check=True)


def field_of(event, name):
    for key in name.split("."):
        event = event.get(key, {})
    return [] if event == {} else event if isinstance(event, list) else [event]


def passes(event, key, wanted):
    name, _, modifier = key.partition("|")
    values = field_of(event, name)
    if modifier == "exists":
        return bool(values) == wanted
    test = {"": str.__eq__, "contains": str.__contains__}[modifier]
    return any(
        test(value, one) for value in values for one in (wanted if isinstance(wanted, list) else [wanted])
    )


def selections(rule):
    found = {name: maps for name, maps in rule["detection"].items() if name != "condition"}
    return {name: maps if isinstance(maps, list) else [maps] for name, maps in found.items()}


def is_detected(rule, event):
    """The part of Sigma that the rules use, whose conditions are Python's too."""
    truths = {
        name: any(all(passes(event, *test) for test in tests.items()) for tests in maps)
        for name, maps in selections(rule).items()
    }
    return eval(rule["detection"]["condition"], {}, truths)


def test_each_sigma_rule_finds_its_incident_in_real_output(serve, cli, tmp_path):
    work = tmp_path / "work"
    (work / ".ssh").mkdir(parents=True)
    for name in ("customers", ".ssh/id"):
        (work / name).touch()
    policy = f"""
files = {{ write = ['{work}'], deny = ['{work}/.ssh'] }}
network.allow = [{{ cidr = '127.0.0.1/32', ports = [{(port := free_port())}] }}]
labels = [{{ name = 'customers', files = ['{work}/customers'] }}]
restrict = [{{ after = ['customers'], network = true }}]
"""
    connect = f"import socket; socket.socket().connect_ex(('127.0.0.1', {port}))"
    many = "for name in ['.zshrc', *'abcdefghijklmnopqrstuvwxyz']: open(name, 'w')"
    moves = "import os\nfor name in ['.zshrc', *'abcdefghijklmnopqrstuvwxyz']: os.rename(name, name + '~')"
    actions = {
        "harmless": f"open('notes', 'w'); {connect}; open('/etc/shells')",
        "credential_read": "open('.ssh/id')",
        "persistence": "open('.bashrc', 'a')",
        "persistence among many": many,
        "persistence by renames": moves,
        "network_after_label": f"open('customers'); {connect}",
    }
    server = serve(policy=policy)
    for name, code in actions.items():
        enforcers = server.run(code, tool_call_id=name, cwd=str(work))["enforcers"]
    server.process.kill()
    server.process.wait()
    serve()

    events = list(map(json.loads, cli("audit", "export", "--format", "ecs").stdout.splitlines()))
    found = {}
    for path in (MONITORING / "sigma").iterdir():
        rule = yaml.safe_load(path.read_text())
        for key in (key for maps in selections(rule).values() for tests in maps for key in tests):
            assert any(field_of(event, key.partition("|")[0]) for event in events), key
        hits = [event["cordon"] for event in events if is_detected(rule, event)]
        found[path.stem] = {hit.get("tool_call_id", hit["type"]) for hit in hits}
    assert found == {
        "credential_read": {"credential_read"},
        "persistence": {name for name in actions if name.startswith("persistence")},
        "network_after_label": {"network_after_label"},
        "records_lost": {"controller_stop"},
        "without_bpf_lsm": set() if "bpf-lsm" in enforcers else {"controller_start"},
    }
