// Between a cell and the keeper of its private loopback (vmm/cell/loopback_keeper.hpp).
#pragma once

#include "vmm/channel/messages.hpp"

namespace cordon::vmm {

enum class LoopbackQuestion : std::uint8_t { kNewSocket, kActionListens, kHostListens, kHostHasName };

struct LoopbackRequest {
  Fd reply;  // every process of the cell asks on one socket
  LoopbackQuestion question{};
  std::int32_t family = 0, type = 0;
  std::string name;  // the bytes of an in6_addr, or an abstract Unix name
  std::uint16_t port = 0;
  CORDON_FIELDS(reply, question, family, type, name, port)
};

struct LoopbackReply {
  std::int32_t error = 0;
  bool found = false;
  Fd socket;
  CORDON_FIELDS(error, found, socket)
};

}  // namespace cordon::vmm
