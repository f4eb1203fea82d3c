#include "vmm/linux/memory/address_space.hpp"

#include <sys/mman.h>
#include <sys/random.h>

#include "base/error.hpp"
#include "vmm/guest/abi.h"
#include "vmm/kvm/vm.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/processes/task_table.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr std::uint64_t kTebibyte = 1ULL << 40;
constexpr std::uint64_t kUserSpace = 128 * kTebibyte;  // under Linux
// Each zone starts at random within the tebibyte after its base.
constexpr GuestAddress kPoolBase = 1 * kTebibyte, kProgramBase = 3 * kTebibyte, kMappingsBase = 5 * kTebibyte;
constexpr std::uint64_t kSmallestPooled = 128 << 10;
// Freed pool memory stays backed this far past its neighbour, so that allocating and freeing in turn is
// cheap.
constexpr std::uint64_t kPoolSlack = 2 * kHugePage;
constexpr int kReadWrite = PROT_READ | PROT_WRITE;

GuestAddress randomise(GuestAddress base) {
  std::uint64_t random = 0;
  check(::getrandom(&random, sizeof random, 0), "get random bytes");
  return base + round_down(random % kTebibyte, Vm::kSlotSize);
}

void* host_range(GuestAddress start, GuestAddress end) { return GuestMemory::for_kernel(start, end - start); }

// Pages that stayed would come back with their old content, where the guest expects zeroes.
void discard(GuestAddress start, GuestAddress end) {
  expect(host_call(SYS_mmap, host_range(start, end), end - start, PROT_NONE,
                   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
         "unmap guest memory");
}

// A program writes most of its data as it starts, and a copy made ahead costs less than a guest's fault.
// Only loaders pass MAP_DENYWRITE.
bool is_worth_copying(std::uint64_t size, int protection, int flags) {
  return (flags & (MAP_TYPE | MAP_ANONYMOUS | MAP_DENYWRITE)) == (MAP_PRIVATE | MAP_DENYWRITE) &&
         (protection & PROT_WRITE) && size <= kHugePage;
}

// The size in whole pages, if the window could hold that much.
Result<std::uint64_t> page_size(std::uint64_t size, int error) {
  if (size > GuestMemory::kSize) return Errno{error};
  return round_up(size, kPage);
}

}  // namespace

int AddressSpace::host_protection(int protection) {
  return protection & PROT_WRITE ? kReadWrite : protection ? PROT_READ : PROT_NONE;
}

void AddressSpace::clear() {
  discard(0, GuestMemory::kSize);
  regions_.clear();
  mapped_bytes_ = 0;
}

void AddressSpace::reset() {
  clear();
  // The top of the stack, the system area and the first of the pool share one huge page.
  constexpr std::uint64_t kSharedStack = 256 << 10;
  // The zones stay where they were, since the VM has memory slots there already.
  if (!zones_.system_area) {
    zones_ = {.system_area = randomise(kPoolBase) + kStackSize + kSharedStack,
              .program = randomise(kProgramBase),
              .mappings = randomise(kMappingsBase)};
  }
  if (!map_pooled(zones_.system_area - kStackSize, kStackSize + CORDON_SYSTEM_AREA_SIZE))
    throw Error("cannot map a stack");
}

void AddressSpace::adopt(const Zones& zones, const std::vector<Region>& regions) {
  zones_ = zones;
  for (const Region& region : regions) {
    record(region);
    // A new mapping inside one of the template's huge pages would split it.
    if (region.start >= kMappingsBase) zones_.mappings = round_up(region.end, kHugePage);
  }
}

