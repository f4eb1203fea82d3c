#include <algorithm>

#include "userspace/audit/formats/otlp.hpp"
#include "userspace/audit/sinks/http_transport.hpp"

namespace cordon::audit {
namespace {

// OTLP logs over HTTP, as JSON or protobuf.
class OtlpTransport : public HttpTransport {
 public:
  using HttpTransport::HttpTransport;

  void frame(std::string& out, const Record&, std::string_view event) override { out += event; }

 private:
  HttpResponse export_logs(std::string_view body) {
    HttpResponse response = post(config_.url, body, {{"Content-Type", encoding_.content_type}});
    if (!is_success(response.status) &&
        find_header(response.headers, "Content-Type") == kOtlpProtobuf.content_type)
      response.body = otlp_status_message(response.body);
    return response;
  }

  std::string request(std::span<const Event> events) const {
    std::vector<OtlpResource> resources;
    for (const Event& event : events) {
      if (resources.empty() || resources.back().host != event.host) resources.push_back({event.host});
      resources.back().records.push_back(event.bytes);
    }
    return encoding_.request(resources);
  }

  Receipt exchange(std::span<const Event> events) override {
    // OTLP forbids repeating a request that was refused for good. Empty ones find out when the fault is
    // mended.
    if (broken_) {
      if (const HttpResponse probe = export_logs(encoding_.request({}));
          !is_success(probe.status) && probe.status != 400)
        return hold(events, probe);
      broken_ = false;
    }
    const HttpResponse response = export_logs(request(events));
    const int status = response.status;
    if (is_success(status)) return accept(events, response);
    if (status == 429 || (status >= 502 && status <= 504)) return hold(events, response);
    if (status == 400 || status == 413) return split(response);
    broken_ = true;
    // A token or an address is at fault, and the events are not.
    if (status < 500) return hold(events, response);
    const std::string error = quote(status, response.body);
    return {.set_aside = {{events.front().seq, events.back().seq, events.size(), error}}, .error = error};
  }

  // Collectors differ in how they say yes, and some say it as any web server would. Those are told apart by
  // whether they say yes to a request that is not OTLP.
  bool is_from_collector(const HttpResponse& response) {
    const std::pair answer(response.status, response.body);
    if (answer == trusted_answer_ || encoding_.partial_success(response.body)) return true;
    const int status = export_logs(encoding_.malformed_request).status;
    if (status != 400 && status != 422 && status != 500) return false;
    trusted_answer_ = answer;
    return true;
  }

  // A partial success is not to be retried, and does not say which records it means.
  Receipt accept(std::span<const Event> events, const HttpResponse& response) {
    if (!is_from_collector(response))
      return hold(events, "this is no OTLP collector, since it accepts anything: " +
                              quote(response.status, response.body));
    const std::optional<OtlpPartialSuccess> partial = encoding_.partial_success(response.body);
    if (!partial || partial->rejected == 0) return {};
    return {
        .set_aside = {
            {events.front().seq, events.back().seq, std::min<std::uint64_t>(partial->rejected, events.size()),
             quote(response.status, partial->message.empty() ? "rejected in part" : partial->message)}}};
  }

  const OtlpEncoding& encoding_ = config_.format == append_otlp ? kOtlpJson : kOtlpProtobuf;
  bool broken_ = false;
  std::pair<int, std::string> trusted_answer_;
};

}  // namespace

std::unique_ptr<Transport> make_otlp_transport(const SinkConfig& config, std::stop_token stop) {
  return std::make_unique<OtlpTransport>(config, std::move(stop));
}

}  // namespace cordon::audit
