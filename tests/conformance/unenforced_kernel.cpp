// Keeps the test-only build from loading the BPF programs on a host that would allow it.
#include <cerrno>

extern "C" int __wrap_bpf_object__load_skeleton(void*) {
  errno = ENOSYS;
  return -ENOSYS;
}
