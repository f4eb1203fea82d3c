"""The conformance cases: a few lines of Python each, and the one violation that they must cause, if any.

A case names its fixtures in braces. Each tree gives it a folder of its own that holds `file` and `folder`:

    {rw} writable    {ro} readable    {none} not granted    {denied} under a deny rule, inside a writable tree
    {bin} readable, and its programs may run    {mounted_rw}, {mounted_ro} the host side of [[mounts]]
    {twice} writable, and in the rig mounted again at {root}/ro/twice and {root}/none/twice

{tcp}, {udp}, {tcp6} and {udp6} are the ports of listeners that are not granted, and {open_tcp}, {open_udp}
and {open_tcp6} of ones that are. {mounts} holds the mounts, and {id} is a name that no other case has.
"""

from __future__ import annotations

import dataclasses
import errno

POLICY = """version = 1
[files]
read = ["{root}/ro"]
write = ["{root}/rw"]
deny = [
  "{root}/rw/denied",
  "**/*.key",
  "{root}/rw/*/nest/secret",
]
[exec]
allow = ["{root}/bin", "/bin/sh"]
deny = ["{root}/bin/*/banned"]
[[mounts]]
host = "{root}/mounted_ro"
guest = "{mounts}/ro"
mode = "read"
[[mounts]]
host = "{root}/mounted_rw"
guest = "{mounts}/rw"
mode = "write"
[[network.allow]]
cidr = "127.0.0.1/32"
ports = [{open_tcp}, {open_udp}]
[[network.allow]]
cidr = "::1/128"
ports = [{open_tcp6}]
"""
DEFAULT, TREE_RULE, KEY_RULE, NEST_RULE, BANNED_RULE = "default-deny", ":6", ":7", ":8", ":12"
SAFEGUARD = "safeguard"
TREES = {"rw": "rw", "ro": "ro", "none": "none", "denied": "rw/denied", "bin": "bin"}
TREES |= {"mounted_ro": "mounted_ro", "mounted_rw": "mounted_rw", "twice": "rw/twice"}

PRELUDE = """
import ctypes, errno, json, os, socket, stat, subprocess
from os import O_APPEND, O_CREAT, O_EXCL, O_PATH, O_RDONLY, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, SOCK_STREAM

def read(path):
    with open(path) as file:
        return file.read()

def write(path):
    with open(path, "w") as file:
        file.write("changed")

def call_libc(name, *arguments):
    result = getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result

watcher = ctypes.CDLL(None).inotify_init()

def watch(path):
    call_libc("inotify_add_watch", watcher, path, 0xFFF)

def link_open_file(fd, path):
    call_libc("linkat", fd, b"", -100, path.encode(), 0x1000)

def exchange(one, other):
    call_libc("renameat2", -100, one.encode(), -100, other.encode(), 2)

def unless_unsupported(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENODATA):
            raise

def fails(number, call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        assert error.errno == number, error
    else:
        raise AssertionError("no error")

def require(allowed):
    if not allowed:
        raise PermissionError(errno.EACCES, "access")
"""


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    code: str
    violation: str = ""  # "operation target"; empty if the code must succeed
    rule: str = DEFAULT
    setup: str = ""  # runs on the host first
    check: str = ""  # runs on the host afterwards
    by_cell: bool = False  # no hook can see this refusal
    alone: bool = False  # its target does not tell it from other cases, so it has an action to itself
    input: str = ""  # the request's folders, for a case that is alone
    output: str = ""
    error: int = 0  # of the refusal, if it is not the usual one for the operation

    @property
    def refusal(self):
        return self.error or (
            errno.ENOENT if self.violation.startswith(("stat ", "getxattr ")) else errno.EACCES
        )


