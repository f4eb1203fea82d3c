// Where a guest finds the programs of this folder, and the broker.
#pragma once

#include <string_view>

namespace cordon::vmm {

inline constexpr std::string_view kGuestCommandFolder = "/run/cordon/bin";
inline constexpr std::string_view kGuestCommands[] = {"call_tool", "list_tools"};
inline constexpr std::string_view kGuestNodeFolder = "/run/cordon/node";
// A connection to it is a BrokerStream, for programs that cannot make a hypercall or must not wait in one.
inline constexpr std::string_view kGuestToolSocket = "/run/cordon/tools.sock";

}  // namespace cordon::vmm
