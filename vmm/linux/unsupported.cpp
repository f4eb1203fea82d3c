#include "vmm/linux/unsupported.hpp"

#include <fmt/format.h>

#include <set>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"

namespace cordon::vmm {
namespace {

bool is_first_mention(const std::string& name) {
  constexpr std::size_t kMostNames = 256;
  static std::set<std::string> mentioned;
  const ProcessLock lock;
  return mentioned.size() < kMostNames && mentioned.insert(name).second;
}

}  // namespace

Errno unsupported(int error, const std::string& name) {
  if (cell.started && is_first_mention(name)) cell.send(Unsupported{name});
  return {error};
}

Errno unsupported(int error, std::string_view call, std::uint64_t number) {
  return unsupported(error, fmt::format("{} {:#x}", call, number));
}

}  // namespace cordon::vmm
