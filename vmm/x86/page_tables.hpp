#pragma once

#include <map>

#include "vmm/kvm/unsafe_memory.hpp"

namespace cordon::vmm {

// Four-level page tables, in memory of their own that a VM sees from `physical` on. A guest can write to
// them, so this keeps its own index and never reads them.
class PageTables {
 public:
  PageTables(std::uint64_t physical, std::size_t capacity);
  PageTables(const PageTables&) = delete;
  ~PageTables();

  // The caller keeps within the capacity, which counts tables.
  void map_huge_page(GuestAddress address, std::uint64_t physical);
  void map_page(GuestAddress address, std::uint64_t physical, bool writable);

  std::uint64_t root() const { return physical_; }
  void* memory() const { return memory_; }
  std::size_t size() const { return size_; }

 private:
  std::uint64_t& entry_for(GuestAddress address, int level);

  const std::uint64_t physical_;
  const std::size_t size_;
  std::uint64_t* memory_ = nullptr;
  std::map<std::pair<int, std::uint64_t>, std::uint64_t*> tables_;
};

}  // namespace cordon::vmm
