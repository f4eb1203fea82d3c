#include "userspace/egress/http_wire.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <limits>

namespace cordon::egress {
namespace {

namespace http = boost::beast::http;
using boost::beast::error_code;
using BeastText = boost::beast::string_view;

constexpr std::size_t kMaxHead = 64 << 10;

NetworkError cut_short() { return {ECONNRESET, "the connection closed before a message was complete"}; }

// Waits for the blank line that ends a head, and returns the head's size.
std::size_t await_head(Stream& stream) {
  for (std::size_t searched = 0;;) {
    const std::string_view bytes = stream.pending().substr(0, kMaxHead);
    const std::size_t end = bytes.find("\n\r\n", searched);
    if (bytes.find("\n\n", searched) < end) throw MalformedMessage("a line ends without CR");
    if (end != bytes.npos) return end + 3;
    if (bytes.size() == kMaxHead) throw MalformedMessage("the headers are larger than 64 KiB");
    searched = std::max<std::size_t>(bytes.size(), 2) - 2;
    if (!stream.fill()) throw cut_short();
  }
}

// Beast tolerates these; two parsers in a row may not agree on them.
void check_request_framing(const Head& head, std::string_view text) {
  if (text.find("\n ") != text.npos || text.find("\n\t") != text.npos)
    throw MalformedMessage("a header is folded");
  if (head.count("Content-Length") + head.count("Transfer-Encoding") > 1)
    throw MalformedMessage("more than one header gives the body's length");
  const auto length = find_header(head.headers, "Content-Length");
  if (length && length->find_first_not_of("0123456789") != length->npos)
    throw MalformedMessage("Content-Length is not one number");
  const auto coding = find_header(head.headers, "Transfer-Encoding");
  if (coding && (head.version != 11 || !boost::beast::iequals(*coding, "chunked")))
    throw MalformedMessage("the only Transfer-Encoding is \"chunked\", in HTTP/1.1");
}

auto named(const char* name) {
  return [name](const auto& header) { return strcasecmp(header.first.c_str(), name) == 0; };
}

}  // namespace

// Hides whether Beast is reading a request or a response.
class MessageReader::Parser {
 public:
  virtual ~Parser() = default;
  // Returns how many bytes it took. No bytes mean that the stream has ended.
  virtual std::size_t feed(std::string_view bytes) = 0;

  std::string_view piece;
  std::uint64_t bytes_due = 0;  // by Content-Length
  bool is_chunked = false;
  bool persistent = false;
  bool complete = false;
};

namespace {

template <bool kIsRequest>
class BeastParser final : public MessageReader::Parser, http::basic_parser<kIsRequest> {
 public:
  BeastParser(Head& head, bool bodiless) : head_(head) {
    this->header_limit(kMaxHead);
    this->body_limit(std::numeric_limits<std::uint64_t>::max());
    this->skip(bodiless);
  }

  std::size_t feed(std::string_view bytes) override {
    error_code error;
    std::size_t taken = 0;
    if (bytes.empty()) {
      this->put_eof(error);
      if (error) throw cut_short();
    } else {
      taken = this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error);
    }
    if (error && error != http::error::need_more) throw MalformedMessage(error.message());
    if (!this->is_header_done()) throw MalformedMessage("the headers do not end");
    complete = this->is_done();
    bytes_due = complete ? 0 : this->content_length_remaining().value_or(0);
    return taken;
  }

 private:
  void on_request_impl(http::verb, BeastText method, BeastText target, int version, error_code&) override {
    head_ = {.method = std::string(method), .target = std::string(target), .version = version};
  }
  void on_response_impl(int status, BeastText reason, int version, error_code& error) override {
    head_ = {.status = static_cast<unsigned>(status), .reason = std::string(reason), .version = version};
    if (status < 100) error = http::error::bad_status;
  }
  // Trailers are dropped: they arrive after the request has been judged.
  void on_field_impl(http::field, BeastText name, BeastText value, error_code&) override {
    if (!this->is_header_done()) head_.headers.emplace_back(name, value);
  }
  void on_header_impl(error_code&) override {
    is_chunked = this->chunked();
    persistent = this->keep_alive();
  }
  std::size_t on_body_impl(BeastText body, error_code&) override {
    piece = {body.data(), body.size()};
    return body.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t, BeastText body, error_code& error) override {
    return on_body_impl(body, error);
  }
  void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, BeastText, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  Head& head_;
};

}  // namespace

std::size_t Head::count(const char* name) const { return std::ranges::count_if(headers, named(name)); }

void Head::erase(const char* name) { std::erase_if(headers, named(name)); }

std::string serialise(const Head& head) {
  const char* version = head.version == 10 ? "HTTP/1.0" : "HTTP/1.1";
  std::string text = head.status ? fmt::format("{} {} {}\r\n", version, head.status, head.reason)
                                 : fmt::format("{} {} {}\r\n", head.method, head.target, version);
  for (const auto& [name, value] : head.headers) text.append(name).append(": ").append(value).append("\r\n");
  return text + "\r\n";
}

MessageReader::MessageReader(Stream& stream, Kind kind) : stream_(stream) {
  if (kind == kRequest) {
    parser_ = std::make_unique<BeastParser<true>>(head_, false);
  } else {
    parser_ = std::make_unique<BeastParser<false>>(head_, kind == kBodilessResponse);
  }
  const std::size_t size = await_head(stream);
  const std::string_view text = stream.pending().substr(0, size);
  stream.consume(parser_->feed(text));
  if (kind == kRequest) check_request_framing(head_, text);
}

MessageReader::~MessageReader() = default;

bool MessageReader::chunked() const { return parser_->is_chunked; }
bool MessageReader::keep_alive() const { return parser_->persistent; }
bool MessageReader::done() const { return parser_->complete; }

std::string_view MessageReader::read_body() {
  parser_->piece = {};
  while (!done() && parser_->piece.empty()) {
    const std::size_t taken = stream_.pending().empty() ? 0 : parser_->feed(stream_.pending());
    stream_.consume(taken);
    if (taken == 0 && !done() && !stream_.fill()) parser_->feed({});
  }
  return parser_->piece;
}

void MessageReader::splice_body(Stream& to, const std::function<void(std::size_t)>& moved) {
  if (parser_->bytes_due < Stream::kWorthSplicing || !stream_.pending().empty() || stream_.encrypted() ||
      to.encrypted())
    return;
  if (!stream_.splice_to(to, std::exchange(parser_->bytes_due, 0), moved)) throw cut_short();
  parser_->complete = true;
}

std::optional<bool> looks_like_http(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
  const std::string_view line = bytes.substr(0, bytes.find('\n'));
  if (line.size() < bytes.size()) return line.find(" HTTP/") != line.npos;
  // Waiting for the end of the line would stall a protocol that has none, so only these earn a wait.
  for (const std::string_view start :
       {"GET /", "HEAD /", "POST /", "PUT /", "PATCH /", "DELETE /", "OPTIONS /", "PRI * HTTP/2.0\r"}) {
    if (line.starts_with(start) || start.starts_with(line)) return {};
  }
  return false;
}

}  // namespace cordon::egress
