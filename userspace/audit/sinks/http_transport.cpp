#include "userspace/audit/sinks/http_transport.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <charconv>
#include <ctime>
#include <numeric>

#include "base/error.hpp"
#include "userspace/audit/sinks/credentials.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

// Seconds or an HTTP date.
std::chrono::seconds retry_after_of(const HttpResponse& response) {
  const std::string text = find_header(response.headers, "Retry-After").value_or("");
  std::int64_t seconds = 0;
  if (std::tm date{}; strptime(text.c_str(), "%a, %d %b %Y %H:%M:%S GMT", &date) != nullptr)
    seconds = timegm(&date) - time(nullptr);
  else
    std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(std::clamp<std::int64_t>(seconds, 0, 3600));
}

}  // namespace

Json HttpTransport::object_in(const HttpResponse& response) {
  try {
    if (Json body = parse_json(response.body); body.is_object()) return body;
  } catch (const Error&) {
  }
  return Json::object();
}

Receipt HttpTransport::send(std::span<const Event> events) {
  try {
    return exchange(events);
  } catch (const std::exception& error) {
    return hold(events, error.what());
  }
}

std::string HttpTransport::joined(std::span<const Event> events) {
  std::string body;
  for (const Event& event : events) body += event.bytes;
  return body;
}

HttpResponse HttpTransport::post(const std::string& url, std::string_view body, HttpHeaders headers) {
  secrets_.clear();
  if (!config_.token_file.empty()) {
    const std::string& token = secrets_.emplace_back(read_token(config_.token_file));
    headers.emplace_back("Authorization", config_.auth_scheme + " " + token);
  }
  for (const SinkHeader& header : config_.headers) {
    const std::string& value =
        headers.emplace_back(header.name, header.file.empty() ? header.value : read_header_value(header.file))
            .second;
    // A short value that was written out is no key, and hiding it would garble the message.
    constexpr std::size_t kShortestKey = 8;
    const std::string last_word = value.substr(value.rfind(' ') + 1);
    if (!header.file.empty() || last_word.size() >= kShortestKey) secrets_.push_back(last_word);
  }
  HttpProxy proxy{.credentials = read_credentials(config_.proxy)};
  if (!config_.proxy.host.empty())
    proxy.url = "http://" + authority_of(config_.proxy.host, config_.proxy.port);
  if (!proxy.credentials.empty()) secrets_.push_back(base64_encode(proxy.credentials));
  return client_.send({.url = url,
                       .headers = std::move(headers),
                       .body = body,
                       .timeout = config_.timeout,
                       .max_response_bytes = 16 << 20,
                       .stop = stop_,
                       .keeps_cookies = true,
                       .proxy = std::move(proxy)});
}

// Some receivers repeat the credential that they refuse.
std::string HttpTransport::quote(int status, std::string text) const {
  for (const std::string& secret : secrets_) boost::replace_all(text, secret, "[token]");
  return fmt::format("HTTP {}: {}", status, printable(shorten(text, 200)));
}

Receipt HttpTransport::hold(std::span<const Event> events, std::string error) {
  Receipt receipt{.again = std::vector<std::size_t>(events.size()), .error = std::move(error)};
  std::iota(receipt.again.begin(), receipt.again.end(), 0);
  return receipt;
}

Receipt HttpTransport::hold(std::span<const Event> events, const HttpResponse& response) const {
  Receipt receipt = hold(events, quote(response.status, response.body));
  receipt.retry_after = retry_after_of(response);
  return receipt;
}

Receipt HttpTransport::split(const HttpResponse& response) const {
  return {.split = true, .error = quote(response.status, response.body)};
}

}  // namespace cordon::audit
