#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "userspace/audit/entry.hpp"
#include "userspace/audit/readers.hpp"

namespace cordon::audit {

class Record;

struct LogOptions {
  std::uint64_t rotate_bytes = 256 << 20;  // of records and code together
  std::uint64_t keep_bytes = 0;            // of rotated files; zero keeps all
  std::chrono::seconds keep_for{0};        // zero keeps all
  bool keep_code = true;
  // How often a thread of the log's own calls fdatasync. Zero starts no thread and leaves it to the kernel.
  std::chrono::milliseconds sync_interval{0};
  // How long another process may keep the lock before records go to a spool.
  std::chrono::milliseconds lock_patience{1000};
  std::chrono::milliseconds heartbeat = std::chrono::minutes(5);
  std::string host;  // as records name it; empty for the machine's own name
  // Who may read the log beside its owner. Only a service says; other writers follow what it last said.
  std::optional<Readers> readers;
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
  std::string session_id;  // Cordon's own; empty outside a session
};

// cordon/audit.jsonl under the XDG state folder.
std::string default_log_path();

// The log and the folder beside it, as absolute paths. No action may read or write either.
std::vector<std::string> protected_paths(const std::string& log_path);

// Appends to the hash chain. Any number of threads and processes may write one log, and no call waits for
// another process: while one has the lock, records wait in order, in memory at first and then in a spool.
class Log {
 public:
  // Creates the log and its folders if need be.
  explicit Log(const std::string& path, LogOptions options = {});
  ~Log();

  // True if the record is in the kernel's hands, and so are all before it. False if it waits in memory:
  // `later` is then called on another thread, with the error if the record was not written. Throws Error if
  // it cannot be.
  using Written = std::function<void(const std::optional<Error>& error)>;
  bool append(const ActionContext& action, const Entry& entry, Written later = {});
  void append(const Entry& entry);

  // A controller calls this before its first action. It applies the options' readers, and records the end of
  // whatever a writer that is gone left open. Throws Error only if the readers cannot be applied.
  void enroll();
  // For a controller that serves many actions. The first call records its start; heartbeats and its stop
  // follow. Those say `posture` of it, until the next call.
  void announce(const Members& posture);
  // Records the stop now, while the sinks can still deliver it, and not when the log is destroyed.
  void sign_off();

  // Stores a policy's text under its hash. Returns whether it was new to the store.
  bool keep_policy(const std::string& sha256, std::string_view text);

  // Tells `observer` of each record that this object writes from now on, on the writer's thread.
  using Observer = std::function<void(const Record&)>;
  void observe(Observer observer);

  const std::string& path() const;
  // Why the last write or sync failed; empty if it did not.
  std::string failure() const;

 private:
  class Writer;
  std::unique_ptr<Writer> writer_;
};

}  // namespace cordon::audit
