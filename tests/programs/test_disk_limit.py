"""The disk limit on a host folder counts what is really there: no more, and no less."""

import os
import re
import textwrap
from pathlib import Path

import pytest
import tomllib

LIMIT = 16 << 20
PRELUDE = """
import errno, mmap, os, random, shutil, tempfile, threading
MIB = bytes(1 << 20)
open("/proc/self/stat").close()  # from 3.12 a fork reads this, and it takes a block
def save(name, data=MIB):
    with open(name, "wb") as file: file.write(data)
def in_threads(work):
    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
def room():
    with open("room", "wb", 0) as file:
        try:
            while True: file.write(MIB)
        except OSError as error:
            assert error.errno == errno.ENOSPC
            size = file.tell()
    os.remove("room")
    return size
"""
# Each writes several times the limit, and leaves nothing behind.
CHURN = {
    "closed files": """
        for _ in range(40): save("a"); save("b"); os.replace("b", "a"); os.remove("a")""",
    "temporary files": """
        for _ in range(40):
            with tempfile.TemporaryFile(dir=".") as file: file.write(MIB)""",
    "files deleted before they are written": """
        for _ in range(40):
            with open("a", "wb") as file: os.remove("a"); file.write(MIB)""",
    "replacing an open file": """
        save("a")
        for _ in range(40):
            with open("a", "rb"): save("b"); os.replace("b", "a")
        os.remove("a")""",
    "deletion by a process that then ends": """
        for _ in range(5):
            save("a", MIB * 8)
            with open("a", "rb"): os.waitpid(os.fork() or os.remove("a") or os._exit(0), 0)""",
    "threads rewriting one file": """
        save("a")
        in_threads(lambda _: [save("a") for _ in range(40)])
        os.remove("a")""",
    "threads copying": """
        save("a")
        in_threads(lambda n: [shutil.copyfile("a", f"copy{n}") for _ in range(20)])
        for name in os.listdir(): os.remove(name)""",
    "a mapped file with holes": """
        for _ in range(5):
            with open("a", "w+b") as file:
                file.truncate(8 << 20)
                with mmap.mmap(file.fileno(), 0) as view: view.write(MIB)
                file.write(MIB * 4)
        os.remove("a")""",
    "calls at random": """
        chance, files = random.Random(14), []
        for _ in range(600):
            name, size = chance.choice("abc"), chance.randrange(1 << 19)
            files.append(open(name, chance.choice(["wb", "ab"]), 0))
            file = chance.choice(files)
            chance.choice([
                lambda: os.pwrite(file.fileno(), MIB[:size // 8], size), lambda: file.truncate(size),
                lambda: os.remove(name), lambda: os.replace(name, chance.choice("abc")),
            ])()
            if len(files) > 5: files.pop(chance.randrange(6)).close()
        for file in files: file.close()
        for name in os.listdir(): os.remove(name)""",
}


@pytest.fixture
def limited(serve, tmp_path):
    """limited(code): what it prints, run in tmp_path under the limit."""
    server = serve(policy=f"files.write = ['{tmp_path}']\nlimits.disk = '16MiB'")

    def run(*code):
        result = server.run(PRELUDE + "\n".join(map(textwrap.dedent, code)), output=str(tmp_path))
        assert (result["stderr"], result["violations"]) == ("", [])
        return result["stdout"]

    return run


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.rig] * (name == "temporary files")) for name in CHURN]
)
def test_space_that_is_freed_can_be_used_again(limited, name):
    assert limited("before = room()", CHURN[name], "print(before - room())") == "0\n"


def test_a_deleted_file_counts_until_it_is_closed_and_unmapped(limited):
    code = """
        save("a", MIB * 10)
        with open("a", "rb") as file:
            view = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
            os.remove("a")
            print(room() >> 20)
        print(room() >> 20)
        view.close()
        print(room() >> 20)"""
    assert limited(code).split() == ["5", "5", "15"]


FILLINGS = {
    "writes": "for _ in range(64): file.write(MIB)",
    "a byte for each page": "for page in range(1 << 14): os.pwrite(file.fileno(), b'x', page << 12)",
    "a mapping": "mmap.mmap(file.fileno(), 0).write(MIB * 64)",
    "an allocation": "os.posix_fallocate(file.fileno(), 0, 64 << 20)",
    "deleting it": "save('b', MIB * 10); file.close(); os.remove('a'); save('c', MIB * 10)",
}


@pytest.mark.parametrize("filling", FILLINGS)
def test_the_holes_of_an_existing_file_are_not_free(limited, tmp_path, filling):
    with (tmp_path / "a").open("wb") as file:
        file.truncate(300 << 20)
    code = (
        f"file = open('a', 'r+b', 0)\ntry:\n    {FILLINGS[filling]}\nexcept OSError as e: print(e.strerror)"
    )
    assert limited(code) == "No space left on device\n"
    assert sum(path.stat().st_blocks * 512 for path in tmp_path.iterdir()) < LIMIT + (1 << 20)


def test_extended_attributes_count(limited, tmp_path):
    try:
        os.setxattr(tmp_path, "user.a", b"")
    except OSError:
        pytest.skip("the file system has no extended attributes")
    code = """
        before = room()
        for n in range(100): save(str(n), b"")
        with_names = room()
        for n in range(200): os.setxattr(str(n // 2), "user.a", bytes(3000))
        print(with_names - room())
        for n in range(50): os.removexattr(str(n), "user.a")
        for n in range(100): os.remove(str(n))
        print(before - room())"""
    assert limited(code).split() == [str(100 * 4096), "0"]


def test_the_kubernetes_example_fits_its_pod():
    base = Path(__file__).parents[2] / "tools/packaging/kubernetes/base"
    each = {"disk": "1024MiB", **tomllib.loads((base / "ceiling.toml").read_text())["limits"]}
    actions = tomllib.loads((base / "cordon.toml").read_text())["limits"]["actions"]
    pod = int(re.search(r"limits:\s+memory: (\d+)Gi", (base / "daemonset.yaml").read_text())[1]) << 10
    # Private files live in memory too, and the controller needs some.
    assert actions * sum(int(each[key].removesuffix("MiB")) for key in ("memory", "disk")) <= pod - 1024
