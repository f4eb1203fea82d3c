#include "vmm/linux/processes/init_service.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <system_error>
#include <thread>

#include "vmm/channel/socket.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/task_status.hpp"
#include "vmm/linux/terminals/console.hpp"
#include "vmm/linux/terminals/job_control.hpp"

namespace cordon::vmm {
namespace {

constexpr int kWakeInit = SIGURG;

int asking_end = -1;  // one of Cell::held
int service_socket = -1;

std::optional<InitRequest> next_init_request() {
  constexpr std::size_t kLargestRequest = 4096;
  Packet packet;
  if (receive_packet(service_socket, MSG_DONTWAIT, kLargestRequest, packet) != Reception::kReceived)
    return std::nullopt;
  return Decoder::decode<InitRequest>(packet.bytes, std::move(packet.fds));
}

void answer_stat_request(const StatRequest& request) try {
  send_message(request.reply.get(), read_host_stat(request.host_id, request.whole_process));
} catch (const Error&) {
  return;  // whoever asked has been killed
}

void serve_init_requests() {
  HangUpWatcher watcher;
  for (;;) {
    watcher.run_until_readable(service_socket);
    std::optional<InitRequest> request = next_init_request();
    if (!request) continue;
    cell.shares->throttle.wait_for_turn();
    if (const auto* stat = std::get_if<StatRequest>(&*request)) {
      answer_stat_request(*stat);
    } else if (auto* watch = std::get_if<SessionWatch>(&*request)) {
      watcher.update(std::move(*watch));
    } else {
      relay_console(std::move(std::get<ConsoleRelay>(*request)));
    }
  }
}

void start_init_service(int) {
  static bool started = false;
  const int interrupted_errno = errno;
  pollfd requests{service_socket, POLLIN, 0};
  const timespec no_wait{};
  if (!started && ::ppoll(&requests, 1, &no_wait, nullptr) == 1) {
    try {
      std::thread(serve_init_requests).detach();
      started = true;
    } catch (const std::system_error&) {
      // Dropping a request ends the wait for its reply.
      while (next_init_request()) {
      }
    }
  }
  errno = interrupted_errno;
}

}  // namespace

Fd open_init_service() {
  auto [near, far] = socket_pair(SOCK_SEQPACKET);
  asking_end = cell.held.emplace_back(std::move(near)).get();
  return std::move(far);
}

void offer_init_service(Fd requests) {
  service_socket = requests.release();
  handle_alone(kWakeInit, start_init_service);
  ::kill(1, kWakeInit);  // one that came before the handler was dropped
}

void handle_alone(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigfillset(&action.sa_mask);
  check(::sigaction(signal, &action, nullptr), "prepare process 1");
}

Outcome ask_init(InitRequest request) try {
  send_message(asking_end, std::move(request));
  return host_call(SYS_kill, 1, kWakeInit);
} catch (const Error&) {
  return Errno{EIO};
}

}  // namespace cordon::vmm
