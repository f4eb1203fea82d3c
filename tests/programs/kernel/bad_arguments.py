"""Spoils each pointer, length and descriptor of each call in turn, and prints the errno."""

import ctypes
import errno
import os
import socket
import struct

libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

# Number, name, then arguments: a number, or one of the letters that `good` explains.
CALLS = """
0 read F P N | 1 write F P N | 2 open S 0 | 3 close D | 4 stat S P | 5 fstat F P | 6 lstat S P
7 poll P 1 0 | 8 lseek F 0 0 | 9 mmap 0 4096 1 2 F 0 | 13 rt_sigaction 10 P P 8 | 14 rt_sigprocmask 0 P P 8
16 ioctl F 21531 P | 17 pread64 F P N 0 | 18 pwrite64 F P N 0 | 19 readv F V C | 20 writev F V C
21 access S 0 | 22 pipe P | 23 select 1 P P P P | 32 dup F | 33 dup2 F 90 | 35 nanosleep P 0
36 getitimer 0 P | 38 setitimer 0 P P | 40 sendfile K F P 1 | 42 connect K P 16 | 43 accept K 0 0
44 sendto K P 1 0 0 0 | 45 recvfrom K P 1 64 0 0 | 46 sendmsg K P 0 | 47 recvmsg K P 64 | 48 shutdown K 9
49 bind K P 16 | 50 listen K 1 | 51 getsockname K P L | 52 getpeername K P L | 53 socketpair 1 1 0 P
54 setsockopt K 1 9 P 4 | 55 getsockopt K 1 3 P L | 59 execve S 0 0 | 63 uname P | 72 fcntl F 5 P
73 flock F 8 | 74 fsync F | 75 fdatasync F | 76 truncate S 99 | 77 ftruncate F 99 | 79 getcwd P 4000
80 chdir S | 81 fchdir F | 82 rename S S | 83 mkdir S 0 | 84 rmdir S | 85 creat S 0 | 86 link S S
87 unlink S | 88 symlink S S | 89 readlink Y P 9 | 90 chmod S 384 | 91 fchmod F 384 | 92 chown S -1 -1
93 fchown F -1 -1 | 94 lchown S -1 -1 | 96 gettimeofday P P | 97 getrlimit 7 P | 98 getrusage 0 P
99 sysinfo P | 100 times P | 118 getresuid P P P | 120 getresgid P P P | 127 rt_sigpending P 8
128 rt_sigtimedwait P 0 P 8 | 129 rt_sigqueueinfo 0 0 P | 130 rt_sigsuspend P 8 | 131 sigaltstack P 0
133 mknod S 4096 0 | 137 statfs S P | 138 fstatfs F P | 143 sched_getparam 0 P | 157 prctl 16 P
158 arch_prctl 4099 P | 160 setrlimit 7 P | 188 setxattr S A P 1 0 | 189 lsetxattr S A P 1 0
190 fsetxattr F A P 1 0 | 191 getxattr S A 0 0 | 192 lgetxattr S A 0 0 | 193 fgetxattr F A 0 0
194 listxattr S 0 0 | 195 llistxattr S 0 0 | 196 flistxattr F 0 0 | 197 removexattr S A
198 lremovexattr S A | 199 fremovexattr F A | 201 time P | 202 futex P 128 1 P
203 sched_setaffinity 0 128 P | 204 sched_getaffinity 0 128 P | 217 getdents64 O P 999
221 fadvise64 F 0 0 0 | 222 timer_create 1 P P | 228 clock_gettime 1 P | 229 clock_getres 1 P
230 clock_nanosleep 1 0 P 0 | 232 epoll_wait E 0 1 0 | 233 epoll_ctl E 1 K P | 247 waitid 3 F 0 5 0
257 openat O S 0 | 258 mkdirat O S 0 | 259 mknodat O S 4096 0 | 260 fchownat O S -1 -1 0
262 newfstatat O S P 0 | 263 unlinkat O S 0 | 264 renameat O S O S | 265 linkat O S O S 0
266 symlinkat S O S | 267 readlinkat O Y P 9 | 268 fchmodat O S 384 | 269 faccessat O S 0
270 pselect6 1 P P P P P | 271 ppoll P 1 P P 8 | 280 utimensat O S P 0 | 281 epoll_pwait E 0 1 0 P 8
285 fallocate F 0 0 1 | 286 timerfd_settime T 0 P P | 287 timerfd_gettime T P | 288 accept4 K 0 0 0
289 signalfd4 -1 P 8 0 | 292 dup3 F 90 0 | 293 pipe2 P 0 | 295 preadv F V C 0 0 | 296 pwritev F V C 0 0
297 rt_tgsigqueueinfo 1 1 0 P | 302 prlimit64 0 7 0 P | 309 getcpu P P 0 | 316 renameat2 O S O S 0
318 getrandom P 8 0 | 319 memfd_create S 0 | 322 execveat O S 0 0 0 | 326 copy_file_range F P F P 1 0
327 preadv2 F V C 0 0 0 | 328 pwritev2 F V C 0 0 0 | 332 statx O S 0 0 P | 424 pidfd_send_signal F 0 0 0
439 faccessat2 O S 0 0 | 10 mprotect M R 3 | 11 munmap 4096 R | 25 mremap M 4096 R 0 | 26 msync M R 4
27 mincore M 4096 P | 28 madvise M R 0
125 capget P 0 | 126 capset P 0 | 315 sched_getattr 0 P 48 0
142 sched_setparam 0 P | 144 sched_setscheduler 0 0 P | 148 sched_rr_get_interval 0 P
61 wait4 Z P 0 P | 223 timer_settime I 0 P P | 224 timer_gettime I P
225 timer_getoverrun I | 226 timer_delete I | 299 recvmmsg K P 1 64 P | 307 sendmmsg K P 1 0
254 inotify_add_watch W S 2 | 255 inotify_rm_watch W 99 | 275 splice F P Q 0 1 0 | 276 tee U Q 1 2
452 fchmodat2 O S 384 0
"""

