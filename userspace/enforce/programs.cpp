#include "userspace/enforce/programs.hpp"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <cordon.skel.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/enforce/hooks.hpp"

namespace cordon::enforce {
namespace {

// Takes microseconds, where parsing the kernel's BTF takes milliseconds. The program names no hook, so a
// kernel that allows BPF LSM answers EINVAL.
void check_permitted() {
  const bpf_insn program[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
  bpf_attr request;
  std::memset(&request, 0, sizeof request);
  request.prog_type = BPF_PROG_TYPE_LSM;
  request.expected_attach_type = BPF_LSM_MAC;
  request.insns = reinterpret_cast<std::uintptr_t>(program);
  request.insn_cnt = std::size(program);
  request.license = reinterpret_cast<std::uintptr_t>("GPL");
  const Fd loaded(::syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request));
  if (!loaded && errno != EINVAL) {
    throw_errno("load a BPF LSM program", "run as root, on a host that allows BPF LSM");
  }
}

// The canary would find this too, but only after the whole load.
void check_active() {
  const Fd list(::open("/sys/kernel/security/lsm", O_RDONLY | O_CLOEXEC));
  if (list && ("," + read_all(list.get(), "the list of LSMs") + ",").find(",bpf,") == std::string::npos) {
    throw Error("bpf is not an active LSM; add it to the kernel's lsm= parameter and reboot");
  }
}

// Before 6.1.54 a task that preempts another inside an LSM program skips it. Nothing in BTF shows that.
void check_never_skipped() {
  utsname system{};
  check(::uname(&system), "read the kernel's version");
  // Debian's release stays at 6.1.0, and its version string holds the real number.
  const char* debian = std::strstr(system.version, "Debian 6.1.");
  const char* release = debian ? debian + std::strlen("Debian ") : system.release;
  if (std::string_view(release).starts_with("6.1.") && std::atoi(release + std::strlen("6.1.")) < 54) {
    throw Error("this kernel can skip a BPF LSM program; use Linux 6.1.54 or later");
  }
}

int print_if_asked(libbpf_print_level level, const char* format, va_list arguments) {
  return level == LIBBPF_WARN && std::getenv("CORDON_BPF_LOG") ? std::vfprintf(stderr, format, arguments) : 0;
}

void select_programs(bpf_object* object) {
  const std::unique_ptr<btf, void (*)(btf*)> kernel(btf__parse_raw("/sys/kernel/btf/vmlinux"), btf__free);
  if (!kernel) throw_errno("read the kernel's BTF", "use a kernel built with CONFIG_DEBUG_INFO_BTF");
  const std::vector<std::string_view> chosen = choose_programs(kernel.get());
  bpf_program* program = nullptr;
  bpf_object__for_each_program(program, object) {
    if (bpf_program__type(program) != BPF_PROG_TYPE_LSM) continue;
    bpf_program__set_autoload(program, std::ranges::count(chosen, bpf_program__name(program)) != 0);
  }
}

// Whoever closes a link last waits for an RCU-tasks grace period, which comes to seconds for all of them.
// This leaves that to a small process, which outlives every copy of the returned descriptor by a moment.
Fd detach_in_background(std::vector<int> kept) {
  int ends[2];
  check(::pipe2(ends, O_CLOEXEC), "create a pipe");
  const Fd released(ends[0]);
  Fd in_use(ends[1]);
  kept.push_back(released.get());
  std::ranges::sort(kept);
  if (check(::syscall(SYS_clone, 0, nullptr, nullptr, nullptr, nullptr), "start a process") > 0)
    return in_use;

  ::setsid();
  ::prctl(PR_SET_NAME, "cordon-detach");
  int next = 0;
  for (const int fd : kept) {
    if (next < fd) ::close_range(next, fd - 1, 0);
    next = fd + 1;
  }
  ::closefrom(next);
  char byte = 0;
  TEMP_FAILURE_RETRY(::read(released.get(), &byte, 1));
  ::sleep(1);
  ::_exit(0);
}

}  // namespace

Programs::Programs(std::uint32_t ring_bytes) : skeleton_(nullptr, cordon_bpf__destroy) {
  constexpr const char* kRemedy = "set CORDON_BPF_LOG=1 to see why";
  check_permitted();
  check_active();
  check_never_skipped();
  libbpf_set_print(print_if_asked);
  skeleton_.reset(cordon_bpf__open());
  if (!skeleton_) throw_errno("open the BPF programs", kRemedy);
  select_programs(skeleton_->obj);
  check(bpf_map__set_max_entries(skeleton_->maps.ring, ring_bytes), "size the BPF ring buffer");
  check(cordon_bpf__load(skeleton_.get()), "load the BPF programs", kRemedy);
  check(cordon_bpf__attach(skeleton_.get()), "attach the BPF programs", kRemedy);
  const bpf_object_skeleton& parts = *skeleton_->skeleton;
  for (const bpf_prog_skeleton& program : std::span(parts.progs, parts.prog_cnt)) {
    if (*program.link) held_.push_back(bpf_link__fd(*program.link));
  }
  in_use_ = detach_in_background(held_);
  held_.push_back(in_use_.get());
}

void Programs::bind(cordon_binding binding) const {
  const char* const attempt = "put a cell under BPF LSM";
  bpf_test_run_opts run;
  std::memset(&run, 0, sizeof run);  // libbpf checks the padding too
  run.sz = sizeof run;
  run.ctx_in = &binding;
  run.ctx_size_in = sizeof binding;
  check(bpf_prog_test_run_opts(bpf_program__fd(skeleton_->progs.bind_cell), &run), attempt);
  errno = -static_cast<int>(run.retval);
  if (errno) throw_errno(attempt);
}

int Programs::cells() const { return bpf_map__fd(skeleton_->maps.cells); }
int Programs::chunks() const { return bpf_map__fd(skeleton_->maps.chunks); }
int Programs::action_policies() const { return bpf_map__fd(skeleton_->maps.action_policies); }
int Programs::label_states() const { return bpf_map__fd(skeleton_->maps.label_states); }
int Programs::ring() const { return bpf_map__fd(skeleton_->maps.ring); }

}  // namespace cordon::enforce
