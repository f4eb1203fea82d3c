// Listing and closing a client's sessions.
#include "userspace/api/http/endpoints.hpp"
#include "userspace/api/session_json.hpp"
#include "userspace/common/json.hpp"

namespace cordon::api {

void list_sessions(HttpCall& call) {
  call.reply->send(json_response(200, {{"sessions", sessions_json(call.client->sessions())}}));
}

void delete_session(HttpCall& call) {
  call.reply->send(call.client->close_session(call.session)
                       ? HttpResponse{204}
                       : error_response(404, "not_found", "you have no such session on this controller"));
}

}  // namespace cordon::api
