// HTTP/2, a frame at a time. Each request is checked as in HTTP/1. Bodies, settings and flow control pass
// between the two ends, so the broker holds no more than a frame.
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <latch>
#include <map>
#include <thread>

#include "userspace/common/text.hpp"
#include "userspace/egress/connection.hpp"
#include "userspace/egress/http2_wire.hpp"

namespace cordon::egress {
namespace {

constexpr std::size_t kMaxOpenRequests = 1024;
// A front end may turn the request into HTTP/1, where these would change how it is read.
constexpr const char* kHttp1Headers[] = {"connection", "keep-alive", "proxy-connection", "transfer-encoding",
                                         "upgrade"};

// The request as HTTP/1 would put it.
Head head_of(const HttpHeaders& fields) {
  Head all{.headers = fields};
  Head head{.method = find_header(fields, ":method").value_or(""),
            .target = find_header(fields, ":path").value_or("")};
  const std::string scheme = find_header(fields, ":scheme").value_or("");
  const auto is_valid = [](int (*check)(const std::uint8_t*, std::size_t), const std::string& text) {
    return check(reinterpret_cast<const std::uint8_t*>(text.data()), text.size()) != 0;
  };
  if (!is_valid(nghttp2_check_method, head.method) || !is_valid(nghttp2_check_path, head.target) ||
      (scheme != "http" && scheme != "https"))
    throw Refusal("the request lacks a valid method, scheme or path");
  for (const auto& [name, value] : fields) {
    if ((name.starts_with(':') || name == "content-length") && all.count(name.c_str()) > 1)
      throw Refusal("the request repeats " + shorten(name, 32));
    if (std::ranges::count(kHttp1Headers, name)) throw Refusal("HTTP/2 forbids the header " + name);
    if (name == ":authority" && find_header(fields, "host") == value) continue;
    head.headers.emplace_back(name == ":authority" ? "host" : name, value);
  }
  return head;
}

std::optional<std::uint64_t> promised_size(const HttpHeaders& fields) {
  const std::optional<std::string> text = find_header(fields, "content-length");
  if (!text) return {};
  std::uint64_t size = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), size);
  if (error != std::errc() || end != text->data() + text->size())
    throw Refusal("Content-Length is not one number");
  return size;
}

class Http2Relay {
 public:
  Http2Relay(GuestConnection& connection, Outbox::Entry& entry, std::uint32_t last_stream)
      : connection_(connection),
        entry_(entry),
        guest_(connection.guest),
        server_(connection.upstream.value().stream),
        last_seen_(last_stream),
        last_forwarded_(last_stream) {}

  void run() {
    const std::jthread download([this] { carry_responses(); });
    try {
      carry_requests();
      return server_.finish_writing();
    } catch (const std::exception& error) {
      // Anything else means that one side has gone.
      if (dynamic_cast<const MalformedMessage*>(&error)) connection_.report("request", Refusal(error.what()));
    }
    shutdown(server_.fd(), SHUT_RDWR);
  }

 private:
  void carry_requests() {
    if (!opens_as_http2(guest_)) throw Error("the guest does not speak HTTP/2");
    guest_.consume(kHttp2Preface.size());
    server_.write(kHttp2Preface);
    for (FrameReader reader(guest_); std::optional<Frame> frame = reader.read();) {
      if (frame->type == NGHTTP2_HEADERS && frame->stream > last_seen_) {
        open_request(*frame);
      } else if (frame->type == NGHTTP2_HEADERS) {
        // Trailers are dropped: they arrive after the request has been judged.
        carry_body({.flags = NGHTTP2_FLAG_END_STREAM, .stream = frame->stream});
      } else if (frame->type == NGHTTP2_DATA) {
        carry_body(*frame);
      } else if (frame->type < NGHTTP2_CONTINUATION && frame->stream <= last_forwarded_) {
        if (frame->type == NGHTTP2_SETTINGS) restrict_settings(*frame);
        send(*frame);
      }
    }
  }

  void open_request(Frame& frame) try {
    last_seen_ = frame.stream;
    Head head = head_of(frame.headers);
    const std::optional<std::uint64_t> size = promised_size(frame.headers);
    if (frame.ends_stream() && size.value_or(0) > 0) throw Refusal("the body is shorter than Content-Length");
    AllowedRequest allowed = connection_.authorise(head, guest_.encrypted() ? "h2" : "h2c");
    if (!allowed.secrets.empty())
      throw Refusal("a secret is added only to HTTP/1 requests", allowed.exchange.rule);
    connection_.note_route(allowed.exchange);
    for (auto& [name, value] : frame.headers) {
      if (name == ":path") value = head.target;
    }
    {
      const std::lock_guard lock(mutex_);
      if (std::max(requests_.size(), uploads_.size()) >= kMaxOpenRequests)
        throw Refusal("a connection may have 1024 open requests");
      requests_.try_emplace(frame.stream, *connection_.outbox, std::move(allowed.exchange));
      if (!frame.ends_stream()) uploads_[frame.stream] = size;
    }
    last_forwarded_ = frame.stream;
    send(frame);
  } catch (const Refusal& refusal) {
    refuse(frame, refusal);
  }

