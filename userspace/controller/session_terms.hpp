#pragma once

#include "userspace/controller/runner.hpp"

namespace cordon::controller {

// What the first request of a session fixes: its profile, folders and ceilings.
class SessionTerms {
 public:
  explicit SessionTerms(const ActionRequest& first);

  // A later request may leave any of them out.
  void fill_in(ActionRequest& request) const;
  // Throws Error if the request differs.
  void require_same(const ActionRequest& request) const;

 private:
  std::vector<std::string> names_;
  std::vector<std::string> ceilings_;
};

}  // namespace cordon::controller
