#pragma once

#include <grp.h>

#include <cstdint>

#include "base/error.hpp"
#include "userspace/common/table_reader.hpp"

namespace cordon {

// Of a group that a configuration gives by name or by number.
inline gid_t group_id(const toml::node& node) {
  if (const auto name = node.value_exact<std::string>()) {
    const group* found = name->find('\0') == std::string::npos ? ::getgrnam(name->c_str()) : nullptr;
    if (!found) throw Error("there is no group \"" + *name + "\"");
    return found->gr_gid;
  }
  const std::int64_t number = node.value_exact<std::int64_t>().value_or(-1);
  if (number < 0 || number >= UINT32_MAX) throw Error("expected a group's name, or its number");
  return number;
}

}  // namespace cordon
