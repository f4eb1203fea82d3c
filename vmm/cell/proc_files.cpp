#include "vmm/cell/proc_files.hpp"

#include <dirent.h>

#include <memory>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace cordon::vmm {
namespace {

// The files of a process that has exited belong to root.
void require_gone(const std::string& path) {
  if (errno != ENOENT && errno != ESRCH && errno != EACCES) throw_errno("read " + path);
}

}  // namespace

std::string read_report(const std::string& path, int folder) {
  const Fd file(::openat(folder, path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) require_gone(path);
  std::string report;
  char block[4096];
  for (ssize_t count = 0; file && (count = ::read(file.get(), block, sizeof block)) > 0;)
    report.append(block, count);
  return report;
}

std::vector<int> numbered_entries(const std::string& path) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), ::closedir);
  if (!folder) require_gone(path);
  std::vector<int> numbers;
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    if (entry->d_name[0] != '.') numbers.push_back(std::atoi(entry->d_name));
  }
  return numbers;
}

std::uint64_t sum_after(const std::string& report, std::initializer_list<std::string_view> labels) {
  std::uint64_t sum = 0;
  for (const std::string_view label : labels) {
    const std::size_t at = report.find(label);
    if (at != std::string::npos) sum += std::strtoull(&report[at + label.size()], nullptr, 10);
  }
  return sum;
}

}  // namespace cordon::vmm
