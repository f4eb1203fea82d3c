// The audit log's schema: every field and every type of record, for writers and readers alike.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace cordon::audit {

inline constexpr std::uint64_t kSchemaVersion = 1;
inline constexpr std::size_t kMaxLineBytes = 4 << 20;
// The `prev` of a log's first record.
inline constexpr std::string_view kNoRecord =
    "0000000000000000000000000000000000000000000000000000000000000000";

enum class FieldType { kText, kNumber, kFlag, kList };

// Each field, as (identifier, name in the log, type). This is the order of the CSV export's columns, so a new
// field goes just before kPrivateSha256. The fields from that one on are not among an event's details.
#define CORDON_RECORD_FIELDS(FIELD)                        \
  FIELD(kVersion, "v", kNumber)                            \
  FIELD(kSeq, "seq", kNumber)                              \
  FIELD(kTime, "time", kText)                              \
  FIELD(kType, "type", kText)                              \
  FIELD(kId, "id", kText)                                  \
  FIELD(kPrev, "prev", kText)                              \
  FIELD(kActionId, "action_id", kText)                     \
  FIELD(kToolCallId, "tool_call_id", kText)                \
  FIELD(kUid, "uid", kNumber)                              \
  FIELD(kPolicySha256, "policy_sha256", kText)             \
  FIELD(kKind, "kind", kText)                              \
  FIELD(kOperation, "operation", kText)                    \
  FIELD(kTarget, "target", kText)                          \
  FIELD(kRule, "rule", kText)                              \
  FIELD(kEnforcer, "enforcer", kText)                      \
  FIELD(kCount, "count", kNumber)                          \
  FIELD(kLine, "line", kNumber)                            \
  FIELD(kStatus, "status", kText)                          \
  FIELD(kExitCode, "exit_code", kNumber)                   \
  FIELD(kDurationMs, "duration_ms", kNumber)               \
  FIELD(kViolations, "violations", kNumber)                \
  FIELD(kToolCalls, "tool_calls", kNumber)                 \
  FIELD(kLanguage, "language", kText)                      \
  FIELD(kEnforcers, "enforcers", kList)                    \
  FIELD(kCodeSha256, "code_sha256", kText)                 \
  FIELD(kCodeBytes, "code_bytes", kNumber)                 \
  FIELD(kCodeOffset, "code_offset", kNumber)               \
  FIELD(kAgent, "claimed.agent", kText)                    \
  FIELD(kConversationId, "claimed.conversation_id", kText) \
  FIELD(kTraceparent, "claimed.traceparent", kText)        \
  FIELD(kProfile, "profile", kText)                        \
  FIELD(kPrincipal, "principal", kText)                    \
  FIELD(kCallSeq, "call_seq", kNumber)                     \
  FIELD(kTool, "tool", kText)                              \
  FIELD(kAfterCallSeq, "after_call.seq", kNumber)          \
  FIELD(kAfterCallTool, "after_call.tool", kText)          \
  FIELD(kReason, "reason", kText)                          \
  FIELD(kTrial, "trial", kFlag)                            \
  FIELD(kRepeat, "repeat", kFlag)                          \
  FIELD(kTargetBase64, "target_base64", kText)             \
  FIELD(kArgv, "argv", kList)                              \
  FIELD(kFilename, "filename", kText)                      \
  FIELD(kInput, "input", kText)                            \
  FIELD(kOutput, "output", kText)                          \
  FIELD(kTimeout, "timeout_s", kNumber)                    \
  FIELD(kPid, "pid", kNumber)                              \
  FIELD(kTruncated, "truncated", kFlag)                    \
  FIELD(kError, "error", kText)                            \
  FIELD(kArgumentsSha256, "arguments_sha256", kText)       \
  FIELD(kArgumentsBytes, "arguments_bytes", kNumber)       \
  FIELD(kResultBytes, "result_bytes", kNumber)             \
  FIELD(kApproval, "approval", kText)                      \
  FIELD(kAddress, "address", kText)                        \
  FIELD(kMethod, "method", kText)                          \
  FIELD(kPath, "path", kText)                              \
  FIELD(kHttpStatus, "http_status", kNumber)               \
  FIELD(kBytesSent, "bytes_sent", kNumber)                 \
  FIELD(kBytesReceived, "bytes_received", kNumber)         \
  FIELD(kProtocol, "protocol", kText)                      \
  FIELD(kProxied, "proxied", kFlag)                        \
  FIELD(kSecret, "secret", kText)                          \
  FIELD(kUnsupported, "unsupported", kList)                \
  FIELD(kInterpreter, "interpreter", kText)                \
  FIELD(kPreload, "preload", kList)                        \
  FIELD(kFiles, "files", kList)                            \
  FIELD(kBytes, "bytes", kNumber)                          \
  FIELD(kSink, "sink", kText)                              \
  FIELD(kRemovedThrough, "removed_through", kNumber)       \
  FIELD(kCode, "code", kText)                              \
  FIELD(kShortened, "shortened", kFlag)                    \
  FIELD(kProgram, "program", kText)                        \
  FIELD(kWorkingDirectory, "working_directory", kText)     \
  FIELD(kWorkspace, "workspace", kText)                    \
  FIELD(kCwd, "cwd", kText)                                \
  FIELD(kEnvNames, "env_names", kList)                     \
  FIELD(kNewTarget, "new_target", kText)                   \
  FIELD(kCodeError, "code_error", kText)                   \
  FIELD(kSessionId, "session_id", kText)                   \
  FIELD(kSession, "session", kText)                        \
  FIELD(kName, "name", kText)                              \
  FIELD(kLabels, "labels", kList)                          \
  FIELD(kHeldLabels, "held_labels", kList)                 \
  FIELD(kRuleReason, "rule_reason", kText)                 \
  FIELD(kRuleOwner, "rule_owner", kText)                   \
  FIELD(kCommands, "commands", kList)                      \
  FIELD(kNewFiles, "new_files", kList)                     \
  FIELD(kRecorded, "recorded", kText)                      \
  FIELD(kControllerId, "controller_id", kText)             \
  FIELD(kRelease, "version", kText)                        \
  FIELD(kHeartbeat, "heartbeat_s", kNumber)                \
  FIELD(kActions, "actions", kNumber)                      \
  FIELD(kSessions, "sessions", kNumber)                    \
  FIELD(kCeilingsSha256, "ceilings_sha256", kText)         \
  FIELD(kMeaningSha256, "meaning_sha256", kText)           \
  FIELD(kProfiles, "profiles", kList)                      \
  FIELD(kStale, "stale", kList)                            \
  FIELD(kOccurred, "occurred", kText)                      \
  FIELD(kPrivateSha256, "private_sha256", kText)           \
  FIELD(kPrivateBytes, "private_bytes", kNumber)           \
  FIELD(kPrivateOffset, "private_offset", kNumber)         \
  FIELD(kHost, "host", kText)                              \
  FIELD(kArguments, "arguments", kText)                    \
  FIELD(kFragmentBase64, "fragment_base64", kText)

