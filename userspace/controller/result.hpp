#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/common/json_fwd.hpp"
#include "userspace/common/violation.hpp"

namespace cordon::controller {

enum class Status { kOk, kError, kTimeout, kMemory, kBlocked, kCancelled };

inline constexpr int kExitTimeout = 124;
inline constexpr int kExitRefused = 125;
inline constexpr int kExitBlocked = 126;
inline constexpr int kExitSignalBase = 128;

struct ToolCallSummary {
  std::uint64_t seq = 0;
  std::string tool;
  std::string status;
};

struct ResultFile {
  std::string path;
  std::uint64_t size = 0;
  std::string media_type;
  std::optional<std::string> content;  // any bytes
};

struct SessionReport {
  std::string name;
  std::string id;
  bool is_new = false;
  std::string ended;           // why the session ended during this action, if it did
  std::string previous_ended;  // with `is_new`: why the last session of this name ended, if that is known
  std::vector<std::string> background_output;  // new files in the guest, of what earlier actions have printed
};

struct ActionResult {
  std::string action_id;
  std::string tool_call_id;
  std::optional<SessionReport> session;
  Status status = Status::kError;
  int exit_code = 0;
  int signal = 0;      // that ended the program, or 0
  std::string reason;  // why Cordon ended the action, if it did
  std::string out;     // any bytes
  std::string errors;
  bool truncated = false;
  double duration_ms = 0;
  std::string policy_sha256;
  std::vector<std::string> enforcers;
  std::vector<HeldLabel> labels;
  std::vector<Violation> violations;
  std::uint64_t violations_omitted = 0;  // refusals that are logged or counted, but not listed above
  std::vector<std::string> unsupported;  // system calls that got ENOSYS
  std::vector<ToolCallSummary> tool_calls;
  std::optional<std::vector<std::string>> results;  // in notebook mode: MIME bundles, each a JSON object
  std::vector<ResultFile> files;
  bool files_truncated = false;  // a limit left out a file or its content
};

std::string_view status_name(Status status);

// Appends the result as JSON on one line. It builds no tree, which would take a small action longer to
// answer.
void append_json(std::string& out, const ActionResult& result);
// Roughly how much text that comes to.
std::size_t content_bytes(const ActionResult& result);

void to_json(Json& json, const ActionResult& result);
void from_json(const Json& json, ActionResult& result);

}  // namespace cordon::controller
