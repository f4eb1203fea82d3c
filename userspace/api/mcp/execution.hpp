// One run of execute_code. Under the modern revision it spans several requests: for an approval it answers
// input_required and stays parked, guest and all, until the client calls again. So no code ever runs twice.
#pragma once

#include <map>

#include "userspace/api/mcp/server.hpp"
#include "userspace/api/mcp/tool_result.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/loop.hpp"

namespace cordon::mcp {

// A request that awaits its response.
struct OpenRequest {
  Json id;
  Server::Send send;
  bool modern = false;
  bool can_elicit = false;
  Json progress_token;
  HostTraits host;

  void succeed(Json result) const;
  void fail(api::RpcCode code, const std::string& message, std::string_view data = {}) const;
  // Sends a request of the server's own, or without `key` a notification, ahead of the response.
  void interject(std::string_view method, const Json& params, const Json& key = {}) const;
};

// Owns the action, its open questions and, while parked, its result.
class Execution : public broker::Approver, public std::enable_shared_from_this<Execution> {
 public:
  // `over` is called once nothing more will be sent.
  Execution(boost::asio::io_context& io, std::shared_ptr<const OpenRequest> request, std::string code_sha256,
            std::shared_ptr<FileShelf> shelf, std::function<void(Execution&)> over);

  // The action holds `labels` from its start, and adds to them before its result goes out.
  void start(controller::Runner& runner, controller::ActionRequest action,
             const std::shared_ptr<std::vector<HeldLabel>>& labels);
  // With `tell`, ends the open request's stream.
  void cancel(bool tell);

  const OpenRequest* request() const { return request_.get(); }
  bool is_parked_as(const std::string& state, const std::string& code_sha256) const;
  void resume(std::shared_ptr<const OpenRequest> request, const Json& responses);
  // An ElicitResult, for the question with that key if this execution asked it.
  void answer(const std::string& key, const Json& response);

  broker::Cancel ask(const broker::ToolCall& call, const std::string& rule, Done done) override;

 private:
  struct Question {
    Json params;
    Done done;
    bool put = false;
  };

  void beat_later();
  void park_soon();
  void park();
  void withdraw(const std::string& key);
  void conclude(Json result);

  std::shared_ptr<const OpenRequest> request_;  // null while parked
  std::string code_sha256_;
  std::shared_ptr<FileShelf> shelf_;
  std::function<void(Execution&)> over_;
  std::shared_ptr<controller::RunningAction> action_;
  std::map<std::string, Question> questions_;
  std::string state_;         // good for one resume()
  Json held_result_;          // of an action that ended while parked
  std::int64_t seconds_ = 0;  // for which it has run
  Alarm heartbeat_;
  Alarm parking_;
};

}  // namespace cordon::mcp
