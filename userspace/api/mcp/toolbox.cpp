#include "userspace/api/mcp/toolbox.hpp"

#include <cstdio>
#include <list>
#include <set>

#include "base/error.hpp"
#include "userspace/api/mcp/client.hpp"
#include "userspace/api/mcp/header_arguments.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::chrono::seconds kUsualStart{4};
constexpr std::chrono::seconds kSlowestStart{30};  // clients give up on a request after 60
constexpr std::chrono::seconds kListLifetime{60};
constexpr std::size_t kMaxListPages = 1000;
constexpr std::size_t kMaxListBytes = 64 << 20;
constexpr int kMaxCallRounds = 10;

void warn_of_server(const std::string& server, const std::string& problem) {
  std::fprintf(stderr, "cordon: MCP server %s: %s\n", server.c_str(),
               printable(shorten(problem, 500)).c_str());
}

std::string problem_line(const std::string& server, const std::string& problem) {
  return server + ": " + printable(shorten(problem, 200));
}

// The value is structuredContent if there is one, else the text if all content is text, else the blocks.
broker::ToolReply reply_from(const Json& result, std::string_view structured, bool whole) {
  const Json& content = member(result, "content");
  const bool failed = member(result, "isError") == true;
  if (whole && !failed) {
    return {true, ObjectText()
                      .add("content", content.is_array() ? content : Json::array())
                      .add_text("structuredContent", structured)
                      .finish()};
  }
  if (!failed && !structured.empty() && structured != "null") return {true, std::string(structured)};
  if (!content.is_array()) return {false, "the server's result has no content"};
  std::string text;
  for (const Json& block : content) {
    if (text_member(block, "type") != "text" && !failed) return {true, dump_json(content)};
    text.append(&block == &content.front() ? "" : "\n").append(text_member(block, "text"));
  }
  if (failed) return {false, std::move(text)};
  return {true, content.empty() ? "null" : dump_json(std::move(text))};
}

struct RemoteTool {
  broker::Tool offered;
  std::vector<HeaderArgument> header_arguments;
};

struct Listing {
  std::map<std::string, RemoteTool> tools;  // by the server's own name
  std::set<std::string> cursors;
  std::size_t pages = 0;
  std::size_t bytes = 0;
};

struct Remote {
  std::unique_ptr<Client> client;
  Listing listed;
  std::optional<Listing> listing;  // in progress
  bool changed_meanwhile = false;
  bool answered = false;
  std::optional<std::string> problem;  // with the last listing
  Clock::time_point stale_at;

  const std::string& name() const { return client->server().name; }
};

struct Outage {
  std::string server;
  std::string cause;
};

struct Waiter {
  std::vector<const Remote*> needs;
  std::function<void()> ready;
};

void add_listed_tool(Remote& remote, const Json& tool) {
  const std::string& name = text_member(tool, "name");
  const ServerEntry& server = remote.client->server();
  if (server.disabled_tools.contains(name) || (server.only_tools && !server.only_tools->contains(name)))
    return;
  const auto schema_text = [&](const char* key) {
    return member(tool, key).is_object() ? dump_json(member(tool, key)) : "";
  };
  RemoteTool entry{{remote.name() + "." + name, text_member(tool, "description"), schema_text("inputSchema"),
                    schema_text("outputSchema")}};
  try {
    if (name.empty() || printable(name) != name) throw Error("its name is not printable");
    if (remote.client->is_modern() && !server.url.empty())
      entry.header_arguments = find_header_arguments(member(tool, "inputSchema"));
  } catch (const Error& error) {
    return warn_of_server(remote.name(), "the tool \"" + name + "\" is left out: " + error.what());
  }
  remote.listing->bytes += dump_json(tool).size();
  remote.listing->tools.emplace(name, std::move(entry));
}

// One tools/call. A modern server may answer input_required with only a state, to be called again with it.
struct RemoteCall : std::enable_shared_from_this<RemoteCall> {
  RemoteCall(Client& client, broker::ToolSource::Done done) : client(client), done(std::move(done)) {}

