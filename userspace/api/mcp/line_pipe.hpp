// MCP's stdio framing: one message a line, over a pair of descriptors.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
// Boost 1.74 needs <utility> first.
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>

#include "base/fd.hpp"

namespace cordon::mcp {

class LinePipe : public std::enable_shared_from_this<LinePipe> {
 public:
  struct Events {
    std::function<void(std::string line)> line;
    // A line is past the limit. Called with its first bytes at once, and with its last if it ever ends.
    std::function<void(std::string_view fragment, bool ended)> too_long;
    std::function<void()> input_ended;
    std::function<void()> output_failed;
  };

  LinePipe(boost::asio::io_context& io, Fd input, Fd output, std::size_t max_line, Events events);

  void start() { read(); }
  void write(std::string line);
  // Calls `done` once everything written has gone out, or cannot.
  void flush(std::function<void()> done);
  // No event follows.
  void close();

 private:
  void read();
  void take(std::string_view piece, bool ends_line);
  void write_next();

  boost::asio::posix::stream_descriptor input_;
  boost::asio::posix::stream_descriptor output_;
  std::size_t max_line_;
  Events events_;
  bool closed_ = false;
  std::string chunk_;
  std::string line_;
  bool skipping_ = false;
  std::deque<std::string> unsent_;
  std::size_t unsent_bytes_ = 0;
  std::function<void()> flushed_;
};

}  // namespace cordon::mcp
