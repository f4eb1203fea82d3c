#include "userspace/api/request_json.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "userspace/api/file_transfer.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::api {
namespace {

using controller::ActionRequest;

constexpr std::pair<std::string_view, std::string ActionRequest::*> kTextParams[] = {
    {"code", &ActionRequest::code},
    {"filename", &ActionRequest::filename},
    {"session", &ActionRequest::session},
    {"tool_call_id", &ActionRequest::tool_call_id},
    {"agent", &ActionRequest::agent},
    {"conversation_id", &ActionRequest::conversation_id},
    {"traceparent", &ActionRequest::traceparent},
    {"profile", &ActionRequest::profile},
    {"input", &ActionRequest::input},
    {"output", &ActionRequest::output},
    {"workspace", &ActionRequest::workspace},
    {"cwd", &ActionRequest::cwd},
    {"working_directory", &ActionRequest::working_directory},
    {"stdin", &ActionRequest::stdin_text},
};

void expect_param(bool holds, const std::string& name, const char* kind) {
  if (!holds) throw Error("the parameter \"" + name + "\" must be " + kind);
}

std::string take_bytes(Json& value, const std::string& name) {
  if (value.is_object() && value.size() == 1 && value["base64"].is_string())
    return base64_decode(value["base64"].get_ref<const std::string&>());
  expect_param(value.is_string(), name, "a string");
  return std::move(value.get_ref<std::string&>());
}

std::vector<std::string> take_list(Json& value, const std::string& name) {
  expect_param(value.is_array(), name, "a list of strings");
  std::vector<std::string> list;
  for (Json& item : value) list.push_back(take_bytes(item, name + "[]"));
  return list;
}

bool take_flag(const Json& value, const std::string& name) {
  expect_param(value.is_boolean(), name, "true or false");
  return value;
}

broker::Tool take_tool(Json& value) {
  expect_param(value.is_object(), "tools", "a list of objects");
  broker::Tool tool;
  for (const auto& [key, member] : value.items()) {
    if (member.is_null()) continue;
    if (key == "name" || key == "description") {
      (key == "name" ? tool.name : tool.description) = take_bytes(member, "tools[]." + key);
    } else if (key == "input_schema" || key == "output_schema") {
      expect_param(member.is_object() || member.is_boolean(), "tools[]." + key, "a JSON Schema");
      (key == "input_schema" ? tool.input_schema : tool.output_schema) = dump_json(member);
    } else {
      throw Error("a tool has the unknown member \"" + shorten(key, 64) + "\"");
    }
  }
  expect_param(!tool.name.empty(), "tools[].name", "given");
  return tool;
}

std::vector<broker::Tool> take_tools(Json& value) {
  expect_param(value.is_array(), "tools", "a list of objects");
  std::vector<broker::Tool> tools;
  std::set<std::string> names;
  for (Json& item : value) {
    tools.push_back(take_tool(item));
    if (!names.insert(tools.back().name).second)
      throw Error("two tools are called \"" + shorten(tools.back().name, 64) + "\"");
  }
  return tools;
}

// A name, or an element of an earlier result's `label_sources`.
std::vector<HeldLabel> take_labels(const Json& value) {
  const auto is_label = [](const Json& item) {
    return item.is_string() ||
           (item.is_object() && item.contains("name") && std::ranges::all_of(item, &Json::is_string));
  };
  expect_param(value.is_array() && std::ranges::all_of(value, is_label), "labels", "a list of names");
  std::vector<HeldLabel> labels;
  for (const Json& item : value)
    labels.push_back(item.is_string() ? HeldLabel{item.get<std::string>()} : item.get<HeldLabel>());
  return labels;
}

void take_param(WireRequest& wire, const std::string& name, Json& value) {
  ActionRequest& action = wire.action;
  const auto* text = std::ranges::find(kTextParams, name, [](const auto& param) { return param.first; });
  if (text != std::end(kTextParams)) {
    action.*text->second = take_bytes(value, name);
  } else if (name == "argv") {
    action.argv = take_list(value, name);
  } else if (name == "labels") {
    action.labels = take_labels(value);
  } else if (name == "ceilings") {
    action.ceilings = take_list(value, name);
  } else if (name == "env") {
    expect_param(value.is_object(), name, "an object of strings");
    for (const auto& [key, setting] : value.items())
      action.env[key] = take_bytes(setting, "env." + shorten(key, 64));
  } else if (name == "timeout") {
    expect_param(value.is_number(), name, "a number of seconds");
    action.timeout = value.get<double>();
  } else if (name == "language") {
    expect_param(action.runtime->takes_code, name, R"(left out without "code")");
    action.runtime = &controller::find_language(take_bytes(value, name));
  } else if (name == "notebook") {
    action.notebook = take_flag(value, name);
  } else if (name == "screen") {
    action.screen = take_flag(value, name);
  } else if (name == "file_content") {
    action.file_content = take_flag(value, name);
  } else if (name == "files_optional") {
    action.files_optional = take_flag(value, name);
  } else if (name == "stdin_open") {
    action.stdin_open = take_flag(value, name);
  } else if (name == "stdin_is_file") {
    wire.stdin_is_file = take_flag(value, name);
  } else if (name == "tty") {
    if (value != false) action.tty = parse_terminal_size(value == true ? Json::object() : value);
  } else if (name == "tools") {
    wire.tools = take_tools(value);
  } else if (name == "approver") {
    wire.has_approver = take_flag(value, name);
  } else if (name == "stream") {
    wire.stream = take_flag(value, name);
  } else if (name == "narrate") {
    wire.narrate = take_flag(value, name);
  } else {
    throw Error("unknown parameter \"" + shorten(name, 64) + "\"");
  }
}

Json tool_params(const broker::Tool& tool) {
  Json json = {{"name", tool.name}, {"description", tool.description}};
  if (!tool.input_schema.empty()) json["input_schema"] = parse_json(tool.input_schema);
  if (!tool.output_schema.empty()) json["output_schema"] = parse_json(tool.output_schema);
  return json;
}

}  // namespace