  void send() {
    id = client.send(request,
                     [self = shared_from_this()](const Client::Answer& answer) { self->take(answer); });
  }

  void take(const Client::Answer& answer) {
    const auto& [result, failure, structured] = answer;
    if (!done) return;
    if (failure) return done({false, "MCP server " + client.server().name + ": " + *failure});
    if (text_member(result, "resultType") != "input_required")
      return done(reply_from(result, structured, whole));
    if (!member(result, "inputRequests").empty() || !result.contains("requestState") ||
        ++rounds > kMaxCallRounds)
      return done({false, "the server asks for input, which an action cannot give"});
    request.params["requestState"] = result["requestState"];
    send();
  }

  Client& client;
  broker::ToolSource::Done done;
  Client::Request request;
  std::int64_t id = 0;
  int rounds = 0;
  bool whole = false;
};

}  // namespace

class Toolbox::State {
 public:
  State(boost::asio::io_context& io, std::vector<ServerEntry> servers) : slow_(io), overdue_(io) {
    for (ServerEntry& server : servers) {
      if (!server.problem.empty()) {
        warn_of_server(server.name, "skipped: " + server.problem);
        skipped.push_back({server.name, server.problem});
        continue;
      }
      Remote& remote = remotes.emplace_back();
      remote.client = std::make_unique<Client>(io, std::move(server), [this, &remote] { list(remote); });
    }
  }

  void when_ready(const std::function<bool(const Remote&)>& needs, std::function<void()> ready) {
    Waiter waiter{.ready = std::move(ready)};
    for (Remote& remote : remotes) {
      if (!remote.listing && Clock::now() >= remote.stale_at) list(remote);
      if (!remote.answered && needs(remote)) waiter.needs.push_back(&remote);
    }
    if (!std::exchange(started_, true) && !remotes.empty()) {
      slow_.set(kUsualStart, [this] { give_up(is_slow_); });
      overdue_.set(kSlowestStart, [this] { give_up(is_overdue_); });
    }
    waiting_.push_back(std::move(waiter));
    release_waiting();
  }

  std::vector<Outage> outages() const {
    std::vector<Outage> found = skipped;
    for (const Remote& remote : remotes)
      if (remote.listed.pages == 0)
        found.push_back({remote.name(), remote.problem.value_or("it has not listed its tools yet")});
    return found;
  }

  std::list<Remote> remotes;
  std::vector<Outage> skipped;
  std::vector<broker::Tool> tools;
  std::function<void()> listener;

 private:
  void list(Remote& remote) {
    remote.changed_meanwhile = remote.listing.has_value();
    if (remote.listing) return;
    remote.listing.emplace();
    list_page(remote, Json::object());
  }

  void list_page(Remote& remote, Json params) {
    // The specification makes "" a cursor, but some servers end their list with it, and refuse it.
    const bool may_be_over = member(params, "cursor") == "";
    remote.client->send(
        {"tools/list", std::move(params)}, [this, &remote, may_be_over](const Client::Answer& answer) {
          const Json& page = answer.result;
          if (!member(page, "tools").is_array()) {
            if (may_be_over) return keep_listing(remote);
            return end_listing(remote, answer.failure.value_or("its list of tools is malformed"));
          }
          for (const Json& tool : page["tools"]) add_listed_tool(remote, tool);
          const Json& cursor = member(page, "nextCursor");
          remote.listing->bytes += text_member(page, "nextCursor").size();
          if (++remote.listing->pages > kMaxListPages || remote.listing->bytes > kMaxListBytes)
            return end_listing(remote, "its list of tools is too long");
          if (cursor.is_string() && remote.listing->cursors.insert(cursor.get<std::string>()).second)
            return list_page(remote, {{"cursor", cursor}});
          keep_listing(remote);
        });
  }

  void keep_listing(Remote& remote) {
    remote.listed = *std::move(remote.listing);
    end_listing(remote, std::nullopt);
  }

