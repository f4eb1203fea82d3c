#include "userspace/broker/output_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <strings.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <ctime>
#include <functional>

#include "base/fd.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::broker {
namespace {

constexpr std::size_t kMaxEntries = 100'000;
constexpr int kMaxFolderDepth = 32;
constexpr std::uint64_t kMaxHashedBytes = 4 << 20;

std::string_view media_type_of(const std::string& path) {
  static constexpr std::pair<const char*, std::string_view> kTypes[] = {
      {"csv", "text/csv"},
      {"docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"},
      {"gif", "image/gif"},
      {"gz", "application/gzip"},
      {"htm", "text/html"},
      {"html", "text/html"},
      {"jpeg", "image/jpeg"},
      {"jpg", "image/jpeg"},
      {"json", "application/json"},
      {"jsonl", "application/jsonl"},
      {"log", "text/plain"},
      {"md", "text/markdown"},
      {"parquet", "application/vnd.apache.parquet"},
      {"pdf", "application/pdf"},
      {"png", "image/png"},
      {"pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"},
      {"py", "text/x-python"},
      {"svg", "image/svg+xml"},
      {"tsv", "text/tab-separated-values"},
      {"txt", "text/plain"},
      {"wav", "audio/wav"},
      {"webp", "image/webp"},
      {"xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"},
      {"xml", "application/xml"},
      {"yaml", "application/yaml"},
      {"yml", "application/yaml"},
      {"zip", "application/zip"},
  };
  const char* extension = path.c_str() + (path.rfind('.') + 1);
  for (const auto& [known, type] : kTypes)
    if (strcasecmp(extension, known) == 0) return type;
  return "application/octet-stream";
}

struct FoundFile {
  int folder;
  const std::string& name;
  std::string path;
  struct stat status;

  std::uint64_t size() const { return status.st_size; }

  std::string stamp() const {
    return fmt::format("{} {} {}.{} ", status.st_ino, size(), status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }

  // Someone else may swap the name in a host folder, so the open neither follows nor waits.
  std::optional<std::string> read() const {
    const Fd file(openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    struct stat opened {};
    if (fstat(file.get(), &opened) != 0 || !S_ISREG(opened.st_mode) || opened.st_ino != status.st_ino)
      return {};
    std::string bytes(size(), '\0');
    for (std::size_t have = 0; have < bytes.size();) {
      const ssize_t count = ::read(file.get(), bytes.data() + have, bytes.size() - have);
      if (count <= 0) return {};
      have += count;
    }
    return bytes;
  }

  std::string stamp_with_content() const { return stamp() + sha256_hex(read().value_or("")); }
};

bool is_unchanged(const FoundFile& file, const OutputBaseline& before) {
  const auto old = before.find(file.path);
  if (old == before.end()) return false;
  const std::string stamp = file.stamp();
  return old->second == stamp || (old->second.starts_with(stamp) && old->second == file.stamp_with_content());
}

// Visits regular files in order of name, until `visit` returns false.
class OutputWalk {
 public:
  explicit OutputWalk(std::function<bool(const FoundFile&)> visit) : visit_(std::move(visit)) {}

  // False if anything was left out.
  bool walk(int folder, const std::string& path = "/output", int depth = 0) {
    std::vector<std::string> names;
    bool complete = list(folder, names);
    std::ranges::sort(names);
    for (const std::string& name : names) {
      if (stopped_) break;
      FoundFile found{folder, name, path + "/" + name, {}};
      if (fstatat(folder, name.c_str(), &found.status, AT_SYMLINK_NOFOLLOW) != 0) {
        complete = false;
      } else if (S_ISREG(found.status.st_mode)) {
        stopped_ = !visit_(found);
      } else if (S_ISDIR(found.status.st_mode)) {
        const Fd inner(openat(folder, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
        complete &= inner && depth < kMaxFolderDepth && walk(inner.get(), found.path, depth + 1);
      }
    }
    return complete && !stopped_;
  }

 private:
  bool list(int folder, std::vector<std::string>& names) {
    alignas(dirent64) std::array<char, 8192> buffer;
    if (lseek(folder, 0, SEEK_SET) != 0) return false;
    while (const ssize_t filled = getdents64(folder, buffer.data(), buffer.size())) {
      if (filled < 0) return false;
      for (ssize_t offset = 0; offset < filled;) {
        const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + offset);
        offset += entry->d_reclen;
        const std::string_view name = entry->d_name;
        if (name == "." || name == "..") continue;
        if (++entries_ > kMaxEntries) return false;
        names.emplace_back(name);
      }
    }
    return true;
  }

  std::function<bool(const FoundFile&)> visit_;
  std::size_t entries_ = 0;
  bool stopped_ = false;
};

}  // namespace

OutputBaseline survey_output(int folder) {
  // File times move in ticks longer than an action, so only its content can vouch for a file of this tick.
  timespec tick{};
  clock_gettime(CLOCK_REALTIME_COARSE, &tick);
  std::uint64_t hashable = kMaxHashedBytes;
  OutputBaseline baseline;
  OutputWalk([&](const FoundFile& file) {
    const timespec& changed = file.status.st_ctim;
    const bool recent = std::tie(changed.tv_sec, changed.tv_nsec) >= std::tie(tick.tv_sec, tick.tv_nsec);
    const bool hash = recent && file.size() <= hashable;
    if (hash) hashable -= file.size();
    baseline.emplace(file.path, hash ? file.stamp_with_content() : file.stamp());
    return true;
  }).walk(folder);
  return baseline;
}

OutputFiles collect_output(int folder, const OutputLimits& limits, const OutputBaseline& before) {
  OutputFiles output;
  std::uint64_t room = limits.content_bytes;
  OutputWalk listing([&](const FoundFile& file) {
    if (is_unchanged(file, before)) return true;
    if (output.files.size() == limits.files) return false;
    OutputFile listed{file.path, file.size(), media_type_of(file.path)};
    if (limits.content_bytes != 0) {
      if (file.size() <= room) listed.content = file.read();
      if (listed.content) room -= file.size();
      output.truncated |= !listed.content;
    }
    output.files.push_back(std::move(listed));
    return true;
  });
  if (!listing.walk(folder)) output.truncated = true;
  std::ranges::sort(output.files, {}, &OutputFile::path);
  return output;
}

}  // namespace cordon::broker