Outcome AddressSpace::mmap(GuestAddress address, std::uint64_t size, int protection, int flags, int host_fd,
                           off_t offset) {
  const bool fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE);
  if (size == 0 || offset % kPage || (fixed && address % kPage)) return Errno{EINVAL};
  // Few hosts reserve huge pages, so programs that ask for them are ready to do without.
  if (flags & MAP_HUGETLB) return Errno{EINVAL};
  if (const int missing = flags & (MAP_GROWSDOWN | MAP_LOCKED)) return unsupported(EINVAL, "mmap", missing);
  size = TRY(page_size(size, ENOMEM));
  protection &= kReadWrite | PROT_EXEC;
  address = round_down(address, kPage);

  const ProcessLock lock;
  if (!may_grow(size)) return Errno{ENOMEM};
  if (fixed) {
    if (address < kHugePage) return Errno{EPERM};
    if (!GuestMemory::contains(address, size)) return Errno{ENOMEM};
    if ((flags & MAP_FIXED_NOREPLACE) && !is_free(address, size)) return Errno{EEXIST};
  } else if (flags & MAP_32BIT) {
    address = TRY(find_room(1ULL << 30, 2ULL << 30, size));
  } else if (!is_free(address, size)) {
    const bool plain = (flags & (MAP_TYPE | MAP_ANONYMOUS | MAP_STACK)) == (MAP_PRIVATE | MAP_ANONYMOUS);
    if (plain && protection == kReadWrite && size >= kSmallestPooled) {
      return map_pooled(TRY(find_room(zones_.system_area, kProgramBase, size)), size);
    }
    address = TRY(find_room(zones_.mappings, GuestMemory::kSize, size));
  }

  const int host_flags = MAP_FIXED | (flags & (MAP_TYPE | MAP_ANONYMOUS | MAP_NORESERVE)) |
                         (is_worth_copying(size, protection, flags) ? MAP_POPULATE : 0);
  TRY(host_call(SYS_mmap, host_range(address, address + size), size, host_protection(protection), host_flags,
                host_fd, offset));
  carve(address, address + size);
  const bool is_code = (flags & (MAP_TYPE | MAP_ANONYMOUS)) == MAP_PRIVATE &&
                       (protection & (PROT_WRITE | PROT_EXEC)) == PROT_EXEC;
  record({address, address + size, protection, false, is_code ? Region::kFileCode : Region::kOther});
  return address;
}

Outcome AddressSpace::munmap(GuestAddress address, std::uint64_t size) {
  if (address % kPage || size == 0 || address > kUserSpace || size > kUserSpace - address)
    return Errno{EINVAL};
  const ProcessLock lock;
  for (const Region& freed : carve(address, address + round_up(size, kPage))) {
    if (freed.pooled) {
      release_pooled(freed);
    } else {
      discard(freed.start, freed.end);
    }
  }
  return 0;
}

Outcome AddressSpace::mprotect(GuestAddress address, std::uint64_t size, int protection) {
  if (address % kPage || (protection & ~(kReadWrite | PROT_EXEC))) return Errno{EINVAL};
  size = TRY(page_size(size, ENOMEM));
  if (size == 0) return 0;
  const ProcessLock lock;
  if (!is_mapped(address, size)) return Errno{ENOMEM};
  TRY(host_call(SYS_mprotect, host_range(address, address + size), size, host_protection(protection)));
  for (const Region& old : carve(address, address + size)) {
    record({old.start, old.end, protection, old.pooled && (protection & PROT_WRITE)});
  }
  return 0;
}

Outcome AddressSpace::mremap(GuestAddress address, std::uint64_t size, std::uint64_t new_size, int flags,
                             GuestAddress target) {
  const bool fixed = flags & MREMAP_FIXED, may_move = flags & MREMAP_MAYMOVE;
  if (flags & MREMAP_DONTUNMAP) return unsupported(EINVAL, "mremap MREMAP_DONTUNMAP");
  if (address % kPage || (flags & ~(MREMAP_FIXED | MREMAP_MAYMOVE)) || (fixed && !may_move))
    return Errno{EINVAL};
  if (size == 0 || new_size == 0) return Errno{EINVAL};
  size = TRY(page_size(size, EFAULT));
  new_size = TRY(page_size(new_size, new_size > kUserSpace ? EINVAL : ENOMEM));

  const ProcessLock lock;
  const auto found = regions_.upper_bound(address);
  if (found == regions_.end() || found->second.start > address || found->first - address < size)
    return Errno{EFAULT};
  const Region old = found->second;
  if (new_size > size && !may_grow(new_size - size)) return Errno{ENOMEM};
  if (fixed) {
    if (target % kPage || target < kHugePage || !GuestMemory::contains(target, new_size))
      return Errno{EINVAL};
  } else if (new_size <= size) {
    if (new_size < size) TRY(munmap(address + new_size, size - new_size));
    return address;
  } else if (is_free(address + size, new_size - size)) {
    if (old.pooled) {
      TRY(map_pooled(address + size, new_size - size));
      return address;
    }
    TRY(host_call(SYS_munmap, host_range(address + size, address + new_size), new_size - size));
    const Outcome grown = host_call(SYS_mremap, host_range(address, address + size), size, new_size, 0);
    if (!grown) discard(address + size, address + new_size);
    TRY(grown);
    record({address + size, address + new_size, old.protection});
    return address;
  } else if (!may_move) {
    return Errno{ENOMEM};
  } else if (old.pooled) {
    return move_pooled(address, size, new_size);
  } else {
    target = TRY(find_room(zones_.mappings, GuestMemory::kSize, new_size));
  }

  TRY(host_call(SYS_mremap, host_range(address, address + size), size, new_size,
                MREMAP_MAYMOVE | MREMAP_FIXED, host_range(target, target + new_size)));
  carve(address, address + size);
  discard(address, address + size);
  carve(target, target + new_size);
  record({target, target + new_size, old.protection});
  return target;
}