  void end_listing(Remote& remote, const std::optional<std::string>& problem) {
    if (problem && problem != remote.problem) warn_of_server(remote.name(), *problem);
    remote.problem = problem;
    remote.listing.reset();
    remote.answered = true;
    remote.stale_at = Clock::now() + kListLifetime;
    if (remote.changed_meanwhile && !problem) list(remote);
    tools.clear();
    for (const Remote& each : remotes)
      for (const auto& [name, tool] : each.listed.tools) tools.push_back(tool.offered);
    if (listener) listener();
    release_waiting();
  }

  void give_up(bool& stage) {
    stage = true;
    release_waiting();
  }

  void release_waiting() {
    const bool all_answered = std::ranges::all_of(remotes, &Remote::answered);
    if (all_answered) {
      slow_.cancel();
      overdue_.cancel();
    }
    for (Waiter& waiter : std::exchange(waiting_, {})) {
      if (all_answered || is_overdue_ || (is_slow_ && std::ranges::all_of(waiter.needs, &Remote::answered)))
        waiter.ready();
      else
        waiting_.push_back(std::move(waiter));
    }
  }

  Alarm slow_;
  Alarm overdue_;
  std::vector<Waiter> waiting_;
  bool started_ = false;
  bool is_slow_ = false;
  bool is_overdue_ = false;
};

Toolbox::Toolbox(boost::asio::io_context& io, std::vector<ServerEntry> servers)
    : state_(std::make_unique<State>(io, std::move(servers))) {}
Toolbox::~Toolbox() = default;

void Toolbox::when_ready(std::function<void()> ready) {
  state_->when_ready([](const Remote&) { return true; }, std::move(ready));
}

void Toolbox::when_ready_for(std::string_view code, std::function<void()> ready) {
  const auto holds = [&](std::string_view word) { return code.find(word) != std::string_view::npos; };
  state_->when_ready(
      [&](const Remote& remote) { return holds(remote.name()) || holds("list_tools") || holds("listTools"); },
      std::move(ready));
}

void Toolbox::on_listing(std::function<void()> changed) { state_->listener = std::move(changed); }

void Toolbox::close() {
  state_->tools.clear();
  state_->remotes.clear();
}

std::vector<std::string> Toolbox::problems() const {
  std::vector<std::string> lines;
  for (const auto& [server, cause] : state_->outages()) lines.push_back(problem_line(server, cause));
  return lines;
}

std::string Toolbox::outage_of(const std::string& tool) const {
  for (const auto& [server, cause] : state_->outages())
    if (tool.starts_with(server + ".")) return problem_line(server, cause);
  return "";
}

const std::vector<broker::Tool>& Toolbox::tools() const { return state_->tools; }

broker::Cancel Toolbox::call(const broker::ToolCall& call, Done done) {
  const auto remote = std::ranges::find_if(
      state_->remotes, [&](const Remote& each) { return call.tool.starts_with(each.name() + "."); });
  const std::string name = remote == state_->remotes.end() ? "" : call.tool.substr(remote->name().size() + 1);
  if (remote == state_->remotes.end() || !remote->listed.tools.contains(name)) {
    done({false, "its server no longer offers it"});
    return {};
  }
  const auto running = std::make_shared<RemoteCall>(*remote->client, std::move(done));
  running->whole = call.whole;
  Client::Request& request = running->request;
  request.method = "tools/call";
  request.params["name"] = name;
  request.arguments = std::make_shared<std::string>(call.arguments);
  if (const auto& marked = remote->listed.tools.at(name).header_arguments; !marked.empty())
    request.headers = argument_headers(marked, parse_json(call.arguments, "arguments", kTrustedJson));
  if (!remote->client->server().url.empty())
    request.headers.emplace_back("Mcp-Name", encode_header_value(name));
  running->send();
  return [weak = std::weak_ptr(running)] {
    if (const auto cancelled = weak.lock()) {
      cancelled->done = {};
      cancelled->client.cancel(cancelled->id);
    }
  };
}

}  // namespace cordon::mcp
