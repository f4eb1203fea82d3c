#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/fd.hpp"
#include "bpf/maps.h"

struct cordon_bpf;

namespace cordon::enforce {

// The programs of bpf/, loaded and attached.
class Programs {
 public:
  // Throws Error, with the remedy.
  explicit Programs(std::uint32_t ring_bytes);

  const std::vector<int>& held_fds() const { return held_; }
  // Adds an entry to cells(). The caller must keep the namespace alive meanwhile. Throws Error.
  void bind(cordon_binding binding) const;
  int cells() const;
  int chunks() const;
  int action_policies() const;
  int label_states() const;
  int ring() const;

 private:
  std::unique_ptr<cordon_bpf, void (*)(cordon_bpf*)> skeleton_;
  Fd in_use_;  // the process that will detach the programs waits for every copy to close
  std::vector<int> held_;
};

}  // namespace cordon::enforce
