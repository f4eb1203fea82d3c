#include <deque>
#include <list>
#include <thread>
#include <utility>

#include "base/error.hpp"
#include "userspace/api/mcp/protocol.hpp"
#include "userspace/api/mcp/transport.hpp"
#include "userspace/common/http_client.hpp"
#include "userspace/common/loop.hpp"
#include "userspace/common/run_length.hpp"
#include "userspace/common/text.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kMaxPosts = 32;  // at once; each has a thread
constexpr std::size_t kMaxEventsPerPost = 100'000;
constexpr std::chrono::seconds kNotificationTimeout{10};
constexpr const char* kSessionHeader = "Mcp-Session-Id";

// The data of each event in a text/event-stream.
class EventStream {
 public:
  std::vector<std::string> feed(std::string_view chunk) {
    std::vector<std::string> events;
    while (!chunk.empty()) {
      const std::size_t size = run_length(chunk, [](auto byte) { return (byte == '\r') | (byte == '\n'); });
      const bool rest_of_crlf = std::exchange(after_cr_, chunk[0] == '\r') && chunk[0] == '\n';
      if (size > 0)
        line_ += chunk.substr(0, size);
      else if (!rest_of_crlf)
        end_line(events);
      chunk.remove_prefix(std::max<std::size_t>(size, 1));
    }
    return events;
  }

 private:
  void end_line(std::vector<std::string>& events) {
    if (line_.starts_with("data:")) data_.append(line_, std::strlen("data:")).append("\n");
    if (line_.empty()) {
      if (data_.find_first_not_of(" \n") != std::string::npos) events.push_back(std::move(data_));
      data_.clear();
    }
    line_.clear();
  }

  std::string line_;
  std::string data_;
  bool after_cr_ = false;
};

struct PostReply {
  int status = 0;
  std::string session;
  std::optional<Json> response;
  std::string structured;
  std::string problem;  // why there is none
};

// Blocks until the response. The server's own requests and notifications go to `aside` as they come.
PostReply post_message(HttpClient& client, HttpCall call, const std::function<void(Json)>& aside) {
  PostReply reply;
  EventStream stream;
  std::string body;
  std::size_t bytes = 0;
  std::size_t events = 0;
  const auto take = [&](std::string_view text) {
    if (++events > kMaxEventsPerPost) throw Error("it sent a flood of events");
    auto [message, structured] = parse_server_message(text);
    if (message.contains("method")) return aside(std::move(message));
    if (!message.contains("result") && !member(message, "error").is_object()) return;
    reply.response = std::move(message);
    reply.structured = structured;
  };
  call.on_body = [&](const HttpResponse& head, std::string_view chunk) {
    bytes += chunk.size();
    if (bytes > kMaxServerMessageBytes)
      throw Error("its reply is larger than " + std::to_string(kMaxServerMessageBytes) + " bytes");
    reply.status = head.status;
    if (!find_header(head.headers, "Content-Type").value_or("").starts_with("text/event-stream")) {
      body.append(chunk);
      return true;
    }
    for (const std::string& data : stream.feed(chunk)) take(data);
    return !reply.response;
  };
  try {
    const HttpResponse head = client.send(call);
    reply.status = head.status;
    reply.session = find_header(head.headers, kSessionHeader).value_or("");
    reply.problem = "its reply ended without an answer";
    if (!body.empty()) take(body);
  } catch (const Error& error) {
    reply.problem = error.what();
  }
  if (reply.status >= 300)
    reply.problem = "HTTP status " + std::to_string(reply.status) + " " + printable(shorten(body, 200));
  return reply;
}

// Owns the server's session, and a thread and an HTTP client for each request in flight.
class HttpTransport : public Transport, public std::enable_shared_from_this<HttpTransport> {
 public:
  HttpTransport(boost::asio::io_context& io, ServerEntry server, TransportEvents events)
      : io_(io), server_(std::move(server)), events_(std::move(events)) {}

