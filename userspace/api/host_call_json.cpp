#include "userspace/api/host_call_json.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "userspace/api/request_json.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::api {
namespace {

using controller::HostUse;
using controller::HostVerdict;

constexpr auto kUseKinds = std::to_array<std::string_view>(
    {"read", "list", "search", "write", "fetch", "tool", "online_tool", "unknown_tool"});
constexpr auto kHostDecisions = std::to_array<std::string_view>({"allow", "ask", "deny"});
constexpr auto kHostCallTerms =
    std::to_array<std::string_view>({"session", "workspace", "profile", "ceilings", "labels", "tool_call_id",
                                     "agent", "conversation_id", "traceparent"});
constexpr std::size_t kMostHostUses = 4096;
constexpr std::size_t kLongestHostTarget = 16 << 10;

template <typename Enum>
Enum enum_named(const auto& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw Error("\"" + shorten(name, 64) + "\" is not known here");
  return static_cast<Enum>(found - names.begin());
}

std::string host_call_text(const Json& value, const std::string& name) {
  if (!value.is_string() || value.get_ref<const std::string&>().size() > kLongestHostTarget ||
      value.get_ref<const std::string&>().find('\0') != std::string::npos)
    throw Error("\"" + name + "\" must be a string of up to 16 KiB, with no NUL character");
  return value;
}

HostUse parse_use(const Json& json) {
  if (!json.is_object() || !json.contains("kind") || !json.contains("target"))
    throw Error(R"(each use must be an object with "kind" and "target")");
  HostUse use;
  for (const auto& [key, value] : json.items()) {
    if (key == "kind") {
      use.kind = enum_named<HostUse::Kind>(kUseKinds, host_call_text(value, key));
    } else if (key == "arguments") {
      use.arguments = dump_json(value);
    } else if (key == "target" || key == "names" || key == "own_folder") {
      (key == "target"  ? use.target
       : key == "names" ? use.names
                        : use.own_folder) = host_call_text(value, key);
    } else {
      throw Error("a use has the unknown member \"" + shorten(key, 64) + "\"");
    }
  }
  if (use.is_about_a_path() && !use.target.starts_with('/')) throw Error("a use's path must be absolute");
  return use;
}

}  // namespace

Json host_call_params(const controller::HostCall& call) {
  Json params = {{"tool", call.tool}, {"uses", Json::array()}};
  const Json all = request_params(call.request, false);
  for (const auto& [name, value] : all.items()) {
    if (std::ranges::count(kHostCallTerms, name)) params[name] = value;
  }
  for (const HostUse& use : call.uses) {
    params["uses"].push_back({{"kind", kUseKinds[static_cast<int>(use.kind)]},
                              {"target", use.target},
                              {"arguments", parse_json(use.arguments)},
                              {"names", use.names},
                              {"own_folder", use.own_folder}});
  }
  return params;
}

controller::HostCall parse_host_call(Json params) {
  controller::HostCall call{.tool = host_call_text(params["tool"], "tool")};
  const Json& uses = params["uses"];
  if (!uses.is_array() || uses.size() > kMostHostUses)
    throw Error(R"("uses" must be a list of up to 4096 objects)");
  for (const Json& use : uses) call.uses.push_back(parse_use(use));
  params.erase("tool");
  params.erase("uses");
  for (const auto& [name, value] : params.items()) {
    if (!std::ranges::count(kHostCallTerms, name))
      throw Error("unknown parameter \"" + shorten(name, 64) + "\"");
  }
  params["code"] = "";
  call.request = parse_request(std::move(params), false).action;
  if (call.request.session.empty()) throw Error(R"(the parameter "session" must be given)");
  return call;
}

Json verdict_json(const HostVerdict& verdict) {
  return {{"action_id", verdict.action_id},
          {"decision", kHostDecisions[static_cast<int>(verdict.decision)]},
          {"reason", verdict.reason}};
}

HostVerdict parse_verdict(const Json& result) {
  return {result.at("action_id"), enum_named<HostVerdict::Decision>(kHostDecisions, result.at("decision")),
          result.at("reason")};
}

}  // namespace cordon::api
