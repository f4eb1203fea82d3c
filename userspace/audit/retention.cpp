#include "userspace/audit/retention.hpp"

#include "base/error.hpp"
#include "userspace/audit/segment.hpp"
#include "userspace/audit/sink_state.hpp"

namespace cordon::audit {
namespace {

std::uint64_t segment_size(const Store& store, std::uint64_t segment) {
  std::uint64_t size = 0;
  for (const std::string& path : {store.segment(segment), store.code(segment)})
    if (struct stat status{}; stat(path.c_str(), &status) == 0) size += status.st_size;
  return size;
}

}  // namespace

Expired find_expired(const Store& store, const LogOptions& options) {
  Expired expired;
  if (options.keep_bytes == 0 && options.keep_for.count() == 0) return expired;
  const std::vector<std::uint64_t> segments = store.rotated_segments();
  std::uint64_t total = 0;
  for (const std::uint64_t segment : segments) total += segment_size(store, segment);
  const std::uint64_t delivered = delivered_to_every_sink(store);

  for (const std::uint64_t segment : segments) {
    const Fd file = open_if_present(store.segment(segment));
    if (!file) break;  // another writer is removing them
    const std::uint64_t last_seq = read_tail(file).head.value_or(Head{segment}).seq;
    const std::chrono::seconds age(time(nullptr) - status_of(file).st_mtime);
    const bool too_large = options.keep_bytes > 0 && total > options.keep_bytes;
    const bool too_old = options.keep_for.count() > 0 && age > options.keep_for && last_seq <= delivered;
    if (!too_large && !too_old) break;
    total -= std::min(total, segment_size(store, segment));
    expired.segments.push_back(segment);
    expired.last_seq = last_seq;
  }
  return expired;
}

void remove_segments(const Store& store, const Expired& expired) {
  for (const std::uint64_t segment : expired.segments)
    for (const std::string& path : {store.code(segment), store.segment(segment)})
      if (unlink(path.c_str()) != 0 && errno != ENOENT) throw_errno("remove " + path);
}

}  // namespace cordon::audit
