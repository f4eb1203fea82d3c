"""How long a guest sleeps inside KVM on stock kernels, as it starts processes and threads."""

from __future__ import annotations

import pathlib
import subprocess
import tempfile
from collections.abc import Iterator

# Emulation makes all work slow, so this prints what is left of the time when the work is taken away. The
# pause lets the kernel forget the last round.
SLEEPS = r"""
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>
enum { kRounds = 21 };
static double ms(struct timeval time) { return time.tv_sec * 1e3 + time.tv_usec / 1e3; }
static double idle_ms(void) {
  struct timeval now;
  struct rusage own, children;
  getrusage(RUSAGE_SELF, &own), getrusage(RUSAGE_CHILDREN, &children), gettimeofday(&now, 0);
  return ms(now) - ms(own.ru_utime) - ms(own.ru_stime) - ms(children.ru_utime) - ms(children.ru_stime);
}
static void* nothing(void* unused) { return unused; }
static void process(void) { if (fork()) wait(0); else _exit(0); }
static void thread(void) { pthread_t id; pthread_create(&id, 0, nothing, 0), pthread_join(id, 0); }
static int rising(const void* a, const void* b) { return *(double*)a < *(double*)b ? -1 : 1; }
static double median(void (*work)(void)) {
  double times[kRounds];
  for (int i = 0; i < kRounds; ++i) {
    usleep(100000);
    const double before = idle_ms();
    work();
    times[i] = idle_ms() - before;
  }
  qsort(times, kRounds, sizeof *times, rising);
  return times[kRounds / 2];
}
int main(void) { printf("%f ", median(process)), printf("%f\n", median(thread)); }
"""


def run(cordon: pathlib.Path) -> Iterator[tuple[str, str]]:
    vmtest = pathlib.Path(__file__).resolve().parents[1] / "vmtest"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        pathlib.Path(folder).chmod(0o755)
        program = f"{folder}/sleeps"
        subprocess.run(["cc", "-xc", "-pthread", "-o", program, "-"], input=SLEEPS.encode(), check=True)
        for kernel in ("6.1", "6.12"):
            command = [
                str(vmtest),
                "--kernel",
                kernel,
                "--timeout",
                "300",
                str(cordon),
                "exec",
                "--",
                program,
            ]
            times = subprocess.check_output(command, stdin=subprocess.DEVNULL).split()
            for work, time in zip(("a fork and wait", "a thread's start and join"), times):
                yield f"{work} (rig, Linux {kernel})", f"{max(float(time), 0):.1f} ms asleep"
