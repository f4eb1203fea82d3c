#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/uuid/random_generator.hpp>
#include <boost/uuid/uuid_io.hpp>

#include "base/error.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/sinks/http_transport.hpp"
#include "userspace/common/thread.hpp"

namespace cordon::audit {
namespace {

// Splunk's HTTP Event Collector.
class SplunkTransport : public HttpTransport {
 public:
  using HttpTransport::HttpTransport;

  void frame(std::string& out, const Record& record, std::string_view event) override {
    const std::int64_t time = std::max<std::int64_t>(epoch_milliseconds(record), 0);
    JsonWriter json(out);
    json.open()
        .raw("time", fmt::format("{}.{:03}", time / 1000, time % 1000))
        .text("host", record.host_or(host_));
    json.text("source", "cordon").text("sourcetype", "cordon:audit").text("index", config_.index);
    (event.starts_with('{') ? json.raw("event", event) : json.text("event", event)).close("}\n");
  }

 private:
  Receipt exchange(std::span<const Event> events) override {
    const HttpResponse response = post(config_.url, joined(events), headers_);
    const Json body = object_in(response);
    const int code = body.value("code", -1);
    // Other servers answer 200 too, and so does the collector's own health check.
    constexpr int kHealthy = 17, kPastLastCode = 100;
    if (is_success(response.status) && body.contains("text") && code >= 0 && code < kPastLastCode &&
        code != kHealthy) {
      for (const char* spelling : {"ackId", "ackID"})
        if (body.contains(spelling)) await_indexing(body[spelling]);
      return {};
    }
    // A 400 may also be about the token, the index or the channel, which are no event's fault.
    constexpr std::array kBadData = {5, 6, 12, 13, 15};
    if (response.status != 413 && (response.status != 400 || std::ranges::count(kBadData, code) == 0))
      return hold(events, response);
    Receipt receipt = split(response);
    if (body.contains("invalid-event-number"))
      receipt.suspect = body["invalid-event-number"].get<std::size_t>();
    return receipt;
  }

  // With indexer acknowledgement on, a 200 means only that the batch is queued. The id means something only
  // to the indexer that gave it, which a load balancer finds again by its cookie.
  void await_indexing(const Json& id) {
    using namespace std::chrono_literals;
    const std::string base = config_.url.substr(0, config_.url.rfind("/services/collector"));
    const auto deadline = std::chrono::steady_clock::now() + 10 * config_.timeout;
    for (auto pause = 10ms;; pause = std::min(2 * pause, 2000ms)) {
      const HttpResponse response =
          post(base + "/services/collector/ack", dump_json({{"acks", Json::array({id})}}), headers_);
      if (!is_success(response.status)) throw Error(quote(response.status, response.body));
      if (object_in(response).value("acks", Json::object()).value(dump_json(id), false)) return;
      if (std::chrono::steady_clock::now() > deadline || !pause_for(pause, stop_))
        throw Error("the indexer has not acknowledged the batch");
    }
  }

  const std::string host_ = this_host();
  const HttpHeaders headers_ = {{"Content-Type", "application/json"},
                                {"X-Splunk-Request-Channel", to_string(boost::uuids::random_generator()())}};
};

}  // namespace

std::unique_ptr<Transport> make_splunk_transport(const SinkConfig& config, std::stop_token stop) {
  return std::make_unique<SplunkTransport>(config, std::move(stop));
}

}  // namespace cordon::audit
