"""Users and host names in a guest: its own files in /etc, and the name server that each resolver asks."""

import json
import pathlib
import subprocess

import pytest

OWN_FILES = ["/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf", "/etc/resolv.conf"]
# For guests. ask() gives a reply's code, and the data of its record.
DNS = """
import socket, struct
SERVER = (open("/etc/resolv.conf").read().split("nameserver ")[1].split()[0], 53)
A, PTR, TXT, AAAA, SRV = 1, 12, 16, 28, 33
def query(name, kind=A):
    labels = name.encode().split(b".") if isinstance(name, str) else name
    encoded = b"".join(bytes([len(label)]) + label for label in labels)
    return b"id\\1\\0\\0\\1" + bytes(6) + encoded + struct.pack(">xHH", kind, 1)
def udp(family=socket.AF_INET):
    return socket.socket(family, socket.SOCK_DGRAM)
def ask(name, kind=A, over=None):
    over, sent = over or udp(), query(name, kind)
    over.sendto(sent, SERVER)
    reply = over.recv(512)
    assert reply[:2] == b"id" and reply[12:len(sent)] == sent[12:]
    return [reply[3] & 15, list(reply[len(sent) + 12:])]
"""
MUSL = r"""
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char** arguments) {
  struct addrinfo *found, wanted = {.ai_socktype = SOCK_STREAM};
  char name[256], greeting[16] = "";
  if (getaddrinfo(arguments[1], arguments[2], &wanted, &found)) return 2;
  if (getnameinfo(found->ai_addr, found->ai_addrlen, name, sizeof name, 0, 0, NI_NAMEREQD)) return 3;
  const int peer = socket(found->ai_family, SOCK_STREAM, 0);
  if (connect(peer, found->ai_addr, found->ai_addrlen) || read(peer, greeting, 15) < 0) return 1;
  printf("%s %s %s", getpwuid(getuid())->pw_name, name, greeting);
  return getpwnam("stranger") != 0;
}
"""
GO = """
package main

import ("bufio"; "fmt"; "net"; "os"; "os/user"; "strings")

func main() {
    peer, failure := net.Dial("tcp", os.Args[1] + ":" + os.Args[2])
    if failure != nil { os.Exit(1) }
    greeting, _ := bufio.NewReader(peer).ReadString('\\n')
    names, _ := net.LookupAddr(peer.RemoteAddr().(*net.TCPAddr).IP.String())
    me, _ := user.LookupId(fmt.Sprint(os.Getuid()))
    fmt.Print(me.Username, " ", strings.TrimSuffix(names[0], "."), " ", greeting)
}
"""
C_ARES = """
const dns = require("dns").promises, [host, port] = process.argv.slice(2);
dns.resolve(host).then(async ([address]) => {
  const [name] = await dns.reverse(address);
  require("net").connect(+port, address).on("error", () => process.exit(1)).once("data", greeting => {
    process.stdout.write(`${require("os").userInfo().username} ${name} ${greeting}`, () => process.exit(0));
  });
});
"""


def summary(violations):
    return [(violation["operation"], violation["target"]) for violation in violations]


def build_musl(folder):
    (folder / "main.c").write_text(MUSL)
    subprocess.run(["musl-gcc", "-static", "main.c", "-o", "main"], cwd=folder, check=True)
    return [f"{folder}/main"]


def build_go(folder):
    (folder / "main.go").write_text(GO)
    subprocess.run(["env", "CGO_ENABLED=0", "go", "build", "main.go"], cwd=folder, check=True)
    return [f"{folder}/main"]


def build_c_ares(folder):
    (folder / "main.js").write_text(C_ARES)
    return ["/usr/bin/node", f"{folder}/main.js"]


