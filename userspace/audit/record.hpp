#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "userspace/common/time.hpp"

namespace cordon::audit {

inline constexpr std::uint64_t kSchemaVersion = 1;
inline constexpr std::size_t kMaxLineBytes = 4 << 20;
// The `prev` of a log's first record.
inline constexpr std::string_view kNoRecord =
    "0000000000000000000000000000000000000000000000000000000000000000";

enum class FieldType { kText, kNumber, kFlag, kList };

// The schema: each field that readers know, as (identifier, name in the log, type). Common ones come first,
// since they are looked up in order.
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
  FIELD(kShortened, "shortened", kFlag)

enum class Field : std::uint8_t {
#define CORDON_FIELD(identifier, name, type) identifier,
  CORDON_RECORD_FIELDS(CORDON_FIELD)
#undef CORDON_FIELD
};

struct FieldSpec {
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

// One parsed line, reused from line to line so that a scan allocates nothing.
class Record {
 public:
  Record() = default;
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;

  // False unless `line` is a JSON object with a seq, a time and a type. A field of the wrong type reads as
  // absent.
  bool parse(std::string_view line);

  // Empty if absent. A number is its JSON text, a flag that is set is "true", and a list is joined by spaces.
  std::string_view operator[](Field field) const { return values_[static_cast<std::size_t>(field)]; }
  bool has(Field field) const { return !(*this)[field].empty(); }
  // `otherwise` if the field is not a whole number from zero up.
  std::uint64_t integer(Field field, std::uint64_t otherwise = 0) const;
  double real(Field field) const;

  std::uint64_t seq() const { return integer(Field::kSeq); }
  std::string_view type() const { return (*this)[Field::kType]; }
  Time time() const { return time_; }

  // The log never holds code, but an export may ask for it.
  void attach_code(std::string code);
  // Cuts every text to `limit` bytes, and sets the flag `shortened` if any was longer.
  void shorten_texts(std::size_t limit);

 private:
  class Handler;
  std::string text_;   // the line, unescaped in place
  std::string lists_;  // never reallocates during a parse
  std::string code_;
  std::array<std::string_view, kFields.size()> values_;
  Time time_;
};

}  // namespace cordon::audit
