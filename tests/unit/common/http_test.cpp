#include <gtest/gtest.h>

#include <utility>

#include <boost/asio/io_context.hpp>
#include <future>
#include <thread>

#include "base/error.hpp"
#include "userspace/common/http_client.hpp"
#include "userspace/common/http_server.hpp"

namespace cordon {
namespace {

class HttpTest : public testing::Test {
 protected:
  ~HttpTest() override { io.stop(); }

  void answer(const HttpRequest& request, const std::shared_ptr<HttpReply>& reply) {
    if (request.target == "/echo") return reply->send({201, {{"X-Method", request.method}}, request.body});
    if (request.target == "/throw") throw Error("no");
    reply->begin(200, {});
    reply->write("first");
    if (request.target == "/stream") return reply->write(" last"), reply->end();
    reply->on_disconnect([this, reply] { disconnected.set_value(); });
  }
  std::string url(const char* path) const {
    return "http://127.0.0.1:" + std::to_string(server.port()) + path;
  }

  std::promise<void> disconnected;
  boost::asio::io_context io;
  HttpServer server{io,
                    {.listen = "127.0.0.1:0", .max_body_bytes = 100'000},
                    [this](const HttpRequest& request, const auto& reply) { answer(request, reply); }};
  std::jthread thread{[this] { io.run(); }};
  HttpClient client;
};

TEST_F(HttpTest, CarriesBodiesHeadersAndStreams) {
  const std::string body(100'000, '\0');
  const HttpResponse echo = client.send({.method = "PUT", .url = url("/echo"), .body = body});
  EXPECT_EQ(echo.status, 201);
  EXPECT_EQ(find_header(echo.headers, "x-method"), "PUT");
  EXPECT_EQ(echo.body, body);
  EXPECT_EQ(client.send({.method = "GET", .url = url("/stream")}).body, "first last");
  EXPECT_EQ(client.send({.url = url("/throw")}).status, 500);
}

TEST_F(HttpTest, RefusesWhatIsPastALimit) {
  EXPECT_EQ(client.send({.url = url("/echo"), .body = std::string(100'001, 'x')}).status, 413);
  EXPECT_EQ(client.send({.url = url("/echo"), .headers = {{"X", std::string(40'000, 'x')}}}).status, 431);
  EXPECT_THROW(client.send({.url = url("/echo"), .body = "12345", .max_response_bytes = 4}), Error);
  EXPECT_THROW(client.send({.url = url("/echo"), .headers = {{"X", "a\r\nY: b"}}}), Error);
}

TEST_F(HttpTest, AStoppedCallEndsAndTheServerNotices) {
  std::stop_source stop;
  const auto on_body = [&](const HttpResponse&, std::string_view) { return stop.request_stop(); };
  EXPECT_THROW(
      client.send({.url = url("/endless"), .timeout = {}, .on_body = on_body, .stop = stop.get_token()}),
      Error);
  disconnected.get_future().wait();
  EXPECT_EQ(client.send({.url = url("/echo")}).status, 201);
}

}  // namespace
}  // namespace cordon
