#include "userspace/enforce/ring.hpp"

#include <arpa/inet.h>
#include <bpf/libbpf.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "base/error.hpp"
#include "bpf/maps.h"

namespace cordon::enforce {
namespace {

// The consumer's position has the map's first page, and the producer's the next.
constexpr std::size_t kPageSize = 4096;

std::string peer_text(const cordon_event& event) {
  in6_addr address;
  std::memcpy(&address, event.words, sizeof address);
  char text[INET6_ADDRSTRLEN];
  const std::string port = ":" + std::to_string(event.number);
  if (IN6_IS_ADDR_V4MAPPED(&address)) return inet_ntop(AF_INET, &event.words[3], text, sizeof text) + port;
  return std::string("[") + inet_ntop(AF_INET6, &address, text, sizeof text) + "]" + port;
}

std::string target_text(const cordon_event& event, std::string_view text) {
  const auto word = [&](int index) { return std::to_string(static_cast<int>(event.words[index])); };
  switch (event.target) {
    case CORDON_TARGET_PEER:
      return peer_text(event);
    case CORDON_TARGET_SOCKET:
      return word(0) + "/" + word(1) + "/" + word(2);
    case CORDON_TARGET_ABSTRACT:
      return "@" + std::string(text.substr(0, event.number));
    default:
      return std::string(text.empty() ? "/" : text);
  }
}

}  // namespace

Ring::Ring(int map) : buffer_(ring_buffer__new(map, deliver, this, nullptr), ring_buffer__free) {
  if (!buffer_) throw_errno("map the BPF ring buffer");
  void* pages = ::mmap(nullptr, 2 * kPageSize, PROT_READ, MAP_SHARED, map, 0);
  if (pages == MAP_FAILED) throw_errno("map the BPF ring buffer's positions");
  positions_ = {static_cast<std::uint64_t*>(pages), [](void* start) { ::munmap(start, 2 * kPageSize); }};
}

std::uint64_t Ring::consumed() const { return __atomic_load_n(positions_.get(), __ATOMIC_ACQUIRE); }

std::uint64_t Ring::produced() const {
  return __atomic_load_n(positions_.get() + kPageSize / sizeof(std::uint64_t), __ATOMIC_ACQUIRE);
}

bool Ring::drain(const std::function<void(Event)>& handle) {
  handle_ = &handle;
  end_ = produced();
  while (consumed() < end_) {
    // Nothing is delivered while a program is halfway through the oldest record.
    if (ring_buffer__consume(buffer_.get()) == 0) ::sched_yield();
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }
  // The kernel wakes only a reader that it sees caught up, so our position must be visible before this read.
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  return consumed() < produced();
}

// A negative result stops libbpf after this record. Without one, a flood would keep it here for ever.
int Ring::deliver(void* ring, void* record, std::size_t size) noexcept {
  Ring& self = *static_cast<Ring*>(ring);
  cordon_event event;
  const std::string_view text(static_cast<const char*>(record), size - sizeof event);
  std::memcpy(&event, text.end(), sizeof event);
  try {
    (*self.handle_)({event.cookie, event.operation, event.rule, event.allowed != 0, target_text(event, text),
                     event.action, static_cast<std::uint32_t>(event.labels),
                     std::chrono::steady_clock::time_point(std::chrono::nanoseconds(event.time))});
  } catch (...) {
    self.failure_ = std::current_exception();
  }
  return self.failure_ || self.consumed() >= self.end_ ? -EINTR : 0;
}

}  // namespace cordon::enforce
