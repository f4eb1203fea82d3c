// The client's end of one MCP server, of either era. It connects when first used and again after a loss.
#pragma once

#include <map>

#include "userspace/api/mcp/transport.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/loop.hpp"

namespace cordon::mcp {

// Owns the transport to the server, and the requests that await its answers.
class Client {
 public:
  struct Request {
    std::string method;
    Json params = Json::object();
    std::shared_ptr<const std::string> arguments;  // JSON text for params.arguments; may be null
    HttpHeaders headers;                           // for the modern revision
  };
  struct Answer {
    Json result;
    std::optional<std::string> failure;  // why there is no result
    std::string_view structured;         // the result's structuredContent, which is null in the tree
  };
  // Never called from within send().
  using Done = std::function<void(const Answer&)>;

  Client(boost::asio::io_context& io, ServerEntry server, std::function<void()> tools_changed);

  const ServerEntry& server() const { return server_; }
  bool is_modern() const { return modern_; }

  std::int64_t send(Request request, Done done);
  // `done` is dropped.
  void cancel(std::int64_t id);

 private:
  enum class Phase { kClosed, kProbing, kInitializing, kReady };
  struct Pending {
    Request request;
    Done done;
    bool sent = false;
    bool resent = false;
    std::unique_ptr<Alarm> give_up;  // runs after a line that may have been its answer
  };

  void connect();
  void initialize();
  void hear_probe(const Json& result);
  void hear_initialize(const Answer& answer);
  void become_ready(bool modern, std::string version);
  void transmit(std::optional<std::int64_t> id, const Request& request);
  void receive(Json message, std::string_view structured);
  void settle(std::int64_t id, const Answer& answer);
  void suspect_lost_answer(const std::string& why, bool like_answer);
  void renew_session(std::int64_t id, const std::string& why);
  void lose(const std::string& why);

  boost::asio::io_context& io_;
  ServerEntry server_;
  std::function<void()> tools_changed_;
  std::shared_ptr<Transport> transport_;
  Phase phase_ = Phase::kClosed;
  bool skip_probe_ = false;
  bool probe_succeeded_ = false;
  bool modern_ = false;
  bool logs_to_stdout_ = false;
  std::string version_;
  std::int64_t last_id_ = 0;
  std::int64_t probe_id_ = 0;
  std::int64_t initialize_id_ = 0;
  std::map<std::int64_t, Pending> pending_;
  Alarm opening_;
};

}  // namespace cordon::mcp
