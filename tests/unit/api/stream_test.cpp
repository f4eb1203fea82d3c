#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <csignal>
#include <random>
#include <utility>
// Boost 1.74 needs <utility> first.
#include <boost/asio/io_context.hpp>

#include "userspace/api/rpc_peer.hpp"

namespace cordon::api {
namespace {

using Events = std::vector<std::string>;

class OnALoop : public testing::Test {
 protected:
  OnALoop() {
    std::signal(SIGPIPE, SIG_IGN);
    keeps_the_loop_running_.set(std::chrono::hours(1), [] {});
  }

  static std::pair<Fd, Fd> socket_pair() {
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), "make a socket pair");
    return {Fd(ends[0]), Fd(ends[1])};
  }

  void run_until(const std::function<bool()>& done) {
    while (!done()) ASSERT_EQ(io_.run_one_for(std::chrono::seconds(60)), 1U);
  }

  boost::asio::io_context io_;
  Alarm keeps_the_loop_running_{io_};
  Events events_;
};

// The parameter says whether the stream is a socket or a pair of pipes.
class Lines : public OnALoop, public testing::WithParamInterface<bool> {
 protected:
  void open(LineLimits limits = {}) {
    Fd input;
    Fd output;
    if (GetParam()) {
      std::tie(input, to_stream_) = socket_pair();
      from_stream_ = duplicate(to_stream_.get());
    } else {
      std::tie(input, to_stream_) = make_pipe();
      std::tie(from_stream_, output) = make_pipe();
    }
    const auto note = [this](std::string event) { return [this, event] { events_.push_back(event); }; };
    stream_.emplace(
        io_, std::move(input), std::move(output), std::move(limits),
        LineStream::Handlers{
            .line = [note](std::string_view line) { return note(std::string(line)); },
            .refused = [note](std::string_view start,
                              const RpcError&) { note("refused " + std::string(start.substr(0, 2)))(); },
            .input_ended = note("ended"),
            .closed = note("closed"),
            .skipped =
                [note](std::string_view end) {
                  note("skipped " + std::string(end.substr(end.size() - 2)))();
                },
            .output_failed = note("output failed")});
  }

  static std::pair<Fd, Fd> make_pipe() {
    std::array<int, 2> ends{};
    check(pipe2(ends.data(), O_NONBLOCK), "make a pipe");
    return {Fd(ends[0]), Fd(ends[1])};
  }

  void feed(std::string_view bytes) {
    for (; !bytes.empty(); io_.poll())
      bytes.remove_prefix(std::max<ssize_t>(::write(to_stream_.get(), bytes.data(), bytes.size()), 0));
  }

  void stop_sending() {
    ::shutdown(to_stream_.get(), SHUT_WR);
    to_stream_.reset();
  }

  Fd to_stream_;
  Fd from_stream_;
  Worker worker_{io_};
  std::optional<LineStream> stream_;
};

INSTANTIATE_TEST_SUITE_P(SocketOrPipes, Lines, testing::Bool());

