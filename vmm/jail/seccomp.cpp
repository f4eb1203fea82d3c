#include "vmm/jail/seccomp.hpp"

#include <asm/prctl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <memory>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "vmm/kvm/kernel_abi.hpp"

namespace cordon::vmm {
namespace {

constexpr unsigned kOwnCalls[] = {
    SYS_openat2,                  // resolving a path without following links
    SYS_close_range,              // a new process drops its parent's descriptors
    SYS_memfd_create,             // a large message to the controller
    SYS_landlock_create_ruleset,  // the policy arrives after the jail is built
    SYS_landlock_add_rule,
    SYS_landlock_restrict_self,
    SYS_restart_syscall,  // the kernel's, after a stop
    SYS_set_robust_list,  // libc's, for each of the cell's threads
    SYS_rseq,
    SYS_mkdir,  // the synthetic files
    SYS_rename,
    SYS_symlink,
    SYS_unlink,
};

constexpr unsigned kKvmRequests[] = {
    KVM_RUN,         KVM_CREATE_VM,       KVM_CREATE_VCPU, KVM_SET_USER_MEMORY_REGION,
    KVM_SET_CPUID2,  KVM_GET_SREGS,       KVM_SET_SREGS,   KVM_SET_MSRS,
    KVM_SET_XCRS,    KVM_GET_VCPU_EVENTS, KVM_GET_XSAVE,   KVM_SET_XSAVE,
    KVM_GET_TSC_KHZ, KVM_SET_DEVICE_ATTR,
};

constexpr unsigned kSocketFamilies[] = {AF_UNIX, AF_INET, AF_INET6};
constexpr unsigned kProcessOptions[] = {PR_SET_PDEATHSIG,       PR_GET_PDEATHSIG,  PR_SET_CHILD_SUBREAPER,
                                        PR_GET_CHILD_SUBREAPER, PR_SET_TIMERSLACK, PR_GET_TIMERSLACK};
constexpr unsigned kNamespaceFlags =
    CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET;

class Filter {
 public:
  Filter() : context_(::seccomp_init(SCMP_ACT_KILL_PROCESS), ::seccomp_release) {
    require(context_ ? ::seccomp_attr_set(context_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS)
                     : -ENOMEM);
  }

  void add(std::uint32_t action, unsigned call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    require(::seccomp_rule_add_array(context_.get(), action, static_cast<int>(call), conditions.size(),
                                     conditions.begin()));
  }
  void allow_with(unsigned call, unsigned argument, std::span<const unsigned> values) {
    for (const unsigned value : values) add(SCMP_ACT_ALLOW, call, {{argument, SCMP_CMP_EQ, value, 0}});
  }
  void allow_without(unsigned call, unsigned argument, unsigned bits) {
    add(SCMP_ACT_ALLOW, call, {{argument, SCMP_CMP_MASKED_EQ, bits, 0}});
  }

  SeccompProgram compile() {
    const Fd file(check(::memfd_create("seccomp", MFD_CLOEXEC), "create a file in memory"));
    require(::seccomp_export_bpf(context_.get(), file.get()));
    SeccompProgram program(::lseek(file.get(), 0, SEEK_END) / sizeof(sock_filter));
    check(::pread(file.get(), program.data(), program.size() * sizeof(sock_filter), 0),
          "read the seccomp filter");
    return program;
  }

 private:
  static void require(int result) {
    errno = -result;
    if (result < 0) throw_errno("build the seccomp filter");
  }

  std::unique_ptr<void, void (*)(void*)> context_;
};

}  // namespace

SeccompProgram compile_seccomp(std::span<const unsigned> forwarded_calls,
                               std::span<const unsigned> forwarded_ioctls) {
  Filter filter;
  for (const std::span<const unsigned> calls : {forwarded_calls, std::span<const unsigned>(kOwnCalls)}) {
    for (const unsigned call : calls) {
      // The cell never runs anything that it has mapped for a guest.
      if (call == SYS_mmap || call == SYS_mprotect) {
        filter.allow_without(call, 2, PROT_EXEC);
      } else {
        filter.add(SCMP_ACT_ALLOW, call);
      }
    }
  }
  filter.allow_with(SYS_ioctl, 1, kKvmRequests);
  filter.allow_with(SYS_ioctl, 1, forwarded_ioctls);
  filter.allow_with(SYS_socket, 0, kSocketFamilies);
  filter.allow_with(SYS_prctl, 0, kProcessOptions);
  filter.add(SCMP_ACT_ALLOW, SYS_arch_prctl,
             {{0, SCMP_CMP_EQ, ARCH_SET_GS, 0}});  // a thread's action in a session
  filter.allow_without(SYS_clone, 0, kNamespaceFlags);
  // A filter cannot see clone3's flags. libc falls back on clone.
  filter.add(SCMP_ACT_ERRNO(ENOSYS), SYS_clone3);
  return filter.compile();
}

void load_seccomp(SeccompProgram program) {
  const sock_fprog header{static_cast<unsigned short>(program.size()), program.data()};
  check(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &header), "load the seccomp filter");
}

}  // namespace cordon::vmm
