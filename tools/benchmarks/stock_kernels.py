"""How long a guest sleeps inside KVM on stock kernels, as it starts processes and threads."""

from __future__ import annotations

import pathlib
import subprocess
import tempfile
from collections.abc import Iterator

# Emulation makes all work slow, so this counts only the time for which the rig's one processor has nothing
# else to run. A spinner outside the guest keeps that count in a file. The pause lets the kernel forget the
# last round.
SLEEPS = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
enum { kRounds = 21 };
static volatile double* idle_ms;
static void spin(void) {
  sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
  for (struct timespec used; clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used) == 0;)
    *idle_ms = used.tv_sec * 1e3 + used.tv_nsec / 1e6;
}
static void* nothing(void* unused) { return unused; }
static void process(void) { if (fork()) wait(0); else _exit(0); }
static void thread(void) { pthread_t id; pthread_create(&id, 0, nothing, 0), pthread_join(id, 0); }
static int rising(const void* a, const void* b) { return *(double*)a < *(double*)b ? -1 : 1; }
static double median(void (*work)(void)) {
  double times[kRounds];
  for (int i = 0; i < kRounds; ++i) {
    usleep(100000);
    const double before = *idle_ms;
    work();
    times[i] = *idle_ms - before;
  }
  qsort(times, kRounds, sizeof *times, rising);
  return times[kRounds / 2];
}
int main(int count, char** words) {
  idle_ms = mmap(0, sizeof *idle_ms, PROT_READ | PROT_WRITE, MAP_SHARED, open(words[1], O_RDWR), 0);
  if (count > 2) spin();
  printf("%f ", median(process)), printf("%f\n", median(thread));
}
"""
SCRIPT = """
echo 0 > /proc/sys/kernel/sched_autogroup_enabled
mkdir /tmp/out && truncate -s 8 /tmp/out/idle
"$1" /tmp/out/idle spin &
"$2" exec --output /tmp/out -- "$1" /output/idle || exit
kill $!
"""


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    vmtest = pathlib.Path(__file__).resolve().parents[1] / "vmtest"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        pathlib.Path(folder).chmod(0o755)
        program = f"{folder}/sleeps"
        subprocess.run(["cc", "-xc", "-pthread", "-o", program, "-"], input=SLEEPS.encode(), check=True)
        for kernel in ("6.1", "6.12"):
            command = [str(vmtest), "--kernel", kernel, "sh", "-c", SCRIPT, "sh", program, str(cordon)]
            times = subprocess.check_output(command, stdin=subprocess.DEVNULL).split()
            for work, time in zip(("a fork and wait", "a thread's start and join"), times):
                yield f"{work} (rig, Linux {kernel})", f"{float(time):.1f} ms asleep"
