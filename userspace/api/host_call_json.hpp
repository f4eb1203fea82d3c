// The method `judge`, for both ends of the socket.
#pragma once

#include "userspace/common/json_fwd.hpp"
#include "userspace/controller/host_call.hpp"

namespace cordon::api {

Json host_call_params(const controller::HostCall& call);
// Throws Error.
controller::HostCall parse_host_call(Json params);

Json verdict_json(const controller::HostVerdict& verdict);
// Throws unless it is well-formed.
controller::HostVerdict parse_verdict(const Json& result);

}  // namespace cordon::api
