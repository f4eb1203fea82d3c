#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/fd.hpp"

namespace cordon::audit {

// Where everything that belongs to one log lives. A segment is one file of the chain, the log itself or a
// rotated one, and is known by the seq of its first record.
class Store {
 public:
  explicit Store(const std::string& log_path);

  const std::string& log() const { return log_; }
  std::string folder() const { return log_ + ".d"; }
  std::string lock() const { return folder() + "/lock"; }
  std::string segment(std::uint64_t first_seq) const;
  std::string code(std::uint64_t first_seq) const;
  std::string policy(std::string_view sha256) const;
  std::string sinks() const { return folder() + "/sinks"; }
  std::string readers() const { return folder() + "/readers"; }
  std::string roster() const { return folder() + "/writers"; }
  std::string spool(const std::string& writer) const { return folder() + "/" + writer + ".spool"; }

  // Makes the folders. Throws Error if they are someone else's.
  void create() const;
  // Oldest first.
  std::vector<std::uint64_t> rotated_segments() const;

 private:
  std::string log_;
};

// An empty Fd if there is no such file. Any other failure throws.
Fd open_if_present(const std::string& path);
// For writing; creates the file for its owner alone.
Fd open_private(const std::string& path, int flags);
// Lets `group`, if there is one, read a file or folder. False, with errno set, if that is not allowed.
bool share(const Fd& file, std::optional<gid_t> group);
struct stat status_of(const Fd& file);
// Whether `path` still names the file that `status` describes; if so, refreshes `status`.
bool still_names(const std::string& path, struct stat& status);
// Up to `size` bytes.
std::string read_at(const Fd& file, std::uint64_t offset, std::size_t size);
// Readers see the old content or the new, never a part.
enum class Durability { kCached, kSynced };
void replace_file(const std::string& path, std::string_view content, Durability durability,
                  std::optional<gid_t> group = {});

bool is_sha256(std::string_view text);

}  // namespace cordon::audit
