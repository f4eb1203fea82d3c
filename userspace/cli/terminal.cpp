#include "userspace/cli/terminal.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <array>
#include <mutex>
#include <optional>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/broker/approval.hpp"
#include "userspace/common/worker.hpp"

namespace cordon::cli {
namespace {

std::shared_mutex terminal_in_use;

// What a RawInput has replaced. terminal_in_use guards it.
std::optional<termios> usual_modes;

void enter_raw_mode() {
  if (!usual_modes) return;
  termios raw = *usual_modes;
  ::cfmakeraw(&raw);
  ::tcsetattr(STDIN_FILENO, TCSANOW, &raw);
}

void leave_raw_mode() {
  if (usual_modes) ::tcsetattr(STDIN_FILENO, TCSANOW, &*usual_modes);
}

struct UsualModes {
  UsualModes() { leave_raw_mode(); }
  UsualModes(const UsualModes&) = delete;
  ~UsualModes() { enter_raw_mode(); }
};

// Ends any escape sequence that the action began, and undoes hidden text and other character sets.
constexpr std::string_view kPlainText = "\x18\x0f\x1b(B\x1b[0m\n";

bool ask_at_terminal(const std::string& question, int withdrawn) {
  const std::unique_lock only_user(terminal_in_use);
  const Fd terminal(::open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC));
  std::array<pollfd, 2> events{{{withdrawn, POLLIN}, {terminal.get(), POLLIN}}};
  if (!terminal || ::tcgetpgrp(terminal.get()) != ::getpgrp() || ::poll(events.data(), 1, 0) != 0)
    return false;
  const UsualModes while_asking;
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

vmm::TerminalSize terminal_size() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) {
    winsize size{};
    if (::ioctl(stream, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col)
      return {size.ws_row, size.ws_col};
  }
  return {24, 80};
}

RawInput::RawInput() {
  const std::unique_lock only_user(terminal_in_use);
  termios modes{};
  // A job in the background leaves the terminal alone.
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  if ((foreground < 0 || foreground == ::getpgrp()) && ::tcgetattr(STDIN_FILENO, &modes) == 0)
    usual_modes = modes;
  enter_raw_mode();
}

RawInput::~RawInput() {
  const std::unique_lock only_user(terminal_in_use);
  leave_raw_mode();
  usual_modes.reset();
}

std::shared_ptr<broker::Approver> make_terminal_approver(IoContext& io) {
  if (::isatty(STDIN_FILENO) == 0 && ::isatty(STDERR_FILENO) == 0) return nullptr;
  return std::make_shared<TerminalApprover>(io);
}

}  // namespace cordon::cli
