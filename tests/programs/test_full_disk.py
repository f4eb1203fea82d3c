"""The files that the cell writes for a guest are there even when the guest has filled its private disk."""

import shutil

import pytest

POLICY = "limits.disk = '1MiB'\nexec.allow = ['/usr/bin']"
PRELUDE = """
import errno, itertools, mmap, os, pwd, socket, subprocess
fd = os.open("/tmp/full", os.O_RDWR | os.O_CREAT)
def until_full(step):
    try:
        for n in itertools.count(): step(n)
    except OSError as error:
        assert error.errno == errno.ENOSPC
"""
FILLS = {
    "writes": "until_full(lambda n: os.write(fd, bytes(4096)))",
    "writes into holes": "os.truncate(fd, 1 << 30); until_full(lambda n: os.write(fd, bytes(4096)))",
    "fallocate": "until_full(lambda n: os.posix_fallocate(fd, n * 4096, 4096))",
    "files": "until_full(lambda n: open(f'/tmp/{n}', 'w').close())",
    "sockets": "until_full(lambda n: socket.socket(socket.AF_UNIX).bind(f'/tmp/{n}'))",
    "folders": "until_full(lambda n: os.mkdir(f'/tmp/{n}'))",
}
LOOK = """
assert os.fstat(fd).st_blocks * 512 <= 1 << 20 and len(os.listdir("/tmp")) <= 512
for usage in os.statvfs("/tmp"), os.fstatvfs(fd):
    assert usage.f_blocks * usage.f_frsize == 1 << 20 and 0 in (usage.f_bavail, usage.f_favail)
print(pwd.getpwuid(os.getuid()).pw_name, socket.gethostbyname("localhost"))
print(open("/proc/self/status").read()[:5], open("/proc/meminfo").read()[:9], "null" in os.listdir("/dev"))
print(open(__file__).read() != "", os.path.getsize("/run/cordon/node/tools.js") > 0, flush=True)
subprocess.run(["list_tools"], check=True, stdout=subprocess.DEVNULL)
"""


@pytest.mark.parametrize("fill", FILLS)
def test_the_cells_own_files_need_none_of_the_guests_room(run, fill):
    result = run(PRELUDE + FILLS[fill] + LOOK, policy=POLICY)
    assert result["stdout"] == "cordon 127.0.0.1\nName: MemTotal: True\nTrue True\n", result["stderr"]
    assert result["status"] == "ok"


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_starts_in_a_session_whose_disk_is_full(serve):
    server = serve(policy=POLICY)
    assert server.run(PRELUDE + FILLS["writes"], session="full")["status"] == "ok"
    assert server.run("console.log(7)", session="full", language="javascript")["stdout"] == "7\n"


def test_a_file_with_no_room_left_is_an_error_and_never_stale(run):
    code = """
held = open("/proc/uptime")
if not os.fork():
    os.truncate(fd, 32 << 20)
    mmap.mmap(fd, 0).write(bytes(32 << 20))
os.wait()
for path in "/etc/passwd", "/proc/uptime":
    try: print(open(path).read())
    except OSError as error: print(errno.errorcode[error.errno])
"""
    assert run(PRELUDE + code, policy=POLICY)["stdout"] == "ENOSPC\nENOSPC\n"
