#include "userspace/enforce/describe.hpp"

#include <iterator>
#include <utility>

#include "base/error.hpp"
#include "bpf/operation.h"

namespace cordon::enforce {

Violation describe(std::uint32_t operation, std::string target, std::string rule, std::string enforcer) {
  static constexpr std::pair<const char*, const char*> kOperations[] = {
      {"file", "read"},    {"file", "list"},      {"file", "stat"},       {"file", "getxattr"},
      {"file", "write"},   {"file", "create"},    {"file", "truncate"},   {"file", "remove"},
      {"file", "link"},    {"file", "rename"},    {"file", "setattr"},    {"file", "setxattr"},
      {"exec", "exec"},    {"network", "socket"}, {"network", "connect"}, {"network", "send"},
      {"network", "bind"}, {"network", "listen"}};
  static_assert(std::size(kOperations) == CORDON_OP_COUNT);
  if (operation >= CORDON_OP_COUNT) throw Error("unknown operation " + std::to_string(operation));
  const auto [kind, name] = kOperations[operation];
  return {.kind = kind,
          .operation = name,
          .target = std::move(target),
          .rule = std::move(rule),
          .enforcer = std::move(enforcer)};
}

}  // namespace cordon::enforce
