#pragma once

namespace cordon {

// An action holds no capability, and programs such as tar fail when uid 0 turns out to have none. So a root
// caller's guest sees this id, the last of an ordinary user, wherever the host has 0, and the other way
// round.
inline constexpr unsigned kRootStandIn = 60000;

constexpr unsigned swap_root(unsigned id) { return id == 0 ? kRootStandIn : id == kRootStandIn ? 0 : id; }

}  // namespace cordon
