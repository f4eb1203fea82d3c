#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string>

#include "userspace/controller/runner.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::controller {

// How a job ended, and if Cordon ended it, why.
struct Ending {
  static constexpr int kExitKilled = kExitSignalBase + SIGKILL;

  static Ending exited(vmm::Exited exit);
  static Ending timed_out(std::chrono::milliseconds limit);
  static Ending out_of_memory(std::uint64_t limit);
  static Ending too_much_output(std::uint64_t limit);
  // `path` is the first file that was too large, or empty if there were too many.
  static Ending lost_files(const std::string& path, std::uint64_t limit);
  static Ending blocked() { return {Status::kBlocked, kExitBlocked, "the screen blocked the code"}; }
  static Ending failed(std::string why) { return {Status::kError, kExitKilled, std::move(why)}; }
  static Ending cancelled(std::string why) {
    return {Status::kCancelled, kExitSignalBase + SIGINT, std::move(why)};
  }
  static Ending refused(std::string why, Refusal::Cause cause = Refusal::Cause::kSetUp) {
    return {Status::kError, kExitRefused, std::move(why), cause};
  }

  Status status;
  int exit_code;
  std::string reason;
  std::optional<Refusal::Cause> refusal;  // set if none of the job's code ran
  int signal = 0;
};

}  // namespace cordon::controller
