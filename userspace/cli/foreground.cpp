// One action in the foreground of a shell: its input, its output and its signals.
#include <utility>

#include <fmt/format.h>
#include <poll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <future>
#include <thread>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/api/mcp/toolbox.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/cli/standard_input.hpp"
#include "userspace/cli/terminal.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/worker.hpp"
#include "userspace/controller/controller.hpp"

namespace cordon::cli {
namespace {

// Returns nothing at the end of the input.
std::string read_some_input() {
  std::string bytes(65536, '\0');
  pollfd input{STDIN_FILENO, POLLIN};
  for (;;) {
    TEMP_FAILURE_RETRY(::poll(&input, 1, -1));
    const auto turn = between_questions();
    if (::poll(&input, 1, 0) == 0) continue;  // it was the answer to a question
    bytes.resize(std::max<ssize_t>(0, TEMP_FAILURE_RETRY(::read(STDIN_FILENO, bytes.data(), bytes.size()))));
    return bytes;
  }
}

// On a thread, because stdin is shared with other processes, so it cannot be made non-blocking.
void pass_input_on(IoContext& io, controller::RunningAction& action) {
  // A job in the background then finds the terminal's input ended, and is not stopped.
  std::signal(SIGTTIN, SIG_IGN);
  for (bool more = true; more;) {
    const std::string bytes = read_some_input();
    const auto taken = std::make_shared<std::promise<bool>>();
    defer(io, [&, taken] { action.send_input(bytes, [taken](bool yes) { taken->set_value(yes); }); });
    more = taken->get_future().get() && !bytes.empty();
  }
}

std::shared_ptr<mcp::Toolbox> start_servers(boost::asio::io_context& io, const std::string& file) {
  auto toolbox = std::make_shared<mcp::Toolbox>(io, mcp::read_servers_file(file));
  bool ready = false;
  toolbox->when_ready([&] { ready = true; });
  while (!ready) io.run_one();
  io.restart();
  return toolbox;
}

// The process exits right after its one action, and the kernel clears these up faster than their destructors.
struct Foreground {
  boost::asio::io_context io{1};
  boost::asio::signal_set signals{io, SIGINT, SIGTERM};
  std::unique_ptr<controller::Runner> runner;
  std::shared_ptr<controller::RunningAction> action;
  boost::asio::signal_set resizes{io};
};

void pass_resizes_on(Foreground& job) {
  job.resizes.async_wait([&job](const boost::system::error_code& error, int) {
    if (error) return;
    job.action->resize(terminal_size());
    pass_resizes_on(job);
  });
}

}  // namespace

controller::ActionResult run_to_end(const ActionOptions& options, controller::ActionRequest request,
                                    std::function<void(controller::Stream, std::string_view)> output) {
  static Foreground& job = *new Foreground;
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) job.signals.add(SIGHUP);  // unless under nohup
  job.runner = make_runner(job.io, options, Use::kOneAction);
  std::shared_ptr<mcp::Toolbox> toolbox;
  if (!options.servers.empty()) {
    job.signals.async_wait([](const boost::system::error_code& error, int signal) {
      if (!error) std::_Exit(controller::kExitSignalBase + signal);
    });
    request.tools = toolbox = start_servers(job.io, options.servers);
    job.signals.cancel();
    request.approver = make_terminal_approver(job.io);
  }

  controller::ActionResult result;
  std::optional<std::string> failure;
  int output_error = 0;
  controller::ActionEvents events;
  events.finished = [&](controller::ActionResult finished) {
    result = std::move(finished);
    job.io.stop();
  };
  events.refused = [&](const controller::Refusal& refusal) {
    failure = refusal.message;
    job.io.stop();
  };
  offer_standard_input(request, !options.socket.empty());
  {
    std::optional<RawInput> raw_input;
    if (request.tty && output) {
      raw_input.emplace();
      job.resizes.add(SIGWINCH);
      pass_resizes_on(job);
    }
    // A slow reader must not keep the loop from enforcing limits. The output limit bounds the backlog.
    Worker writer(job.io);
    if (output) {
      events.output = [&](controller::Stream stream, std::string_view bytes) {
        writer.run([&, stream, bytes = std::string(bytes)] {
          try {
            const auto turn = between_questions();
            output(stream, bytes);
          } catch (const Error&) {
            output_error = errno;
            defer(job.io, [] { job.action->cancel(); });
          }
        });
      };
    }
    const bool passes_input = request.stdin_open;
    job.action = job.runner->start(std::move(request), std::move(events));
    if (passes_input) std::thread(pass_input_on, std::ref(job.io), std::ref(*job.action)).detach();
    job.signals.async_wait([](const boost::system::error_code& error, int) {
      if (!error) job.action->cancel();
    });
    job.io.run();
    job.signals.clear();
  }
  if (auto* own = dynamic_cast<controller::Controller*>(job.runner.get())) own->log().sign_off();
  if (toolbox) toolbox->close();
  if (failure) throw Error(*failure);
  if (output_error) note_lost_output(result, output_error);
  return result;
}

void note_lost_output(controller::ActionResult& result, int error) {
  if (error == EPIPE) std::_Exit(controller::kExitSignalBase + SIGPIPE);
  result.reason = std::string("cannot write the action's output: ") + std::strerror(error);
  result.exit_code = std::max(result.exit_code, 1);
}

void pass_output_on(controller::Stream stream, std::string_view bytes) {
  pollfd output{stream == controller::Stream::kOut ? STDOUT_FILENO : STDERR_FILENO, POLLOUT};
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(output.fd, bytes.data(), bytes.size()));
    if (count < 0 && errno != EAGAIN) throw_errno("write the action's output");
    // Another process that shares the stream may have made it non-blocking.
    if (count < 0) ::poll(&output, 1, -1);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void print_notice(const std::string& text) { std::fprintf(stderr, "cordon: %s\n", printable(text).c_str()); }

void print_notices(const controller::ActionResult& result) {
  for (const Violation& violation : result.violations) {
    std::string text = fmt::format("violation: {} {} {} (rule {}, by {}", violation.kind, violation.operation,
                                   violation.target, violation.rule, violation.enforcer);
    if (violation.line) text += fmt::format(", line {}", *violation.line);
    if (violation.after_call) text += fmt::format(", after {}", violation.after_call->tool);
    if (!violation.action_id.empty())
      text += ", from " + (violation.tool_call_id.empty() ? violation.action_id : violation.tool_call_id);
    if (violation.count > 1) text += fmt::format(", {} times", violation.count);
    print_notice(text + ")" + (violation.reason.empty() ? "" : ": " + violation.reason));
  }
  if (result.violations_omitted)
    print_notice(counted(result.violations_omitted, "more violation") + "; see the audit log");
  if (!result.unsupported.empty())
    print_notice(fmt::format("unsupported: {}", fmt::join(result.unsupported, ", ")));
  if (result.signal)
    print_notice(
        fmt::format("the action ended with signal {} ({})", result.signal, ::strsignal(result.signal)));
  if (!result.reason.empty()) print_notice(result.reason);
  if (!result.session) return;
  for (const std::string& path : result.session->background_output)
    print_notice("what an earlier command prints in the background goes to " + path);
  if (!result.session->previous_ended.empty())
    print_notice("this is a new session; the last one ended: " + result.session->previous_ended);
}

}  // namespace cordon::cli
