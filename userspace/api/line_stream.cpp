#include "userspace/api/line_stream.hpp"

#include <utility>

#include <fmt/format.h>
#include <poll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <deque>

namespace cordon::api {

class LineStream::State : public std::enable_shared_from_this<State> {
 public:
  State(IoContext& io, Fd input, Fd output, LineLimits limits, Handlers handlers)
      : io_(io),
        input_(io, input.release()),
        pipe_(io),
        output_(output ? pipe_ : input_),
        limits_(std::move(limits)),
        handlers_(std::move(handlers)),
        slow_sender_(io),
        slow_reader_(io) {
    if (output) pipe_.assign(output.release());
    output_.non_blocking(true);
  }

  void read() {
    input_.async_read_some(boost::asio::buffer(block_),
                           [self = shared_from_this()](const ErrorCode& error, std::size_t count) {
                             if (self->closing_) return;
                             if (error) return self->end_input();
                             self->unread_ = {self->block_.data(), count};
                             self->take_unread();
                           });
  }

  void send(std::string message) {
    if (!output_.is_open()) return;
    unsent_bytes_ += unsent_.emplace_back(std::move(message += '\n')).size();
    if (unsent_.size() == 1) return write();
    if (unsent_bytes_ > limits_.unsent_bytes) shut();
  }

  void close() {
    stop_reading();
    if (unsent_.empty()) shut();
  }

  void detach() {
    detached_ = true;
    shut();
  }

 private:
  using Descriptor = boost::asio::posix::stream_descriptor;
  using ErrorCode = boost::system::error_code;
  static constexpr std::size_t kSkippedEndBytes = 256;

  bool is_socket() const { return &output_ == &input_; }

  void report_later(const std::function<void()>& handler) {
    if (detached_ || !handler) return;
    defer(io_, [self = shared_from_this(), &handler] {
      if (!self->detached_) handler();
    });
  }

  // Nothing more is read while the worker has a message, so messages take effect in order.
  void take_unread() {
    while (!unread_.empty() && !closing_ && !paused_) {
      const std::string_view piece = unread_.substr(0, unread_.find('\n'));
      const bool ends_line = piece.size() < unread_.size();
      unread_.remove_prefix(piece.size() + (ends_line ? 1 : 0));
      if (ends_line && pieces_.empty() && !skipped_end_ && piece.size() <= limits_.message_bytes) {
        perform(interpret(piece));
        continue;
      }
      hold(piece);
      ends_line ? end_line(&State::take_unread) : expect_the_rest();
    }
    if (!closing_ && !paused_) read();
  }

  void hold(std::string_view piece) {
    if (!skipped_end_) {
      if (pieces_.empty() || pieces_.back().size() >= block_.size()) pieces_.emplace_back();
      pieces_.back() += piece;
      held_bytes_ += piece.size();
      *limits_.buffered += piece.size();
      if (held_bytes_ > limits_.message_bytes) {
        refuse_held({RpcCode::kInvalidRequest,
                     fmt::format("the message is larger than the limit of {} bytes", limits_.message_bytes)});
      } else if (*limits_.buffered > std::max(limits_.most_buffered, limits_.message_bytes)) {
        refuse_held({RpcCode::kBusy, "busy: too many large messages are arriving at once"});
      }
    }
    if (skipped_end_ && skipped_end_->append(piece).size() > kSkippedEndBytes)
      skipped_end_->erase(0, skipped_end_->size() - kSkippedEndBytes);
  }

  // If the worker has to read the message, this pauses, and `resume` follows later.
  void end_line(void (State::*resume)()) {
    slow_sender_.cancel();
    if (const auto end = std::exchange(skipped_end_, std::nullopt)) {
      if (handlers_.skipped && !closing_) handlers_.skipped(*end);
      return;
    }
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
    if (!limits_.patience || slow_sender_.is_set() || closing_) return;
    slow_sender_.set(*limits_.patience, [this, patience = *limits_.patience] {
      const auto self = shared_from_this();
      refuse_held(
          {RpcCode::kInvalidRequest,
           fmt::format("the message took longer than the limit of {} ms; each must end with a newline",
                       patience.count())});
      close();
    });
  }

