// What an authenticated client can ask for. A client that goes away cancels its action.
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
HttpResponse refusal_response(const controller::Refusal& refusal);

// One authenticated request, with what its URL names.
struct HttpCall {
  IoContext& io;
  std::shared_ptr<RemoteClient> client;
  HttpRequest request;
  std::shared_ptr<HttpReply> reply;
  std::string session;  // under /v1/sessions/NAME
  std::string file;     // under /v1/sessions/NAME/files
};

void post_action(HttpCall& call);
// The description of the tool that runs code.
void post_tool(HttpCall& call);

// MCP's Streamable HTTP. It keeps no state of its own, so any controller of a fleet can take any request,
// unless the URL names a session.
void post_mcp(HttpCall& call);

void list_sessions(HttpCall& call);
void delete_session(HttpCall& call);
void get_file(HttpCall& call);
void put_file(HttpCall& call);

}  // namespace cordon::api
