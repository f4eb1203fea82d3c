#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "userspace/controller/caller.hpp"

namespace cordon::controller {

// A file in a session's /tmp, for what one action's threads and processes print after its result.
class BackgroundOutput {
 public:
  // `private_output` is the session's. The file takes `room` bytes at most. Throws Error.
  BackgroundOutput(const Caller& caller, int private_output, const std::string& action_id,
                   std::uint64_t room);

  // As the guest sees it.
  const std::string& path() const { return path_; }
  // Where the file or the guest's disk has no more room, a last line says so.
  void add(std::string_view bytes);

 private:
  std::string path_;
  Fd file_;
  std::uint64_t room_;
};

}  // namespace cordon::controller