enum class Field : std::uint8_t {
#define CORDON_FIELD(identifier, name, type) identifier,
  CORDON_RECORD_FIELDS(CORDON_FIELD)
#undef CORDON_FIELD
};

struct FieldSpec {
  // "claimed.agent" is the key "agent" in the object "claimed".
  constexpr std::string_view key() const { return name.substr(name.find('.') + 1); }
  constexpr std::string_view parent() const { return key() == name ? "" : name.substr(0, name.find('.')); }

  Field field;
  std::string_view name;
  FieldType type;
};

inline constexpr std::array kFields = {
#define CORDON_FIELD(identifier, name, type) FieldSpec{Field::identifier, name, FieldType::type},
    CORDON_RECORD_FIELDS(CORDON_FIELD)
#undef CORDON_FIELD
};

constexpr const FieldSpec& spec_of(Field field) { return kFields[static_cast<std::size_t>(field)]; }

inline constexpr std::span kExportedFields(kFields.data(), static_cast<std::size_t>(Field::kPrivateSha256));

class FieldSet {
 public:
  constexpr FieldSet(std::initializer_list<Field> fields) {
    for (const Field field : fields) members_[static_cast<std::size_t>(field)] = true;
  }
  constexpr bool has(Field field) const { return members_[static_cast<std::size_t>(field)]; }

 private:
  std::array<bool, kFields.size()> members_{};
};

// These often hold secrets, so they are kept apart with the code, and shown only on request.
inline constexpr std::array kPrivateFields = {Field::kArgv, Field::kPath, Field::kCommands};

// The fields that locate a text in the code file.
struct KeptFields {
  Field sha256, bytes, offset;
};
inline constexpr KeptFields kKeptCode{Field::kCodeSha256, Field::kCodeBytes, Field::kCodeOffset};
inline constexpr KeptFields kKeptPrivate{Field::kPrivateSha256, Field::kPrivateBytes, Field::kPrivateOffset};

