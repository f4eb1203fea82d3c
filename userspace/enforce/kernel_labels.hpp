// The BPF programs' `label_states`, as the controller sees them.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

struct cordon_label_state;

namespace cordon::enforce {

// One cell's place there, which is free again once nobody holds this. Any thread may be the last.
struct KernelLabels {
  cordon_label_state* state;
  std::uint32_t slot;
};

class LabelSlots : public std::enable_shared_from_this<LabelSlots> {
 public:
  // These two throw Error.
  explicit LabelSlots(int map);
  std::shared_ptr<KernelLabels> take();

 private:
  std::shared_ptr<cordon_label_state> states_;
  std::mutex mutex_;
  std::vector<std::uint32_t> free_;
  std::uint64_t last_owner_ = 0;
};

}  // namespace cordon::enforce
