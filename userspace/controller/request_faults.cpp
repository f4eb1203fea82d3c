#include "userspace/controller/request_faults.hpp"

#include "userspace/common/text.hpp"
#include "userspace/controller/action_labels.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kLongestCode = 16 << 20;
constexpr std::size_t kLongestLabel = 1024;
constexpr std::size_t kLongestArguments = 1 << 20;
constexpr std::size_t kMostRequestCeilings = 16;

// It goes into URLs and onto terminals.
bool is_session_name(const std::string& name) {
  return name.size() <= 128 && name != "." && name != ".." && is_made_of(name, "._-");
}

}  // namespace

const char* find_fault(const Origin& origin, const ActionRequest& request) {
  if (request.code.size() > kLongestCode) return "the code is larger than the limit of 16 MiB";
  if (!request.runtime->takes_code && request.argv.empty()) return "no program is named";
  if (*request.runtime->program && request.code.size() > kLongestArguments)
    return "the script is larger than the limit of 1 MiB";
  if (*request.runtime->program && request.code.find('\0') != std::string::npos)
    return "the script holds a NUL character";
  if (!request.session.empty() && !is_session_name(request.session))
    return "a session's name is up to 128 letters, digits, dots, hyphens and underscores";
  if (request.screen && !request.runtime->can_screen) return "only Python code can be screened";
  if (request.tty && !request.session.empty())
    return "an action in a session cannot have a terminal; it can open one, as script does";
  if (request.ceilings.size() > kMostRequestCeilings) return "a request may carry at most 16 ceilings";
  for (const std::string* label : {&request.tool_call_id, &request.agent, &request.conversation_id,
                                   &request.traceparent, &request.profile}) {
    if (label->size() > kLongestLabel) return "an id or name is longer than the limit of 1024 bytes";
  }
  const std::string host_paths =
      request.input + request.output + request.workspace + request.working_directory;
  if (const char* fault = ActionLabels::find_fault(request.labels)) return fault;
  std::string names = request.filename + host_paths + request.cwd;
  for (const auto& [name, value] : request.env) {
    if (name.empty() || name.find('=') != std::string::npos)
      return "the name of an environment variable is empty or holds =";
    if (names.size() <= kLongestArguments) names.append(name).append(value, 0, kLongestArguments) += ' ';
  }
  for (const std::string& argument : request.argv) {
    if (names.size() <= kLongestArguments) names.append(argument, 0, kLongestArguments) += ' ';
  }
  if (names.size() > kLongestArguments)
    return "the arguments and environment are larger than the limit of 1 MiB";
  if (names.find('\0') != std::string::npos)
    return "a path, argument or environment variable holds a NUL character";

  if (!origin.principal.empty() && !host_paths.empty()) return "a remote caller cannot name host paths";
  if (origin.caller.uid != Caller::self().uid && Caller::self().uid != 0)
    return "this controller runs only its own user's actions; a shared one must run as root";
  return nullptr;
}

}  // namespace cordon::controller
