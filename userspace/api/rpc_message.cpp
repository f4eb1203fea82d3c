#include "userspace/api/rpc_message.hpp"

namespace cordon::api {
namespace {

RpcError reported_error(Json error) {
  if (!error.is_object()) error = {{"message", std::move(error)}};
  const RpcCode code =
      error["code"].is_number_integer() ? error["code"].get<RpcCode>() : RpcCode::kInvalidRequest;
  return {code, error["message"].is_string() ? error["message"].get<std::string>() : dump_json(error)};
}

bool is_text(const Json& value, std::string_view text) {
  return value.is_string() && value.get_ref<const std::string&>() == text;
}

}  // namespace

std::variant<RpcRequest, RpcResponse, RpcMalformed> read_message(std::string_view text, JsonLimits limits) {
  ParsedAround parsed;
  try {
    parsed = parse_around(text, {"result"}, "the message", limits);
  } catch (const Error& error) {
    return unreadable_message(text, RpcError(RpcCode::kParseError, error.what()));
  }
  if (!parsed.rest.is_object())
    return RpcMalformed{{RpcCode::kInvalidRequest, "a message must be one JSON object"}, std::string(kNoId)};

  std::optional<Json> id;
  std::optional<Json> method;
  std::optional<Json> error;
  Json params;
  bool has_version = false;
  for (auto& [name, value] : parsed.rest.get_ref<Json::object_t&>()) {
    const std::string_view key = name;
    if (key == "jsonrpc") {
      has_version = is_text(value, "2.0");
    } else if (key == "id") {
      id = std::move(value);
    } else if (key == "method") {
      method = std::move(value);
    } else if (key == "params") {
      params = std::move(value);
    } else if (key == "error") {
      error = std::move(value);
    }
  }
  const bool has_id = id && id->is_primitive();
  std::string id_text = has_id ? dump_json(*id) : std::string(kNoId);

  if (!method && (error || !parsed.member.empty())) {
    RpcResponse response{.result = one_line(std::string(parsed.member.empty() ? "null" : parsed.member)),
                         .id = std::move(id_text)};
    if (error && !error->is_null()) response.error = reported_error(std::move(*error));
    return response;
  }
  if ((id && !has_id) || !has_version || !method || !method->is_string()) {
    return RpcMalformed{{RpcCode::kInvalidRequest,
                         R"(a request needs "jsonrpc": "2.0", a "method", and a string or number as "id")"},
                        std::move(id_text)};
  }
  if (params.is_null()) params = Json::object();
  if (!params.is_object())
    return RpcMalformed{{RpcCode::kInvalidParams, R"("params" must be an object)"}, id ? id_text : ""};
  return RpcRequest{id ? std::move(id_text) : "", std::move(method->get_ref<std::string&>()),
                    std::move(params), text};
}

RpcMalformed unreadable_message(std::string_view start, const RpcError& error) {
  constexpr std::size_t kBytesBeforeId = 1024;
  const std::string id = member_text(start.substr(0, kBytesBeforeId), "id");
  const Json value = Json::parse(id, nullptr, false);
  return {error, value.is_string() || value.is_number() ? dump_json(value) : std::string(kNoId), true};
}

ObjectText begin_message(std::string_view id) {
  return std::move(ObjectText().add_text("jsonrpc", R"("2.0")").add_text("id", id));
}

std::string request_message(std::string_view id, std::string_view method, std::string_view params) {
  return begin_message(id).add("method", method).add_text("params", params).finish();
}

std::string result_message(std::string_view id, std::string_view result) {
  return begin_message(id).add_text("result", result).finish();
}

std::string error_message(std::string_view id, const RpcError& error, std::string_view data) {
  ObjectText detail;
  detail.add("code", error.code()).add("message", error.what()).add_text("data", data);
  return begin_message(id).add_text("error", detail.finish()).finish();
}

}  // namespace cordon::api
