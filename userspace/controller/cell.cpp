#include "userspace/controller/cell.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <csignal>
#include <limits>

#include "base/error.hpp"

namespace cordon::controller {
namespace {

// So that a flood from one cell leaves turns for the others.
constexpr std::size_t kMessagesPerTurn = 64;

}  // namespace

Cell::Cell(IoContext& io, std::shared_ptr<vmm::Spawner> spawner, std::uint64_t disk_limit, Listener& listener)
    : io_(io), spawner_(std::move(spawner)), channel_(spawner_->spawn(disk_limit)) {
  hand_to(listener);
}

Cell::Cell(IoContext& io, Fd channel, vmm::Jailed pipes)
    : io_(io), channel_(std::move(channel), {}, nullptr, ""), jail_(std::move(pipes)) {}

void Cell::hand_to(Listener& listener) {
  listener_ = &listener;
  if (!messages_)
    messages_.emplace(io_, channel_.fd(), Watch::For::kReading, [this] { receive(kMessagesPerTurn); });
}

void Cell::later(std::function<void()> work) {
  defer(io_, [alive = std::weak_ptr(alive_), work = std::move(work)] {
    if (!alive.expired()) work();
  });
}

void Cell::catch_up() {
  // More than a channel holds, so only a cell that is still sending has any left.
  constexpr std::size_t kMostWaiting = 1024;
  if (messages_) receive(kMostWaiting);
}

// A cell that is not jailed yet ends when it finds its channel closed.
Cell::~Cell() { signal_init(); }

void Cell::signal_init() const {
  if (is_jailed()) ::syscall(SYS_pidfd_send_signal, jail_.init.get(), SIGKILL, nullptr, 0);
}

void Cell::kill(std::function<void()> gone) {
  // While someone listens, process 1 is asked first, so that it can save what the guest has printed.
  constexpr std::chrono::seconds kGrace{1};
  std::shared_ptr<Alarm> grace;
  if (listener_ && is_jailed()) {
    ::syscall(SYS_pidfd_send_signal, jail_.init.get(), SIGTERM, nullptr, 0);
    grace = std::make_shared<Alarm>(io_);
    grace->set(kGrace, [this] { signal_init(); });
  } else {
    signal_init();
  }
  end_.emplace(io_, jail_.init.get(), Watch::For::kReading, [this, grace, gone = std::move(gone)] {
    const std::weak_ptr alive = alive_;
    end_.reset();
    receive(std::numeric_limits<std::size_t>::max());
    if (!alive.expired()) gone();
  });
}

void Cell::receive(std::size_t most) {
  const std::weak_ptr alive = alive_;
  while (listener_ && most-- > 0) {
    if (receive_one() == Received::kNothing || alive.expired()) return;
  }
  if (!listener_) messages_.reset();
}

Cell::Received Cell::receive_one() {
  std::optional<vmm::CellMessage> message;
  std::string failure;
  try {
    message = channel_.receive();
    if (auto* jailed = message ? std::get_if<vmm::Jailed>(&*message) : nullptr) accept_jail(*jailed);
    if (channel_.closed()) failure = "the cell ended unexpectedly";
  } catch (const Error& error) {
    failure = error.what();
  }
  if (!failure.empty()) {
    messages_.reset();
    lose(failure);
    return Received::kNothing;
  }
  if (!message) return Received::kNothing;
  if (std::holds_alternative<vmm::Ready>(*message)) ready_ = true;
  note(*message);
  listener_->on_message(*this, std::move(*message));
  return Received::kMessage;
}

void Cell::accept_jail(vmm::Jailed& jailed) {
  if (!spawner_ || is_jailed() || !jailed.init)
    throw Error("the cell sent a malformed description of its jail");
  jail_ = std::move(jailed);
  journal_ = std::make_shared<JournalReader>(io_, std::exchange(jail_.journal, {}));
  for (const Fd* pipe : {&jail_.input, &jail_.output, &jail_.errors})
    check(::fcntl(pipe->get(), F_SETFL, O_NONBLOCK), "set up the cell's pipes");
}

}  // namespace cordon::controller
