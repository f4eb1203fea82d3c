#pragma once

#include <list>
#include <map>
#include <memory>

#include "userspace/controller/pools.hpp"
#include "userspace/controller/profiles.hpp"
#include "userspace/controller/session.hpp"

namespace cordon::controller {

// Owns every session, under a name that belongs to its caller. It remembers why the latest ones ended, for
// the next request that names them.
class Sessions {
 public:
  // `emptied` is called whenever the last session has gone.
  Sessions(Services& services, Pools& pools, Capacity capacity, std::function<void()> emptied)
      : services_(services), pools_(pools), capacity_(capacity), emptied_(std::move(emptied)) {}

  void set_capacity(Capacity capacity) { capacity_ = capacity; }
  // Null unless it lasts.
  std::shared_ptr<Session> find(const Origin& origin, const std::string& name) const;
  // Runs the action in the session that it names, which it begins if need be. Throws Error.
  void run(Action& action, Plan plan, const policy::Policy& profile_policy);
  // Ends those that the profiles would not begin in the same way now.
  void close_outdated(const Profiles& profiles);

  // Oldest first.
  std::vector<std::shared_ptr<Session>> lasting() const;
  bool empty() const { return all_.empty(); }
  std::size_t size() const { return all_.size(); }
  void close_when_idle();
  void abandon();

 private:
  using Key = std::pair<std::string, std::string>;  // Origin::name(), and the session's own
  struct Kept {
    std::shared_ptr<Session> session;
    std::string profile_sha256;  // of the policy before the request's ceilings
    std::vector<std::string> protected_paths;
  };

  const char* why_no_room(const Origin& origin) const;
  void forget(Session& session);

  Services& services_;
  Pools& pools_;
  Capacity capacity_;
  std::function<void()> emptied_;
  std::map<std::string, Kept> all_;                // by id, until the last record
  std::map<Key, std::shared_ptr<Session>> named_;  // the latest of each name, which may have ended
  std::list<std::pair<Key, std::string>> ended_;   // with the id, oldest first
};

}  // namespace cordon::controller