Json bytes_param(const std::string& bytes) {
  return is_utf8(bytes) ? Json(bytes) : Json{{"base64", base64_encode(bytes)}};
}

WireRequest parse_request(Json params, bool is_program) {
  const std::string required = is_program ? "argv" : "code";
  expect_param(!params[required].is_null(), required, "given");
  WireRequest wire;
  wire.action.runtime = is_program ? &controller::kProgramRuntime : &controller::kPythonRuntime;
  for (auto& [name, value] : params.get_ref<Json::object_t&>())
    if (!value.is_null()) take_param(wire, name, value);
  if (is_program && (!wire.action.code.empty() || wire.action.screen))
    throw Error(R"("code" and "screen" are for Python actions)");
  if (wire.stdin_is_file) {
    if (wire.action.stdin_open || wire.action.tty)
      throw Error(R"("stdin_is_file" goes with neither "stdin_open" nor "tty")");
    Fd file = sealed_memory_file("stdin", std::exchange(wire.action.stdin_text, {}));
    check(::lseek(file.get(), 0, SEEK_SET), "rewind the input");
    wire.action.stdin_file = std::make_shared<Fd>(std::move(file));
  }
  return wire;
}

vmm::TerminalSize parse_terminal_size(const Json& value) {
  expect_param(value.is_object(), "tty", R"(true, false, or an object with "rows" and "columns")");
  vmm::TerminalSize size{24, 80};
  for (const auto& [key, count] : value.items()) {
    if (key != "rows" && key != "columns")
      throw Error("a terminal has the unknown member \"" + shorten(key, 64) + "\"");
    expect_param(count.is_number_unsigned() && count >= 1 && count <= UINT16_MAX, "tty." + key,
                 "from 1 to 65535");
    (key == "rows" ? size.rows : size.columns) = count.get<std::uint16_t>();
  }
  return size;
}

Json terminal_params(vmm::TerminalSize size) { return {{"rows", size.rows}, {"columns", size.columns}}; }

ActionRequest parse_transfer(Json params, bool is_put) {
  const auto take = [&params](const std::string& name) {
    Json value = std::move(params[name]);
    params.erase(name);
    return value;
  };
  Json path = take("path");
  const Json offset = take("offset");
  expect_param(offset.is_null() || offset.is_number_unsigned(), "offset", "a whole number of bytes");
  const auto from = offset.is_null() ? 0 : offset.get<std::uint64_t>();
  const Json content = is_put ? take("content") : Json();
  expect_param(!is_put || content.is_string(), "content", "base64");
  for (const char* name : {"code", "argv", "language", "stdin", "stdin_open", "stdin_is_file", "tty",
                           "stream", "narrate", "tools", "approver"})
    expect_param(!params.contains(name), name, "left out");
  params["code"] = "";
  ActionRequest base = parse_request(std::move(params), false).action;
  if (!is_put) return get_file_request(std::move(base), take_bytes(path, "path"), from);
  return put_file_request(std::move(base), take_bytes(path, "path"), from,
                          base64_decode(content.get_ref<const std::string&>()));
}

Json request_params(const ActionRequest& request, bool stream) {
  Json params = {{"stream", stream},
                 {"screen", request.screen},
                 {"stdin_open", request.stdin_open},
                 {"approver", request.approver != nullptr}};
  for (const auto& [name, member] : kTextParams) params[std::string(name)] = bytes_param(request.*member);
  for (const std::string& argument : request.argv) params["argv"].push_back(bytes_param(argument));
  for (const std::string& ceiling : request.ceilings) params["ceilings"].push_back(bytes_param(ceiling));
  for (const auto& [name, value] : request.env) params["env"][name] = bytes_param(value);
  if (request.runtime->takes_code) params["language"] = request.runtime->name;
  if (request.notebook) params["notebook"] = *request.notebook;
  if (request.tty) params["tty"] = terminal_params(*request.tty);
  if (request.stdin_file) {
    params["stdin"] = {{"base64", base64_encode(read_all(request.stdin_file->get(), "stdin"))}};
    params["stdin_is_file"] = true;
  }
  if (!request.labels.empty()) params["labels"] = request.labels;
  if (request.timeout) params["timeout"] = *request.timeout;
  if (request.file_content) params["file_content"] = *request.file_content;
  if (request.files_optional) params["files_optional"] = true;
  if (request.tools)
    for (const broker::Tool& tool : request.tools->tools()) params["tools"].push_back(tool_params(tool));
  return params;
}

}  // namespace cordon::api
