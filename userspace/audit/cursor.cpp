#include "userspace/audit/cursor.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "userspace/audit/segment.hpp"

namespace cordon::audit {

namespace {
constexpr std::size_t kReadBytes = 128 << 10;
}

Store existing_store(const std::string& log_path) {
  Store store(log_path);
  if (!open_if_present(store.log()) && store.rotated_segments().empty())
    throw Error("there is no audit log at " + store.log() + "; name one with --audit-log");
  return store;
}

// Opens the oldest segment that is no older than `segment`.
bool Cursor::open_from(std::uint64_t segment) {
  // The log is opened before the listing, so a rotation between the two skips nothing.
  Fd file = open_if_present(store_.log());
  path_ = store_.log();
  segment_ = 0;
  rotated_ = false;
  for (const std::uint64_t candidate : store_.rotated_segments()) {
    if (candidate < segment) continue;
    Fd older = open_if_present(store_.segment(candidate));
    if (!older) continue;
    file = std::move(older);
    path_ = store_.segment(candidate);
    segment_ = candidate;
    rotated_ = true;
    break;
  }
  if (!file) return false;
  file_ = std::move(file);
  offset_ = 0;
  unread_ = {};
  return true;
}

void Cursor::seek(Place place) {
  file_.reset();
  if (open_from(place.segment) && (rotated_ ? segment_ : read_first_seq(file_)) == place.segment)
    offset_ = place.offset;
}

void Cursor::seek_segment_of(std::uint64_t seq) {
  const Fd log = open_if_present(store_.log());
  std::vector<std::uint64_t> segments = store_.rotated_segments();
  if (const std::uint64_t first = log ? read_first_seq(log) : 0; first != 0) segments.push_back(first);
  std::uint64_t holder = 0;
  for (const std::uint64_t segment : segments)
    if (segment <= seq) holder = std::max(holder, segment);
  seek({holder, 0});
}

void Cursor::seek_near(std::uint64_t seq) {
  seek_segment_of(seq);
  if (!file_) return;
  std::uint64_t low = 0;  // always the start of a line
  Record record;
  for (std::uint64_t high = status_of(file_).st_size; high - low > kReadBytes;) {
    const std::uint64_t middle = offset_ = low + (high - low) / 2;
    unread_ = {};
    const auto line = next_in_file() ? next_in_file() : std::nullopt;
    if (line && line_offset_ < high && record.parse(*line) && record.seq() <= seq)
      low = line_offset_;
    else
      high = middle;
  }
  offset_ = low;
  unread_ = {};
}

std::string_view Cursor::take(std::size_t size, std::size_t separator) {
  const std::string_view line = unread_.substr(0, size);
  unread_.remove_prefix(size + separator);
  line_offset_ = offset_;
  offset_ += size + separator;
  return line;
}

// A part of a line is read again rather than kept, since a writer may cut it off and write another.
std::optional<std::string_view> Cursor::next_in_file() {
  if (const std::size_t end = unread_.find('\n'); end != std::string_view::npos) return take(end, 1);
  for (buffer_.resize(std::max(buffer_.size(), kReadBytes));; buffer_.resize(buffer_.size() * 2)) {
    unread_ = {};
    const ssize_t size = pread(file_.get(), buffer_.data(), buffer_.size(), static_cast<off_t>(offset_));
    if (size < 0) throw_errno("read " + path_);
    unread_ = {buffer_.data(), static_cast<std::size_t>(size)};
    if (const std::size_t end = unread_.find('\n'); end != std::string_view::npos) {
      if (segment_ == 0) segment_ = read_first_seq(file_);
      return take(end, 1);
    }
    if (unread_.size() >= kMaxLineBytes) return take(unread_.size(), 0);
    if (unread_.size() < buffer_.size()) return {};
  }
}

std::optional<std::string_view> Cursor::next() {
  ends_torn_ = false;
  if (!file_ && !open_from(0)) return {};
  for (;;) {
    if (const auto line = next_in_file()) return line;
    struct stat status = status_of(file_);
    if (!rotated_ && still_names(store_.log(), status)) {
      ends_torn_ = !unread_.empty();
      if (static_cast<std::uint64_t>(status.st_size) >= offset_) return {};
      offset_ = segment_ = 0;  // someone emptied it
    } else if (!rotated_) {
      rotated_ = true;  // and read once more, for what was written just before
    } else if (!unread_.empty()) {
      return take(unread_.size(), 0);
    } else {
      // A file that names no segment, being empty or damaged at its start, is followed by the log itself.
      const std::uint64_t finished = segment_;
      if (open_from(finished == 0 && offset_ > 0 ? UINT64_MAX : finished + 1)) continue;
      segment_ = finished;
      rotated_ = true;
      return {};
    }
  }
}

}  // namespace cordon::audit
