#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "userspace/common/json_fwd.hpp"
#include "userspace/common/violation.hpp"

namespace cordon::audit {

struct LogOptions {
  std::uint64_t rotate_bytes = 256 << 20;  // of records and code together
  std::uint64_t keep_bytes = 0;            // of rotated files; zero keeps all
  std::chrono::seconds keep_for{0};        // zero keeps all
  bool keep_code = true;
  // How often a thread of the log's own calls fdatasync. Zero starts no thread and leaves it to the kernel.
  std::chrono::milliseconds sync_interval{0};
  bool operator==(const LogOptions&) const = default;
};

// What every record of an action says about it.
struct ActionContext {
  std::string action_id;
  std::string tool_call_id;
  uid_t uid = 0;  // vouched for by the kernel
  std::string policy_sha256;
  std::string profile;
  std::string principal;  // a remote caller, as authenticated by its token or certificate
  // The caller's word alone, like tool_call_id; written under "claimed".
  std::string agent;
  std::string conversation_id;
  std::string traceparent;
};

// cordon/audit.jsonl under the XDG state folder.
std::string default_log_path();

// The log and the folder beside it, as absolute paths. No action may read or write either.
std::vector<std::string> protected_paths(const std::string& log_path);

// Appends to the hash chain. Any number of threads and processes may write one log. A record is in the
// kernel's hands when the call returns; every call throws Error if it is not. docs/audit.md lists the fields.
class Log {
 public:
  // Creates the log and its folders if need be.
  explicit Log(const std::string& path, LogOptions options = {});
  ~Log();

  // Writes action_start and keeps `code` (empty for a program) where only the log's owner can read it.
  void start_action(const ActionContext& action, std::string_view code, const Json& fields);
  // Counts add up: write the first occurrence at once, and its repeats later as one record with `repeat` set.
  void violation(const ActionContext& action, const Violation& violation, bool repeat = false);
  // `fields` is an object. A member that would collide with one of the log's own, such as a tool call's
  // "seq", is written with the prefix "call_". Strings past 64 KiB are shortened.
  void append(std::string_view type, const ActionContext& action, const Json& fields);
  void append(std::string_view type, const Json& fields);

  // Stores a policy's text under its hash. Returns whether it was new to the store.
  bool keep_policy(const std::string& sha256, std::string_view text);

  // Tells `observer` of each record that this object writes from now on, on the writer's thread.
  using Observer = std::function<void(std::string_view type, const Json& fields)>;
  void observe(Observer observer);

  const std::string& path() const;
  // Why the last write or sync failed; empty if it did not.
  std::string failure() const;

 private:
  class Writer;
  std::unique_ptr<Writer> writer_;
};

}  // namespace cordon::audit
