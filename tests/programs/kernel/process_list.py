"""What /proc says of other processes."""

import os
import signal
import subprocess
import threading
import time


def read(path):
    with open(path) as file:
        return file.read()


def stat(pid):
    return [None, None, None, *read(f"/proc/{pid}/stat").rpartition(") ")[2].split()]


def wait_for_state(pid, state):
    while stat(pid)[3] != state:
        time.sleep(0.01)
    print(next(line for line in read(f"/proc/{pid}/status").splitlines() if line.startswith("State")))


child = subprocess.Popen(
    ["/bin/sh", "-c", "read line", "a b"], stdin=subprocess.PIPE, cwd="/usr/lib", process_group=0
)
folder = f"/proc/{child.pid}"
print(str(child.pid) in os.listdir("/proc"), os.readlink("/proc/self") == str(os.getpid()))
wait_for_state(child.pid, "S")
print(repr(read(f"{folder}/cmdline")), repr(read(f"{folder}/comm")), os.readlink(f"{folder}/exe"))
fields = stat(child.pid)
print(
    len(fields),
    fields[4:7] == [str(os.getpid()), str(child.pid), str(os.getsid(0))],
    os.readlink(f"{folder}/cwd"),
)
print(int(fields[23]) > 0, int(fields[24]) > 0, int(stat("self")[22]) <= int(fields[22]))
print(read(f"/proc/self/task/{os.getpid()}/children").split() == [str(child.pid)])
child.send_signal(signal.SIGSTOP)
wait_for_state(child.pid, "T")
child.kill()
wait_for_state(child.pid, "Z")
child.wait()
print(os.path.exists(folder), str(child.pid) in os.listdir("/proc"), os.path.exists("/proc/0"))

with open("/proc/uptime", "rb", buffering=0) as kept_open:
    first = kept_open.read()
    time.sleep(0.03)
    kept_open.seek(0)
    print(kept_open.read() != first)

done = threading.Event()
thread = threading.Thread(target=done.wait)
thread.start()
print(sorted(map(int, os.listdir("/proc/self/task"))) == sorted([os.getpid(), thread.native_id]))
print(str(thread.native_id) in os.listdir("/proc"), stat("self")[20], stat("thread-self")[3])
done.set()


def own_folder():
    ids = {int(read("/proc/thread-self/stat").split()[0]) for _ in range(100)}
    print(ids == {threading.get_native_id()})


thread = threading.Thread(target=own_folder)
thread.start()
thread.join()

before = int(stat("self")[24])
memory = b"x" * (64 << 20)
grown = int(stat("self")[24])
del memory
print((grown - before) * 4096 > 48 << 20, (grown - int(stat("self")[24])) * 4096 > 32 << 20)
boot = int(next(line.split()[1] for line in read("/proc/stat").splitlines() if line.startswith("btime")))
print(abs(boot + float(read("/proc/uptime").split()[0]) - time.time()) < 30)
