// What an authenticated client can POST to. A client that goes away cancels its action.
#pragma once

#include <memory>
#include <string_view>

#include "userspace/api/http/clients.hpp"
#include "userspace/common/json_fwd.hpp"

namespace cordon::api {

HttpResponse json_text_response(int status, std::string text);
HttpResponse json_response(int status, const Json& body);
// {"error": {"code": ..., "message": ...}}
HttpResponse error_response(int status, std::string_view code, std::string_view message);
HttpResponse busy_response(std::string_view message);

void post_action(const std::shared_ptr<RemoteClient>& client, HttpRequest request,
                 const std::shared_ptr<HttpReply>& reply);

// MCP's Streamable HTTP, without sessions, so that any controller of a fleet can take any request.
void post_mcp(IoContext& io, const std::shared_ptr<RemoteClient>& client, HttpRequest request,
              const std::shared_ptr<HttpReply>& reply);

}  // namespace cordon::api
