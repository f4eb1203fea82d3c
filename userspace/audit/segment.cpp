#include "userspace/audit/segment.hpp"

#include "userspace/common/sha256.hpp"

namespace cordon::audit {
namespace {

constexpr std::size_t kFirstWindow = 4096;
constexpr std::size_t kLastWindow = 4 * kMaxLineBytes;

Tail find_tail(std::string_view window, bool from_start) {
  Tail tail;
  const std::size_t whole = window.rfind('\n') + 1;
  tail.torn = window.substr(whole);
  window = window.substr(0, whole);
  Record record;
  std::string last_sha256;
  for (; !window.empty(); ++tail.damaged_lines) {
    window.remove_suffix(1);
    const std::size_t start = window.rfind('\n') + 1;
    if (start == 0 && !from_start) break;
    const std::string_view line = window.substr(start);
    if (last_sha256.empty()) last_sha256 = sha256_hex(line);
    if (record.parse(line)) {
      tail.head = Head{record.seq(), last_sha256};
      break;
    }
    window = window.substr(0, start);
  }
  return tail;
}

}  // namespace

Tail read_tail(const Fd& file) {
  const std::size_t size = status_of(file).st_size;
  for (std::size_t window = kFirstWindow;; window *= 4) {
    const std::size_t length = std::min(window, size);
    Tail tail = find_tail(read_at(file, size - length, length), length == size);
    if (tail.head || length == size || window >= kLastWindow) return tail;
  }
}

std::uint64_t read_first_seq(const Fd& file) {
  for (std::size_t window = kFirstWindow; window <= kLastWindow; window *= 4) {
    const std::string bytes = read_at(file, 0, window);
    Record record;
    if (const std::size_t end = bytes.find('\n'); end != std::string::npos)
      return record.parse(std::string_view(bytes).substr(0, end)) ? record.seq() : 0;
    if (bytes.size() < window) break;
  }
  return 0;
}

Head rotated_head(const Store& store) {
  const std::vector<std::uint64_t> segments = store.rotated_segments();
  if (segments.empty()) return {};
  const Fd newest = open_if_present(store.segment(segments.back()));
  const Head unreadable{segments.back()};
  return newest ? read_tail(newest).head.value_or(unreadable) : unreadable;
}

Head current_head(const Store& store) {
  const Fd log = open_if_present(store.log());
  const std::optional<Head> head = log ? read_tail(log).head : std::nullopt;
  return head ? *head : rotated_head(store);
}

}  // namespace cordon::audit
