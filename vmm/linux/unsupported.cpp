#include "vmm/linux/unsupported.hpp"

#include <fmt/format.h>

#include <set>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/process_lock.hpp"
#include "vmm/linux/processes/thread.hpp"
#include "vmm/linux/sessions/attribution.hpp"

namespace cordon::vmm {
namespace {

bool is_first_mention(const std::string& name) {
  constexpr std::size_t kMostNames = 256;
  static std::set<std::string> mentioned;
  static std::uint32_t action = 0;
  const ProcessLock lock;
  // A session's interpreter serves many actions, each with a result of its own.
  if (std::exchange(action, current_action()) != current_action()) mentioned.clear();
  return mentioned.size() < kMostNames && mentioned.insert(name).second;
}

}  // namespace

Errno unsupported(int error, const std::string& name) {
  // The mailbox's thread acts for no action, and so leaves reports to the caller's.
  if (const Thread* thread = Thread::current(); thread && thread->is_server()) return {kRestart};
  if (cell.started && is_first_mention(name)) cell.send(Unsupported{name});
  return {error};
}

Errno unsupported(int error, std::string_view call, std::uint64_t number) {
  return unsupported(error, fmt::format("{} {:#x}", call, number));
}

}  // namespace cordon::vmm
