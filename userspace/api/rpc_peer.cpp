#include "userspace/api/rpc_peer.hpp"

#include <utility>

#include <fmt/format.h>
#include <poll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <deque>
#include <map>

#include "userspace/common/json_member.hpp"

namespace cordon::api {

using boost::system::error_code;
using UnixStream = boost::asio::local::stream_protocol;

class RpcPeer::State : public std::enable_shared_from_this<State> {
 public:
  State(controller::IoContext& io, Fd socket, RpcLimits limits, Handlers handlers)
      : io_(io),
        socket_(io, UnixStream(), socket.release()),
        limits_(std::move(limits)),
        handlers_(std::move(handlers)),
        slow_sender_(io),
        slow_reader_(io) {
    socket_.non_blocking(true);
  }

  void read() {
    socket_.async_read_some(boost::asio::buffer(block_),
                            [self = shared_from_this()](const error_code& error, std::size_t count) {
                              if (self->closing_) return;
                              if (error) return self->end_input();
                              self->take({self->block_.data(), count});
                              if (!self->closing_) self->read();
                            });
  }

  void send(std::string message) {
    if (!socket_.is_open()) return;
    unsent_bytes_ += message.size();
    unsent_.push_back(std::move(message));
    if (unsent_.size() == 1) return write();
    if (unsent_bytes_ > limits_.unsent_bytes) shut();
  }

  void respond(const Json& id, const RpcError& error) {
    const Json body = {{"code", error.code()}, {"message", error.what()}};
    send(dump_json({{"jsonrpc", "2.0"}, {"id", id}, {"error", body}}) + '\n');
  }

  std::string expect(std::function<void(RpcResponse)> done) {
    std::string id = "c" + std::to_string(++last_call_);
    calls_.emplace(id, std::move(done));
    if (input_ended_) later(&State::fail_calls);
    return id;
  }

  void forget(const std::string& id) { calls_.erase(id); }

  void close() {
    stop_reading();
    if (unsent_.empty()) shut();
  }

  void detach() {
    detached_ = true;
    shut();
  }

 private:
  void later(void (State::*step)()) {
    controller::defer(io_, [self = shared_from_this(), step] {
      if (!self->detached_) ((*self).*step)();
    });
  }

  void take(std::string_view bytes) {
    while (!bytes.empty() && !closing_) {
      const std::size_t end = bytes.find('\n');
      if (end != std::string_view::npos && partial_.empty() && !skipping_) {
        dispatch(bytes.substr(0, end));
      } else {
        hold(bytes.substr(0, end));
        if (end == std::string_view::npos) return expect_the_rest();
        slow_sender_.cancel();
        skipping_ = false;
        dispatch(take_partial());
      }
      bytes.remove_prefix(end + 1);
    }
  }

  void hold(std::string_view piece) {
    if (skipping_) return;
    partial_ += piece;
    *limits_.buffered += piece.size();
    const bool too_large = partial_.size() > limits_.message_bytes;
    skipping_ = too_large || *limits_.buffered > std::max(limits_.most_buffered, limits_.message_bytes);
    if (!skipping_) return;
    reject(take_partial(),
           too_large ? RpcError(RpcCode::kInvalidRequest,
                                fmt::format("the message is larger than the limit of {} bytes",
                                            limits_.message_bytes))
                     : RpcError(RpcCode::kBusy, "busy: too many large messages are arriving at once"));
  }

  void expect_the_rest() {
    if (slow_sender_.is_set() || closing_) return;
    slow_sender_.set(limits_.patience, [this] {
      const std::string message =
          fmt::format("the message took longer than the limit of {} ms; each must end with a newline",
                      limits_.patience.count());
      reject(take_partial(), RpcError(RpcCode::kInvalidRequest, message));
      close();
    });
  }

  // A message that cannot be read usually begins with its id, and then only that request or call fails.
  void reject(std::string_view text, const RpcError& error) {
    Json id = Json::parse(member_text(text.substr(0, 1024), "id"), nullptr, false);
    if (!id.is_string() && !id.is_number()) id = nullptr;
    if (id.is_string())
      if (auto call = calls_.extract(id.get<std::string>())) return call.mapped()({error});
    respond(id, error);
  }

  std::string take_partial() {
    *limits_.buffered -= partial_.size();
    return std::exchange(partial_, {});
  }

  void dispatch(std::string_view text) {
    if (text.find_first_not_of(" \t\r") == std::string_view::npos) return;
    Json message;
    try {
      message = parse_json(text, "the message", {limits_.message_bytes, limits_.depth});
    } catch (const Error& error) {
      return reject(text, RpcError(RpcCode::kParseError, error.what()));
    }
    if (!message.is_object())
      return respond(nullptr, RpcError(RpcCode::kInvalidRequest, "a message must be one JSON object"));
    if (!message.contains("method") && (message.contains("result") || message.contains("error")))
      return take_response(message, text);
    take_request(message, text);
  }

