#pragma once

#include <string>

#include "base/fd.hpp"
#include "vmm/linux/guest_types.hpp"

namespace cordon::vmm {

// One guest thread's stream to the tool broker, and the reply that the guest has yet to fetch.
class BrokerClient {
 public:
  // Sends a request and waits for its reply. After kRestart, the next call only waits.
  Outcome ask(GuestBytes message, std::uint32_t size);
  // For a reply that the cell itself gives.
  void set_reply(std::string reply) { reply_ = std::move(reply); }
  // Returns the reply's size. One that does not fit stays for the next call.
  Outcome fetch_reply(GuestBytes buffer, std::size_t capacity);

 private:
  Outcome exchange(GuestBytes request, std::uint32_t size);

  Fd stream_;
  bool awaits_reply_ = false;
  std::string reply_;
};

}  // namespace cordon::vmm
