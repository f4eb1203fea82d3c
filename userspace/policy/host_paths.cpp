#include "userspace/policy/host_paths.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <filesystem>
#include <map>
#include <set>

namespace cordon::policy {
namespace {

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

// mountinfo writes a space, tab, newline or backslash as a backslash and three octal digits.
std::string unescape_mount_path(std::string_view field) {
  std::string path;
  for (std::size_t i = 0; i < field.size(); ++i) {
    unsigned char byte = field[i];
    if (byte == '\\' && i + 3 < field.size()) {
      std::from_chars(&field[i + 1], &field[i + 1] + 3, byte, 8);
      i += 3;
    }
    path += static_cast<char>(byte);
  }
  return path;
}

// Containers hide files by mounting /dev/null on them, which must not get /dev/null denied.
bool is_device(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISCHR(status.st_mode);
}

}  // namespace

Resolved LinkResolver::resolve(std::string_view path) {
  Resolved resolved;
  if (!path.starts_with('/')) walk(std::filesystem::current_path().native(), resolved);
  walk(path, resolved);
  if (resolved.path.empty()) resolved.path = "/";
  return resolved;
}

const LinkResolver::Entry& LinkResolver::examine(const std::string& path) {
  const auto [entry, is_new] = entries_.try_emplace(path);
  // The links in /proc lead to this process's own files, which no rule means.
  if (!is_new || is_within(path, "/proc")) return entry->second;
  char target[PATH_MAX];
  if (const ssize_t size = ::readlink(path.c_str(), target, sizeof target); size > 0) {
    entry->second.target.assign(target, size);
  } else if (errno != EINVAL) {
    entry->second.error = errno;
  }
  return entry->second;
}

void LinkResolver::walk(std::string_view path, Resolved& resolved) {
  if (path.starts_with('/')) resolved.path.clear();
  for (const std::string_view name : split_path(path)) {
    if (name == ".") continue;
    if (name == ".." && !resolved.error) {
      if (resolved.path.empty()) continue;
      resolved.left.push_back(resolved.path);
      resolved.path.resize(resolved.path.rfind('/'));
      continue;
    }
    resolved.path.append("/").append(name);
    if (resolved.error) continue;
    const Entry& entry = examine(resolved.path);
    resolved.error = resolved.links.size() > kMostLinks ? ELOOP : entry.error;
    if (resolved.error || entry.target.empty()) continue;
    resolved.links.push_back(resolved.path);
    resolved.path.resize(resolved.path.rfind('/'));
    walk(entry.target, resolved);
  }
}

MountTable::MountTable(std::string_view mountinfo) {
  std::map<std::string_view, std::vector<Entry>> by_device;
  while (!mountinfo.empty()) {
    std::string_view line = take_until(mountinfo, '\n');
    std::string_view fields[5];
    for (std::string_view& field : fields) field = take_until(line, ' ');
    const auto [id, parent, device, root, point] = fields;
    by_device[device].push_back({unescape_mount_path(root), unescape_mount_path(point)});
  }
  for (auto& [device, entries] : by_device) {
    if (entries.size() > 1) shared_.push_back(std::move(entries));
  }
}

std::vector<Glob> MountTable::aliases(const Glob& glob) const {
  // A pattern that starts with ** needs no help to match wholly beneath a mount point.
  const auto is_unchanged = [&](const Glob& rest) { return glob.starts_anywhere() && rest == glob; };
  std::set<Glob> found;
  for (const std::vector<Entry>& mounts : shared_) {
    std::set<Glob> inside;  // relative to the top of the file system
    for (const Entry& mount : mounts) {
      for (const Glob& rest : glob.beneath(mount.point)) {
        if (is_unchanged(rest)) {
          inside.insert(glob);
        } else if (!rest.names.empty() || !is_device(mount.point)) {
          inside.insert(rest.under(mount.root));
        }
      }
    }
    for (const Glob& pattern : inside) {
      for (const Entry& mount : mounts) {
        for (const Glob& rest : pattern.beneath(mount.root)) {
          if (!is_unchanged(rest)) found.insert(rest.under(mount.point));
        }
      }
    }
  }
  found.erase(glob);
  return {found.begin(), found.end()};
}

std::string absolute_from(const std::string& folder, std::string_view path) {
  if (path.starts_with('/')) return std::string(path);
  return (std::filesystem::path(LinkResolver().resolve(folder).path) / path).lexically_normal();
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

}  // namespace cordon::policy
