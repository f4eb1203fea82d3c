#include "userspace/controller/template_cache.hpp"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <sstream>

#include "base/error.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::controller {
namespace {

constexpr std::chrono::hours kTemplateLifetime{1};
constexpr std::size_t kMostCachedFiles = 64;

WallClock::time_point to_time(timespec time) {
  return WallClock::time_point(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}

bool is_private(int fd, struct stat& status) {
  return ::fstat(fd, &status) == 0 && status.st_uid == ::geteuid() && (status.st_mode & 077) == 0;
}

// Ties an index to one template file, since the two are replaced one after the other.
std::string file_identity(const struct stat& status) {
  return std::to_string(status.st_ino) + ":" +
         std::to_string(to_time(status.st_mtim).time_since_epoch().count());
}

Fd open_private(int folder, const std::string& name, struct stat& status) {
  Fd file(::openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  return file && is_private(file.get(), status) && S_ISREG(status.st_mode) ? std::move(file) : Fd();
}

void replace_file(int folder, const std::string& name, const std::function<void(int)>& fill) {
  const std::string draft = new_id() + ".draft";
  const Fd file(check(::openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                      "create a template's file"));
  try {
    fill(file.get());
    check(::renameat(folder, draft.c_str(), folder, name.c_str()), "rename a template's file");
  } catch (const Error&) {
    ::unlinkat(folder, draft.c_str(), 0);
    throw;
  }
}

void prune(const std::string& folder) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path kind = entry.path().extension();
    if (kind == ".template" || kind == ".index" || kind == ".draft")
      files.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(files, std::greater());
  const auto expiry = fs::file_time_type::clock::now() - kTemplateLifetime;
  for (std::size_t i = 0; i < files.size(); ++i)
    if (i >= kMostCachedFiles || files[i].first < expiry) fs::remove(files[i].second, ignored);
}

}  // namespace

std::string fingerprint(const std::vector<std::string>& paths, WallClock::time_point unchanged_since) {
  std::vector<std::uint64_t> facts;
  for (const std::string& path : paths) {
    struct stat status {};
    ::stat(path.c_str(), &status);
    const WallClock::time_point changed = to_time(status.st_ctim);
    // A time in the future comes from another machine's clock, and says nothing.
    if (changed > unchanged_since && changed <= WallClock::now()) return "";
    facts.insert(facts.end(), {status.st_dev, status.st_ino, static_cast<std::uint64_t>(status.st_size),
                               static_cast<std::uint64_t>(changed.time_since_epoch().count())});
  }
  return sha256_hex({reinterpret_cast<const char*>(facts.data()), facts.size() * sizeof facts[0]});
}

bool Template::dependencies_changed() const { return controller::fingerprint(dependencies) != fingerprint; }

bool Template::is_old() const { return std::chrono::abs(WallClock::now() - built) > kTemplateLifetime; }

std::string default_cache_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache && *cache == '/') return std::string(cache) + "/cordon";
  const char* home = std::getenv("HOME");
  return home && *home == '/' ? std::string(home) + "/.cache/cordon" : "";
}

Fd TemplateCache::open_folder() const {
  Fd folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status {};
  return folder && is_private(folder.get(), status) ? std::move(folder) : Fd();
}

// An index holds the template file's identity, the fingerprint and the dependencies, each ending in NUL.
std::optional<Template> TemplateCache::find(const std::string& key) const {
  const Fd folder = open_folder();
  if (!folder) return {};
  struct stat status {};
  const Fd index = open_private(folder.get(), key + ".index", status);
  Template found{open_private(folder.get(), key + ".template", status)};
  if (!index || !found.file) return {};

  std::istringstream fields(read_all(index.get(), "a template's index"));
  std::string field;
  if (!std::getline(fields, field, '\0') || field != file_identity(status)) return {};
  std::getline(fields, found.fingerprint, '\0');
  while (std::getline(fields, field, '\0')) found.dependencies.push_back(field);
  found.built = to_time(status.st_mtim);
  if (found.is_old()) return {};
  return found;
}

Fd TemplateCache::create_folder() const {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(folder_).parent_path(), ignored);
  ::mkdir(folder_.c_str(), 0700);
  return open_folder();
}

bool TemplateCache::store(const std::string& key, const Template& built) const {
  const Fd folder = create_folder();
  if (!folder) return false;
  prune(folder_);
  try {
    struct stat status {};
    replace_file(folder.get(), key + ".template", [&](int file) {
      off_t offset = 0;
      while (check(::sendfile(file, built.file.get(), &offset, 1 << 30), "copy a template") > 0) continue;
      check(::fstat(file, &status), "examine a template");
    });
    std::string index = file_identity(status) + '\0' + built.fingerprint + '\0';
    for (const std::string& path : built.dependencies) index += path + '\0';
    replace_file(folder.get(), key + ".index",
                 [&](int file) { write_all(file, index, "a template's index"); });
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace cordon::controller
