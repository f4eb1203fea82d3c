#include "userspace/controller/meaning.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>
#include <sstream>

#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/toml_json.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::controller {
namespace {

// This works on the TOML and not on a Layer, so that a key that policies gain counts without a change here.
// Under `unless`, the keys are the names of a tool's arguments, and all of them count.
Json meaning_of(const toml::node& node, bool is_verbatim);

Json meaning_of_table(const toml::table& table, bool is_verbatim) {
  Json meaning = Json::object();
  for (const auto& [key, node] : table) {
    const std::string name(key.str());
    if (!is_verbatim && (name == "id" || name == "reason" || name == "owner")) continue;
    Json value = name == "preload" ? json_of(node) : meaning_of(node, is_verbatim || name == "unless");
    if (is_verbatim || (value != false && value != Json::object())) meaning[name] = std::move(value);
  }
  return meaning;
}

// "a" is { path = "a" }, and { path = ["a", "b"] } is two rules.
void add_rules(std::set<std::string>& rules, Json rule) {
  const char* const subject = rule.contains("path") ? "path" : "name";
  if (!rule.is_object() || !rule.contains(subject) || rule.size() != 1 + rule.count("expires")) {
    rules.insert(dump_json(rule));
    return;
  }
  for (const Json& one : rule[subject].is_array() ? rule[subject] : Json::array({rule[subject]}))
    rules.insert(dump_json(rule.contains("expires") ? Json::array({one, rule["expires"]}) : one));
}

Json meaning_of(const toml::node& node, bool is_verbatim) {
  if (const toml::table* table = node.as_table()) return meaning_of_table(*table, is_verbatim);
  if (const toml::array* array = node.as_array()) {
    std::set<std::string> rules;
    for (const toml::node& element : *array) add_rules(rules, meaning_of(element, is_verbatim));
    Json list = Json::array();
    for (const std::string& rule : rules) list.push_back(parse_json(rule, "a rule", kTrustedJson));
    return list;
  }
  // What JSON cannot hold.
  std::ostringstream text;
  if (const auto* real = node.as_floating_point(); real && !std::isfinite(real->get())) text << real->get();
  if (const auto* date = node.as_date()) text << date->get();
  if (const auto* time = node.as_date_time()) text << time->get();
  return text.view().empty() ? json_of(node) : Json(text.str());
}

// Empty for a file that says nothing.
std::string meaning_of_layer(const policy::Layer& layer) {
  Json meaning = meaning_of(parse_toml(layer.text), false);
  for (const char* key : {"version", "include", "report_only"}) meaning.erase(key);
  for (std::size_t i = 0; i < layer.limits.size(); ++i)
    if (layer.limits[i]) meaning["limits"][std::string(policy::kLimitKeys[i].name)] = layer.limits[i]->value;
  return meaning.empty() ? "" : sha256_hex(dump_json(meaning));
}

}  // namespace

std::string Meanings::sha256(const std::vector<std::shared_ptr<const policy::Layer>>& layers) {
  std::set<std::string> parts;
  for (const auto& layer : layers) {
    if (layer->role == policy::Role::kRuntime) continue;
    const auto [known, is_new] = by_text_.try_emplace(layer->text);
    if (is_new) known->second = meaning_of_layer(*layer);
    if (!known->second.empty()) parts.insert(fmt::format("{} {}\n", role_name(layer->role), known->second));
  }
  return sha256_hex(fmt::format("{}", fmt::join(parts, "")));
}

}  // namespace cordon::controller
