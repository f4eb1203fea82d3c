#include "userspace/audit/store.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/error.hpp"
#include "userspace/audit/log.hpp"

namespace cordon::audit {

namespace fs = std::filesystem;

std::string default_log_path() {
  // The XDG specification says to ignore a relative path.
  if (const char* state = std::getenv("XDG_STATE_HOME"); state != nullptr && state[0] == '/')
    return std::string(state) + "/cordon/audit.jsonl";
  if (const char* home = std::getenv("HOME"); home != nullptr && home[0] == '/')
    return std::string(home) + "/.local/state/cordon/audit.jsonl";
  throw Error("cannot place the audit log: neither XDG_STATE_HOME nor HOME is set; pass --audit-log");
}

std::vector<std::string> protected_paths(const std::string& log_path) {
  const Store store(log_path);
  return {store.log(), store.folder()};
}

// Links are resolved so that every writer finds the same lock and rotates the same name.
Store::Store(const std::string& log_path) {
  std::error_code error;
  fs::path path = fs::absolute(log_path, error);
  for (int hops = 0; hops < 40 && fs::is_symlink(path, error); ++hops)
    path = path.parent_path() / fs::read_symlink(path, error);
  // Only the folder, since a rotation may take the file away in the middle of it.
  log_ = fs::weakly_canonical(path.parent_path(), error) / path.filename();
  if (error) throw Error("cannot use the audit log " + log_path + ": " + error.message());
  if (const auto status = fs::status(log_, error);
      !path.has_filename() || (exists(status) && !is_regular_file(status)))
    throw Error("cannot use the audit log " + log_path + ": it is not a regular file");
}

std::string Store::segment(std::uint64_t first_seq) const {
  return fmt::format("{}/{:020}.jsonl", folder(), first_seq);
}

std::string Store::code(std::uint64_t first_seq) const {
  return fmt::format("{}/{:020}.code", folder(), first_seq);
}

std::string Store::policy(std::string_view sha256) const {
  if (!is_sha256(sha256)) throw Error("a policy's hash must be 64 lower-case hexadecimal digits");
  return fmt::format("{}/{}.policy", folder(), sha256);
}

void Store::create() const {
  std::error_code error;
  fs::create_directories(fs::path(log_).parent_path(), error);
  if (error) throw Error("cannot create the folder of the audit log " + log_ + ": " + error.message());
  if (mkdir(folder().c_str(), 0750) != 0 && errno != EEXIST)
    throw_errno("create the audit folder " + folder());
  struct stat status {};
  check(lstat(folder().c_str(), &status), "examine the audit folder " + folder());
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid())
    throw Error("cannot write the audit log: " + folder() + " is not a folder that this user owns");
}

std::vector<std::uint64_t> Store::rotated_segments() const {
  std::vector<std::uint64_t> segments;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder(), error)) {
    const std::string name = entry.path().filename();
    std::uint64_t first_seq = 0;
    std::from_chars(name.data(), name.data() + name.size(), first_seq);
    if (entry.path().native() == segment(first_seq)) segments.push_back(first_seq);
  }
  if (error && error != std::errc::no_such_file_or_directory)
    throw Error("cannot list the audit folder " + folder() + ": " + error.message());
  std::ranges::sort(segments);
  return segments;
}

Fd open_if_present(const std::string& path) {
  Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT) throw_errno("open " + path);
  return file;
}

Fd open_private(const std::string& path, int flags) {
  return Fd(check(open(path.c_str(), flags | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600), "open " + path));
}

bool share(const Fd& file, std::optional<gid_t> group) {
  return !group || (fchown(file.get(), -1, *group) == 0 &&
                    fchmod(file.get(), S_ISDIR(status_of(file).st_mode) ? 0750 : 0640) == 0);
}

struct stat status_of(const Fd& file) {
  struct stat status {};
  check(fstat(file.get(), &status), "examine the audit log");
  return status;
}

bool still_names(const std::string& path, struct stat& status) {
  struct stat named {};
  if (stat(path.c_str(), &named) != 0 || named.st_ino != status.st_ino || named.st_dev != status.st_dev)
    return false;
  status = named;
  return true;
}

std::string read_at(const Fd& file, std::uint64_t offset, std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(
      check(pread(file.get(), bytes.data(), size, static_cast<off_t>(offset)), "read the audit log"));
  return bytes;
}

void replace_file(const std::string& path, std::string_view content, Durability durability,
                  std::optional<gid_t> group) {
  const std::string draft = fmt::format("{}.{}.new", path, gettid());
  try {
    const Fd file = open_private(draft, O_WRONLY | O_TRUNC);
    share(file, group);
    write_all(file.get(), content, path);
    if (durability == Durability::kSynced) check(fdatasync(file.get()), "sync " + path);
    check(rename(draft.c_str(), path.c_str()), "replace " + path);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

bool is_sha256(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace cordon::audit