  void take_request(Json& message, std::string_view text) {
    std::optional<Json> id;
    if (message.contains("id")) id = message["id"];
    const bool usable_id = !id || id->is_primitive();
    if (!usable_id || message["jsonrpc"] != "2.0" || !message["method"].is_string()) {
      return respond(
          usable_id ? id.value_or(Json()) : Json(),
          RpcError(RpcCode::kInvalidRequest,
                   R"(a request needs "jsonrpc": "2.0", a "method", and a string or number as "id")"));
    }
    try {
      Json params = std::move(message["params"]);
      if (params.is_null()) params = Json::object();
      if (!params.is_object()) throw Error(R"("params" must be an object)");
      handlers_.request({id, message["method"], std::move(params), text});
    } catch (const RpcError& error) {
      if (id) respond(*id, error);
    } catch (const std::exception& error) {
      if (id) respond(*id, RpcError(RpcCode::kInvalidParams, error.what()));
    }
  }

  void take_response(Json& message, std::string_view text) {
    RpcResponse response{.text = text};
    if (Json error = std::move(message["error"]); !error.is_null()) {
      if (!error.is_object()) error = {{"message", error}};
      const RpcCode code =
          error["code"].is_number_integer() ? error["code"].get<RpcCode>() : RpcCode::kInvalidRequest;
      response.error.emplace(
          code, error["message"].is_string() ? error["message"].get<std::string>() : dump_json(error));
    }
    response.result = std::move(message["result"]);
    const Json& id = message["id"];
    // The other side could not read a message, and cannot say which.
    if (id.is_null() && response.error) return fail_calls_with(*response.error);
    if (!id.is_string()) return;
    if (auto call = calls_.extract(id.get<std::string>())) call.mapped()(std::move(response));
  }

  void fail_calls() {
    fail_calls_with(RpcError(RpcCode::kSetUpFailed, "the other side closed the connection"));
  }

  void fail_calls_with(const RpcError& error) {
    while (!calls_.empty() && !detached_) calls_.extract(calls_.begin()).mapped()({error});
  }

  // A script that shuts down only its sending side, as `nc -N` does, still wants its answers.
  void end_input() {
    pollfd state{socket_.native_handle()};
    if (::poll(&state, 1, 0) != 0) return shut();
    slow_sender_.cancel();
    dispatch(take_partial());
    input_ended_ = true;
    fail_calls();
    if (detached_) return;
    socket_.async_wait(UnixStream::socket::wait_error,
                       [self = shared_from_this()](const error_code&) { self->shut(); });
    handlers_.input_ended();
  }

  void write() {
    while (!unsent_.empty()) {
      error_code error;
      const std::string& message = unsent_.front();
      sent_ += socket_.write_some(boost::asio::buffer(message) + sent_, error);
      if (error == boost::asio::error::would_block) return wait_for_room();
      // What the other side said before it closed may explain why, so reading goes on.
      if (error) sent_ = message.size();
      if (sent_ < message.size()) continue;
      unsent_bytes_ -= std::exchange(sent_, 0);
      unsent_.pop_front();
    }
    slow_reader_.cancel();
    if (closing_) shut();
  }

  void wait_for_room() {
    slow_reader_.set(limits_.patience * 6, [this] { shut(); });
    socket_.async_wait(UnixStream::socket::wait_write, [self = shared_from_this()](const error_code&) {
      if (self->socket_.is_open()) self->write();
    });
  }

  void stop_reading() {
    closing_ = true;
    slow_sender_.cancel();
    take_partial();
  }

  void shut() {
    if (!socket_.is_open()) return;
    stop_reading();
    slow_reader_.cancel();
    error_code ignored;
    socket_.close(ignored);
    if (!detached_) later(&State::report_closed);
  }

  void report_closed() { handlers_.closed(); }

  controller::IoContext& io_;
  UnixStream::socket socket_;
  RpcLimits limits_;
  Handlers handlers_;
  std::array<char, 65536> block_;
  std::string partial_;
  bool skipping_ = false;  // the rest of a message that was refused
  std::deque<std::string> unsent_;
  std::size_t sent_ = 0;  // of the first unsent message
  std::size_t unsent_bytes_ = 0;
  std::map<std::string, std::function<void(RpcResponse)>> calls_;
  std::uint64_t last_call_ = 0;
  bool input_ended_ = false;
  bool closing_ = false;
  bool detached_ = false;
  controller::Alarm slow_sender_;
  controller::Alarm slow_reader_;
};

RpcPeer::RpcPeer(controller::IoContext& io, Fd socket, RpcLimits limits, Handlers handlers)
    : state_(std::make_shared<State>(io, std::move(socket), std::move(limits), std::move(handlers))) {
  state_->read();
}

RpcPeer::~RpcPeer() { state_->detach(); }

void RpcPeer::respond(const Json& id, std::string_view result) {
  state_->send(fmt::format("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{}}}\n", dump_json(id), result));
}

void RpcPeer::respond(const Json& id, const RpcError& error) { state_->respond(id, error); }

void RpcPeer::notify(std::string_view method, std::string_view params) {
  state_->send(fmt::format("{{\"jsonrpc\":\"2.0\",\"method\":\"{}\",\"params\":{}}}\n", method, params));
}

std::string RpcPeer::call(std::string_view method, std::string_view params,
                          std::function<void(RpcResponse)> done) {
  std::string id = state_->expect(std::move(done));
  state_->send(fmt::format("{{\"jsonrpc\":\"2.0\",\"id\":\"{}\",\"method\":\"{}\",\"params\":{}}}\n", id,
                           method, params));
  return id;
}

void RpcPeer::forget_call(const std::string& id) { state_->forget(id); }

void RpcPeer::close() { state_->close(); }

}  // namespace cordon::api
