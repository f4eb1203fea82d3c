#pragma once

#include "userspace/audit/sinks/transport.hpp"
#include "userspace/common/http_client.hpp"
#include "userspace/common/json.hpp"

namespace cordon::audit {

// Owns the connection and the credentials that a protocol over HTTP posts with.
class HttpTransport : public Transport {
 public:
  HttpTransport(const SinkConfig& config, std::stop_token stop)
      : config_(config), stop_(std::move(stop)), client_(config.tls) {}

  Receipt send(std::span<const Event> events) final;

 protected:
  // Whatever it throws holds the events back.
  virtual Receipt exchange(std::span<const Event> events) = 0;

  static bool is_success(int status) { return status / 100 == 2; }
  // An empty object for a body that is anything else, as a proxy's error page is.
  static Json object_in(const HttpResponse& response);
  static std::string joined(std::span<const Event> events);

  HttpResponse post(const std::string& url, std::string_view body, HttpHeaders headers);
  // An answer as an error message, with no secret in it.
  std::string quote(int status, std::string text) const;

  static Receipt hold(std::span<const Event> events, std::string error);
  Receipt hold(std::span<const Event> events, const HttpResponse& response) const;
  Receipt split(const HttpResponse& response) const;

  const SinkConfig& config_;
  std::stop_token stop_;

 private:
  HttpClient client_;
  std::vector<std::string> secrets_;  // of the last request
};

}  // namespace cordon::audit
