// Finite sets of peers and requests that stand for all: the rules treat any other like one of these.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "userspace/policy/review/explain.hpp"

namespace cordon::policy {

using NetworkRules = std::vector<const NetworkRule*>;

// With `within`, only peers that this one of the rules covers.
std::vector<Peer> distinguishing_peers(const NetworkRules& rules, const NetworkRule* within = nullptr);

// False if no peer concerns both.
bool may_meet(const NetworkRule& one, const NetworkRule& other);

// The rules that cover `peer`.
NetworkRules rules_for(NetworkRules rules, const Peer& peer);

// Methods and paths.
std::vector<std::pair<std::string, std::string>> distinguishing_requests(const NetworkRules& rules);

}  // namespace cordon::policy
