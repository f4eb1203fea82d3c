#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "userspace/audit/store.hpp"

namespace cordon::audit {

// Where a line begins.
struct Place {
  std::uint64_t segment = 0;
  std::uint64_t offset = 0;
};

// Reads the log's lines in order, through the rotated files and through rotations that happen meanwhile, in
// constant memory. It takes no lock, so it never holds up a writer.
class Cursor {
 public:
  // Starts at the oldest line.
  explicit Cursor(Store store) : store_(std::move(store)) {}

  // Goes to `place`, or to the start of the next segment if that one is gone.
  void seek(Place place);
  // Goes to the start of the segment that holds record `seq`.
  void seek_segment_of(std::uint64_t seq);
  // Goes to a line shortly before record `seq`, by bisection.
  void seek_near(std::uint64_t seq);

  // The next whole line, valid until the next call, or nothing at the end of what is written so far.
  // A line past kMaxLineBytes comes in pieces, none of them a record.
  std::optional<std::string_view> next();

  // Of the line last returned.
  Place place() const { return {segment_, line_offset_}; }
  const Store& store() const { return store_; }
  const std::string& file() const { return path_; }
  // Whether the log ends, for now, in the middle of a line.
  bool ends_torn() const { return ends_torn_; }

 private:
  bool open_from(std::uint64_t segment);
  std::optional<std::string_view> next_in_file();
  std::string_view take(std::size_t size, std::size_t separator);

  Store store_;
  Fd file_;
  std::string path_;
  std::uint64_t segment_ = 0;  // zero for the log itself, until it has a first line
  bool rotated_ = false;       // so it will not grow
  std::uint64_t offset_ = 0;   // of unread_ in the file
  std::uint64_t line_offset_ = 0;
  std::string buffer_;
  std::string_view unread_;
  bool ends_torn_ = false;
};

// Throws Error unless there is a log to read.
Store existing_store(const std::string& log_path);

}  // namespace cordon::audit