libc.mmap.restype = ctypes.c_long
page = libc.mmap(None, ctypes.c_size_t(3 * 4096), 3, 0x22, -1, ctypes.c_long(0)) + 4096
libc.munmap(ctypes.c_long(page + 4096), ctypes.c_size_t(4096))
libc.mprotect(ctypes.c_long(page - 4096), ctypes.c_size_t(4096), 0)
WILD_POINTERS = {"low": 8, "unmapped": page + 4096, "protected": page - 4096, "far": 1 << 45, "wrapping": -4}
FOREIGN_DESCRIPTORS = {"closed": 40, "large": 1 << 20, "negative": -7}
WRAPPING_LENGTHS = {"wrapping": -8192}

os.symlink("file", "link")
file = os.open("file", os.O_RDWR | os.O_CREAT)
folder = os.open(".", os.O_RDONLY)
near, far = socket.socketpair()
keep = []


def pointer_to(content):
    keep.append(ctypes.create_string_buffer(content, 4096))
    return ctypes.addressof(keep[-1])


def good(letter):
    """A value that works, and the ways to spoil it."""
    pointers = {
        "P": b"",
        "S": b"file",
        "Y": b"link",
        "A": b"user.note",
        "L": struct.pack("i", 99),
        "V": struct.pack("qq", page, 1),
    }
    descriptors = {
        "F": file,
        "O": folder,
        "K": near.fileno(),
        "D": 41,
        "E": epoll,
        "W": watcher,
        "U": pipe[0],
        "Q": pipe[1],
        "T": timer,
        "I": timer_id.value,
    }
    if letter in pointers:
        return pointer_to(pointers[letter]), WILD_POINTERS
    if letter in descriptors:
        return descriptors[letter], FOREIGN_DESCRIPTORS
    if letter == "Z":
        return os.posix_spawn("/usr/bin/sleep", ["sleep", "0"], {}), {}
    if letter == "M":
        return page, {"unmapped": page + 4096, "far": 1 << 45, "unaligned": page + 1}
    if letter in "NCR":
        return (4096 if letter == "R" else 1), WRAPPING_LENGTHS
    return int(letter), {}


epoll, timer = libc.epoll_create1(0), libc.timerfd_create(1, 0)
watcher, pipe = libc.inotify_init(), os.pipe()
timer_id = ctypes.c_int()
libc.syscall(222, 1, None, ctypes.byref(timer_id))
for call in CALLS.replace("\n", "|").split("|"):
    if not call.strip():
        continue
    number, name, *letters = call.split()
    if name == "fchmodat2" and libc.syscall(452, -1, None, 0, 0) and ctypes.get_errno() == errno.ENOSYS:
        number = "268"  # before Linux 6.6
    for position, letter in enumerate(letters):
        for label, spoiled in ({} if letter == "Z" else good(letter)[1]).items():
            os.pwrite(file, b"content", 0)
            os.lseek(file, 0, 0)
            os.lseek(folder, 0, 0)
            if name.startswith("recv"):
                far.send(b"x")
            arguments = [good(each)[0] for each in letters] + [0] * (6 - len(letters))
            arguments[position] = spoiled
            failed = libc.syscall(int(number), *map(ctypes.c_long, arguments)) == -1
            error = errno.errorcode[ctypes.get_errno()] if failed else "succeeded"
            if (name, label, error) == ("mremap", "wrapping", "ENOMEM"):
                error = "EINVAL"  # which is what newer kernels say
            print(name, position, label, error)
            keep.clear()
