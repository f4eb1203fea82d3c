#include "userspace/api/mcp/line_pipe.hpp"

#include <boost/asio/write.hpp>

namespace cordon::mcp {
namespace {

constexpr std::size_t kPipeChunkBytes = 64 << 10;
constexpr std::size_t kFragmentBytes = 256;
constexpr std::size_t kMaxUnsentBytes = 1 << 30;  // a peer this far behind has stopped reading

}  // namespace

LinePipe::LinePipe(boost::asio::io_context& io, Fd input, Fd output, std::size_t max_line, Events events)
    : input_(io, input.release()),
      output_(io, output.release()),
      max_line_(max_line),
      events_(std::move(events)),
      chunk_(kPipeChunkBytes, '\0') {}

void LinePipe::read() {
  input_.async_read_some(
      boost::asio::buffer(chunk_),
      [this, self = shared_from_this()](boost::system::error_code error, std::size_t count) {
        std::string_view bytes(chunk_.data(), count);
        for (std::size_t end = 0; (end = bytes.find('\n')) != std::string_view::npos;) {
          take(bytes.substr(0, end), true);
          bytes.remove_prefix(end + 1);
        }
        take(bytes, error.failed());
        if (closed_) return;
        error ? events_.input_ended() : read();
      });
}

void LinePipe::take(std::string_view piece, bool ends_line) {
  if (closed_) return;
  line_.append(piece);
  if (!skipping_ && line_.size() > max_line_) {
    skipping_ = true;
    events_.too_long(std::string_view(line_).substr(0, kFragmentBytes), false);
  }
  if (skipping_ && line_.size() > kFragmentBytes) line_.substr(line_.size() - kFragmentBytes).swap(line_);
  if (!ends_line || closed_) return;
  std::string line = std::exchange(line_, {});
  if (std::exchange(skipping_, false)) return events_.too_long(line, true);
  if (line.find_first_not_of(" \t\r") != std::string::npos) events_.line(std::move(line));
}

void LinePipe::write(std::string line) {
  if (closed_ || !output_.is_open()) return;
  if (unsent_bytes_ > kMaxUnsentBytes) return output_.close();  // fails the write in progress
  unsent_bytes_ += line.size() + 1;
  unsent_.push_back(std::move(line.append("\n")));
  if (unsent_.size() == 1) write_next();
}

void LinePipe::write_next() {
  boost::asio::async_write(
      output_, boost::asio::buffer(unsent_.front()),
      [this, self = shared_from_this()](boost::system::error_code error, std::size_t count) {
        if (closed_) return;
        unsent_bytes_ -= count;
        unsent_.pop_front();
        if (error) {
          unsent_.clear();
          output_.close();
          events_.output_failed();
        }
        if (!unsent_.empty()) return write_next();
        if (flushed_) std::exchange(flushed_, {})();
      });
}

void LinePipe::flush(std::function<void()> done) {
  if (unsent_.empty()) return done();
  flushed_ = std::move(done);
}

void LinePipe::close() {
  closed_ = true;
  input_.close();
  output_.close();
}

}  // namespace cordon::mcp
