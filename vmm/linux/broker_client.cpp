#include "vmm/linux/broker_client.hpp"

#include <sys/socket.h>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"

namespace cordon::vmm {
namespace {

Outcome send_request(int stream, GuestBytes request, std::uint32_t size) {
  iovec parts[] = {{&size, sizeof size}, {request.for_kernel(size), size}};
  for (iovec* part = parts; part != std::end(parts);) {
    const msghdr message{.msg_iov = part, .msg_iovlen = static_cast<std::size_t>(std::end(parts) - part)};
    const Outcome sent = host_call(SYS_sendmsg, stream, &message, MSG_NOSIGNAL);
    std::size_t left = sent.error() == EINTR ? 0 : TRY(sent);
    for (; part != std::end(parts) && left >= part->iov_len; ++part) left -= part->iov_len;
    if (left) *part = {static_cast<char*>(part->iov_base) + left, part->iov_len - left};
  }
  return 0;
}

}  // namespace

Outcome BrokerClient::ask(GuestBytes message, std::uint32_t size) {
  if (!stream_) {
    auto [near, far] = socket_pair(SOCK_STREAM);
    cell.send(BrokerStream{std::move(far)});
    stream_ = std::move(near);
  }
  const Outcome exchanged = exchange(message, size);
  if (!exchanged && !awaits_reply_) stream_.reset();
  return exchanged;
}

Outcome BrokerClient::fetch_reply(GuestBytes buffer, std::size_t capacity) {
  const std::size_t size = reply_.size();
  if (size <= capacity) TRY(buffer.write(std::exchange(reply_, {}).data(), size));
  return size;
}

// A signal must not cut an exchange short: the tool would run, and its answer be lost. But a tool may take
// long, and another thread's exit or fork needs this one's attention, so the wait ends in a restart.
Outcome BrokerClient::exchange(GuestBytes request, std::uint32_t size) {
  const int stream = stream_.get();
  if (!std::exchange(awaits_reply_, false)) TRY(send_request(stream, request, size));

  std::uint32_t reply_size = 0;
  reply_.resize(kPage);
  for (std::size_t have = 0; have < sizeof reply_size + reply_size;) {
    const Outcome received = have == 0 ? blocking_host_call(SYS_read, stream, reply_.data(), reply_.size())
                                       : host_call(SYS_read, stream, &reply_[have], reply_.size() - have);
    awaits_reply_ = have == 0 && (received.error() == EINTR || received.error() == kRestart);
    if (awaits_reply_) return Errno{kRestart};
    if (received.error() == EINTR) continue;
    if (TRY(received) == 0) return Errno{EPIPE};
    have += *received;
    if (have < sizeof reply_size) continue;
    std::memcpy(&reply_size, reply_.data(), sizeof reply_size);
    reply_.resize(sizeof reply_size + reply_size);
  }
  reply_.erase(0, sizeof reply_size);
  return 0;
}

}  // namespace cordon::vmm
