#pragma once

#include <map>
#include <memory>

#include "userspace/common/expected.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {

// Keeps what each profile's policy comes to for each caller today: with ~ and ${user} filled in, and less
// what has expired.
class CallerPolicies {
 public:
  using Pointer = std::shared_ptr<const policy::Policy>;

  explicit CallerPolicies(Services& services) : services_(services) {}

  // Null if it has yet to be prepared. A request's own ceilings may need the caller, too.
  Pointer find(const Pointer& loaded, const Caller& caller, bool will_be_narrowed = false) const;
  // The user database may be far away, so this is done off the loop. It calls back, perhaps before returning.
  void prepare(const Pointer& loaded, const Origin& origin, std::function<void(Expected<Pointer>)> done);

 private:
  struct Kept {
    Pointer policy;
    Clock::time_point made;
  };

  Pointer keep(const Pointer& loaded, Pointer policy);

  Services& services_;
  std::map<std::pair<Pointer, uid_t>, Kept> kept_;
};

}  // namespace cordon::controller
