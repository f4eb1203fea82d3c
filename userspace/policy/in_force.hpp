// From a file as it is written to the rules that bind one caller at one time.
#pragma once

#include <memory>
#include <vector>

#include "userspace/policy/layer.hpp"

namespace cordon::policy {

// `written`, each with ~ and ${user} filled in, and with its expired grants set aside. A layer that needs no
// change is shared. If any is personal, `occasion` must have its account.
std::vector<std::shared_ptr<const Layer>> layers_in_force(std::vector<std::shared_ptr<const Layer>> written,
                                                          const Occasion& occasion);

}  // namespace cordon::policy
