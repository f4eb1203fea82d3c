#include "userspace/api/mcp/execution.hpp"

#include <algorithm>
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/tool_result.hpp"
#include "userspace/broker/approval.hpp"
#include "userspace/common/ids.hpp"

namespace cordon::mcp {
namespace {

// Progress shows the user that a run is alive, and keeps clients from giving up on it.
constexpr std::chrono::seconds kHeartbeat{1};
// Clients allow few rounds, so questions that arise together share one.
constexpr std::chrono::milliseconds kGatherQuestions{20};
constexpr std::chrono::minutes kHoldResult{10};

// Some hosts accept an empty form without showing it, so the form has a field.
Json approval_form(const broker::ToolCall& call, const std::string& rule) {
  return {{"message", broker::approval_question(call, rule)},
          {"requestedSchema",
           {{"type", "object"},
            {"properties", {{"approve", {{"type", "boolean"}, {"title", "Allow this one call"}}}}},
            {"required", {"approve"}}}}};
}

}  // namespace

void OpenRequest::succeed(Json result) const {
  if (modern) {
    result.emplace("resultType", "complete");
    result["_meta"] = {{kServerInfoKey, implementation()}};
  }
  send({api::result_message(id_text(id), dump_json(result))});
}

void OpenRequest::fail(RpcCode code, const std::string& message, std::string_view data) const {
  send({.text = api::error_message(id_text(id), {code, message}, data), .error = code});
}

void OpenRequest::interject(std::string_view method, const Json& params, const Json& key) const {
  send({.text = api::request_message(id_text(key), method, dump_json(params)), .last = false});
}

Execution::Execution(boost::asio::io_context& io, std::shared_ptr<const OpenRequest> request,
                     std::string code_sha256, std::shared_ptr<FileShelf> shelf,
                     std::function<void(Execution&)> over)
    : request_(std::move(request)),
      code_sha256_(std::move(code_sha256)),
      shelf_(std::move(shelf)),
      over_(std::move(over)),
      heartbeat_(io),
      parking_(io) {}

void Execution::start(controller::Runner& runner, controller::ActionRequest action,
                      const std::shared_ptr<std::vector<HeldLabel>>& labels) {
  if (!over_) return;
  action.labels.insert(action.labels.begin(), labels->begin(), labels->end());
  if (request_->can_elicit) action.approver = shared_from_this();
  if (!request_->progress_token.is_null()) beat_later();
  controller::ActionEvents events;
  events.finished = [weak = weak_from_this(), labels, host = request_->host,
                     folders = controller::ActionFolders{!action.input.empty(), !action.output.empty()}](
                        controller::ActionResult result) {
    for (const HeldLabel& label : result.labels) {
      if (std::ranges::count(*labels, label.name, &HeldLabel::name) == 0) labels->push_back(label);
    }
    if (const auto self = weak.lock())
      self->conclude(tool_result(std::move(result), folders, *self->shelf_, host));
  };
  events.refused = [weak = weak_from_this()](const controller::Refusal& refusal) {
    if (const auto self = weak.lock())
      self->conclude(tool_failure("The code did not run: " + refusal.message));
  };
  action_ = runner.start(std::move(action), std::move(events));
}

void Execution::beat_later() {
  heartbeat_.set(kHeartbeat, [this] {
    beat_later();
    seconds_ += kHeartbeat.count();
    if (!request_ || request_->progress_token.is_null()) return;
    const Json params{{"progressToken", request_->progress_token},
                      {"progress", seconds_},
                      {"message", questions_.empty() ? "running for " + std::to_string(seconds_) + " s"
                                                     : "waiting for approval"}};
    request_->interject("notifications/progress", params);
  });
}

void Execution::cancel(bool tell) {
  const auto self = shared_from_this();
  const auto request = std::exchange(request_, nullptr);
  questions_.clear();
  if (over_) std::exchange(over_, {})(*this);
  if (action_) std::exchange(action_, nullptr)->cancel();
  if (request && tell) request->send({});
}

void Execution::conclude(Json result) {
  action_.reset();
  if (!over_) return;
  if (!request_) {
    held_result_ = std::move(result);
    return parking_.set(kHoldResult, [this] { cancel(false); });
  }
  const auto request = request_;
  cancel(false);
  request->succeed(std::move(result));
}

broker::Cancel Execution::ask(const broker::ToolCall& call, const std::string& rule, Done done) {
  if (!over_) return {};  // the action is being cancelled
  const std::string key = "approve-" + new_id();
  const Question& question = questions_[key] = {approval_form(call, rule), std::move(done)};
  if (request_ && request_->modern)
    park_soon();
  else if (request_)
    request_->interject("elicitation/create", question.params, key);
  return [weak = weak_from_this(), key] {
    if (const auto self = weak.lock()) self->withdraw(key);
  };
}

void Execution::withdraw(const std::string& key) {
  if (questions_.erase(key) != 0 && request_ && !request_->modern)
    request_->interject("notifications/cancelled", {{"requestId", key}});
}

void Execution::park_soon() {
  if (!parking_.is_set()) parking_.set(kGatherQuestions, [this] { park(); });
}

void Execution::park() {
  if (!request_ || questions_.empty()) return;
  Json requests;
  for (auto& [key, question] : questions_) {
    question.put = true;
    requests[key] = {{"method", "elicitation/create"}, {"params", question.params}};
  }
  state_ = new_id() + new_id();  // 160 random bits
  std::exchange(request_, nullptr)
      ->succeed({{"resultType", "input_required"}, {"inputRequests", requests}, {"requestState", state_}});
}

bool Execution::is_parked_as(const std::string& state, const std::string& code_sha256) const {
  return !request_ && state == state_ && code_sha256 == code_sha256_;
}

void Execution::resume(std::shared_ptr<const OpenRequest> request, const Json& responses) {
  request_ = std::move(request);
  if (!held_result_.is_null()) return conclude(std::move(held_result_));
  std::vector<std::string> keys;
  for (const auto& [key, question] : questions_)
    if (question.put) keys.push_back(key);
  for (const std::string& key : keys) answer(key, member(responses, key));
  if (!questions_.empty()) park_soon();
}

void Execution::answer(const std::string& key, const Json& response) {
  const bool approved =
      member(response, "action") == "accept" && member(member(response, "content"), "approve") == true;
  if (const auto question = questions_.extract(key)) question.mapped().done(approved);
}

}  // namespace cordon::mcp
