// What a client tells its model, in the words that MCP uses: the tool's description, and a result's
// narration.
#pragma once

#include <string>
#include <string_view>

#include "userspace/api/request_json.hpp"
#include "userspace/controller/narration.hpp"

namespace cordon::policy {
class Policy;
}

namespace cordon::api {

// The params of `describe_tool`, which are those of `run` without the code. Throws Error.
WireRequest parse_tool_request(Json params);
Json describe_tool(const WireRequest& wire, const policy::Policy& policy);

// For one action.
class Narrator {
 public:
  explicit Narrator(const controller::ActionRequest& request);

  // For output that is streamed, and is therefore not in the result.
  void hear(controller::Stream stream, std::string_view bytes);
  std::size_t heard_bytes() const { return out_.size() + errors_.size(); }

  // As controller::append_json, with `narration`. It uses `result` up, and may run on a worker's thread.
  void append_json(std::string& out, controller::ActionResult& result);

 private:
  controller::ActionFolders folders_;
  std::string out_;
  std::string errors_;
};

}  // namespace cordon::api
