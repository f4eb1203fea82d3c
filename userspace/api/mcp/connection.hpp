// The client's end of one MCP server, of either era. It connects when first used and again after a loss.
#pragma once

#include <map>
#include <utility>
// Boost 1.74 needs <utility> first.
#include <boost/asio/steady_timer.hpp>

#include "userspace/api/mcp/transport.hpp"
#include "userspace/common/json.hpp"

namespace cordon::mcp {

class Connection {
 public:
  struct Request {
    std::string method;
    Json params = Json::object();
    std::string arguments;  // JSON text for params.arguments, if not empty
    HttpHeaders headers;    // for the modern revision
  };
  // `failure` is empty if there is a result. Never called from within send().
  using Done = std::function<void(Json result, const std::string& failure)>;

  Connection(boost::asio::io_context& io, ServerEntry server, std::function<void()> tools_changed);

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
    std::unique_ptr<boost::asio::steady_timer> doubt;  // runs after a line that may have been its answer
  };

  void after(boost::asio::steady_timer& timer, std::chrono::milliseconds delay, std::function<void()> action);
  void connect();
  void initialize();
  void hear_probe(const Json& result);
  void hear_initialize(const Json& result, const std::string& failure);
  void become_ready(bool modern, std::string version);
  void transmit(std::optional<std::int64_t> id, const Request& request);
  void receive(Json message);
  void settle(std::int64_t id, Json result, const std::string& failure);
  void doubt(const std::string& why, bool like_answer);
  void renew_session(std::int64_t id);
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
  boost::asio::steady_timer opening_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace cordon::mcp
