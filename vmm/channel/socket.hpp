// Whole messages, with their descriptors, over a Unix sequenced-packet socket. All of it throws Error.
#pragma once

#include <utility>

#include "vmm/channel/wire.hpp"

namespace cordon::vmm {

std::pair<Fd, Fd> socket_pair(int type);

void send_packet(int socket, Packet packet);

template <typename Message>
void send_message(int socket, Message message) {
  send_packet(socket, Encoder::encode(message));
}

enum class Reception { kReceived, kNothingYet, kClosed };

// `flags` are those of recvmsg. A packet of more than `size_limit` bytes is an error.
Reception receive_packet(int socket, int flags, std::size_t size_limit, Packet& packet);

// Waits for a message from a trusted peer. Empty once the peer has gone.
template <typename Message>
std::optional<Message> await_message(int socket) {
  Packet packet;
  if (receive_packet(socket, 0, SIZE_MAX, packet) != Reception::kReceived) return std::nullopt;
  return Decoder::decode<Message>(packet.bytes, std::move(packet.fds));
}

}  // namespace cordon::vmm
