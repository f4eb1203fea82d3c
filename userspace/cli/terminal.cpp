#include "userspace/cli/terminal.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <termios.h>

#include <array>
#include <mutex>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/broker/approval.hpp"
#include "userspace/common/worker.hpp"

namespace cordon::cli {
namespace {

std::shared_mutex terminal_in_use;

// Ends any escape sequence that the action began, and undoes hidden text and other character sets.
constexpr std::string_view kPlainText = "\x18\x0f\x1b(B\x1b[0m\n";

bool ask_at_terminal(const std::string& question, int withdrawn) {
  const std::unique_lock only_user(terminal_in_use);
  const Fd terminal(::open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC));
  std::array<pollfd, 2> events{{{withdrawn, POLLIN}, {terminal.get(), POLLIN}}};
  if (!terminal || ::tcgetpgrp(terminal.get()) != ::getpgrp() || ::poll(events.data(), 1, 0) != 0)
    return false;
  ::tcflush(terminal.get(), TCIFLUSH);  // what was typed before the question is no answer to it
  write_all(terminal.get(), std::string(kPlainText) + "cordon: " + question + "\nAllow this call? [y/N] ",
            "the terminal");
  TEMP_FAILURE_RETRY(::poll(events.data(), events.size(), -1));
  if (events[0].revents != 0) {
    write_all(terminal.get(), "(withdrawn)\n", "the terminal");
    return false;
  }
  std::string answer(4096, '\0');
  answer.resize(std::max<ssize_t>(0, ::read(terminal.get(), answer.data(), answer.size())));
  return answer == "y\n" || answer == "Y\n" || answer == "yes\n";
}

class TerminalApprover : public broker::Approver {
 public:
  explicit TerminalApprover(IoContext& io) : asker_(io) {}

  broker::Cancel ask(const broker::ToolCall& call, const std::string& rule, Done done) override {
    const auto open = std::make_shared<Question>(
        Question{broker::approval_question(call, rule), std::move(done), Fd(::eventfd(0, EFD_CLOEXEC))});
    asker_.run(
        [open] {
          try {
            open->approved = open->withdrawn && ask_at_terminal(open->text, open->withdrawn.get());
          } catch (const Error&) {
            open->approved = false;
          }
        },
        [open] {
          if (open->done) open->done(open->approved);
        });
    return [open] {
      open->done = {};
      ::eventfd_write(open->withdrawn.get(), 1);
    };
  }

 private:
  struct Question {
    std::string text;
    Done done;
    Fd withdrawn;
    bool approved = false;
  };

  Worker asker_;
};

}  // namespace

std::shared_lock<std::shared_mutex> between_questions() { return std::shared_lock(terminal_in_use); }

std::shared_ptr<broker::Approver> make_terminal_approver(IoContext& io) {
  if (::isatty(STDIN_FILENO) == 0 && ::isatty(STDERR_FILENO) == 0) return nullptr;
  return std::make_shared<TerminalApprover>(io);
}

}  // namespace cordon::cli
