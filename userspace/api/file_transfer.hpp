// Putting a file into a session and getting one out. Each part of a file moves in an action of that session,
// so the policy binds it and the log shows it. vmm/guest/python/transfer.py is the other end.
#pragma once

#include <cstdint>
#include <string>

#include "base/error.hpp"
#include "userspace/controller/runner.hpp"

namespace cordon::api {

// Well under the default limit on a request. The output limit may make the parts of a get smaller.
inline constexpr std::size_t kFilePartBytes = 4 << 20;

// `base` names the session. These throw Error for a request that cannot be right.

// Offset 0 replaces the file, and makes its folders. Any other must be the file's size so far.
controller::ActionRequest put_file_request(controller::ActionRequest base, const std::string& path,
                                           std::uint64_t offset, std::string content);
controller::ActionRequest get_file_request(controller::ActionRequest base, const std::string& path,
                                           std::uint64_t offset);
inline const std::string& transfer_path(const controller::ActionRequest& request) {
  return request.argv.at(1);
}

class TransferError : public Error {
 public:
  TransferError(const std::string& message, int number) : Error(message), number_(number) {}
  int number() const { return number_; }  // an errno, if the guest gave one

 private:
  int number_;
};

struct FilePart {
  std::uint64_t file_size = 0;
  std::string content;  // from the offset on; empty only at the end of the file
};

// These read the result of such a request, and throw TransferError if it failed.
void check_put(const controller::ActionResult& result, const std::string& path);
FilePart take_part(controller::ActionResult& result, const std::string& path);

}  // namespace cordon::api
