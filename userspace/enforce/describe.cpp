#include "userspace/enforce/describe.hpp"

#include <iterator>

#include "base/error.hpp"
#include "bpf/operation.h"

namespace cordon::enforce {

Violation describe(std::uint32_t operation, std::string target, std::string rule, std::string enforcer) {
  static constexpr const char* kOperations[] = {
      "read",   "list",    "stat",     "getxattr", "write",  "create",  "truncate", "remove", "link",
      "rename", "setattr", "setxattr", "exec",     "socket", "connect", "send",     "bind",   "listen"};
  static_assert(std::size(kOperations) == CORDON_OP_COUNT);
  if (operation >= CORDON_OP_COUNT) throw Error("unknown operation " + std::to_string(operation));
  const char* kind = operation < CORDON_OP_EXEC ? "file" : operation == CORDON_OP_EXEC ? "exec" : "network";
  return {.kind = kind,
          .operation = kOperations[operation],
          .target = std::move(target),
          .rule = std::move(rule),
          .enforcer = std::move(enforcer)};
}

}  // namespace cordon::enforce
