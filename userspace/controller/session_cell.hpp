#pragma once

#include <functional>
#include <memory>

#include "userspace/controller/cell.hpp"
#include "vmm/channel/session_messages.hpp"

namespace cordon::controller {

class Session;

// One action's share of its session's cell: a channel and pipes of its own, and the threads and processes
// that it starts. Those may go on after its Exited.
class SessionCell final : public Cell {
 public:
  enum class Kind { kTurn, kCommand };

  // Tells the session's cell of a new action. Throws Error.
  static std::unique_ptr<SessionCell> open(IoContext& io, Session& session, Kind kind);
  ~SessionCell() override;

  void start(vmm::Start start) override;
  void release(const vmm::CellLimits& limits) override;
  std::optional<vmm::CellVerdict> verdict(const std::optional<vmm::Exited>& exit) override;
  // Kills the action's processes, and interrupts its turn. If that does not end, the session does.
  void kill(std::function<void()> gone) override;
  // Kills nothing, and calls back once the action's last thread or process has gone.
  void destroy(std::function<void()> gone) override;
  std::optional<Share> share() const override;

  // No process of the session is left.
  void outlive_session();

 private:
  SessionCell(IoContext& io, Session& session, Kind kind, std::uint32_t action, Fd channel,
              vmm::Jailed pipes);

  void note(const vmm::CellMessage& message) override;
  void lose(const std::string& reason) override;
  void interrupt(int tries_left);
  void report_progress();

  std::weak_ptr<Session> session_;  // empty once it has ended
  Kind kind_;
  std::uint32_t action_;
  vmm::Start turn_;                                                // until it is released
  std::optional<std::chrono::steady_clock::time_point> deadline_;  // from then on
  bool exited_ = false;
  bool closed_ = false;
  std::function<void()> stopped_;
  std::function<void()> gone_;
  Alarm retry_;
};

}  // namespace cordon::controller
