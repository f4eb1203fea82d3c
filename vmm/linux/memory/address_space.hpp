#pragma once

#include <functional>
#include <map>
#include <vector>

#include "vmm/channel/messages.hpp"
#include "vmm/kvm/unsafe_memory.hpp"
#include "vmm/linux/result.hpp"

namespace cordon::vmm {

// Mapped pages with one protection.
struct Region {
  GuestAddress start = 0;
  GuestAddress end = 0;
  int protection = 0;
  // Writable, anonymous and backed by huge pages that it may share with its neighbours. A page fault costs a
  // guest far more than a host process, so large allocations and the break are kept this way.
  bool pooled = false;
  // Only a file's code, mapped privately and never yet writable, has its call sites redirected.
  enum Content : std::uint8_t { kOther, kFileCode, kTrampolines } content = kOther;
};

// Which parts of the window the guest has mapped. The host's mappings follow, and do the protecting. The
// methods named after system calls take what those take, and lock for themselves.
class AddressSpace {
 public:
  static constexpr std::uint64_t kStackSize = 8 << 20;

  struct Zones {
    GuestAddress system_area = 0;  // the main stack lies below it, and the pool above
    GuestAddress program = 0;      // for one that is position-independent
    GuestAddress mappings = 0;     // where to look for room for anything else
    GuestAddress break_start = 0;
    GuestAddress break_end = 0;
  };

  void clear();
  // Empties the space for a new program, and maps its stack and system area.
  void reset();
  void set_break(GuestAddress start) { zones_.break_start = zones_.break_end = start; }

  Outcome mmap(GuestAddress address, std::uint64_t size, int protection, int flags, int host_fd,
               off_t offset);
  Outcome munmap(GuestAddress address, std::uint64_t size);
  Outcome mprotect(GuestAddress address, std::uint64_t size, int protection);
  Outcome mremap(GuestAddress address, std::uint64_t size, std::uint64_t new_size, int flags,
                 GuestAddress target);
  GuestAddress brk(GuestAddress end);

  bool is_mapped(GuestAddress address, std::uint64_t size) const;
  std::vector<Region> regions() const;
  std::uint64_t mapped_bytes() const { return mapped_bytes_; }
  const Zones& zones() const { return zones_; }
  // Takes on the record of a template, whose memory is in place already.
  void adopt(const Zones& zones, const std::vector<Region>& regions);

  // For redirecting call sites, with ProcessLock held.
  bool holds(GuestAddress address, std::uint64_t size, Region::Content content) const;
  bool overlaps(GuestAddress address, std::uint64_t size, Region::Content content) const;
  bool reserve_for_trampolines(GuestAddress page);
  // Lets `edit` write to a file's code. It says whether it could, and may be called twice.
  void edit_code(GuestAddress address, std::uint64_t size, const std::function<bool()>& edit) const;

  // What the host allows for a guest's protection. The guest can execute all that it can read.
  static int host_protection(int protection);

 private:
  bool is_free(GuestAddress address, std::uint64_t size) const;
  bool may_grow(std::uint64_t size) const;
  Result<GuestAddress> find_room(GuestAddress from, GuestAddress limit, std::uint64_t size) const;
  // The free range around an address that is itself free.
  std::pair<GuestAddress, GuestAddress> gap_around(GuestAddress address) const;
  // Removes a range from the record, and returns the pieces that were in it.
  std::vector<Region> carve(GuestAddress start, GuestAddress end);
  void record(Region region);
  Outcome map_pooled(GuestAddress start, std::uint64_t size);
  void release_pooled(const Region& freed);
  Outcome move_pooled(GuestAddress address, std::uint64_t size, std::uint64_t new_size);

  Zones zones_;
  std::uint64_t mapped_bytes_ = 0;
  std::map<GuestAddress, Region> regions_;  // by end
};

}  // namespace cordon::vmm
