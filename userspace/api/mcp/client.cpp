#include "userspace/api/mcp/client.hpp"

#include "base/error.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

// Some legacy servers ignore a request that comes before `initialize`.
constexpr std::chrono::seconds kProbePatience{2};
constexpr std::chrono::seconds kOpeningPatience{60};
constexpr std::chrono::seconds kGarbledPatience{5};

// The arguments go in as text, so that their numbers stay exact.
std::string request_text(std::optional<std::int64_t> id, const Client::Request& request, bool modern) {
  static const std::string modern_meta = dump_json({{kVersionKey, kModernVersion},
                                                    {kCapabilitiesKey, Json::object()},
                                                    {kClientInfoKey, implementation()}});
  ObjectText params;
  for (const auto& [key, value] : request.params.items()) params.add(key, value);
  if (modern) params.add_text("_meta", modern_meta);
  if (request.arguments) params.add_text("arguments", *request.arguments);
  return api::request_message(id ? std::to_string(*id) : "", request.method, params.finish());
}

}  // namespace

Client::Client(boost::asio::io_context& io, ServerEntry server, std::function<void()> tools_changed)
    : io_(io), server_(std::move(server)), tools_changed_(std::move(tools_changed)), opening_(io) {}

std::int64_t Client::send(Request request, Done done) {
  const std::int64_t id = ++last_id_;
  Pending& pending = pending_[id] = {std::move(request), std::move(done), phase_ == Phase::kReady};
  if (pending.sent) transmit(id, pending.request);
  if (phase_ == Phase::kClosed) connect();
  return id;
}

void Client::cancel(std::int64_t id) {
  const auto pending = pending_.extract(id);
  if (!pending || !pending.mapped().sent) return;
  transport_->abandon(id);
  // Over modern HTTP, closing the request is the cancellation.
  if (!modern_ || server_.url.empty()) transmit({}, {"notifications/cancelled", {{"requestId", id}}});
}

void Client::connect() {
  phase_ = Phase::kProbing;
  probe_succeeded_ = false;
  TransportEvents events{
      .message = [this](Json message,
                        std::string_view structured) { receive(std::move(message), structured); },
      .failed = [this](std::int64_t id, const std::string& why) { settle(id, {.failure = why}); },
      .garbled = [this](const std::string& why, bool like_answer) { suspect_lost_answer(why, like_answer); },
      .expired = [this](std::int64_t id, const std::string& why) { renew_session(id, why); },
      .closed = [this](const std::string& why) { lose(why); }};
  try {
    transport_ = (server_.url.empty() ? open_stdio : open_http)(io_, server_, std::move(events));
  } catch (const Error& error) {
    return opening_.set({}, [this, why = std::string(error.what())] { lose(why); });
  }
  if (skip_probe_) return initialize();
  modern_ = true;
  version_ = kModernVersion;
  transmit(probe_id_ = ++last_id_, {"server/discover"});
  opening_.set(kProbePatience, [this] {
    if (phase_ == Phase::kProbing) initialize();
  });
}

void Client::initialize() {
  phase_ = Phase::kInitializing;
  modern_ = false;
  version_.clear();
  transmit(initialize_id_ = ++last_id_, {"initialize",
                                         {{"protocolVersion", kLegacyVersions.front()},
                                          {"capabilities", Json::object()},
                                          {"clientInfo", implementation()}}});
  opening_.set(kOpeningPatience, [this] {
    if (phase_ == Phase::kInitializing) lose("it did not answer initialize");
  });
}

void Client::hear_probe(const Json& result) {
  const Json& versions = member(result, "supportedVersions");
  probe_succeeded_ = std::find(versions.begin(), versions.end(), kModernVersion) != versions.end();
  // Once `initialize` is on its way, a server of both eras will go by that.
  if (phase_ == Phase::kInitializing && initialize_id_ != 0) return;
  if (phase_ == Phase::kReady) return;
  if (probe_succeeded_) return become_ready(true, std::string(kModernVersion));
  if (phase_ == Phase::kProbing) return initialize();
  lose("it takes neither server/discover nor initialize");
}

