#include <fcntl.h>
#include <poll.h>
#include <re2/re2.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "base/spawn.hpp"
#include "userspace/api/mcp/line_pipe.hpp"
#include "userspace/api/mcp/transport.hpp"
#include "userspace/common/worker.hpp"

namespace cordon::mcp {
namespace {

constexpr int kExitPatienceMs = 500;
// A longer line is parsed on another thread, so that it holds up no other action.
constexpr std::size_t kInlineLineBytes = 256 << 10;

std::pair<Fd, Fd> make_server_pipe() {
  std::array<int, 2> ends{};
  check(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// posix_spawnp would search Cordon's PATH, where the server may have been given its own.
std::string find_server_program(const ServerEntry& server) {
  const std::string& name = server.argv[0];
  if (name.find('/') != std::string::npos) return name;
  const auto path = server.environment.find("PATH");
  std::istringstream folders(path == server.environment.end() ? "/usr/bin:/bin" : path->second);
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code absent;
    const auto program = std::filesystem::path(server.working_directory) / folder / name;
    if (is_regular_file(program, absent) && access(program.c_str(), X_OK) == 0) return absolute(program);
  }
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

struct ServerLine {
  void parse() {
    try {
      message = parse_server_message(text);
      if (!message.rest.contains("method") && !message.rest.contains("id"))
        problem = "its message is not JSON-RPC";
    } catch (const Error& error) {
      problem = error.what();
    }
    if (!problem.empty()) salvaged_id = salvage_id(text);
  }

  std::string text;
  ParsedAround message;
  std::string problem;
  std::optional<std::int64_t> salvaged_id;
};

class StdioTransport : public Transport, public std::enable_shared_from_this<StdioTransport> {
 public:
  StdioTransport(boost::asio::io_context& io, const ServerEntry& server, TransportEvents events)
      : events_(std::move(events)), parser_(io) {
    auto [its_input, to_server] = make_server_pipe();
    auto [from_server, its_output] = make_server_pipe();
    pipe_ = std::make_shared<LinePipe>(
        io, std::move(from_server), std::move(to_server), kMaxServerMessageBytes,
        LinePipe::Events{[this](std::string line) { take_line(std::move(line)); },
                         [this](std::string_view fragment, bool ended) { take_excess(fragment, ended); },
                         [this] { lose("it closed its output"); }, [this] { lose("it stopped reading"); }});
    pid_ = spawn_server(server, its_input.get(), its_output.get());
    pipe_->start();
  }

  ~StdioTransport() override { stop(kExitPatienceMs); }

  void send(Outgoing message) override { pipe_->write(std::move(message.text)); }
  void abandon(std::int64_t) override {}

 private:
  // A server that sends faster than its lines are parsed is slowed by parsing them here.
  void take_line(std::string text) {
    const auto line = std::make_shared<ServerLine>(ServerLine{std::move(text)});
    if (line->text.size() <= kInlineLineBytes || parsing_bytes_ > kMaxServerMessageBytes) {
      line->parse();
      return pass_on(*line);
    }
    parsing_bytes_ += line->text.size();
    parser_.run([line] { line->parse(); },
                [this, line] {
                  parsing_bytes_ -= line->text.size();
                  pass_on(*line);
                });
  }

  void pass_on(ServerLine& line) {
    const auto self = shared_from_this();
    if (line.problem.empty()) return events_.message(std::move(line.message.rest), line.message.member);
    if (line.salvaged_id) return events_.failed(*line.salvaged_id, line.problem);
    events_.garbled(line.problem, line.text.find("\"jsonrpc\"") != std::string::npos);
  }

  void take_excess(std::string_view fragment, bool ended) {
    const auto self = shared_from_this();
    const std::string why = "its message is larger than " + std::to_string(kMaxServerMessageBytes) + " bytes";
    if (const auto id = salvage_id(fragment)) return events_.failed(*id, why);
    if (!ended) events_.garbled(why, true);
  }

  void lose(const std::string& symptom) {
    // What it answered before it ended still counts.
    if (parsing_bytes_ > 0) return parser_.run([] {}, [this, symptom] { lose(symptom); });
    const auto self = shared_from_this();
    const int status = stop(kExitPatienceMs / 10);
    if (WIFEXITED(status))
      return events_.closed("it exited with code " + std::to_string(WEXITSTATUS(status)));
    events_.closed(symptom + " and ended by signal " + std::to_string(WTERMSIG(status)));
  }

  // Closing its input asks the server to exit. The group is killed before the leader is reaped, while the
  // number cannot yet belong to another.
  int stop(int patience_ms) {
    if (pid_ == 0) return 0;
    pipe_->close();
    const Fd process(static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)));
    pollfd exit{.fd = process.get(), .events = POLLIN};
    poll(&exit, 1, patience_ms);
    kill(-pid_, SIGKILL);
    kill(pid_, SIGKILL);
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

  TransportEvents events_;
  std::shared_ptr<LinePipe> pipe_;
  pid_t pid_ = 0;
  Worker parser_;
  std::size_t parsing_bytes_ = 0;
};

}  // namespace

std::shared_ptr<Transport> open_stdio(boost::asio::io_context& io, const ServerEntry& server,
                                      TransportEvents events) {
  return std::make_shared<StdioTransport>(io, server, std::move(events));
}

}  // namespace cordon::mcp