// Each type of record, as (identifier, name in the log, fields always written, fields left out when they are
// empty or zero). The log adds the chain's fields, the action's, and those that locate what is kept apart.
// clang-format off
#define CORDON_RECORD_TYPES(TYPE)                                                                          \
  TYPE(ActionStart, "action_start", (kLanguage, kEnforcers, kTimeout, kPid),                               \
       (kHeldLabels, kRecorded,                                                                            \
        kProgram, kArgv, kFilename, kInput, kOutput, kWorkingDirectory, kWorkspace, kCwd, kEnvNames))      \
  TYPE(ActionEnd, "action_end", (kStatus, kExitCode, kDurationMs, kViolations, kToolCalls),                \
       (kTruncated, kError, kUnsupported))                                                                 \
  TYPE(Violation, "violation", (kKind, kOperation, kTarget, kRule, kEnforcer, kCount),                     \
       (kTargetBase64, kNewTarget, kLine, kAfterCallSeq, kAfterCallTool, kReason, kError, kTrial, kRepeat, \
        kLabels, kRuleReason, kRuleOwner))                                                                 \
  TYPE(Access, "access", (kKind, kOperation, kTarget, kRule, kEnforcer, kCount),                           \
       (kTargetBase64, kNewTarget, kLine, kAfterCallSeq, kAfterCallTool, kReason, kError, kRuleReason,     \
        kRuleOwner, kArgv, kCommands, kFiles, kNewFiles))                                                  \
  TYPE(ToolCall, "tool_call",                                                                              \
       (kCallSeq, kTool, kStatus, kDurationMs, kRule, kArgumentsSha256, kArgumentsBytes, kResultBytes),    \
       (kLine, kAfterCallSeq, kAfterCallTool, kApproval, kArguments, kRuleReason, kRuleOwner))             \
  TYPE(Egress, "egress", (kOperation, kTarget, kRule, kProtocol, kBytesSent, kBytesReceived, kDurationMs), \
       (kAddress, kProxied, kMethod, kPath, kHttpStatus, kSecret, kError, kRuleReason, kRuleOwner))        \
  TYPE(ActionRefused, "action_refused", (kError), ())                                                      \
  TYPE(TemplateBuild, "template_build", (kInterpreter, kPreload), (kError))                                \
  TYPE(PolicyLoad, "policy_load", (kPolicySha256, kFiles, kStatus),                                        \
       (kProfile, kError, kCeilingsSha256, kMeaningSha256, kEnforcers, kStale))                            \
  TYPE(Gap, "gap", (kReason), (kCount, kBytes, kFragmentBase64, kSink, kError))                            \
  TYPE(Retention, "retention", (kRemovedThrough), ())                                                      \
  TYPE(Label, "label", (kName, kKind, kTarget), ())                                                        \
  TYPE(SessionStart, "session_start", (kSession, kPid), ())                                                \
  TYPE(SessionEnd, "session_end", (kSession, kReason, kDurationMs, kCount), (kStatus))                     \
  TYPE(ControllerStart, "controller_start", (kControllerId, kRelease, kPid, kHeartbeat),                   \
       (kCeilingsSha256, kEnforcers, kProfiles, kStale))                                                   \
  TYPE(Heartbeat, "heartbeat", (kControllerId, kHeartbeat, kActions, kSessions),                           \
       (kCeilingsSha256, kEnforcers, kProfiles, kStale))                                                   \
  TYPE(ControllerStop, "controller_stop", (kControllerId, kStatus), (kActions, kSessions, kError))
// clang-format on

enum class Type : std::uint8_t {
#define CORDON_TYPE(identifier, name, always, optional) k##identifier,
  CORDON_RECORD_TYPES(CORDON_TYPE)
#undef CORDON_TYPE
      kUnknown  // written by a later release
};

struct TypeSpec {
  FieldSet always;
  FieldSet optional;
};

inline constexpr std::array kTypeNames = {
#define CORDON_TYPE(identifier, name, always, optional) std::string_view(name),
    CORDON_RECORD_TYPES(CORDON_TYPE)
#undef CORDON_TYPE
};

inline constexpr std::array kTypeSpecs = [] {
  using enum Field;
#define CORDON_LIST(...) __VA_ARGS__
#define CORDON_TYPE(identifier, name, always, optional) \
  TypeSpec{{CORDON_LIST always}, {CORDON_LIST optional}},
  return std::array{CORDON_RECORD_TYPES(CORDON_TYPE)};
#undef CORDON_TYPE
#undef CORDON_LIST
}();

constexpr std::string_view name_of(Type type) { return kTypeNames[static_cast<std::size_t>(type)]; }
constexpr const TypeSpec& spec_of(Type type) { return kTypeSpecs[static_cast<std::size_t>(type)]; }

// The values of `kind` and `status`.
inline constexpr auto kKinds =
    std::to_array<std::string_view>({"file", "network", "exec", "tool", "screen", "limit"});
inline constexpr auto kActionStatuses =
    std::to_array<std::string_view>({"ok", "error", "timeout", "memory", "blocked", "cancelled", "lost"});
// Of an end that another controller recorded, because the one that began it was gone.
inline constexpr std::string_view kLost = "lost";
inline constexpr auto kCallStatuses =
    std::to_array<std::string_view>({"ok", "error", "invalid", "denied", "timeout", "cancelled"});

// Whether a violation's reason quotes a URL's path, as in "GET /v1/users is not allowed".
constexpr bool quotes_path(std::string_view operation, std::string_view reason) {
  return operation == "request" && reason.find(" /") != std::string_view::npos;
}

}  // namespace cordon::audit
