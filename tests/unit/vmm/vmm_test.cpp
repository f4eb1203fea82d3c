#include <gtest/gtest.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <random>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"

namespace cordon::vmm {
namespace {

TEST(Channel, CarriesSmallAndLargeMessagesWithTheirDescriptors) {
  for (const std::size_t size : {0, 100, 32 << 10, 5 << 20}) {
    auto [near, far] = socket_pair(SOCK_SEQPACKET);
    send_message(near.get(), Start{.tables = sealed_memory_file("tables", "words"),
                                   .task = Code{std::string(size, 'x')}});
    const Start start = await_message<Start>(far.get()).value_or(Start());
    EXPECT_EQ(std::get<Code>(start.task).source, std::string(size, 'x'));
    EXPECT_EQ(::lseek(start.tables.get(), 0, SEEK_END), 5);
    EXPECT_FALSE(start.saves_template());
  }
}

TEST(Channel, FindsALastMessageBehindAFalseEnd) {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  // An empty packet reads as the end does, which Linux reports too early about once in 50,000 closes.
  ASSERT_EQ(::send(near.get(), "", 0, 0), 0);
  send_message(near.get(), std::string("last"));
  near.reset();
  EXPECT_EQ(await_message<std::string>(far.get()), "last");
  EXPECT_EQ(await_message<std::string>(far.get()), std::nullopt);
}

TEST(Channel, RefusesEveryTruncationAndAnySurplus) {
  CellMessage message = TemplateSaved{{"/one", "/two"}};
  const std::string bytes = Encoder::encode(message).bytes;
  for (std::size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(Decoder::decode<CellMessage>(bytes.substr(0, size)), Error);
  EXPECT_THROW(Decoder::decode<CellMessage>(bytes + "x"), Error);
}

// The signal that ends a process which makes the call under the cell's filter, or 0.
int fate_of(long number, const Arguments& arguments) {
  static const SeccompProgram filter = cell_filter();
  const pid_t child = ::fork();
  if (child == 0) {
    ::prctl(PR_SET_DUMPABLE, 0);
    ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    load_seccomp(filter);
    make_host_call(number, arguments, needs_attention).ignore_error();
    host_call(SYS_exit_group, 0).ignore_error();
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

TEST(Seccomp, KillsForWhatACellNeverDoes) {
  // The arguments are such that each call would fail harmlessly if it got through.
  const unsigned long bad = -1;
  for (const long number : {SYS_execve, SYS_execveat, SYS_ptrace, SYS_bpf, SYS_mount, SYS_unshare, SYS_setns,
                            SYS_io_uring_setup, SYS_userfaultfd, SYS_perf_event_open, SYS_keyctl,
                            SYS_process_vm_readv, SYS_open_by_handle_at, SYS_chroot, SYS_pidfd_getfd}) {
    EXPECT_EQ(fate_of(number, {bad, bad, bad, bad, bad, bad}), SIGSYS) << number;
  }
  EXPECT_EQ(fate_of(SYS_ioctl, {bad, TIOCSTI}), SIGSYS);
  EXPECT_EQ(fate_of(SYS_ioctl, {bad, TIOCSTI | 1UL << 32}), SIGSYS);
  EXPECT_EQ(fate_of(SYS_socket, {AF_VSOCK, bad}), SIGSYS);
  EXPECT_EQ(fate_of(SYS_clone, {CLONE_NEWUSER | CLONE_FS}), SIGSYS);
  EXPECT_EQ(fate_of(SYS_mprotect, {bad, 1, PROT_EXEC}), SIGSYS);
  EXPECT_EQ(fate_of(SYS_getpid | __X32_SYSCALL_BIT, {}), SIGSYS);
  EXPECT_EQ(fate_of(SYS_getpid, {}), 0);
  EXPECT_EQ(fate_of(SYS_ioctl, {bad, FIONREAD}), 0);
}

// A cell shares the host's IPC namespace.
TEST(Seccomp, KillsForSystemVAndMessageQueues) {
  const unsigned long bad = -1;
  for (const long number :
       {SYS_shmget, SYS_shmat, SYS_shmctl, SYS_shmdt, SYS_semget, SYS_semop, SYS_semctl, SYS_semtimedop,
        SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink, SYS_mq_timedsend,
        SYS_mq_timedreceive, SYS_mq_notify, SYS_mq_getsetattr}) {
    EXPECT_EQ(fate_of(number, {bad, bad, 0, bad, bad, bad}), SIGSYS) << number;
  }
}

// Pooled memory is cleared when freed rather than when mapped, which must never show.
TEST(AddressSpace, NewMemoryIsZeroAndOldMemoryIsKept) {
  GuestMemory::reserve();
  AddressSpace memory;
  memory.reset();
  std::mt19937 random(1);
  struct Mapping {
    GuestAddress start;
    std::uint64_t size;
    char mark;
  };
  const auto fill = [](const Mapping& mapping, std::uint64_t from, char expected) {
    for (std::uint64_t offset = from; offset < mapping.size; offset += 16 * kPage) {
      const GuestBytes byte{mapping.start + offset};
      ASSERT_EQ(*byte.read(), expected);
      ASSERT_TRUE(byte.write(mapping.mark));
    }
  };
  std::vector<Mapping> live;
  for (int step = 0; step < 600; ++step) {
    const std::uint64_t size = (1 + random() % (random() % 2 ? 3 : 100)) * 16 * kPage;
    if (live.empty() || random() % 3 == 0) {
      const Outcome start = memory.mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      fill(live.emplace_back(
               Mapping{static_cast<GuestAddress>(*start), size, static_cast<char>(1 + step % 100)}),
           0, 0);
      continue;
    }
    std::swap(live.back(), live[random() % live.size()]);
    Mapping& chosen = live.back();
    fill(chosen, 0, chosen.mark);
    if (random() % 3 == 0) {
      ASSERT_TRUE(memory.munmap(chosen.start, chosen.size));
      EXPECT_FALSE(memory.is_mapped(chosen.start, 1));
      live.pop_back();
    } else {
      chosen.start = *memory.mremap(chosen.start, chosen.size, size, MREMAP_MAYMOVE, 0);
      fill(chosen, std::exchange(chosen.size, size), 0);
    }
  }
}

}  // namespace
}  // namespace cordon::vmm
