#include "userspace/api/rpc_peer.hpp"

#include <utility>

#include <fmt/format.h>
#include <poll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <deque>
#include <map>

namespace cordon::api {

using boost::system::error_code;
using UnixStream = boost::asio::local::stream_protocol;

class RpcPeer::State : public std::enable_shared_from_this<State> {
 public:
  State(IoContext& io, Fd socket, RpcLimits limits, Handlers handlers)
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
                              self->unread_ = {self->block_.data(), count};
                              self->take_unread();
                            });
  }

  void send(std::string message) {
    if (!socket_.is_open()) return;
    unsent_bytes_ += message.size();
    unsent_.push_back(std::move(message));
    if (unsent_.size() == 1) return write();
    if (unsent_bytes_ > limits_.unsent_bytes) shut();
  }

  std::string expect(std::function<void(RpcResponse)> done) {
    std::string id = "\"c" + std::to_string(++last_call_) + '"';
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
    defer(io_, [self = shared_from_this(), step] {
      if (!self->detached_) ((*self).*step)();
    });
  }

  // Nothing more is read while the worker has a message, so messages take effect in order.
  void take_unread() {
    while (!unread_.empty() && !closing_ && !paused_) {
      const std::string_view piece = unread_.substr(0, unread_.find('\n'));
      const bool ends_line = piece.size() < unread_.size();
      unread_.remove_prefix(piece.size() + (ends_line ? 1 : 0));
      if (ends_line && pieces_.empty() && !skipping_ && piece.size() <= limits_.message_bytes) {
        perform(interpret(piece));
        continue;
      }
      hold(piece);
      if (!ends_line) {
        expect_the_rest();
        break;
      }
      slow_sender_.cancel();
      skipping_ = false;
      take_held_message(&State::take_unread);
    }
    if (!closing_ && !paused_) read();
  }

  void hold(std::string_view piece) {
    if (skipping_) return;
    if (pieces_.empty() || pieces_.back().size() >= block_.size()) pieces_.emplace_back();
    pieces_.back() += piece;
    held_bytes_ += piece.size();
    *limits_.buffered += piece.size();
    if (held_bytes_ > limits_.message_bytes) {
      reject_held({RpcCode::kInvalidRequest,
                   fmt::format("the message is larger than the limit of {} bytes", limits_.message_bytes)});
    } else if (*limits_.buffered > std::max(limits_.most_buffered, limits_.message_bytes)) {
      reject_held({RpcCode::kBusy, "busy: too many large messages are arriving at once"});
    }
  }

  // If the worker has to read the message, this pauses, and `resume` follows later.
  void take_held_message(void (State::*resume)()) {
    const auto text = std::make_shared<std::string>();
    auto work = [this, text, pieces = std::exchange(pieces_, {}), size = held_bytes_]() mutable {
      text->reserve(size);
      for (const std::string& piece : std::exchange(pieces, {})) *text += piece;
      return interpret(*text);
    };
    if (!limits_.worker || !Worker::is_large(held_bytes_)) {
      drop_held();
      return perform(work());
    }
    paused_ = true;
    const std::size_t size = std::exchange(held_bytes_, 0);
    limits_.worker->process(size, std::move(work),
                            [self = shared_from_this(), text, size, resume](auto&& step) {
                              *self->limits_.buffered -= size;
                              self->paused_ = false;
                              if (!self->closing_) perform(step());
                              if (!self->closing_) ((*self).*resume)();
                            });
  }

  void expect_the_rest() {
    if (slow_sender_.is_set() || closing_) return;
    slow_sender_.set(limits_.patience, [this] {
      const std::string message =
          fmt::format("the message took longer than the limit of {} ms; each must end with a newline",
                      limits_.patience.count());
      reject_held({RpcCode::kInvalidRequest, message});
      close();
    });
  }

  void reject_held(const RpcError& error) {
    const RpcMalformed message =
        unreadable_message(pieces_.empty() ? std::string_view() : pieces_.front(), error);
    skipping_ = true;
    drop_held();
    reject(message);
  }

  void drop_held() {
    *limits_.buffered -= std::exchange(held_bytes_, 0);
    pieces_.clear();
  }

  // It touches nothing that changes, so the worker's thread may call it.
  Step interpret(std::string_view text) {
    if (text.find_first_not_of(" \t\r") == std::string_view::npos) return {};
    auto message = read_message(text, limits_.depth);
    if (auto* response = std::get_if<RpcResponse>(&message))
      return [this, response = std::move(*response)]() mutable { take_response(std::move(response)); };
    if (auto* malformed = std::get_if<RpcMalformed>(&message))
      return [this, malformed = std::move(*malformed)] { reject(malformed); };

    auto& request = std::get<RpcRequest>(message);
    std::string id = request.id;
    Step step;
    try {
      step = handlers_.request(std::move(request));
    } catch (const std::exception&) {
      step = [error = std::current_exception()] { std::rethrow_exception(error); };
    }
    return [this, id = std::move(id), step = std::move(step)] { serve(id, step); };
  }

  static void perform(const Step& step) {
    if (step) step();
  }

  void serve(const std::string& id, const Step& step) {
    try {
      perform(step);
    } catch (const RpcError& error) {
      if (!id.empty()) send(error_line(id, error));
    } catch (const std::exception& error) {
      if (!id.empty()) send(error_line(id, {RpcCode::kInvalidParams, error.what()}));
    }
  }

  void reject(const RpcMalformed& message) {
    if (message.may_be_response && calls_.contains(message.id))
      return take_response({.error = message.error, .id = message.id});
    if (!message.id.empty()) send(error_line(message.id, message.error));
  }

  void take_response(RpcResponse response) {
    // The other side could not read a message, and cannot say which.
    if (response.id == kNoId && response.error) return fail_calls_with(*response.error);
    if (auto call = calls_.extract(response.id)) call.mapped()(std::move(response));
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
    take_held_message(&State::report_input_ended);
    if (!paused_) report_input_ended();
  }

  void report_input_ended() {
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
    drop_held();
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

  IoContext& io_;
  UnixStream::socket socket_;
  RpcLimits limits_;
  Handlers handlers_;
  std::array<char, 65536> block_;
  std::string_view unread_;          // of the block
  std::vector<std::string> pieces_;  // of a message that is still arriving
  std::size_t held_bytes_ = 0;
  bool paused_ = false;
  bool skipping_ = false;  // the rest of a message that was refused
  std::deque<std::string> unsent_;
  std::size_t sent_ = 0;  // of the first unsent message
  std::size_t unsent_bytes_ = 0;
  std::map<std::string, std::function<void(RpcResponse)>> calls_;
  std::uint64_t last_call_ = 0;
  bool input_ended_ = false;
  bool closing_ = false;
  bool detached_ = false;
  Alarm slow_sender_;
  Alarm slow_reader_;
};

RpcPeer::RpcPeer(IoContext& io, Fd socket, RpcLimits limits, Handlers handlers)
    : state_(std::make_shared<State>(io, std::move(socket), std::move(limits), std::move(handlers))) {
  state_->read();
}

RpcPeer::~RpcPeer() { state_->detach(); }

void RpcPeer::send(std::string line) { state_->send(std::move(line)); }

void RpcPeer::respond(std::string_view id, std::string_view result) {
  send(result_line(id, [&](std::string& line) { line += result; }));
}

std::string RpcPeer::call(std::string_view method, std::string_view params,
                          std::function<void(RpcResponse)> done) {
  std::string id = state_->expect(std::move(done));
  send(request_line(id, method, params));
  return id;
}

void RpcPeer::forget_call(const std::string& id) { state_->forget(id); }

void RpcPeer::close() { state_->close(); }

}  // namespace cordon::api
