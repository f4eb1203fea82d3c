#include "userspace/api/model_text.hpp"

#include "userspace/api/mcp/description.hpp"
#include "userspace/common/json.hpp"

namespace cordon::api {

WireRequest parse_tool_request(Json params) {
  params["code"] = "";
  WireRequest wire = parse_request(std::move(params), false);
  // MCP has another default.
  wire.action.notebook = wire.action.is_notebook();
  return wire;
}

Json describe_tool(const WireRequest& wire, const policy::Policy& policy) {
  const Json entry = mcp::describe_execute_code(wire.action, policy, wire.tools);
  return {{"name", entry.at("name")},
          {"description", entry.at("description")},
          {"input_schema", entry.at("inputSchema")}};
}

Narrator::Narrator(const controller::ActionRequest& request)
    : folders_{.has_input = !request.input.empty(), .output_is_kept = !request.output.empty()} {}

void Narrator::hear(controller::Stream stream, std::string_view bytes) {
  (stream == controller::Stream::kOut ? out_ : errors_) += bytes;
}

void Narrator::append_json(std::string& out, controller::ActionResult& result) {
  controller::append_json(out, result);
  result.out += out_;
  result.errors += errors_;
  std::string values;
  if (result.results) {
    for (const std::string& bundle : *result.results)
      values += controller::displayed_text(parse_json(bundle, "a result", kTrustedJson));
  }
  controller::Remarks remarks = controller::abridge(result, std::move(values), folders_);
  // The caller gets the files that the text has no room to list.
  if (!controller::files_last(result, folders_)) remarks.files.clear();
  out.back() = ',';
  out += R"("narration":)" + dump_json(controller::narrate(result, remarks)) + '}';
}

}  // namespace cordon::api
