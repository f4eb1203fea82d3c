#include <algorithm>
#include <charconv>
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
#include "userspace/common/thread.hpp"

namespace cordon::mcp {
namespace {

constexpr std::size_t kMaxPosts = 32;  // at once; each has a thread
constexpr std::size_t kMaxEventsPerPost = 100'000;
constexpr int kMaxRedirects = 5;
constexpr int kMaxResumptions = 3;  // in a row that bring no event
constexpr std::chrono::seconds kNotificationTimeout{10};
constexpr const char* kSessionHeader = "Mcp-Session-Id";

// The data of each event in a text/event-stream, and where to resume it.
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

  // Drops the event that was cut off.
  void reconnect() {
    line_.clear();
    data_.clear();
    id_ = last_id_;
  }

  const std::string& last_id() const { return last_id_; }
  std::chrono::milliseconds retry() const {
    return std::chrono::milliseconds(std::clamp(retry_ms_, 10, 60'000));
  }

 private:
  std::optional<std::string_view> field(std::string_view label) const {
    if (!line_.starts_with(label)) return {};
    const std::string_view value = std::string_view(line_).substr(label.size());
    return value.substr(value.starts_with(' ') ? 1 : 0);
  }

  void end_line(std::vector<std::string>& events) {
    if (const auto data = field("data:")) data_.append(*data).append("\n");
    if (const auto id = field("id:")) id_ = *id;
    if (const auto retry = field("retry:")) std::from_chars(retry->begin(), retry->end(), retry_ms_);
    if (line_.empty()) {
      last_id_ = id_;
      if (data_.find_first_not_of(" \n") != std::string::npos) events.push_back(std::move(data_));
      data_.clear();
    }
    line_.clear();
  }

  std::string line_;
  std::string data_;
  std::string id_;
  std::string last_id_;  // of the last whole event
  int retry_ms_ = 500;
  bool after_cr_ = false;
};

struct PostReply {
  int status = 0;
  std::string session;
  std::optional<Json> response;
  std::string structured;
  std::string problem;  // why there is none
};

// The specification says 404. Many servers say 400, as they also do to a request that is itself at fault.
bool disowns_session(const PostReply& reply) {
  if (reply.status != 400 || !reply.response) return reply.status == 400 || reply.status == 404;
  return member(member(*reply.response, "error"), "code") != static_cast<int>(RpcCode::kInvalidParams);
}

// Owns one message's exchange: its POST, and the GETs that resume a stream that ends before the response.
class MessageExchange {
 public:
  // The server's own requests and notifications go to `aside` as they come.
  MessageExchange(HttpClient& client, HttpCall call, std::function<void(Json)> aside)
      : client_(client), call_(std::move(call)), aside_(std::move(aside)) {
    call_.on_body = [this](const HttpResponse& head, std::string_view chunk) {
      return take_chunk(head, chunk);
    };
  }

  // Blocks until the response.
  PostReply run() {
    fetch();
    reply_.status = head_.status;
    const bool had_session = find_header(call_.headers, kSessionHeader).has_value();
    reply_.session = find_header(head_.headers, kSessionHeader).value_or("");
    if (!had_session && !reply_.session.empty()) call_.headers.emplace_back(kSessionHeader, reply_.session);
    resume();
    return std::move(reply_);
  }

 private:
  void resume() {
    call_.method = "GET";
    call_.body = {};
    call_.headers.emplace_back("Last-Event-ID", "");
    for (int fruitless = 0; !reply_.response && !unreadable_ && head_.status < 300;) {
      std::string& resumed_at = call_.headers.back().second;
      fruitless = resumed_at == stream_.last_id() ? fruitless + 1 : 0;
      resumed_at = stream_.last_id();
      if (resumed_at.empty() || fruitless == kMaxResumptions || !pause_for(stream_.retry(), call_.stop))
        return;
      stream_.reconnect();
      fetch();
    }
  }

  // A redirect stays within the origin, since the headers hold that origin's credentials.
  void fetch() {
    for (int redirects = 0;; ++redirects) {
      fetch_once();
      const auto location = find_header(head_.headers, "Location");
      if (head_.status / 100 != 3 || head_.status == 303 || !location || redirects == kMaxRedirects) return;
      const auto url = same_origin_location(call_.url, *location);
      if (!url) {
        reply_.problem = "it redirects to another origin; if you trust that one, give it as the \"url\"";
        return;
      }
      call_.url = *url;
    }
  }

  void fetch_once() {
    head_ = {};
    body_.clear();
    try {
      head_ = client_.send(call_);
      reply_.problem = "its reply ended without an answer";
      if (!body_.empty() && head_.status / 100 != 3) take_message(body_);
    } catch (const Error& error) {
      reply_.problem = error.what();
    }
    if (head_.status >= 300)
      reply_.problem = "HTTP status " + std::to_string(head_.status) + " " + printable(shorten(body_, 200));
  }

  bool take_chunk(const HttpResponse& head, std::string_view chunk) {
    if (head_.status == 0) head_ = head;
    unreadable_ = true;  // if this throws
    bytes_ += chunk.size();
    if (bytes_ > kMaxServerMessageBytes)
      throw Error("its reply is larger than " + std::to_string(kMaxServerMessageBytes) + " bytes");
    if (find_header(head.headers, "Content-Type").value_or("").starts_with("text/event-stream"))
      for (const std::string& data : stream_.feed(chunk)) take_message(data);
    else
      body_.append(chunk);
    unreadable_ = false;
    return !reply_.response;
  }

  void take_message(std::string_view text) {
    if (++messages_ > kMaxEventsPerPost) throw Error("it sent a flood of events");
    auto [message, structured] = parse_server_message(text);
    if (message.contains("method")) return aside_(std::move(message));
    if (!message.contains("result") && !member(message, "error").is_object()) return;
    reply_.response = std::move(message);
    reply_.structured = structured;
  }

  HttpClient& client_;
  HttpCall call_;
  std::function<void(Json)> aside_;
  PostReply reply_;
  EventStream stream_;
  HttpResponse head_;  // of the latest request
  std::string body_;
  std::size_t bytes_ = 0;
  std::size_t messages_ = 0;
  bool unreadable_ = false;
};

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
                         .timeout = std::chrono::seconds(1),
                         .proxy = server_.proxy});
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
    if (message.opens_session) session_.clear();
    if (idle_.empty()) idle_.push_back(std::make_unique<HttpClient>());
    const auto post =
        posts_.emplace(posts_.end(), Post{std::move(message), session_, std::move(idle_.back())});
    idle_.pop_back();
    HttpCall call{.url = server_.url,
                  .headers = headers(post->message.headers),
                  .body = post->message.text,
                  .timeout = post->message.id ? std::chrono::seconds(0) : kNotificationTimeout,
                  .proxy = server_.proxy};
    call.headers.emplace_back("Content-Type", "application/json");
    call.headers.emplace_back("Accept", "application/json, text/event-stream");
    post->thread =
        std::jthread([&io = io_, weak = weak_from_this(), post, call](std::stop_token stop) mutable {
          call.stop = std::move(stop);
          PostReply reply = MessageExchange(*post->client, std::move(call), [&](Json aside) {
                              defer(io, [weak, aside = std::move(aside)]() mutable {
                                if (const auto self = weak.lock())
                                  self->events_.message(std::move(aside), {});
                              });
                            }).run();
          defer(io, [weak, post, reply = std::move(reply)]() mutable {
            if (const auto self = weak.lock()) self->end_post(post, std::move(reply));
          });
        });
  }

  void end_post(std::list<Post>::iterator post, PostReply reply) {
    post->thread.join();
    const std::optional<std::int64_t> id = post->message.id;
    const bool expired = !post->session.empty() && disowns_session(reply);
    if (post->message.opens_session) session_ = reply.session;
    idle_.push_back(std::move(post->client));
    posts_.erase(post);
    start_posts();
    if (!id) return;
    if (expired) return events_.expired(*id, reply.problem);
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