  void refuse_held(const RpcError& error) {
    const std::string start = pieces_.empty() ? "" : std::move(pieces_.front());
    skipped_end_.emplace();
    drop_held();
    handlers_.refused(start, error);
  }

  void drop_held() {
    *limits_.buffered -= std::exchange(held_bytes_, 0);
    pieces_.clear();
  }

  // It touches nothing that changes, so the worker's thread may call it.
  Step interpret(std::string_view text) const {
    return text.find_first_not_of(" \t\r") == std::string_view::npos ? Step() : handlers_.line(text);
  }

  static void perform(const Step& step) {
    if (step) step();
  }

  // A script that shuts down only the sending side of its socket, as `nc -N` does, still wants its answers.
  void end_input() {
    pollfd hang_up{input_.native_handle()};
    if (is_socket() && ::poll(&hang_up, 1, 0) != 0) return shut();
    end_line(&State::report_input_ended);
    if (!closing_ && !paused_) report_input_ended();
  }

  void report_input_ended() {
    if (is_socket())
      input_.async_wait(Descriptor::wait_error,
                        [self = shared_from_this()](const ErrorCode&) { self->shut(); });
    handlers_.input_ended();
  }

  void write() {
    while (!unsent_.empty()) {
      ErrorCode error;
      const std::string& message = unsent_.front();
      sent_ += output_.write_some(boost::asio::buffer(message) + sent_, error);
      if (error == boost::asio::error::would_block) return wait_for_room();
      // What the other side said before it closed may explain why, so reading goes on.
      if (error) {
        sent_ = message.size();
        report_later(handlers_.output_failed);
      }
      if (sent_ < message.size()) continue;
      unsent_bytes_ -= std::exchange(sent_, 0);
      unsent_.pop_front();
    }
    slow_reader_.cancel();
    if (closing_) shut();
  }

  void wait_for_room() {
    if (limits_.patience) slow_reader_.set(*limits_.patience * 6, [this] { shut(); });
    output_.async_wait(Descriptor::wait_write, [self = shared_from_this()](const ErrorCode&) {
      if (self->output_.is_open()) self->write();
    });
  }

  void stop_reading() {
    closing_ = true;
    slow_sender_.cancel();
    drop_held();
  }

  void shut() {
    if (!input_.is_open()) return;
    stop_reading();
    slow_reader_.cancel();
    ErrorCode ignored;
    input_.close(ignored);
    pipe_.close(ignored);
    report_later(handlers_.closed);
  }

  IoContext& io_;
  Descriptor input_;
  Descriptor pipe_;
  Descriptor& output_;  // one of the two
  LineLimits limits_;
  Handlers handlers_;
  std::array<char, 65536> block_;
  std::string_view unread_;          // of the block
  std::vector<std::string> pieces_;  // of a message that is still arriving
  std::size_t held_bytes_ = 0;
  bool paused_ = false;
  std::optional<std::string> skipped_end_;  // while the rest of a refused message is skipped
  std::deque<std::string> unsent_;
  std::size_t sent_ = 0;  // of the first unsent message
  std::size_t unsent_bytes_ = 0;
  bool closing_ = false;
  bool detached_ = false;
  Alarm slow_sender_;
  Alarm slow_reader_;
};

LineStream::LineStream(IoContext& io, Fd input, Fd output, LineLimits limits, Handlers handlers)
    : state_(std::make_shared<State>(io, std::move(input), std::move(output), std::move(limits),
                                     std::move(handlers))) {
  state_->read();
}

LineStream::~LineStream() { state_->detach(); }

void LineStream::send(std::string message) { state_->send(std::move(message)); }
void LineStream::close() { state_->close(); }

}  // namespace cordon::api
