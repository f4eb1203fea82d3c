// JSON-RPC 2.0 messages, for the socket API and both ends of MCP. An id, a result and params travel as JSON
// text on one line, so that a value can pass through untouched. Any thread may use these functions.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/error.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/json_member.hpp"

namespace cordon::api {

enum class RpcCode {
  kParseError = -32700,
  kInvalidRequest = -32600,
  kUnknownMethod = -32601,
  kInvalidParams = -32602,
  kSetUpFailed = -32000,
  kBusy = -32001,
  kHeaderMismatch = -32020,  // this and the next are MCP's
  kUnsupportedVersion = -32022,
};

class RpcError : public Error {
 public:
  RpcError(RpcCode code, const std::string& message) : Error(message), code_(code) {}
  RpcCode code() const { return code_; }

 private:
  RpcCode code_;
};

inline constexpr std::string_view kNoId = "null";

struct RpcRequest {
  std::string id;  // empty in a notification
  std::string method;
  Json params;            // an object
  std::string_view text;  // the whole message
};

struct RpcResponse {
  std::optional<RpcError> error;
  std::string result;
  std::string id;
};

struct RpcMalformed {
  RpcError error;
  std::string id;  // empty for a notification, which gets no answer
  bool may_be_response = false;
};

std::variant<RpcRequest, RpcResponse, RpcMalformed> read_message(std::string_view text, JsonLimits limits);
// A message that cannot be read usually begins with its id, and then only that request or call need fail.
RpcMalformed unreadable_message(std::string_view start, const RpcError& error);

// An empty `id` is left out, as a notification's is.
ObjectText begin_message(std::string_view id);
std::string request_message(std::string_view id, std::string_view method, std::string_view params);
std::string result_message(std::string_view id, std::string_view result);
std::string error_message(std::string_view id, const RpcError& error, std::string_view data = {});

}  // namespace cordon::api