void Client::hear_initialize(const Answer& answer) {
  const std::string& version = text_member(answer.result, "protocolVersion");
  if (is_legacy_version(version)) return become_ready(false, version);
  if (probe_succeeded_) return become_ready(true, std::string(kModernVersion));
  if (probe_id_ != 0 && !server_.url.empty()) return;  // the slow probe may yet succeed
  lose(answer.failure.value_or("it speaks the unknown revision \"" + printable(shorten(version, 40)) + "\""));
}

void Client::become_ready(bool modern, std::string version) {
  phase_ = Phase::kReady;
  modern_ = modern;
  skip_probe_ = !modern;
  version_ = std::move(version);
  opening_.cancel();
  if (!modern) transmit({}, {"notifications/initialized"});
  for (auto& [id, pending] : pending_)
    if (!std::exchange(pending.sent, true)) transmit(id, pending.request);
}

void Client::transmit(std::optional<std::int64_t> id, const Request& request) {
  Outgoing message{
      .id = id, .text = request_text(id, request, modern_), .opens_session = request.method == "initialize"};
  if (!server_.url.empty()) {
    if (modern_) {
      message.headers = request.headers;
      message.headers.emplace_back("Mcp-Method", request.method);
    }
    if (!version_.empty()) message.headers.emplace_back("MCP-Protocol-Version", version_);
  }
  transport_->send(std::move(message));
}

void Client::receive(Json message, std::string_view structured) {
  const Json& id = member(message, "id");
  if (message.contains("method")) {
    const std::string& method = text_member(message, "method");
    if (method == "notifications/tools/list_changed" && phase_ == Phase::kReady) tools_changed_();
    if (id.is_null()) return;
    std::string reply = method == "ping"
                            ? api::result_message(id_text(id), "{}")
                            : api::error_message(id_text(id), {RpcCode::kUnknownMethod,
                                                               "Cordon offers servers no such method"});
    return transport_->send({.text = std::move(reply), .headers = {{"MCP-Protocol-Version", version_}}});
  }
  if (!id.is_number_integer()) return;
  if (member(message, "result").is_object())
    return settle(id, {.result = std::move(message["result"]), .structured = structured});
  const std::string& failure = text_member(member(message, "error"), "message");
  settle(id, {.failure =
                  failure.empty() ? "its answer has neither a result object nor an error message" : failure});
}

void Client::settle(std::int64_t id, const Answer& answer) {
  if (id != 0 && id == probe_id_) {
    probe_id_ = 0;
    return hear_probe(answer.result);
  }
  if (id != 0 && id == initialize_id_) {
    initialize_id_ = 0;
    return hear_initialize(answer);
  }
  if (const auto pending = pending_.extract(id)) pending.mapped().done(answer);
}

// A stray line is either a log line or a ruined answer. Calls that get a real answer soon are unharmed.
void Client::suspect_lost_answer(const std::string& why, bool like_answer) {
  if (phase_ != Phase::kReady || pending_.empty()) logs_to_stdout_ = true;
  if (phase_ != Phase::kReady || (logs_to_stdout_ && !like_answer)) return;
  if (like_answer && pending_.size() == 1) return settle(pending_.begin()->first, {.failure = why});
  for (auto& [id, pending] : pending_) {
    if (pending.give_up) continue;
    pending.give_up = std::make_unique<Alarm>(io_);
    pending.give_up->set(kGarbledPatience, [this, id = id, why] { settle(id, {.failure = why}); });
  }
}

void Client::renew_session(std::int64_t id, const std::string& why) {
  const auto pending = pending_.find(id);
  if (pending == pending_.end() || std::exchange(pending->second.resent, true))
    return settle(id, {.failure = why});
  pending->second.sent = false;
  if (phase_ == Phase::kReady) initialize();
}

void Client::lose(const std::string& why) {
  // Some legacy servers exit at a request that comes before `initialize`.
  const bool probe_killed_it = transport_ && probe_id_ != 0 && phase_ != Phase::kReady && !skip_probe_;
  transport_.reset();
  opening_.cancel();
  phase_ = Phase::kClosed;
  probe_id_ = initialize_id_ = 0;
  skip_probe_ = probe_killed_it;
  if (probe_killed_it) return connect();
  for (const auto& [id, pending] : std::exchange(pending_, {})) pending.done({.failure = why});
}

}  // namespace cordon::mcp