  ~HttpTransport() override {
    posts_.clear();
    if (session_.empty()) return;
    try {
      HttpClient().send({.method = "DELETE",
                         .url = server_.url,
                         .headers = headers({}),
                         .timeout = std::chrono::seconds(1)});
    } catch (const Error&) {
      return;  // the server will expire the session
    }
  }

  void send(Outgoing message) override {
    waiting_.push_back(std::move(message));
    start_posts();
  }

  void abandon(std::int64_t id) override {
    std::erase_if(waiting_, [&](const Outgoing& message) { return message.id == id; });
    for (Post& post : posts_)
      if (post.message.id == id) post.thread.request_stop();
  }

 private:
  struct Post {
    Outgoing message;
    std::string session;
    std::unique_ptr<HttpClient> client;
    std::jthread thread;  // last, so that it is joined first
  };

  HttpHeaders headers(HttpHeaders own) const {
    own.insert(own.end(), server_.headers.begin(), server_.headers.end());
    if (!session_.empty()) own.emplace_back(kSessionHeader, session_);
    return own;
  }

  // A request waits for the notifications before it: none may overtake notifications/initialized.
  void start_posts() {
    const auto notifying = [](const Post& post) { return !post.message.id; };
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const bool blocked = next->id ? posts_.size() >= kMaxPosts || std::ranges::any_of(posts_, notifying)
                                    : posts_.size() >= 2 * kMaxPosts;
      if (blocked) {
        ++next;
        continue;
      }
      start_post(std::move(*next));
      next = waiting_.erase(next);
    }
  }

  void start_post(Outgoing message) {
    if (idle_.empty()) idle_.push_back(std::make_unique<HttpClient>());
    const auto post =
        posts_.emplace(posts_.end(), Post{std::move(message), session_, std::move(idle_.back())});
    idle_.pop_back();
    HttpCall call{.url = server_.url,
                  .headers = headers(post->message.headers),
                  .body = post->message.text,
                  .timeout = post->message.id ? std::chrono::seconds(0) : kNotificationTimeout};
    call.headers.emplace_back("Content-Type", "application/json");
    call.headers.emplace_back("Accept", "application/json, text/event-stream");
    post->thread =
        std::jthread([&io = io_, weak = weak_from_this(), post, call](std::stop_token stop) mutable {
          call.stop = std::move(stop);
          PostReply reply = post_message(*post->client, std::move(call), [&](Json aside) {
            defer(io, [weak, aside = std::move(aside)]() mutable {
              if (const auto self = weak.lock()) self->events_.message(std::move(aside), {});
            });
          });
          defer(io, [weak, post, reply = std::move(reply)]() mutable {
            if (const auto self = weak.lock()) self->end_post(post, std::move(reply));
          });
        });
  }

  void end_post(std::list<Post>::iterator post, PostReply reply) {
    post->thread.join();
    const std::optional<std::int64_t> id = post->message.id;
    const bool expired = reply.status == 404 && !post->session.empty();
    if (expired && post->session == session_) session_.clear();
    if (post->session.empty() && !reply.session.empty()) session_ = reply.session;
    idle_.push_back(std::move(post->client));
    posts_.erase(post);
    start_posts();
    if (!id) return;
    if (expired) return events_.expired(*id);
    if (!reply.response) return events_.failed(*id, reply.problem);
    (*reply.response)["id"] = *id;  // an HTTP error's body need not repeat it
    events_.message(*std::move(reply.response), reply.structured);
  }

  boost::asio::io_context& io_;
  ServerEntry server_;
  TransportEvents events_;
  std::string session_;
  std::deque<Outgoing> waiting_;
  std::vector<std::unique_ptr<HttpClient>> idle_;
  std::list<Post> posts_;
};

}  // namespace

std::shared_ptr<Transport> open_http(boost::asio::io_context& io, const ServerEntry& server,
                                     TransportEvents events) {
  return std::make_shared<HttpTransport>(io, server, std::move(events));
}

}  // namespace cordon::mcp