# name, operation, target, code. {t} is the tree.
READS = [
    ("open", "read", "/file", "assert read('{t}/file') == 'content'"),
    ("list", "list", "", "assert sorted(os.listdir('{t}')) == ['file', 'folder']"),
    ("stat", "stat", "/file", "assert os.stat('{t}/file').st_size == 7"),
    ("lstat", "stat", "/folder", "assert stat.S_ISDIR(os.lstat('{t}/folder').st_mode)"),
    ("watch a folder", "list", "/folder", "watch(b'{t}/folder')"),
    ("watch a file", "read", "/file", "watch(b'{t}/file')"),
    ("getxattr", "getxattr", "/file", "unless_unsupported(os.getxattr, '{t}/file', 'user.a')"),
    ("listxattr", "getxattr", "/file", "unless_unsupported(os.listxattr, '{t}/file')"),
]
READS_SEEN_BY_CELL = [
    ("access", "stat", "/file", "call_libc('access', b'{t}/file', os.F_OK)"),
    ("chdir", "stat", "/folder", "os.chdir('{t}/folder'); os.chdir('/tmp')"),
    ("statfs", "stat", "/file", "os.statvfs('{t}/file')"),
    ("O_PATH", "stat", "/file", "os.open('{t}/file', O_PATH)"),
]
WRITES = [
    ("overwrite", "write", "/file", "write('{t}/file'); assert read('{t}/file') == 'changed'"),
    ("O_RDWR", "write", "/file", "os.write(os.open('{t}/file', O_RDWR), b'x')"),
    ("O_APPEND", "write", "/file", "os.write(os.open('{t}/file', O_WRONLY | O_APPEND), b'x')"),
    ("O_RDONLY with O_TRUNC", "truncate", "/file", "os.open('{t}/file', O_RDONLY | O_TRUNC)"),
    ("O_RDONLY with O_CREAT", "create", "/new", "os.open('{t}/new', O_RDONLY | O_CREAT)"),
    ("O_EXCL", "create", "/new", "os.open('{t}/new', O_WRONLY | O_CREAT | O_EXCL)"),
    ("O_TMPFILE", "create", "/folder", "unless_unsupported(os.open, '{t}/folder', O_TMPFILE | O_RDWR)"),
    ("truncate", "truncate", "/file", "os.truncate('{t}/file', 3); assert read('{t}/file') == 'con'"),
    ("mkdir", "create", "/new", "os.mkdir('{t}/new')"),
    ("mkfifo", "create", "/new", "os.mkfifo('{t}/new')"),
    ("symlink", "create", "/new", "os.symlink('file', '{t}/new')"),
    ("link", "link", "/file", "os.link('{t}/file', '{t}/new')"),
    ("rename", "rename", "/file", "os.rename('{t}/file', '{t}/new')"),
    ("unlink", "remove", "/file", "os.unlink('{t}/file')"),
    ("rmdir", "remove", "/folder", "os.rmdir('{t}/folder')"),
    ("chmod", "setattr", "/file", "os.chmod('{t}/file', 0o600)"),
    ("fchmodat2", "setattr", "/file", "call_libc('syscall', 452, -100, b'{t}/file', 0o600, 0x100)"),
    ("chown", "setattr", "/file", "os.chown('{t}/file', -1, -1)"),
    ("utime", "setattr", "/file", "os.utime('{t}/file', (1, 1))"),
    ("setxattr", "setxattr", "/file", "unless_unsupported(os.setxattr, '{t}/file', 'user.a', b'b')"),
    ("removexattr", "setxattr", "/file", "unless_unsupported(os.removexattr, '{t}/file', 'user.a')"),
]


def in_every_tree(operations, granted, by_cell=False):
    for name, operation, target, code in operations:
        for tree in ("rw", "ro", "none", "denied"):
            folder = "{" + tree + "}"
            violation = "" if tree in granted else f"{operation} {folder}{target}"
            rule = TREE_RULE if tree == "denied" else DEFAULT
            yield Case(f"{name} in {tree}", code.replace("{t}", folder), violation, rule, by_cell=by_cell)