GuestAddress AddressSpace::brk(GuestAddress end) {
  const ProcessLock lock;
  if (end < zones_.break_start || end >= GuestMemory::kSize) return zones_.break_end;
  const GuestAddress mapped = round_up(zones_.break_end, kPage), wanted = round_up(end, kPage);
  if (wanted < mapped && !munmap(wanted, mapped - wanted)) return zones_.break_end;
  if (wanted > mapped) {
    const std::uint64_t growth = wanted - mapped;
    if (!is_free(mapped, growth) || !may_grow(growth) || !map_pooled(mapped, growth)) return zones_.break_end;
  }
  return zones_.break_end = end;
}

bool AddressSpace::is_mapped(GuestAddress address, std::uint64_t size) const {
  if (!GuestMemory::contains(address, size)) return false;
  const ProcessLock lock;
  GuestAddress covered = address;
  for (auto next = regions_.upper_bound(address); covered < address + size; covered = next++->first) {
    if (next == regions_.end() || next->second.start > covered) return false;
  }
  return true;
}

bool AddressSpace::holds(GuestAddress address, std::uint64_t size, Region::Content content) const {
  const auto found = regions_.upper_bound(address);
  return found != regions_.end() && found->second.start <= address && size <= found->first - address &&
         found->second.content == content;
}

bool AddressSpace::overlaps(GuestAddress address, std::uint64_t size, Region::Content content) const {
  if (!GuestMemory::contains(address, size)) return false;
  for (auto next = regions_.upper_bound(address);
       next != regions_.end() && next->second.start < address + size; ++next) {
    if (next->second.content == content) return true;
  }
  return false;
}

bool AddressSpace::reserve_for_trampolines(GuestAddress page) {
  if (holds(page, kPage, Region::kTrampolines)) return true;
  if (!is_free(page, kPage) || !host_call(SYS_mprotect, host_range(page, page + kPage), kPage, kReadWrite))
    return false;
  record({page, page + kPage, kReadWrite | PROT_EXEC, false, Region::kTrampolines});
  return true;
}

void AddressSpace::edit_code(GuestAddress address, std::uint64_t size,
                             const std::function<bool()>& edit) const {
  // A template's code is writable already, and a change of protection would split its huge page.
  if (!holds(address, size, Region::kFileCode) || edit()) return;
  const GuestAddress start = round_down(address, kPage), end = round_up(address + size, kPage);
  if (!host_call(SYS_mprotect, host_range(start, end), end - start, kReadWrite)) return;
  edit();
  expect(host_call(SYS_mprotect, host_range(start, end), end - start, PROT_READ), "protect a program's code");
}

std::vector<Region> AddressSpace::regions() const {
  const ProcessLock lock;
  std::vector<Region> all;
  all.reserve(regions_.size());
  for (const auto& [end, region] : regions_) all.push_back(region);
  return all;
}

bool AddressSpace::is_free(GuestAddress address, std::uint64_t size) const {
  if (address < kHugePage || !GuestMemory::contains(address, size)) return false;
  const auto next = regions_.upper_bound(address);
  return next == regions_.end() || next->second.start >= address + size;
}

bool AddressSpace::may_grow(std::uint64_t size) const {
  const rlim_t limit = process.limit(RLIMIT_AS);
  return limit == RLIM_INFINITY || mapped_bytes_ + size <= limit;
}

