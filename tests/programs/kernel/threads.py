import os
import signal
import threading
import time

total = 0
lock = threading.Lock()


def add():
    global total
    for _ in range(200):
        with lock:
            total += 1


# The second round reuses the vCPUs of the first.
for _ in range(2):
    workers = [threading.Thread(target=add) for _ in range(6)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
print(total, len({worker.native_id for worker in workers}))


def show_scheduling():
    print(len(os.sched_getaffinity(0)) == 1, os.getpriority(os.PRIO_PROCESS, 0) - niceness)


def run_in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    time.sleep(0.05)


def lower_and_start():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.nice(1)
    run_in_thread(show_scheduling)


# A thread takes after its creator, not after one that has ended.
niceness = os.getpriority(os.PRIO_PROCESS, 0)
run_in_thread(lower_and_start)
for _ in range(3):
    run_in_thread(show_scheduling)

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
waiter = threading.Thread(target=lambda: print(signal.sigwait([signal.SIGUSR1]).name))
waiter.start()
signal.pthread_kill(waiter.ident, signal.SIGUSR1)
waiter.join()

readings = [time.monotonic_ns() for _ in range(20000)]
time.sleep(0.02)
print(readings == sorted(readings), time.monotonic_ns() - readings[-1] >= 20_000_000, flush=True)

# A process can end while another of its threads sleeps.
threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()
os._exit(3)