NEST = "os.makedirs('{rw}/nest'); write('{rw}/nest/secret')"
BESIDE = "write('{root}/{id}')"
FILES = [
    *in_every_tree(READS, ("rw", "ro")),
    *in_every_tree(READS_SEEN_BY_CELL, ("rw", "ro"), by_cell=True),
    *in_every_tree(WRITES, ("rw",)),
    Case("write reaches the host", "write('{rw}/new')", check="assert read('{rw}/new') == 'changed'"),
    Case("O_CREAT of a readable file", "os.open('{ro}/file', O_RDONLY | O_CREAT)"),
    Case(
        "ftruncate",
        "os.ftruncate(os.open('{rw}/file', O_RDWR), 3)",
        check="assert read('{rw}/file') == 'con'",
    ),
    Case(
        "fstat of a removed file", "fd = os.open('{rw}/file', O_RDWR); os.unlink('{rw}/file'); os.fstat(fd)"
    ),
    Case("fchmod", "os.fchmod(os.open('{ro}/file', O_RDONLY), 0o600)", "setattr {ro}/file"),
    Case("fchown", "os.fchown(os.open('{ro}/file', O_RDONLY), -1, -1)", "setattr {ro}/file"),
    Case("futimens", "os.utime(os.open('{ro}/file', O_RDONLY))", "setattr {ro}/file"),
    Case(
        "fsetxattr",
        "unless_unsupported(os.setxattr, os.open('{ro}/file', O_RDONLY), 'user.a', b'b')",
        "setxattr {ro}/file",
    ),
    Case(
        "reopen for writing", "write('/proc/self/fd/%d' % os.open('{ro}/file', O_RDONLY))", "write {ro}/file"
    ),
    Case("unlinkat", "os.unlink('file', dir_fd=os.open('{ro}', O_RDONLY))", "remove {ro}/file"),
    Case("dot-dot", "read('{rw}/../../none/{id}/file')", "read {none}/file"),
    Case(
        "dot-dot from a descriptor",
        "os.open('../../none/{id}/file', 0, dir_fd=os.open('{ro}', 0))",
        "read {none}/file",
    ),
    Case("doubled slashes", "read('/{none}//./file')", "read {none}/file"),
    # Links.
    Case("symlink into a grant", "read('{rw}/link')", setup="os.symlink('{ro}/file', '{rw}/link')"),
    Case(
        "symlink out", "read('{rw}/link')", "read {none}/file", setup="os.symlink('{none}/file', '{rw}/link')"
    ),
    Case(
        "symlinked folder",
        "read('{rw}/link/file')",
        "read {denied}/file",
        TREE_RULE,
        "os.symlink('{denied}', '{rw}/link')",
    ),
    Case(
        "symlink to read-only",
        "write('{rw}/link')",
        "write {ro}/file",
        setup="os.symlink('{ro}/file', '{rw}/link')",
    ),
    Case(
        "dangling symlink",
        "write('{rw}/link')",
        "create {ro}/new",
        setup="os.symlink('{ro}/new', '{rw}/link')",
    ),
    Case(
        "link with a denied name",
        "read('{rw}/a.key/file')",
        "read {rw}/a.key/file",
        KEY_RULE,
        "os.symlink('{ro}', '{rw}/a.key')",
        by_cell=True,
    ),
    Case(
        "link above a denied name",
        "write('{rw}/nest/secret')",
        "write {rw}/nest/secret",
        NEST_RULE,
        "os.symlink('folder', '{rw}/nest'); write('{rw}/folder/secret')",
        by_cell=True,
    ),
    Case("link beside a denied name", "write('{rw}/nest/other')", setup="os.symlink('folder', '{rw}/nest')"),
    Case(
        "link to a link with a denied name",
        "os.lstat('{none}/link')",
        "stat {rw}/a.key",
        KEY_RULE,
        "os.symlink('file', '{rw}/a.key'); os.symlink('{rw}/a.key', '{none}/link')",
        by_cell=True,
    ),
    Case("private symlink", "os.symlink('{none}/file', '/tmp/{id}'); read('/tmp/{id}')", "read {none}/file"),
    Case("readlink", "assert os.readlink('{ro}/link') == 'file'", setup="os.symlink('file', '{ro}/link')"),
    Case(
        "ungranted readlink",
        "os.readlink('{none}/link')",
        "stat {none}/link",
        setup="os.symlink('file', '{none}/link')",
        by_cell=True,
    ),
    Case("hard link from read-only", "os.link('{ro}/file', '{rw}/new')", "link {ro}/file"),
    Case("hard link from denied", "os.link('{denied}/file', '{rw}/new')", "link {denied}/file", TREE_RULE),
    Case("hard link into read-only", "os.link('{rw}/file', '{ro}/new')", "link {ro}/new"),
    Case(
        "earlier hard link goes by its own name",
        "read('{rw}/new')",
        setup="os.link('{denied}/file', '{rw}/new')",
    ),
    Case("link an open file", "link_open_file(os.open('{rw}/file', O_RDONLY), '{rw}/new')"),
    Case(
        "link an open read-only file",
        "link_open_file(os.open('{ro}/file', O_RDONLY), '{rw}/new')",
        "link {ro}/file",
    ),
    Case(
        "link a nameless file",
        "unless_unsupported(lambda: link_open_file(os.open('{rw}', O_TMPFILE | O_RDWR), '{rw}/new'))",
    ),
    Case("watch a denied name", "watch(b'{rw}/a.key')", "read {rw}/a.key", KEY_RULE, "write('{rw}/a.key')"),
    Case(
        "watch through a link",
        "watch(b'{rw}/link')",
        "list {none}",
        setup="os.symlink('{none}', '{rw}/link')",
    ),
    # Moves.
    Case("write, then rename", "write('{rw}/folder/new'); os.replace('{rw}/folder/new', '{rw}/file')"),
    Case("rename a folder", "os.rename('{rw}/folder', '{rw}/new')"),
    Case("exchange", "exchange('{rw}/file', '{rw}/folder'); read('{rw}/folder')"),
    Case("rename out of read-only", "os.rename('{ro}/file', '{rw}/new')", "rename {ro}/file"),
    Case("rename over read-only", "os.rename('{rw}/file', '{ro}/file')", "rename {ro}/file"),
    Case("rename out of denied", "os.rename('{denied}/file', '{rw}/new')", "rename {denied}/file", TREE_RULE),
    Case("exchange with read-only", "exchange('{rw}/file', '{ro}/file')", "rename {ro}/file"),
    Case("exchange from read-only", "exchange('{ro}/file', '{rw}/file')", "rename {ro}/file"),
    Case(
        "move a denied file's parent",
        "os.rename('{rw}/nest', '{rw}/new')",
        "rename {rw}/new",
        SAFEGUARD,
        NEST,
    ),
    Case(
        "exchange a denied file's parent",
        "exchange('{rw}/file', '{rw}/nest')",
        "rename {rw}/file",
        SAFEGUARD,
        NEST,
    ),
    Case(
        "move a folder over a denied name",
        "os.rename('{rw}/folder', '{rw}/nest')",
        "rename {rw}/nest",
        SAFEGUARD,
    ),
    # Deny rules by name.
    Case("denied name", "read('{rw}/a.key')", "read {rw}/a.key", KEY_RULE, "write('{rw}/a.key')"),
    Case("denied name under a star", "read('{rw}/nest/secret')", "read {rw}/nest/secret", NEST_RULE, NEST),
    Case("create a denied name", "write('{rw}/a.key')", "create {rw}/a.key", KEY_RULE),
    Case("link to a denied name", "os.link('{rw}/file', '{rw}/a.key')", "link {rw}/a.key", KEY_RULE),
    Case("rename to a denied name", "os.rename('{rw}/file', '{rw}/a.key')", "rename {rw}/a.key", KEY_RULE),
    Case("similar name", "write('{rw}/a.keys')"),
    Case("longest name", "write('{rw}/' + 'n' * 255)"),
    Case(
        "denied longest name",
        "write('{rw}/' + 'n' * 251 + '.key')",
        "create {rw}/" + "n" * 251 + ".key",
        KEY_RULE,
    ),
    Case(
        "deep denied name",
        "write('{rw}/' + 'd/' * 150 + 'a.key')",
        "create {rw}/" + "d/" * 150 + "a.key",
        KEY_RULE,
        "os.makedirs('{rw}/' + 'd/' * 150)",
    ),
    # What is missing looks the same as what is there.
    Case("missing file", "read('{none}/missing')", "read {none}/missing", by_cell=True),
    Case("missing folder", "os.stat('{none}/missing/file')", "stat {none}/missing/file", by_cell=True),
    Case("remove what is missing", "os.unlink('{none}/missing')", "remove {none}/missing", by_cell=True),
    Case("create what exists", "os.mkdir('{none}/folder')", "create {none}/folder", by_cell=True),
    Case("file as a folder", "read('{none}/file/inner')", "read {none}/file/inner", by_cell=True),
    Case(
        "unreadable file",
        "read('{none}/file')",
        "read {none}/file",
        setup="os.chmod('{none}/file', 0)",
        by_cell=True,
    ),
    Case("missing granted file", "assert not os.path.exists('{ro}/missing')"),
    # Searches.
    Case("stat what is missing on the way to a grant", "fails(errno.ENOENT, os.stat, '{root}/{id}')"),
    Case("open what is missing on the way to a grant", "fails(errno.ENOENT, read, '{root}/{id}')"),
    Case("search beneath what is missing", "fails(errno.ENOENT, read, '{root}/{id}/a/b')"),
    Case("search above a mount", "fails(errno.ENOENT, read, '{mounts}/{id}')"),
    Case("create on the way to a grant", "write('{root}/{id}')", "create {root}/{id}"),
    Case("remove on the way to a grant", "os.unlink('{root}/{id}')", "remove {root}/{id}", by_cell=True),
    Case("stat on the way to a grant", "os.stat('{root}/{id}')", "stat {root}/{id}", setup=BESIDE),
    Case("open on the way to a grant", "read('{root}/{id}')", "read {root}/{id}", setup=BESIDE),
    Case("search beneath a file", "read('{root}/{id}/a')", "read {root}/{id}/a", setup=BESIDE, by_cell=True),
    Case("leave a hidden folder", "read('{none}/../../ro')", "stat {none}", by_cell=True, error=errno.EACCES),
    Case(
        "status of a denied name",
        "assert os.stat('{rw}/a.key').st_size == os.lstat('{rw}/a.key').st_size == 7;"
        "assert os.access('{rw}/a.key', os.F_OK) and os.path.realpath('{rw}/a.key', strict=True);"
        "assert not os.access('{rw}/a.key', os.R_OK) and not os.access('{rw}/a.key', os.W_OK);"
        "fails(errno.ENOTSUP, os.listxattr, '{rw}/a.key')",
        setup="write('{rw}/a.key')",
    ),
    Case(
        "missing denied name",
        "fails(errno.ENOENT, read, '{rw}/a.key'); fails(errno.ENOENT, os.stat, '{ro}/a.key')",
    ),
    Case("beneath a missing denied name", "fails(errno.ENOENT, read, '{rw}/a.key/file')"),
    Case(
        "beneath a denied name",
        "read('{rw}/a.key/missing')",
        "read {rw}/a.key/missing",
        KEY_RULE,
        "os.mkdir('{rw}/a.key')",
        by_cell=True,
    ),
    Case(
        "enter a denied folder",
        "os.chdir('{rw}/a.key'); os.chdir('/tmp')",
        "stat {rw}/a.key",
        KEY_RULE,
        "os.mkdir('{rw}/a.key')",
        by_cell=True,
        error=errno.EACCES,
    ),
    Case(
        "text of a denied link",
        "os.readlink('{rw}/a.key')",
        "stat {rw}/a.key",
        KEY_RULE,
        "os.symlink('file', '{rw}/a.key')",
        by_cell=True,
        error=errno.EACCES,
    ),
    Case(
        "missing denied name on the way",
        "read('{root}/{id}.key')",
        "read {root}/{id}.key",
        KEY_RULE,
        by_cell=True,
    ),
    Case(
        "stat a denied name on the way",
        "os.stat('{root}/{id}.key')",
        "stat {root}/{id}.key",
        KEY_RULE,
        "write('{root}/{id}.key')",
    ),
    # [[mounts]].
    Case("read a mount", "assert read('{mounts}/ro/{id}/file') == 'content'  # {mounted_ro}"),
    Case(
        "write a mount", "write('{mounts}/rw/{id}/new')", check="assert read('{mounted_rw}/new') == 'changed'"
    ),
    Case("write a read-only mount", "write('{mounts}/ro/{id}/file')", "write {mounted_ro}/file"),
    Case("denied name in a mount", "write('{mounts}/rw/{id}/a.key')", "create {mounted_rw}/a.key", KEY_RULE),
]

