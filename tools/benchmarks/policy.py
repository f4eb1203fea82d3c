"""Each `cordon policy` command, on a large team's files and log, and on ten times as much."""

import json
import pathlib
import random
import tempfile

from measuring import command, median_seconds

BASELINE = pathlib.Path(__file__).resolve().parents[2] / "policies" / "org-baseline.toml"
SIZES = (300, 3000)
ACTIONS_PER_RULE = 10


def toml(**tables: dict[str, list[str]]) -> str:
    return "".join(f"{name}.{key} = {rules}\n" for name in tables for key, rules in tables[name].items())


def write_inputs(folder: pathlib.Path, rules: int) -> None:
    """A policy, a revision that changes a tenth of it, a ceiling that cancels some of it, cases and a log."""
    numbers = random.Random(rules)
    tenth = rules // 10

    def names(count: int, form: str) -> list[str]:
        return [form.format(team=n % 40, name=f"{numbers.getrandbits(32):x}") for n in range(count)]

    def network(hosts: list[str]) -> str:
        peers = [f"host = '{host}'\nmethods = ['GET']\npaths = ['/v1/**']" for host in hosts]
        peers += [f"cidr = '10.{n % 40}.{n // 40}.0/24'" for n in range(len(hosts))]
        return "".join(f"[[network.allow]]\n{peer}\nports = [443]\n" for peer in peers)

    read = names(3 * tenth, "/srv/team{team}/{name}") + names(tenth, "/srv/team{team}/{name}/**/*.csv")
    files = {"read": read, "write": names(2 * tenth, "/srv/team{team}/{name}/out")}
    files["deny"] = names(tenth, "/srv/team{team}/{name}/keys")
    hosts, tools = names(tenth, "{name}.team{team}.test"), names(tenth, "team{team}.{name}_*")
    (folder / "old.toml").write_text(toml(files=files, tools={"ask": tools}) + network(hosts))
    revised = files | {"read": read[tenth:] + names(tenth, "/opt/{name}")}
    (folder / "new.toml").write_text(toml(files=revised, tools={"ask": tools[1:]}) + network(hosts[1:]))
    bounds = {"read": [f"/srv/team{team}" for team in range(36)], "deny": names(tenth // 10, "**/*.{name}")}
    spared = tenth * 9 // 10
    (folder / "org.toml").write_text(
        toml(files=bounds, tools={"allow": tools[:spared]}) + network(hosts[:spared])
    )

    inside = [f"{numbers.choice(read[: 3 * tenth])}/{n}.csv" for n in range(rules)]
    outside = names(rules, "/opt/team{team}/{name}.json")
    (folder / "old.test.toml").write_text(toml(allow={"read": inside}, deny={"read": outside}))
    with (folder / "audit.jsonl").open("w") as log:
        for n in range(rules * ACTIONS_PER_RULE):
            access = {"kind": "file", "operation": "read", "enforcer": "vmm", "count": 1}
            records: list[dict[str, object]] = [
                {"type": "action_start", "language": "python", "output": f"/srv/jobs/{n // 10}"},
                {"type": "access", **access, "target": numbers.choice(inside), "rule": "granted"},
                {"type": "violation", **access, "target": numbers.choice(outside), "rule": "default-deny"},
                {"type": "action_end", "status": "ok"},
            ]
            for fields in records:
                stamp = {"v": 1, "seq": 1, "time": "2025-01-01T00:00:00.000000Z", "action_id": f"{n:026}"}
                print(json.dumps({**stamp, **fields, "prev": "0" * 64}, separators=(",", ":")), file=log)


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    def ms(*words: object, runs: int = 3) -> float:
        return 1000 * median_seconds(command(cordon, *words), runs, pause=0)

    idle = ms("--version", runs=50)
    explain = ("explain", "read", "/dev/null")
    rows = [
        (f"Compile {label}", f"{ms('policy', *explain, *options, runs=30) - idle:.1f} ms")
        for label, options in (("no policy", ()), ("the example baseline", ("--ceiling", BASELINE)))
    ]
    figures: dict[str, list[str]] = {}
    for rules in SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = pathlib.Path(name)
            write_inputs(folder, rules)
            old, new = folder / "old.toml", folder / "new.toml"
            ceiling, log = ("--ceiling", folder / "org.toml"), ("--audit-log", folder / "audit.jsonl")
            for words in (
                (*explain, "-p", old, *ceiling),
                ("check", old, *ceiling, "--json"),
                ("show", old, *ceiling),
                ("diff", old, new, *ceiling),
                ("test", old),
                ("learn", "-p", old, *log),
                ("replay", "-p", new, *log),
            ):
                figures.setdefault(str(words[0]), []).append(f"{ms('policy', *words):.0f} ms")
    sizes = "; ".join(f"{rules:,}" for rules in SIZES)
    load = {"test": ", two cases a rule"} | dict.fromkeys(("learn", "replay"), ", ten actions a rule")
    return rows + [
        (f"`policy {name}` with {sizes} rules{load.get(name, '')}", "; ".join(times))
        for name, times in figures.items()
    ]
