#include "vmm/linux/files/synthetic_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <memory>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "vmm/linux/access/decision.hpp"

namespace cordon::vmm {
namespace {

// The cell's working directory is the root of the private file system.
std::string relative(const std::string& path) { return "." + path; }

std::string draft_name() { return "proc/.draft" + std::to_string(::gettid()); }

}  // namespace

std::string granted_content(const std::string& path) try {
  const Place host{.real = path};
  const Decision decision = decide_file(CORDON_OP_READ, host, false);
  if (!decision.allowed() || decision.verdict.watched || decision.marks.labels) return {};
  // A tick would cancel an open that may block.
  const Result<Fd> file = Location::examine(host, path).open(O_RDONLY | O_NONBLOCK);
  return file ? read_all(file->get(), path) : "";
} catch (const Error&) {
  return {};
}

// Unlike a stat, this asks no LSM hook.
bool is_placed(const std::string& path) {
  char first = 0;
  return ::readlinkat(AT_FDCWD, relative(path).c_str(), &first, 1) >= 0 || errno == EINVAL;
}

bool make_folders(const std::string& path, mode_t mode) {
  if (::mkdir(relative(path).c_str(), mode) == 0) return true;
  if (errno != ENOENT || path.empty()) return false;
  make_folders(path.substr(0, path.rfind('/')));
  return ::mkdir(relative(path).c_str(), mode) == 0;
}

void put_file(const std::string& path, std::string_view content, mode_t mode) {
  const std::string draft = draft_name();
  const Fd file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
  const bool whole = ::write(file.get(), content.data(), content.size()) == std::ssize(content);
  if (whole && ::rename(draft.c_str(), relative(path).c_str()) == 0) return;
  ::unlink(draft.c_str());
  // An earlier report, or its placeholder, must not pass for this one.
  ::unlink(relative(path).c_str());
}

void put_link(const std::string& path, const Result<std::string>& target) {
  const std::string draft = draft_name();
  if (!target || ::symlink(target->c_str(), draft.c_str()) < 0) {
    ::unlink(relative(path).c_str());
  } else if (::rename(draft.c_str(), relative(path).c_str()) < 0) {
    ::unlink(draft.c_str());
  }
}

void put_placeholder(const std::string& path) {
  ::mknodat(AT_FDCWD, relative(path).c_str(), S_IFREG | 0444, 0);
}

void remove_tree(const std::string& path) {
  if (::unlink(relative(path).c_str()) == 0 || errno != EISDIR) return;
  remove_entries(path, [](const std::string&) { return true; });
  ::unlinkat(AT_FDCWD, relative(path).c_str(), AT_REMOVEDIR);
}

void remove_entries(const std::string& folder, const std::function<bool(const std::string&)>& unwanted) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(relative(folder).c_str()), ::closedir);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (entry->d_name[0] != '.' && unwanted(entry->d_name)) remove_tree(folder + "/" + entry->d_name);
  }
}

}  // namespace cordon::vmm
