#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>

#include "userspace/enforce/kernel_enforcer.hpp"

struct ring_buffer;

namespace cordon::enforce {

// The reading end of the programs' ring buffer.
class Ring {
 public:
  explicit Ring(int map);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;

  // As KernelEnforcer::drain.
  bool drain(const std::function<void(Event)>& handle);

 private:
  static int deliver(void* ring, void* record, std::size_t size) noexcept;
  std::uint64_t consumed() const;
  std::uint64_t produced() const;

  std::unique_ptr<ring_buffer, void (*)(ring_buffer*)> buffer_;
  std::shared_ptr<const std::uint64_t> positions_;  // libbpf 1.1 keeps its own view of them private
  const std::function<void(Event)>* handle_ = nullptr;
  std::uint64_t end_ = 0;
  std::exception_ptr failure_;
};

}  // namespace cordon::enforce