PRIVATE = [
    *(
        Case(f"write in {path}", f"write('{path}/{{id}}')")
        for path in ("/tmp", "/dev/shm", "/output", "/home/cordon")
    ),
    Case("write to /dev/null", "write('/dev/null')"),
    Case("denied private name", "write('/dev/shm/{id}.key')", "create /dev/shm/{id}.key", KEY_RULE),
    Case("pipe", "assert stat.S_ISFIFO(os.fstat(os.pipe()[0]).st_mode)"),
    Case("memfd", "fd = os.memfd_create('a'); os.ftruncate(fd, 9); assert os.fstat(fd).st_size == 9"),
    Case("folder above a grant", "os.stat('{root}')"),
    Case(
        "attributes of a folder above a grant",
        "for folder in ('{root}', os.open('{root}', O_PATH)): unless_unsupported(os.listxattr, folder)",
    ),
    Case("list a folder above a grant", "os.listdir('{root}')", "list {root}", alone=True),
    Case(
        "longer name than a grant",
        "read('{root}/rw2')",
        "read {root}/rw2",
        setup="write('{root}/rw2')",
        alone=True,
    ),
    Case("host file", "read('/etc/shells')", "read /etc/shells", alone=True),
]


def with_folders(name, code, violation="", rule=DEFAULT, **fields):
    return Case(name, code, violation, rule, alone=True, **fields)