TEST_P(Lines, ArriveWholeAndInOrderHoweverTheyAreCut) {
  const LineLimits limits{.worker = &worker_};
  open(limits);
  std::mt19937 random(1);
  Events lines;
  std::string bytes;
  for (int number = 0; number < 60; ++number) {
    lines.push_back(std::to_string(number) + std::string(random() % (number % 5 == 4 ? 200'000 : 50), 'x'));
    bytes += (random() % 4 == 0 ? "\n \r\n" : "\n") + lines.back();
  }
  for (std::size_t at = 0, size = 0; at < bytes.size(); at += size)
    feed(std::string_view(bytes).substr(at, size = 1 + random() % (random() % 2 == 0 ? 30 : 90'000)));
  stop_sending();
  lines.emplace_back("ended");
  run_until([&] { return events_.size() >= lines.size(); });
  EXPECT_TRUE(events_ == lines);
  EXPECT_EQ(*limits.buffered, 0U);
}

TEST_P(Lines, OneThatIsTooLongIsRefusedAtOnceAndCostsNoOther) {
  open({.message_bytes = 4});
  feed("1234\nab345");
  EXPECT_EQ(events_, (Events{"1234", "refused ab"}));
  feed(std::string(100'000, 'x') + "yz\nnext\n");
  run_until([&] { return events_.size() >= 4; });
  EXPECT_EQ(events_, (Events{"1234", "refused ab", "skipped yz", "next"}));
}

TEST_P(Lines, OneThatNeverEndsClosesTheStream) {
  open({.patience = std::chrono::milliseconds(1)});
  feed("abc");
  run_until([&] { return events_.size() >= 2; });
  EXPECT_EQ(events_, (Events{"refused ab", "closed"}));
}

TEST_P(Lines, ClosingWaitsForASlowReader) {
  open();
  const std::string message(1 << 20, 'x');
  stream_->send(message);
  stream_->close();
  std::string received;
  std::array<char, 65536> block{};
  for (ssize_t count = 0; (count = ::read(from_stream_.get(), block.data(), block.size())) != 0; io_.poll())
    received.append(block.data(), std::max<ssize_t>(count, 0));
  EXPECT_TRUE(received == message + "\n");
  EXPECT_EQ(events_, Events{"closed"});
}

TEST_P(Lines, AReaderTooFarBehindIsDropped) {
  open({.unsent_bytes = 3 << 20});
  for (int count = 0; count < 4; ++count) stream_->send(std::string(1 << 20, 'x'));
  io_.poll();
  EXPECT_EQ(events_, Events{"closed"});
}

TEST_P(Lines, AFailedWriteIsReportedLaterAndReadingGoesOn) {
  open();
  ::shutdown(from_stream_.get(), SHUT_RD);
  from_stream_.reset();
  stream_->send("lost");
  EXPECT_EQ(events_, Events{});
  io_.poll();
  feed("why\n");
  EXPECT_EQ(events_, (Events{"output failed", "why"}));
}

// The server echoes "echo", never answers "wait", and throws at anything else.
class Peers : public OnALoop {
 protected:
  Peers() {
    auto [one, other] = socket_pair();
    const auto serve = [this](const RpcRequest& request) -> RpcPeer::Step {
      if (request.method == "wait") return {};
      if (request.method != "echo") throw RpcError(RpcCode::kUnknownMethod, "unknown");
      return [this, request] { server_->respond(request.id, dump_json(request.params)); };
    };
    server_.emplace(io_, std::move(one), LineLimits{.message_bytes = 200},
                    RpcPeer::Handlers{serve, [] {}, [] {}});
    client_.emplace(io_, std::move(other), LineLimits{}, RpcPeer::Handlers{{}, [] {}, [] {}});
  }

  std::string call(const std::string& method, const std::string& params = "{}") {
    return client_->call(method, params, [this, method](const RpcResponse& response) {
      events_.push_back(method + " " +
                        (response.error ? dump_json(response.error->code()) : response.result));
    });
  }

  std::optional<RpcPeer> server_;
  std::optional<RpcPeer> client_;
};

TEST_F(Peers, ABadRequestFailsOnlyItself) {
  call("wait");
  call("other");
  call("echo", "{\"a\":\"" + std::string(300, 'x') + "\"}");
  call("echo", "{,}");
  client_->forget_call(call("echo"));
  call("echo", R"({"a":1})");
  run_until([&] { return events_.size() >= 4; });
  EXPECT_EQ(events_, (Events{"other -32601", "echo -32600", "echo -32700", R"(echo {"a":1})"}));
}

TEST_F(Peers, AnErrorWithNoIdFailsEveryCallAndOneMayDestroyThePeer) {
  call("wait");
  client_->call("wait", "{}", [this](const RpcResponse&) { client_.reset(); });
  call("wait");
  server_->respond(kNoId, RpcError(RpcCode::kBusy, "busy"));
  run_until([&] { return !client_; });
  EXPECT_EQ(events_, Events{"wait -32001"});
}

}  // namespace
}  // namespace cordon::api
