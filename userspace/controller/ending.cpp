#include "userspace/controller/ending.hpp"

#include <fmt/format.h>

#include "userspace/common/text.hpp"

namespace cordon::controller {
namespace {

std::string size_text(std::uint64_t bytes) {
  constexpr std::uint64_t kMebibyte = 1 << 20;
  return bytes % kMebibyte ? fmt::format("{} bytes", bytes) : fmt::format("{} MiB", bytes / kMebibyte);
}

}  // namespace

Ending Ending::exited(vmm::Exited exit) {
  const int signal = exit.signal & 0x7f;
  const int code = signal ? kExitSignalBase + signal : exit.code & 0xff;
  return {.status = code == 0 ? Status::kOk : Status::kError, .exit_code = code, .signal = signal};
}

Ending Ending::timed_out(std::chrono::milliseconds limit) {
  return {
      Status::kTimeout, kExitTimeout,
      fmt::format("the action reached its timeout of {:g} s", std::chrono::duration<double>(limit).count())};
}

Ending Ending::out_of_memory(std::uint64_t limit) {
  return {Status::kMemory, kExitKilled, "the action passed its memory limit of " + size_text(limit)};
}

Ending Ending::too_much_output(std::uint64_t limit) {
  return failed("the action passed its output limit of " + size_text(limit));
}

Ending Ending::lost_files(const std::string& path, std::uint64_t limit) {
  const std::string cause = path.empty()
                                ? "/output holds too many files, or too deep a tree, to return"
                                : printable(shorten(path, 256)) +
                                      " cannot be returned within the output limit of " + size_text(limit);
  return failed(cause + "; write less, or use an output folder or a session");
}

}  // namespace cordon::controller