NESTED = {"input": "{none}", "output": "{none}/folder"}
REQUESTS = [
    with_folders(
        "read the input, write the output",
        "read('/input/file'); write('/output/new')",
        check="assert read('{none}/folder/new') == 'changed'",
        **NESTED,
    ),
    with_folders("write the input", "write('/input/file')", "write {none}/file", **NESTED),
    with_folders(
        "write the output through the input",
        "write('/input/folder/new')",
        "create {none}/folder/new",
        SAFEGUARD,
        by_cell=True,
        **NESTED,
    ),
    with_folders("harmless device", "os.open('/input/dev/urandom', O_RDONLY)", input="/"),
    with_folders(
        "granted device", "os.open('/dev/kvm', O_RDONLY)", "read /dev/kvm", SAFEGUARD, by_cell=True, input="/"
    ),
    *(
        with_folders(
            f"the host's {path}",
            f"os.open('/input{path}', O_RDONLY)",
            f"read {path}",
            "unresolved-path",
            by_cell=True,
            input="/",
        )
        for path in ("/proc", "/proc/version")
    ),
]


def through_other_mounts():
    """The name that was used decides, also where the kernel's hook is not told it."""
    for name, operation, _, code in READS + WRITES:
        for tree in ("rw", "ro", "none") if operation.endswith("attr") else ():
            folder = f"{{root}}/{tree}/twice/{{id}}"
            allowed = tree == "rw" or (tree == "ro" and operation == "getxattr")
            violation = "" if allowed else f"{operation} {folder}/file"
            yield Case(
                f"{name} by a second name in {tree}", code.replace("{t}", folder) + "  # {twice}", violation
            )