@pytest.mark.parametrize(
    "build", [build_musl, build_c_ares, pytest.param(build_go, marks=pytest.mark.toolchains)]
)
def test_a_program_with_its_own_resolver_is_bound_by_host_rules(world, tmp_path_factory, build):
    folder = tmp_path_factory.mktemp("program")
    program, port = build(folder), world.database.port
    grant = f"[files]\nread = ['{folder}']\n"
    world.start(grant + world.rule("open.test") + world.rule("localhost"), cidr=True)
    for host in "open.test", "localhost":
        result = world.server.client.call("exec", argv=[*program, host, str(port)])
        assert (result["stdout"], result["violations"]) == (f"cordon {host} ready\n", []), result
        assert (result["exit_code"], result.get("unsupported", [])) == (0, [])
    refused = world.server.client.call("exec", argv=[*program, "other.test", str(port)])
    assert (refused["exit_code"], summary(refused["violations"])) == (1, [("connect", f"other.test:{port}")])


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_the_name_files_are_the_actions_own_and_cannot_be_changed(run):
    result = run(f"""
import json, os, pwd, socket
print(json.dumps([open(path).read() for path in {OWN_FILES}]))
assert pwd.getpwuid(os.getuid()).pw_name == "cordon" and socket.gethostbyname("localhost") == "127.0.0.1"
for change in lambda: open("/etc/hosts", "a"), lambda: os.unlink("/etc/resolv.conf"):
    try:
        change()
        print("changed")
    except OSError:
        pass
""")
    passwd, group, hosts, _, resolver = json.loads(result["stdout"])
    for lines in passwd, group:
        assert [line.split(":")[0] for line in lines.splitlines()] == ["cordon", "root", "nobody"]
    assert "\n127.0.0.1 localhost cordon\n" in hosts
    assert "\nnameserver 240.255.0.53\n" in resolver
    assert result["status"] == "ok"
    assert not [each for each in result["violations"] if each["operation"] in ("read", "stat", "resolve")]


LOOK = """
import os, pwd, socket
print(pwd.getpwuid(os.getuid()).pw_name, socket.gethostbyname("a.test"))
print(open("/etc/passwd").read(), end="")
"""
HOST_RULE = "[[network.allow]]\nhost = 'a.test'\nports = [443]\n"


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_a_grant_adds_the_hosts_users_and_leaves_look_ups_alone(run):
    result = run(LOOK, policy=f"[files]\nread = ['/etc']\n{HOST_RULE}")
    found, *lines = result["stdout"].splitlines()
    assert (found, result["violations"]) == ("cordon 240.0.0.2", [])
    assert lines[3:] == pathlib.Path("/etc/passwd").read_text().splitlines()


@pytest.mark.parametrize(
    "rules",
    [
        "[files]\nread = ['/etc']\ndeny = ['/etc/passwd', '/etc/resolv.conf']\n",
        "[files]\nread = ['/etc']\n[[labels]]\nname = 'private'\nfiles = ['/etc/passwd']\n",
    ],
)
def test_a_look_up_shows_no_denied_or_labelled_line(run, rules):
    result = run(LOOK, policy=rules + HOST_RULE)
    found, *lines = result["stdout"].splitlines()
    assert (found, len(lines), result["violations"]) == ("cordon 240.0.0.2", 3, [])
    assert not result.get("labels")


def test_explain_speaks_of_the_hosts_file(cli):
    said = cli("policy", "explain", "read", "/etc/passwd").stdout
    assert said.startswith("deny") and "one of its own" in said


def test_each_kind_of_question_is_answered_and_judged(world):
    out, violations = world.start().run(
        DNS
        + """
out = [ask("OPEN.test"), ask("open.test", AAAA), ask("_grpclb._tcp.open.test", SRV)]
out += [ask("2.0.0.240.in-addr.arpa", PTR), ask("1.2.0.192.in-addr.arpa", PTR), ask("1.ip6.arpa", PTR)]
out += [ask([b"open.test"]), ask("data.other.test", TXT)]
"""
    )
    name, empty, missing = [0, list(b"\4open\4test\0")], [0, []], [3, []]
    assert out == [[0, [240, 0, 0, 2]], empty, empty, name, missing, missing, missing, empty]
    assert summary(violations) == [("resolve", "open\\046test"), ("resolve", "data.other.test")]


