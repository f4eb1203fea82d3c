#include "vmm/x86/page_tables.hpp"

#include <sys/mman.h>

#include "base/error.hpp"

namespace cordon::vmm {
namespace {

constexpr std::uint64_t kEntriesPerTable = 512;
// Present, for ring 3, and already accessed and dirty so that the processor need not write.
constexpr std::uint64_t kReadable = 0x65, kWritable = 0x2, kHuge = 0x80;

}  // namespace

PageTables::PageTables(std::uint64_t physical, std::size_t capacity)
    : physical_(physical), size_(capacity * kPage) {
  void* memory =
      ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw_errno("allocate a guest's page tables");
  ::madvise(memory, size_, MADV_DONTFORK);
  ::madvise(memory, size_, MADV_NOHUGEPAGE);
  memory_ = static_cast<std::uint64_t*>(memory);
}

PageTables::~PageTables() { ::munmap(memory_, size_); }

void PageTables::map_huge_page(GuestAddress address, std::uint64_t physical) {
  entry_for(address, 2) = physical | kReadable | kWritable | kHuge;
}

void PageTables::map_page(GuestAddress address, std::uint64_t physical, bool writable) {
  entry_for(address, 1) = physical | kReadable | (writable ? kWritable : 0);
}

std::uint64_t& PageTables::entry_for(GuestAddress address, int level) {
  const std::uint64_t index = (address >> (3 + 9 * level)) % kEntriesPerTable;
  if (level == 4) return memory_[index];
  std::uint64_t*& table = tables_[{level, address >> (12 + 9 * level)}];
  if (!table) {
    const std::uint64_t number = tables_.size();
    table = memory_ + number * kEntriesPerTable;
    entry_for(address, level + 1) = (physical_ + number * kPage) | kReadable | kWritable;
  }
  return table[index];
}

}  // namespace cordon::vmm