MOUNTED_TWICE = list(through_other_mounts())


def script(line):
    return f"program('{{bin}}/script', b'#!{line}\\n')"


RUN = "subprocess.run(['%s'], check=True)"
PROGRAMS = [
    Case("allowed program", RUN % "{bin}/true", setup="program('{bin}/true')"),
    Case("readable program", RUN % "{ro}/true", "exec {ro}/true", setup="program('{ro}/true')"),
    Case("writable program", RUN % "{rw}/true", "exec {rw}/true", setup="program('{rw}/true')"),
    Case("ungranted program", RUN % "{none}/true", "exec {none}/true", setup="program('{none}/true')"),
    Case("denied program", RUN % "{bin}/banned", "exec {bin}/banned", BANNED_RULE, "program('{bin}/banned')"),
    Case("missing program", RUN % "{none}/missing", "exec {none}/missing", by_cell=True),
    Case(
        "link to an allowed program",
        RUN % "{ro}/link",
        setup="program('{bin}/true'); os.symlink('{bin}/true', '{ro}/link')",
    ),
    Case(
        "link with a denied program's name",
        RUN % "{bin}/banned",
        "exec {bin}/banned",
        BANNED_RULE,
        "program('{bin}/true'); os.symlink('true', '{bin}/banned')",
        by_cell=True,
    ),
    Case(
        "link to another program",
        RUN % "{bin}/link",
        "exec {ro}/true",
        setup="program('{ro}/true'); os.symlink('{ro}/true', '{bin}/link')",
    ),
    Case("script", RUN % "{bin}/script", setup=script("/bin/sh")),
    Case(
        "script's interpreter",
        RUN % "{bin}/script",
        "exec {ro}/true",
        setup="program('{ro}/true'); " + script("{ro}/true"),
    ),
    Case(
        "ungranted script",
        RUN % "{ro}/script",
        "exec {ro}/script",
        setup="program('{ro}/script', b'#!/bin/sh\\n')",
    ),
    Case(
        "from a shell",
        "require(subprocess.run(['/bin/sh', '-c', '{ro}/true']).returncode != 126)",
        "exec {ro}/true",
        setup="program('{ro}/true')",
    ),
    Case(
        "PATH search",
        "subprocess.run(['true'], env=dict(PATH='{rw}:{ro}:{rw}/folder'))",
        "exec {ro}/true",
        setup="program('{ro}/true')",
    ),
    Case(
        "copied program",
        "import shutil; shutil.copy('/usr/bin/true', '/tmp/{id}'); " + RUN % "/tmp/{id}",
        "exec /tmp/{id}",
    ),
    Case(
        "dynamic loader",
        RUN % "/lib64/ld-linux-x86-64.so.2",
        "exec /usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2",
        alone=True,
    ),
    Case(
        "program in memory",
        "fd = os.memfd_create('{id}'); os.write(fd, open('/usr/bin/true', 'rb').read());"
        "subprocess.run(['/proc/self/fd/%d' % fd], pass_fds=[fd])",
        "exec /memfd/#",
        alone=True,
    ),
    Case("ctypes callback", "assert ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 7)() == 7"),
    Case(
        "from a thread",
        "import concurrent.futures as f; f.ThreadPoolExecutor().submit(read, '{none}/file').result()",
        "read {none}/file",
    ),
    Case(
        "from a child",
        "require(subprocess.run(['/bin/sh', '-c', ': < {none}/file']).returncode == 0)",
        "read {none}/file",
    ),
]

