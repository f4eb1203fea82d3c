#include "userspace/audit/presence.hpp"

#include <algorithm>
#include <utility>

namespace cordon::audit {

void Presence::announce(const Members& posture) {
  posture_ = posture;
  wanted_.announced = true;
}

void Presence::note(Type type, const std::string& subject, std::uint64_t seq) {
  if (type == Type::kActionStart) actions_.emplace(subject, seq);
  if (type == Type::kActionEnd || type == Type::kActionRefused) actions_.erase(subject);
  if (type == Type::kSessionStart) sessions_.emplace(subject, seq);
  if (type == Type::kSessionEnd) sessions_.erase(subject);
}

void Presence::advance(std::uint64_t head) {
  wanted_.since = head + 1;
  for (const auto* open : {&actions_, &sessions_})
    for (const auto& [subject, first] : *open) wanted_.since = std::min(wanted_.since, first);
}

void Presence::post() {
  if (line_ && posted_ == wanted_) return;
  if (!line_) {
    line_.emplace(store_);
    posted_ = {};
  }
  line_->write(wanted_);
  unsynced_ |= posted_.id.empty() || posted_.announced != wanted_.announced;
  posted_ = wanted_;
}

Fd Presence::take_unsynced() {
  return line_ && std::exchange(unsynced_, false) ? duplicate(line_->file().get()) : Fd();
}

void Presence::withdraw_if_clear() {
  if (!line_ || wanted_.unwritten > 0 || !actions_.empty() || !sessions_.empty()) return;
  line_->withdraw();
  line_.reset();
}

void Presence::forget_deleted_roster() {
  if (line_ && status_of(line_->file()).st_nlink == 0) line_.reset();
}

Entry Presence::start_entry() const {
  using enum Field;
  ControllerStartEntry entry;
  entry.set(kControllerId, id()).set(kRelease, CORDON_VERSION).set(kPid, getpid());
  entry.set(kHeartbeat, heartbeat_.count()).members.add(posture_);
  return entry;
}

Entry Presence::heartbeat_entry() const {
  using enum Field;
  HeartbeatEntry entry;
  entry.set(kControllerId, id()).set(kHeartbeat, heartbeat_.count());
  entry.set(kActions, actions_.size()).set(kSessions, sessions_.size()).members.add(posture_);
  return entry;
}

Entry Presence::stop_entry() const {
  return ControllerStopEntry().set(Field::kControllerId, id()).set(Field::kStatus, "ok");
}

}  // namespace cordon::audit
