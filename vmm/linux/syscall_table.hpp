// The one table of system calls. Dispatch, the seccomp allowlist and the manual's page all come from it. Each
// *_calls.cpp holds one section, beside its handlers.
#pragma once

#include <span>
#include <string>
#include <type_traits>

#include "vmm/jail/seccomp.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/thread.hpp"

namespace cordon::vmm {

enum class Support {
  kForwarded,  // checked, then made on the host; seccomp allows it
  kEmulated,   // answered by the cell, with calls that it has anyway
  kDeclined,   // fails, in a way that programs expect and cope with
};

// A row of the table.
struct Syscall {
  unsigned number;
  const char* name;
  Outcome (*handler)(Thread&, const Arguments&);
  Support support = Support::kForwarded;
  const char* limits = "";
};

// The rows under one heading of the manual.
struct SyscallSection {
  const char* title;
  std::span<const Syscall> (*rows)();
};

std::span<const Syscall> descriptor_calls();
std::span<const Syscall> transfer_calls();
std::span<const Syscall> name_calls();
std::span<const Syscall> metadata_calls();
std::span<const Syscall> watch_calls();
std::span<const Syscall> memory_calls();
std::span<const Syscall> process_calls();
std::span<const Syscall> system_calls();
std::span<const Syscall> signal_calls();
std::span<const Syscall> time_calls();
std::span<const Syscall> wait_calls();
std::span<const Syscall> socket_calls();
std::span<const Syscall> message_calls();
std::span<const Syscall> hypercalls();

// Linux's calls, without the hypercalls.
std::span<const SyscallSection> syscall_sections();
std::string syscall_manual();
SeccompProgram cell_filter();

Outcome sys_arch_prctl(Thread& thread, int request, GuestAddress address);  // in x86/

// The requests that reach the host's ioctl for a guest.
std::span<const unsigned> forwarded_ioctls();

// Indexes the table. Once, before any dispatch.
void prepare_dispatch();
Outcome dispatch(Thread& thread, std::uint64_t number, const Arguments& arguments);

// Turns registers into a handler's own parameter types.
template <auto Handler>
Outcome typed(Thread& thread, const Arguments& registers) {
  return [&]<typename... Parameters>(Outcome (*handler)(Thread&, Parameters...)) {
    const auto convert = []<typename T>(std::type_identity<T>, unsigned long value) {
      if constexpr (std::is_class_v<T>) {
        return T{value};
      } else {
        return static_cast<T>(value);
      }
    };
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return handler(thread, convert(std::type_identity<Parameters>(), registers[Index])...);
    }
    (std::index_sequence_for<Parameters...>());
  }(Handler);
}

// What an argument is, for a call that needs nothing but translating.
enum Argument : char {
  kValue,
  kDescriptor,
  kStruct,  // a pointer to something smaller than the guard above the window, and free of pointers
  kBuffer,  // a pointer whose size in bytes comes next
};

Outcome forward_call(Thread& thread, long number, std::initializer_list<Argument> kinds,
                     const Arguments& arguments);

template <long Number, Argument... Kinds>
Outcome forward(Thread& thread, const Arguments& arguments) {
  return forward_call(thread, Number, {Kinds...}, arguments);
}

template <int Error>
Outcome decline(Thread&, const Arguments&) {
  return Errno{Error};
}

// The rows. Unless one is given, a handler is named sys_<call>.
#define CALL(name, handler, support, ...) \
  { SYS_##name, #name, typed<handler>, Support::support, __VA_ARGS__ }
#define CHECKED(name, ...) CALL(name, sys_##name, kForwarded, __VA_ARGS__)
#define EMULATED(name, ...) CALL(name, sys_##name, kEmulated, __VA_ARGS__)
#define FORWARDED(name, ...) \
  { SYS_##name, #name, forward<SYS_##name __VA_OPT__(, ) __VA_ARGS__>, Support::kForwarded }
#define DECLINED(name, error) \
  { SYS_##name, #name, decline<error>, Support::kDeclined, #error }

}  // namespace cordon::vmm