  // The reason goes in headers, since a body would take flow control that the server knows nothing of.
  void refuse(const Frame& request, const Refusal& refusal) {
    constexpr const char* kPermissionDenied = "7";
    connection_.report("request", refusal);
    const std::string reason = printable(connection_.explain(refusal));
    HttpHeaders headers = {{":status", "403"}, {"cordon-broker", "refused"}, {"cordon-reason", reason}};
    if (find_header(request.headers, "content-type").value_or("").starts_with("application/grpc")) {
      headers[0].second = "200";
      headers.insert(headers.end(), {{"content-type", "application/grpc"},
                                     {"grpc-status", kPermissionDenied},
                                     {"grpc-message", reason}});
    }
    answer({NGHTTP2_HEADERS, NGHTTP2_FLAG_END_STREAM, request.stream, {}, std::move(headers)});
    if (!request.ends_stream()) answer(number_frame(NGHTTP2_RST_STREAM, request.stream, NGHTTP2_NO_ERROR));
  }

  void carry_body(const Frame& frame) {
    if (admit_body(frame)) return send(frame);
    // The server will not see this, so it cannot give the room back.
    if (!frame.payload.empty()) answer(number_frame(NGHTTP2_WINDOW_UPDATE, 0, frame.payload.size()));
  }

  // False if the request was refused or is over.
  bool admit_body(const Frame& frame) {
    const std::lock_guard lock(mutex_);
    const auto upload = uploads_.find(frame.stream);
    if (upload == uploads_.end()) return false;
    // A front end that trusted the length would read the rest as further requests.
    if (std::optional<std::uint64_t>& due = upload->second) {
      const std::size_t size = data_size(frame);
      if (size > *due || (frame.ends_stream() && size < *due))
        throw MalformedMessage("the body does not match Content-Length");
      *due -= size;
    }
    if (frame.ends_stream()) uploads_.erase(upload);
    return true;
  }

  void send(const Frame& frame) {
    record(frame, &Exchange::bytes_sent);
    to_server_.write(frame);
  }

  // The first frame that the guest gets has to be the server's settings.
  void answer(const Frame& frame) {
    server_has_spoken_.wait();
    to_guest_.write(frame);
  }

  void carry_responses() {
    bool has_spoken = false;
    try {
      for (FrameReader reader(server_); std::optional<Frame> frame = reader.read();) {
        if (frame->type == NGHTTP2_SETTINGS) restrict_settings(*frame);
        std::erase_if(frame->headers, [](const auto& header) { return header.first == "cordon-broker"; });
        record(*frame, &Exchange::bytes_received);
        to_guest_.write(*frame);
        if (!std::exchange(has_spoken, true)) server_has_spoken_.count_down();
      }
      guest_.finish_writing();
    } catch (const std::exception& error) {
      if (dynamic_cast<const MalformedMessage*>(&error))
        entry_.update([&](Exchange& exchange) { exchange.error = error.what(); });
    }
    shutdown(guest_.fd(), SHUT_RDWR);
    if (!has_spoken) server_has_spoken_.count_down();
  }

  // Counts a frame to its request, or else to the connection, and ends the request's record if the frame
  // does.
  void record(const Frame& frame, std::uint64_t Exchange::*counter) {
    const std::lock_guard lock(mutex_);
    const auto request = requests_.find(frame.stream);
    const bool is_response = counter == &Exchange::bytes_received && frame.type <= NGHTTP2_HEADERS;
    (request == requests_.end() ? entry_ : request->second).update([&](Exchange& exchange) {
      exchange.*counter += frame.payload.size();
      const std::optional<std::string> status = find_header(frame.headers, ":status");
      if (status && is_response && request != requests_.end())
        std::from_chars(status->data(), status->data() + status->size(), exchange.status);
    });
    if (frame.type == NGHTTP2_RST_STREAM) uploads_.erase(frame.stream);
    if (frame.type == NGHTTP2_RST_STREAM || (is_response && frame.ends_stream()))
      requests_.erase(frame.stream);
  }

  GuestConnection& connection_;
  Outbox::Entry& entry_;
  Stream& guest_;
  Stream& server_;
  FrameWriter to_guest_{guest_}, to_server_{server_};
  std::uint32_t last_seen_, last_forwarded_;  // the guest's streams
  std::latch server_has_spoken_{1};

  std::mutex mutex_;  // guards the rest, which is by stream
  std::map<std::uint32_t, Outbox::Entry> requests_;
  std::map<std::uint32_t, std::optional<std::uint64_t>> uploads_;  // the bytes due by Content-Length
};

}  // namespace

void relay_http2(GuestConnection& connection, Outbox::Entry& entry, Http2Start start) {
  // The request that asked for the upgrade is stream 1.
  Http2Relay(connection, entry, start == Http2Start::kUpgrade ? 1 : 0).run();
}

}  // namespace cordon::egress
