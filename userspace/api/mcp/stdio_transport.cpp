#include <fcntl.h>
#include <poll.h>
#include <re2/re2.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "base/error.hpp"
#include "base/spawn.hpp"
#include "userspace/api/line_stream.hpp"
#include "userspace/api/mcp/transport.hpp"
#include "userspace/common/search_path.hpp"

namespace cordon::mcp {
namespace {

constexpr int kExitPatienceMs = 500;
constexpr std::size_t kMaxUnsentBytes = 1 << 30;  // a server this far behind has stopped reading

std::pair<Fd, Fd> make_server_pipe() {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

// posix_spawnp would search Cordon's PATH, where the server may have been given its own.
std::string find_server_program(const ServerEntry& server) {
  const std::string& name = server.argv[0];
  if (name.find('/') != std::string::npos) return name;
  const auto path = server.environment.find("PATH");
  const std::string folders = path == server.environment.end() ? "/usr/bin:/bin" : path->second;
  if (auto program = search_path(folders, name, server.working_directory)) return *std::move(program);
  throw Error("cannot start " + name + ": it is not in the server's PATH");
}

// In a process group of its own, so that ending it also ends what a launcher such as npx started.
pid_t spawn_server(ServerEntry server, int input, int output) {
  SpawnSetup setup(POSIX_SPAWN_SETPGROUP);
  posix_spawn_file_actions_adddup2(&setup.actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&setup.actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&setup.actions, STDERR_FILENO + 1);
  if (!server.working_directory.empty())
    posix_spawn_file_actions_addchdir_np(&setup.actions, server.working_directory.c_str());

  std::vector<std::string> environment;
  environment.reserve(server.environment.size());
  for (const auto& [name, value] : server.environment)
    environment.emplace_back(name).append("=").append(value);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, find_server_program(server).c_str(), &setup.actions, &setup.attributes,
                                null_terminated(server.argv).data(), null_terminated(environment).data());
  errno = error;
  if (error != 0) throw_errno("start " + server.argv[0]);
  return pid;
}

// The id of a response that cannot be parsed, where it leads or ends the text as SDKs write it.
std::optional<std::int64_t> salvage_id(std::string_view text) {
  static const RE2 pattern(
      R"(^\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,|"2.0"\s*,\s*"id"\s*:\s*(\d+)\s*\}\s*$)",
      RE2::Latin1);
  std::optional<std::int64_t> id;
  std::string leading;
  std::string ending;
  if (RE2::PartialMatch({text.data(), text.size()}, pattern, &leading, &ending))
    id = std::strtoll((leading + ending).c_str(), nullptr, 10);
  return id;
}

// Owns one server's process, and the pipes to it.
class StdioTransport : public Transport, public std::enable_shared_from_this<StdioTransport> {
 public:
  StdioTransport(boost::asio::io_context& io, const ServerEntry& server, TransportEvents events)
      : events_(std::move(events)), parser_(io) {
    auto [its_input, to_server] = make_server_pipe();
    auto [from_server, its_output] = make_server_pipe();
    output_ = duplicate(from_server.get());
    stream_.emplace(
        io, std::move(from_server), std::move(to_server),
        api::LineLimits{
            .message_bytes = kMaxServerMessageBytes, .unsent_bytes = kMaxUnsentBytes, .worker = &parser_},
        api::LineStream::Handlers{
            .line = [this](std::string_view text) { return read(text); },
            .refused = [this](std::string_view start, const api::RpcError&) { take_excess(start, false); },
            .input_ended = [this] { lose("it closed its output"); },
            .closed = [this] { lose("it stopped reading"); },
            .skipped = [this](std::string_view end) { take_excess(end, true); },
            // What it answered before, and the parser still has, counts.
            .output_failed = [this] { parser_.run([] {}, [this] { lose("it stopped reading"); }); }});
    pid_ = spawn_server(server, its_input.get(), its_output.get());
  }

  ~StdioTransport() override { stop(kExitPatienceMs); }

  void send(Outgoing message) override {
    if (stream_) stream_->send(std::move(message.text));
  }
  void abandon(std::int64_t) override {}

 private:
  // A long line is read on the parser's thread, so that it holds up no other action.
  api::LineStream::Step read(std::string_view text) {
    try {
      ParsedAround message = parse_server_message(text);
      if (!message.rest.contains("method") && !message.rest.contains("id"))
        throw Error("its message is not JSON-RPC");
      return [this, message = std::move(message)]() mutable {
        shared_from_this()->events_.message(std::move(message.rest), message.member);
      };
    } catch (const Error& error) {
      return [this, why = std::string(error.what()), id = salvage_id(text),
              like_answer = text.find("\"jsonrpc\"") != std::string::npos] {
        const auto self = shared_from_this();
        id ? events_.failed(*id, why) : events_.garbled(why, like_answer);
      };
    }
  }

  void take_excess(std::string_view fragment, bool ended) {
    const auto self = shared_from_this();
    const std::string why = "its message is larger than " + std::to_string(kMaxServerMessageBytes) + " bytes";
    if (const auto id = salvage_id(fragment)) return events_.failed(*id, why);
    if (!ended) events_.garbled(why, true);
  }

  void lose(const std::string& symptom) {
    if (pid_ == 0) return;
    const auto self = shared_from_this();
    const int status = stop(kExitPatienceMs / 10);
    if (WIFEXITED(status))
      return events_.closed("it exited with code " + std::to_string(WEXITSTATUS(status)));
    events_.closed(symptom + " and ended by signal " + std::to_string(WTERMSIG(status)));
  }

  // Closing its input asks the server to exit, and then SIGTERM does. The group is signalled before the
  // leader is reaped, while the number cannot yet belong to another.
  int stop(int patience_ms) {
    if (pid_ == 0) return 0;
    stream_.reset();
    const Fd process(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
    pollfd exit{.fd = process.get(), .events = POLLIN};
    poll(&exit, 1, patience_ms);
    kill(-pid_, SIGTERM);
    // A launcher may exit before the server that it started, which still holds the pipe.
    pollfd hang_up{.fd = output_.get()};
    if (poll(&hang_up, 1, 2 * patience_ms) > 0) poll(&exit, 1, patience_ms);
    kill(-pid_, SIGKILL);
    kill(pid_, SIGKILL);
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

  TransportEvents events_;
  pid_t pid_ = 0;
  Fd output_;
  Worker parser_;
  std::optional<api::LineStream> stream_;
};

}  // namespace

std::shared_ptr<Transport> open_stdio(boost::asio::io_context& io, const ServerEntry& server,
                                      TransportEvents events) {
  return std::make_shared<StdioTransport>(io, server, std::move(events));
}

}  // namespace cordon::mcp
