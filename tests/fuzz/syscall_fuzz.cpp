// Any arguments to the system-call handlers, after an exit or from a mailbox. A stand-in for the host kernel
// refuses nearly everything, so nothing outside this process is touched, and checks that no raw guest pointer
// or descriptor ever reaches it.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>

#include "tests/fuzz/guest_window.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"

using namespace cordon::vmm;

namespace {

constexpr GuestAddress kScratch = 4 << 20;
constexpr int kGuestDescriptors = 4;

// These need a vCPU, or would end the process.
const std::set<unsigned> kLeftOut = {SYS_clone,      SYS_fork,         SYS_vfork,       SYS_exit,
                                     SYS_exit_group, SYS_rt_sigreturn, SYS_sigaltstack, SYS_arch_prctl};

// What the kernel takes each argument for: a descriptor, a pointer, or neither.
const std::map<long, std::string_view> kMeanings = {
    {SYS_read, "dp"},          {SYS_write, "dp"},         {SYS_pread64, "dp"},
    {SYS_pwrite64, "dp"},      {SYS_preadv2, "dp"},       {SYS_pwritev2, "dp"},
    {SYS_fstat, "dp"},         {SYS_ioctl, "d-p"},        {SYS_fcntl, "d"},
    {SYS_ftruncate, "d"},      {SYS_sendfile, "ddp"},     {SYS_copy_file_range, "dpdp"},
    {SYS_getdents64, "dp"},    {SYS_epoll_ctl, "d-dp"},   {SYS_epoll_pwait, "dp"},
    {SYS_ppoll, "p-pp"},       {SYS_pselect6, "-ppppp"},  {SYS_futex, "p---p"},
    {SYS_sendmsg, "dp"},       {SYS_recvmsg, "dp"},       {SYS_recvfrom, "dp--pp"},
    {SYS_connect, "dp"},       {SYS_bind, "dp"},          {SYS_setsockopt, "d--p"},
    {SYS_getsockopt, "d--pp"}, {SYS_wait4, "-p-p"},       {SYS_waitid, "--p-p"},
    {SYS_statx, "dp--p"},      {SYS_getrandom, "p"},      {SYS_clock_gettime, "-p"},
    {SYS_mincore, "p-p"},      {SYS_timer_create, "-pp"},
};

bool is_in_window(std::uintptr_t host, std::uint64_t size) {
  return GuestMemory::contains(host - reinterpret_cast<std::uintptr_t>(GuestMemory::for_kernel(0, 0)), size);
}

unsigned long next_argument(FuzzedDataProvider& input) {
  switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
      return input.ConsumeIntegral<std::int8_t>();
    case 1:
      return kScratch + input.ConsumeIntegral<std::uint8_t>();
    case 2:
      return input.ConsumeIntegral<std::uint16_t>() * kPage;
    default:
      return input.ConsumeIntegral<unsigned long>();
  }
}

void fuzz_calls(Thread& thread, FuzzedDataProvider& input) {
  process.memory.reset();
  process.limits = Process().limits;
  process.state = {};
  for (int fd = 0; fd < kGuestDescriptors; ++fd)
    process.state.descriptors
        .put(GuestFd{fd}, make_file(cordon::Fd(::fcntl(STDERR_FILENO, F_DUPFD, 500))), false)
        .ignore_error();
  process.memory.mmap(kScratch, kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0)
      .ignore_error();
  const std::string content = input.ConsumeRandomLengthString(kPage);
  GuestMemory::write(kScratch, content.data(), content.size());

  for (int calls = 0; calls < 16 && input.remaining_bytes() > 0; ++calls) {
    const auto number = input.ConsumeIntegralInRange<unsigned>(0, 511);
    Arguments arguments{};
    for (unsigned long& argument : arguments) argument = next_argument(input);
    // Moving a huge pooled mapping copies it, which is slow and no fault.
    if (kLeftOut.contains(number) || (number == SYS_mremap && arguments[1] > kHugePage)) continue;
    Shares shares{};
    cell.shares = &shares;
    if (input.ConsumeBool()) {
      dispatch(thread, number, arguments).ignore_error();
      continue;
    }
    // Every byte of the mailbox is the guest's, and the page may have gone.
    GuestMemory::write(kScratch + CORDON_MAILBOX_NUMBER, &number, sizeof number);
    GuestMemory::write(kScratch + CORDON_MAILBOX_ARGUMENTS, arguments.data(), sizeof arguments);
    Mailbox::answer(thread, kScratch);
  }
  GuestAddress previous_end = kHugePage;
  for (const Region& region : process.memory.regions()) {
    if (region.start < std::exchange(previous_end, region.end) || region.end <= region.start) std::abort();
  }
  if (previous_end > GuestMemory::kSize) std::abort();
}

}  // namespace

extern "C" long __real_cordon_host_call(long number, const unsigned long* arguments, const void* cancel);

extern "C" long __wrap_cordon_host_call(long number, const unsigned long* arguments, const void* cancel) {
  if (number == SYS_mmap || number == SYS_munmap || number == SYS_mprotect || number == SYS_mremap) {
    if (!is_in_window(arguments[0], arguments[1])) std::abort();
    if (number == SYS_mremap && arguments[3] && !is_in_window(arguments[4], arguments[2])) std::abort();
    const bool maps_a_file = number == SYS_mmap && !(arguments[3] & MAP_ANONYMOUS);
    return maps_a_file ? -ENODEV : __real_cordon_host_call(number, arguments, cancel);
  }
  const auto found = kMeanings.find(number);
  for (std::size_t i = 0; found != kMeanings.end() && i < found->second.size(); ++i) {
    if (found->second[i] == 'd' && static_cast<int>(arguments[i]) < 500) std::abort();
    if (found->second[i] == 'p' && arguments[i] != 0 && arguments[i] < 1ULL << 32) std::abort();
  }
  // Succeeding at these lets a handler go on to its later steps.
  return number == SYS_getsockopt || number == SYS_ppoll || number == SYS_pselect6 ? 0 : -EPERM;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  [[maybe_unused]] static const bool prepared = (prepare_guest_window(), prepare_dispatch(), true);
  Thread thread(process);
  FuzzedDataProvider input(data, size);
  fuzz_calls(thread, input);
  return 0;
}
