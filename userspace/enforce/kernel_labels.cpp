#include "userspace/enforce/kernel_labels.hpp"

#include <sys/mman.h>

#include "base/error.hpp"
#include "bpf/labels.h"
#include "bpf/maps.h"

namespace cordon::enforce {

LabelSlots::LabelSlots(int map) {
  constexpr std::size_t kSize = CORDON_LABEL_SLOTS * sizeof(cordon_label_state);
  void* memory = ::mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, map, 0);
  if (memory == MAP_FAILED) throw_errno("map the kernel's labels");
  states_ = {static_cast<cordon_label_state*>(memory), [](void* start) { ::munmap(start, kSize); }};
  check(::madvise(memory, kSize, MADV_DONTFORK), "keep the kernel's labels from other processes");
  for (std::uint32_t slot = CORDON_LABEL_SLOTS - 1; slot > 0; --slot) free_.push_back(slot);
}

std::shared_ptr<KernelLabels> LabelSlots::take() {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) throw Error("too many actions with labels are running; try again shortly");
  const std::uint32_t slot = free_.back();
  free_.pop_back();
  cordon_label_state* state = states_.get() + slot;
  *state = {.owner = ++last_owner_};
  return {new KernelLabels{state, slot}, [slots = shared_from_this()](const KernelLabels* labels) {
            const std::lock_guard freeing(slots->mutex_);
            slots->free_.push_back(labels->slot);
            delete labels;
          }};
}

}  // namespace cordon::enforce
