// The mmap family.
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "vmm/linux/access/marks.hpp"
#include "vmm/linux/files/disk_meter.hpp"
#include "vmm/linux/files/private_files.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/syscall_table.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

bool is_dev_zero(const OpenFile& file) {
  struct stat status {};
  return host_call(SYS_fstat, file.fd(), &status) && S_ISCHR(status.st_mode) &&
         status.st_rdev == makedev(1, 5);
}

// Linux clears these bits when a file is written, so that edited code never runs with its owner's rights. It
// misses writes through a mapping, which mprotect can allow at any time.
Outcome clear_set_id_bits(const OpenFile& file) {
  struct stat status {};
  TRY(host_call(SYS_fstat, file.fd(), &status));
  if (!(status.st_mode & (S_ISUID | S_ISGID)) ||
      (TRY(host_call(SYS_fcntl, file.fd(), F_GETFL)) & O_ACCMODE) != O_RDWR)
    return 0;
  return host_call(SYS_fchmodat, AT_FDCWD, pinned_path(file.fd()).c_str(), status.st_mode & 01777);
}

Outcome sys_mmap(Thread& thread, GuestAddress address, std::uint64_t size, int protection, int flags,
                 GuestFd fd, off_t offset) {
  Process& process = thread.process();
  const FileRef file = flags & MAP_ANONYMOUS ? nullptr : TRY(thread.file(fd));
  if ((flags & MAP_SHARED) && size <= GuestMemory::kSize && (!file || is_dev_zero(*file))) {
    const Fd backing = TRY(create_memory_file());
    TRY(host_call(SYS_ftruncate, backing.get(), round_up(size, kPage)));
    return process.memory.mmap(address, size, protection, flags & ~MAP_ANONYMOUS, backing.get(),
                               offset % kPage);
  }
  if ((flags & MAP_SHARED) && file) keep_outlet_for_ever(*file);
  if ((flags & MAP_SHARED) && file && !file->traits.is_private) {
    TRY(meter_holes(*file));
    TRY(clear_set_id_bits(*file));
  }
  return process.memory.mmap(address, size, protection, flags, file ? file->fd() : -1, offset);
}

Outcome sys_munmap(Thread& thread, GuestAddress address, std::uint64_t size) {
  return thread.process().memory.munmap(address, size);
}

Outcome sys_mprotect(Thread& thread, GuestAddress address, std::uint64_t size, int protection) {
  thread.process().hot_sites.restore(address, size);
  return thread.process().memory.mprotect(address, size, protection);
}

Outcome sys_mremap(Thread& thread, GuestAddress address, std::uint64_t size, std::uint64_t new_size,
                   int flags, GuestAddress target) {
  thread.process().hot_sites.restore(address, size);
  return thread.process().memory.mremap(address, size, new_size, flags, target);
}

Outcome sys_brk(Thread& thread, GuestAddress end) { return thread.process().memory.brk(end); }

// The window is all mapped as far as the host knows, so it cannot be left to notice a hole.
Result<void*> mapped_range(Thread& thread, GuestAddress address, std::uint64_t size) {
  if (address % kPage) return Errno{EINVAL};
  if (!thread.process().memory.is_mapped(address, size)) return Errno{ENOMEM};
  return GuestMemory::for_kernel(address, size);
}

Outcome sys_madvise(Thread& thread, GuestAddress address, std::uint64_t size, int advice) {
  // MADV_WIPEONFORK is missing on purpose: a library that trusted it would not notice being cloned from a
  // template.
  constexpr int kAdvice[] = {MADV_NORMAL, MADV_RANDOM,   MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED,
                             MADV_FREE,   MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP, MADV_DODUMP};
  // The rest of Linux's are hints, or are tried and done without.
  if (advice == MADV_REMOVE) return unsupported(EINVAL, "madvise", advice);
  if (std::ranges::find(kAdvice, advice) == std::end(kAdvice) || address + size < address)
    return Errno{EINVAL};
  return host_call(SYS_madvise, TRY(mapped_range(thread, address, size)), size, advice);
}

Outcome sys_msync(Thread& thread, GuestAddress address, std::uint64_t size, int flags) {
  return host_call(SYS_msync, TRY(mapped_range(thread, address, size)), size, flags);
}

Outcome sys_mincore(Thread& thread, GuestAddress address, std::uint64_t size, GuestBytes pages) {
  return host_call(SYS_mincore, TRY(mapped_range(thread, address, size)), size,
                   pages.for_kernel(round_up(size, kPage) / kPage));
}

constexpr Syscall kMemoryCalls[] = {
    CHECKED(mmap,
            "Within 16 TiB. Shared memory counts against the disk limit. No `MAP_HUGETLB`, `MAP_GROWSDOWN` "
            "or `MAP_LOCKED`. Sharing a host file that is open for writing clears its set-id bits"),
    CHECKED(munmap, "A freed anonymous mapping of 128 KiB or more may read as zeroes instead of faulting"),
    CHECKED(mprotect),
    CHECKED(mremap, "No `MREMAP_DONTUNMAP`"),
    CHECKED(brk),
    CHECKED(madvise, "Hints, `MADV_DONTNEED` and `MADV_FREE`"),
    CHECKED(msync),
    CHECKED(mincore),
    DECLINED(mlock, EPERM),
    DECLINED(mlock2, EPERM),
    DECLINED(munlock, EPERM),
    DECLINED(mbind, ENOSYS),
    DECLINED(get_mempolicy, ENOSYS),
    DECLINED(set_mempolicy, ENOSYS),
    DECLINED(pkey_alloc, ENOSPC),
    DECLINED(membarrier, ENOSYS),
};

}  // namespace

std::span<const Syscall> memory_calls() { return kMemoryCalls; }

}  // namespace cordon::vmm
