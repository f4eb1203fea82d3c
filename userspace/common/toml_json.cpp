#include "userspace/common/toml_json.hpp"

#include <cmath>

#include "base/error.hpp"
#include "userspace/common/json.hpp"

namespace cordon {

Json json_of(const toml::node& node) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* whole = node.as_integer()) return whole->get();
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* real = node.as_floating_point(); real && std::isfinite(real->get())) return real->get();
  if (const auto* array = node.as_array()) {
    Json list = Json::array();
    for (const toml::node& element : *array) list.push_back(json_of(element));
    return list;
  }
  if (!node.is_table()) throw Error("JSON has no dates, times, inf or nan; write it as a string");
  Json object = Json::object();
  for (const auto& [key, member] : *node.as_table()) object[std::string(key.str())] = json_of(member);
  return object;
}

}  // namespace cordon
