"""The time to load and compile a policy, beside the time to start the same binary and do nothing."""

import pathlib
import random
import tempfile

from measuring import command, median_seconds

BASELINE = pathlib.Path(__file__).resolve().parents[2] / "policies" / "org-baseline.toml"


def median_ms(words: list[str], runs: int) -> float:
    return 1000 * median_seconds(command(*words), runs, pause=0)


def thousand_rules() -> str:
    numbers = random.Random(0)

    def paths(count: int, ending: str) -> list[str]:
        return [f"/srv/team{n % 40}/{numbers.getrandbits(48):x}{ending}" for n in range(count)]

    read = paths(500, "") + paths(200, "/**/*.csv")
    deny = paths(50, "/keys") + [f"**/*.{numbers.getrandbits(16):x}" for _ in range(50)]
    return f"[files]\nread = {read}\nwrite = {paths(200, '/out')}\ndeny = {deny}\n"


def run(cordon: pathlib.Path) -> list[tuple[str, str]]:
    idle = median_ms([str(cordon), "--version"], 50)
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as large:
        large.write(thousand_rules())
        large.flush()
        figures = []
        cases: list[tuple[str, list[str], int]] = [
            ("no policy", [], 50),
            ("the example baseline", ["--ceiling", str(BASELINE)], 20),
            ("1,000 rules", ["-p", large.name], 3),
        ]
        for label, options, runs in cases:
            taken = median_ms([str(cordon), "policy", "explain", *options, "read", "/dev/null"], runs)
            figure = f"{taken - idle:.1f} ms; the command takes {taken / idle:.1f}x an idle start"
            figures.append((f"Compile {label}", figure))
    return figures