def test_malformed_queries_get_an_error_or_silence(world):
    out, _ = world.start().run(
        DNS
        + """
import itertools, random
random.seed(1)
over, good = udp(), query("open.test")
over.connect(SERVER)
def codes(message):
    over.send(message)
    over.send(b"ok" + good[2:])
    replies = itertools.takewhile(lambda reply: reply[:2] != b"ok", iter(lambda: over.recv(4096), None))
    return [reply[3] & 15 for reply in replies]
header = good[:12]
out = [codes(message) for message in (
    b"", good[:11], good[:2] + b"\\x80" + good[3:], good[:-1], header + b"\\xc0\\x0c\\0\\1\\0\\1",
    query([b"a" * 64]), query([b"a" * 63] * 4), good[:5] + b"\\2" + good[6:], good[:2] + b"\\x28" + good[3:],
    good + bytes(9000))]
for _ in range(300):
    changed = bytearray(good)
    for _ in range(random.randint(1, 4)):
        changed[random.randrange(2, len(changed))] = random.randrange(256)
    assert len(codes(changed[:random.randint(12, 40)])) <= 1
"""
    )
    assert out == [[], [], [], [1], [1], [1], [1], [1], [4], [0]]


@pytest.mark.rig
@pytest.mark.slow_in_rig
def test_a_socket_to_the_name_server_behaves_as_udp(run):
    result = run(
        DNS
        + """
import os, select
sent, over, server = query("a.test"), udp(), udp()
waiting = select.epoll()
waiting.register(over, select.EPOLLIN)
over.connect(SERVER)
os.write(over.fileno(), sent)
os.writev(os.dup(over.fileno()), [sent[:5], sent[5:]])
assert waiting.poll() and over.getpeername() == over.recvfrom(512)[1] == over.recvmsg(512)[3] == SERVER

server.bind(("127.0.0.1", 0))
over.sendto(b"elsewhere", server.getsockname())
assert server.recv(99) == b"elsewhere" and ask("a.test", over=over)[0] == 0

shared = udp()
if os.fork() == 0:
    os._exit(ask("a.test", over=over)[0] + ask("a.test", over=shared)[0])
assert os.wait()[1] == 0 and ask("a.test", over=shared)[0] == 0

both = udp(socket.AF_INET6)
both.sendto(sent, ("::ffff:" + SERVER[0], 53))
assert both.recvfrom(512)[1][:2] == ("::ffff:" + SERVER[0], 53)

for _ in range(600):
    over.sendto(sent, SERVER)
assert ask("a.test")[0] == 0
try:
    socket.create_connection(SERVER)
except ConnectionRefusedError:
    print("done")
""",
        policy=HOST_RULE,
    )
    assert (result["stdout"], result["stderr"], result["violations"]) == ("done\n", "", [])


def test_a_query_belongs_to_the_action_that_sends_it(serve):
    server = serve()
    server.run(DNS + "kept = udp(); ask('localhost', over=kept)", session="work")
    for name in "first.test", "second.test":
        code = f"for _ in range(200): ask('localhost', over=kept)\nask('{name}', over=kept)"
        result = server.run(code, session="work")
        assert (result["stderr"], summary(result["violations"])) == ("", [("resolve", name)])


@pytest.mark.rig
def test_a_look_up_gives_no_label_and_outlasts_a_restriction(run):
    policy = f"""{HOST_RULE}
[[labels]]
name = "web"
hosts = ["a.test"]
[[labels]]
name = "private"
files = ["/etc/os-release"]
[[restrict]]
id = "keep-in"
after = ["private"]
network = true
write = ["**/*"]
"""
    code = f"open('/etc/os-release').close()\n{LOOK}\nsocket.create_connection(('a.test', 443))"
    result = run(code, policy=policy)
    assert result["stdout"].startswith("cordon 240.0.0.2\n"), result
    assert (result["labels"], summary(result["violations"])) == (["private"], [("connect", "a.test:443")])
