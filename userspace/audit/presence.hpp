#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "userspace/audit/entry.hpp"
#include "userspace/audit/roster.hpp"
#include "userspace/common/ids.hpp"

namespace cordon::audit {

// What one writer says of itself: in its start, heartbeats and stop, and on the roster for whoever finds it
// gone.
class Presence {
 public:
  Presence(Store store, std::chrono::milliseconds heartbeat)
      : store_(std::move(store)), heartbeat_(heartbeat) {}

  const std::string& id() const { return wanted_.id; }
  bool is_announced() const { return wanted_.announced; }
  void announce(const Members& posture);

  // Record `seq` is in the log. `subject` is the id of its action or, if it has none, of its session.
  void note(Type type, const std::string& subject, std::uint64_t seq);
  void set_unwritten(std::uint64_t count) { wanted_.unwritten = count; }
  // Spares whoever settles this writer the records before those of what it has open. `head` is the log's
  // last.
  void advance(std::uint64_t head);

  // Brings the roster up to date, if it is not. Throws Error.
  void post();
  // A descriptor of the roster if this writer's line is new since the last call.
  Fd take_unsynced();
  // Leaves the roster, unless something is open or uncounted.
  void withdraw_if_clear();
  // Call if the log's folder may have been deleted.
  void forget_deleted_roster();

  Entry start_entry() const;
  Entry heartbeat_entry() const;
  Entry stop_entry() const;

 private:
  Store store_;
  std::chrono::duration<double> heartbeat_;
  Members posture_;
  Enrolment wanted_{.id = new_id()}, posted_;
  std::optional<RosterLine> line_;
  bool unsynced_ = false;
  std::map<std::string, std::uint64_t> actions_, sessions_;  // those that are open, and their first records
};

}  // namespace cordon::audit
