// JSON-RPC 2.0 messages, one a line. An id, a result and params travel as JSON text on one line, so that a
// value can pass through untouched. Any thread may use these functions.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/error.hpp"
#include "userspace/common/json.hpp"

namespace cordon::api {

enum class RpcCode {
  kParseError = -32700,
  kInvalidRequest = -32600,
  kUnknownMethod = -32601,
  kInvalidParams = -32602,
  kSetUpFailed = -32000,
  kBusy = -32001,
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

std::variant<RpcRequest, RpcResponse, RpcMalformed> read_message(std::string_view text, std::size_t depth);
// A message that cannot be read usually begins with its id, and then only that request or call need fail.
RpcMalformed unreadable_message(std::string_view start, const RpcError& error);

// `id` is empty for a notification.
std::string request_line(std::string_view id, std::string_view method, std::string_view params);
std::string error_line(std::string_view id, const RpcError& error);

// `append_result` is given the line so far.
template <typename Append>
std::string result_line(std::string_view id, Append append_result) {
  std::string line = R"({"jsonrpc":"2.0","id":)";
  append_result(line.append(id).append(R"(,"result":)"));
  return std::move(line += "}\n");
}

}  // namespace cordon::api