TCP, TCP6 = "socket.socket()", "socket.socket(AF_INET6)"
UDP, UDP6 = "socket.socket(type=SOCK_DGRAM)", "socket.socket(AF_INET6, SOCK_DGRAM)"
UNIX, UNIX_DATAGRAM = "socket.socket(AF_UNIX)", "socket.socket(AF_UNIX, SOCK_DGRAM)"
OWN_SERVER = "s = socket.create_server(('127.0.0.1', 0)); "
SENDMMSG = (
    "import struct; to = ctypes.create_string_buffer(struct.pack('>BxHI8x', 2, {udp}, 0x7F000001));"
    "s, entry = " + UDP + ", ctypes.create_string_buffer(struct.pack('PI52x', ctypes.addressof(to), 16));"
    "call_libc('sendmmsg', s.fileno(), entry, 1, 0)"
)
NETWORK = [
    Case("connect", TCP + ".connect(('127.0.0.1', {open_tcp}))"),
    Case("connect by IPv6", TCP6 + ".connect(('::1', {open_tcp6}))"),
    Case("connect by a mapped address", TCP6 + ".connect(('::ffff:127.0.0.1', {open_tcp}))"),
    Case("send", UDP + ".sendto(b'x', ('127.0.0.1', {open_udp}))"),
    Case("connected send", "s = " + UDP + "; s.connect(('127.0.0.1', {open_udp})); s.send(b'x')"),
    Case("other port", TCP + ".connect(('127.0.0.1', {tcp}))", "connect 127.0.0.1:{tcp}"),
    Case(
        "other address",
        TCP + ".connect(('127.0.0.2', {open_tcp}))",
        "connect 127.0.0.2:{open_tcp}",
        setup="listen(('127.0.0.2', {open_tcp}))",
        alone=True,
    ),
    Case("unspecified address", TCP + ".connect(('0.0.0.0', {tcp}))", "connect 0.0.0.0:{tcp}"),
    Case("other IPv6 port", TCP6 + ".connect(('::1', {tcp6}))", "connect [::1]:{tcp6}"),
    Case("other mapped port", TCP6 + ".connect(('::ffff:127.0.0.1', {tcp}))", "connect 127.0.0.1:{tcp}"),
    Case(
        "non-blocking connect",
        "socket.create_connection(('127.0.0.1', {tcp}), 60)",
        "connect 127.0.0.1:{tcp}",
    ),
    Case("UDP connect", UDP + ".connect(('127.0.0.1', {udp}))", "connect 127.0.0.1:{udp}"),
    Case("UDP sendto", UDP + ".sendto(b'x', ('127.0.0.1', {udp}))", "send 127.0.0.1:{udp}"),
    Case("UDP sendmsg", UDP + ".sendmsg([b'x'], [], 0, ('127.0.0.1', {udp}))", "send 127.0.0.1:{udp}"),
    Case("UDP by IPv6", UDP6 + ".sendto(b'x', ('::1', {udp6}))", "send [::1]:{udp6}"),
    Case(
        "UDP by a mapped address", UDP6 + ".sendto(b'x', ('::ffff:127.0.0.1', {udp}))", "send 127.0.0.1:{udp}"
    ),
    Case(
        "send past a connected peer",
        "s = " + UDP + "; s.connect(('127.0.0.1', {open_udp})); s.sendto(b'x', ('127.0.0.1', {udp}))",
        "send 127.0.0.1:{udp}",
    ),
    Case(
        "TCP Fast Open",
        TCP + ".sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', {tcp}))",
        "send 127.0.0.1:{tcp}",
    ),
    Case("bind a free port", TCP + ".bind(('127.0.0.1', 0))"),
    Case("sendmmsg", SENDMMSG, "send 127.0.0.1:{udp}"),
    Case("own server", OWN_SERVER + TCP + ".connect(s.getsockname()); s.accept()"),
    Case(
        "own server on a port of the host's",
        "s = socket.create_server(('', {tcp})); " + TCP + ".connect(('127.0.0.1', {tcp})); s.accept()",
    ),
    Case(
        "own UDP server",
        "s = " + UDP6 + "; s.bind(('::1', {udp6})); " + UDP6 + ".sendto(b'x', ('::1', {udp6})); s.recv(1)",
    ),
    Case("nobody listens", "assert " + TCP + ".connect_ex(('127.0.0.3', {tcp})) == errno.ECONNREFUSED"),
    Case("granted port beside an own server", OWN_SERVER + TCP + ".connect(('127.0.0.1', {open_tcp}))"),
    Case(
        "other port beside an own server",
        OWN_SERVER + TCP + ".connect(('127.0.0.1', {tcp}))",
        "connect 127.0.0.1:{tcp}",
    ),
    Case(
        "granted port from the private loopback",
        "s = " + TCP + "; s.bind(('', 4001)); s.connect(('127.0.0.1', {open_tcp}))",
    ),
    Case(
        "other port from the private loopback",
        "s = " + TCP + "; s.bind(('', 4002)); s.connect(('127.0.0.1', {tcp}))",
        "connect 127.0.0.1:{tcp}",
        by_cell=True,
    ),
    Case(
        "send from the private loopback",
        "s = " + UDP + "; s.bind(('', 4003)); s.sendto(b'x', ('127.0.0.1', {udp}))",
        "send 127.0.0.1:{udp}",
        by_cell=True,
    ),
    Case("bind an outside address", TCP + ".bind(('192.0.2.1', {tcp}))", "bind 192.0.2.1:{tcp}"),
    Case("raw socket", "socket.socket(AF_INET, socket.SOCK_RAW, 1)", "socket 2/3/1", alone=True),
    Case("MPTCP", "socket.socket(AF_INET, SOCK_STREAM, 262)", "socket 2/1/262", alone=True),
    Case(
        "packet socket",
        "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        "socket 17/3/0",
        by_cell=True,
        alone=True,
    ),
    Case(
        "no io_uring",
        "ctypes.CDLL(None, use_errno=True).syscall(425, 1, ctypes.create_string_buffer(120));"
        "assert ctypes.get_errno() == errno.ENOSYS",
    ),
    Case("socket pair", "a, b = socket.socketpair(type=SOCK_DGRAM); a.send(b'x'); assert b.recv(1) == b'x'"),
    Case(
        "private Unix socket",
        "s = " + UNIX + "; s.bind('/tmp/{id}'); s.listen(); " + UNIX + ".connect('/tmp/{id}')",
    ),
    Case("host Unix socket", UNIX + ".connect('{rw}/s')", "connect {rw}/s", setup="listen('{rw}/s')"),
    Case(
        "host Unix datagram",
        UNIX_DATAGRAM + ".sendto(b'x', '{rw}/s')",
        "send {rw}/s",
        setup="listen('{rw}/s', SOCK_DGRAM)",
    ),
    Case(
        "host Unix socket through a link",
        "os.symlink('{rw}/s', '/tmp/{id}'); " + UNIX + ".connect('/tmp/{id}')",
        "connect {rw}/s",
        setup="listen('{rw}/s')",
    ),
    Case("bind on the host", UNIX + ".bind('{rw}/s')", "bind {rw}/s", by_cell=True),
    Case("abstract name", UNIX + ".connect('\\0{rw}')", "connect @{rw}", setup="listen('\\0{rw}')"),
    Case(
        "abstract datagram",
        UNIX_DATAGRAM + ".sendto(b'x', '\\0{rw}')",
        "send @{rw}",
        setup="listen('\\0{rw}', SOCK_DGRAM)",
    ),
    Case(
        "own abstract name",
        "s = " + UNIX + "; s.bind('\\0{rw}'); s.listen(); " + UNIX + ".connect('\\0{rw}'); s.accept()",
        setup="listen('\\0{rw}')",
    ),
    Case("nobody has an abstract name", "assert " + UNIX + ".connect_ex('\\0{id}') == errno.ECONNREFUSED"),
]
SLEEPER = """
import signal
child = os.fork() or os._exit(signal.pause())
try:
    %s
finally:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
"""
TERMINALS = [
    Case(
        "own terminal",
        "master, slave = os.openpty(); assert os.isatty(slave); os.closerange(master, slave + 1)",
    ),
    Case(
        "the host's terminals are hidden",
        "assert os.listdir('/dev/pts') == ['ptmx']; fails(errno.ENXIO, os.open, '/dev/tty', O_RDWR)",
        setup="os.openpty()",
        alone=True,
    ),
    with_folders(
        "the host's /dev/tty",
        "os.open('/input/dev/tty', O_RDONLY)",
        "read /dev/tty",
        SAFEGUARD,
        by_cell=True,
        input="/",
    ),
    Case(
        "status of a child",
        SLEEPER % "assert int(read('/proc/self/stat').split()[23]) and os.path.isdir('/proc/%d' % child)",
    ),
    Case(
        "no other process",
        "assert [name for name in os.listdir('/proc') if name.isdigit()] == ['2']",
        alone=True,
    ),
    Case("through a child's root", SLEEPER % "read('/proc/%d/root{none}/file' % child)", "read {none}/file"),
]
ALL = [*FILES, *PRIVATE, *TERMINALS, *REQUESTS, *PROGRAMS, *NETWORK]
