#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "userspace/common/http.hpp"

namespace cordon {

// A URL's parts, as HttpClient would read them.
struct Url {
  std::string host;  // without brackets
  std::optional<std::uint16_t> port;
  std::string target;  // the path, which is at least "/", and the query
};

// Takes any scheme. Throws Error, with no quotation, for a URL that is malformed or has a fragment. It loads
// libcurl, which takes milliseconds, so keep it off an action's path.
Url parse_url(const std::string& text);

// Where the Location header of a reply from `url` leads, if that has the same scheme, host and port.
std::optional<std::string> same_origin_location(const std::string& url, const std::string& location);

struct HttpProxy {
  std::string url;          // empty for none
  std::string except;       // hosts to reach directly, as in NO_PROXY
  std::string credentials;  // "user:password", if the URL has none
};

struct HttpCall {
  std::string method = "POST";
  std::string url;  // http or https
  HttpHeaders headers;
  std::string_view body;
  std::chrono::milliseconds timeout = std::chrono::seconds(30);  // for the whole call; zero for none
  std::size_t max_response_bytes = 64 << 20;                     // of a collected body
  // If set, receives the body as it arrives, after the status and headers, and nothing is collected.
  // Returning false ends the call without an error. What it throws reaches the caller of send().
  std::function<bool(const HttpResponse& head, std::string_view chunk)> on_body;
  std::stop_token stop;        // ends the call at once, from any thread
  bool keeps_cookies = false;  // for the later calls of the same client
  HttpProxy proxy;
};

// Blocking HTTP for one thread at a time. It keeps connections open between calls, always verifies TLS,
// follows no redirect and ignores the environment's proxies. libcurl is loaded by the first call.
class HttpClient {
 public:
  explicit HttpClient(TlsFiles tls = {});
  ~HttpClient();

  // Returns a reply of any status. Throws Error when there is none, or the call was stopped.
  HttpResponse send(const HttpCall& call);

 private:
  struct Handles;
  TlsFiles tls_;
  std::unique_ptr<Handles> handles_;
};

}  // namespace cordon