Result<GuestAddress> AddressSpace::find_room(GuestAddress from, GuestAddress limit,
                                             std::uint64_t size) const {
  for (auto next = regions_.upper_bound(from); next != regions_.end() && next->second.start < from + size;
       ++next) {
    from = next->first;
  }
  if (from + size > limit) return Errno{ENOMEM};
  return from;
}

std::pair<GuestAddress, GuestAddress> AddressSpace::gap_around(GuestAddress address) const {
  const auto next = regions_.upper_bound(address);
  return {next == regions_.begin() ? kHugePage : std::prev(next)->first,
          next == regions_.end() ? GuestMemory::kSize : next->second.start};
}

std::vector<Region> AddressSpace::carve(GuestAddress start, GuestAddress end) {
  std::vector<Region> pieces;
  for (auto next = regions_.upper_bound(start); next != regions_.end() && next->second.start < end;) {
    const Region old = next->second;
    next = regions_.erase(next);
    const auto part = [&](GuestAddress from, GuestAddress to) {
      return Region{from, to, old.protection, old.pooled, old.content};
    };
    if (old.start < start) regions_[start] = part(old.start, start);
    if (old.end > end) regions_[old.end] = part(end, old.end);
    pieces.push_back(part(std::max(old.start, start), std::min(old.end, end)));
    mapped_bytes_ -= pieces.back().end - pieces.back().start;
  }
  publish_mapped_bytes(mapped_bytes_);
  return pieces;
}

void AddressSpace::record(Region region) {
  mapped_bytes_ += region.end - region.start;
  publish_mapped_bytes(mapped_bytes_);
  const auto alike = [&](const Region& other) {
    return other.protection == region.protection && other.pooled == region.pooled &&
           other.content == region.content;
  };
  if (const auto before = regions_.find(region.start); before != regions_.end() && alike(before->second)) {
    region.start = before->second.start;
    regions_.erase(before);
  }
  const auto after = regions_.upper_bound(region.end);
  if (after != regions_.end() && after->second.start == region.end && alike(after->second))
    region.end = after->first;
  regions_[region.end] = region;
}

// Free memory always reads as zeroes, so there is nothing to clear here.
Outcome AddressSpace::map_pooled(GuestAddress start, std::uint64_t size) {
  const auto [gap_start, gap_end] = gap_around(start);
  const GuestAddress first = std::max(gap_start, round_down(start, kHugePage));
  const GuestAddress last = std::min(gap_end, round_up(start + size, kHugePage));
  TRY(host_call(SYS_mprotect, host_range(first, last), last - first, kReadWrite));
  host_call(SYS_madvise, host_range(first, last), last - first, MADV_HUGEPAGE).ignore_error();
  record({start, start + size, kReadWrite, true});
  return start;
}

void AddressSpace::release_pooled(const Region& freed) {
  const auto [gap_start, gap_end] = gap_around(freed.start);
  const GuestAddress first =
      std::max(round_up(gap_start, kHugePage) + kPoolSlack, round_down(freed.start, kHugePage));
  const GuestAddress last =
      std::min(round_down(gap_end, kHugePage), round_up(freed.end, kHugePage) + kPoolSlack);
  if (first >= last) {
    GuestMemory::zero(freed.start, freed.end - freed.start);
    return;
  }
  discard(first, last);
  if (freed.start < first) GuestMemory::zero(freed.start, std::min(first, freed.end) - freed.start);
  if (freed.end > last) GuestMemory::zero(last, freed.end - last);
}

// The host's mremap would break the huge pages up. Copying by steps never holds the data twice.
Outcome AddressSpace::move_pooled(GuestAddress address, std::uint64_t size, std::uint64_t new_size) {
  constexpr std::uint64_t kStep = 8 * kHugePage;
  const GuestAddress target =
      TRY(map_pooled(TRY(find_room(zones_.system_area, kProgramBase, new_size)), new_size));
  for (std::uint64_t done = 0; done < size; done += kStep) {
    const std::uint64_t step = std::min(kStep, size - done);
    GuestMemory::copy(target + done, address + done, step);
    TRY(munmap(address + done, step));
  }
  return target;
}

}  // namespace cordon::vmm
