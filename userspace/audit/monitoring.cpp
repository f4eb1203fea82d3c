#include "userspace/audit/monitoring.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "userspace/audit/segment.hpp"
#include "userspace/audit/sinks/sink.hpp"
#include "userspace/common/http_server.hpp"
#include "userspace/common/json.hpp"

namespace cordon::audit {

Monitoring::Monitoring(boost::asio::io_context& io, Log& log, const Config& config, MoreMetrics more_metrics)
    : log_(log), more_metrics_(std::move(more_metrics)) {
  if (config.metrics) {
    const HttpServerOptions options{.listen = config.metrics->listen,
                                    .tls = config.metrics->tls,
                                    .max_body_bytes = 1024,
                                    .max_connections = 64};
    server_ =
        std::make_unique<HttpServer>(io, options, [this](const HttpRequest& request, const auto& reply) {
          reply->send(answer(request.method, request.target));
        });
  }
  set_sinks(config.sinks);
  if (server_) log.observe([this](const Record& record) { record_metrics_.count(record); });
}

void Monitoring::set_sinks(const std::vector<SinkConfig>& wanted) {
  std::erase_if(stopped_sinks_, [](const auto& sink) { return sink->has_ended(); });
  for (std::unique_ptr<Sink>& sink : sinks_) {
    if (std::ranges::count(wanted, sink->config()) > 0) continue;
    sink->stop();
    stopped_sinks_.push_back(std::move(sink));
  }
  std::erase(sinks_, nullptr);
  for (const SinkConfig& config : wanted) {
    if (std::ranges::count(sinks_, config.name, &Sink::name) > 0) continue;
    std::unique_ptr<Sink> replaced;
    if (const auto old = std::ranges::find(stopped_sinks_, config.name, &Sink::name);
        old != stopped_sinks_.end()) {
      replaced = std::move(*old);
      stopped_sinks_.erase(old);
    }
    sinks_.push_back(std::make_unique<Sink>(log_, config, std::move(replaced)));
  }
}

Monitoring::~Monitoring() {
  log_.sign_off();
  log_.observe({});
  const auto deadline = std::chrono::steady_clock::now() + Sink::kLastEffort;
  for (const auto& sink : sinks_) sink->finish();
  for (const auto& sink : sinks_) sink->wait_until(deadline);
}

HttpResponse Monitoring::answer(std::string_view method, std::string_view target) const {
  if (method != "GET" && method != "HEAD") return {405, {{"Allow", "GET, HEAD"}}};
  const std::string_view path = target.substr(0, target.find('?'));
  if (path == "/metrics")
    return {200, {{"Content-Type", "text/plain; version=0.0.4; charset=utf-8"}}, metrics_text()};
  if (path == "/healthz") return health();
  return {404, {{"Content-Type", "text/plain"}}, "only /metrics and /healthz are here\n"};
}

std::string Monitoring::metrics_text() const {
  Metric up{"sink_up", "Whether the sink's last attempt succeeded."};
  Metric backlog{"sink_backlog_records", "Records in the log past the sink's position."};
  Metric age{"sink_backlog_age_seconds", "How long the oldest of those records has waited."};
  Metric sent{"sink_sent_events_total", "Events sent to the receiver, repeats included."};
  Metric set_aside{"sink_set_aside_events_total", "Events that the receiver would not take."};
  Metric failures{"sink_failures_total", "Attempts that failed."};
  std::uint64_t head = 0;
  try {
    if (!sinks_.empty()) head = current_head(Store(log_.path())).seq;
  } catch (const Error&) {  // the other metrics matter most when the log is in trouble
  }
  for (const auto& sink : sinks_) {
    const SinkStatus status = sink->status();
    const std::string labels = label("sink", sink->name());
    up.series[labels] = status.state.error.empty() ? 1 : 0;
    if (head > 0) backlog.series[labels] = head - std::min(head, status.state.delivered.seq);
    try {
      age.series[labels] = backlog_age(Store(log_.path()), status.state.delivered).count();
    } catch (const Error&) {  // as above
    }
    sent.series[labels] = status.sent;
    set_aside.series[labels] = status.set_aside;
    failures.series[labels] = status.failures;
  }
  std::vector<Metric> metrics = more_metrics_ ? more_metrics_() : std::vector<Metric>();
  metrics.insert(metrics.end(),
                 {up,
                  backlog,
                  age,
                  sent,
                  set_aside,
                  failures,
                  {"audit_log_writable",
                   "Whether the last write succeeded. Actions are refused while it is 0.",
                   {{"", log_.failure().empty() ? 1 : 0}}},
                  {"policy_stale",
                   "Whether the last reload failed, so that older settings are in force.",
                   {{"", policy_stale_ ? 1 : 0}}},
                  {"build_info", "The version that is running.", {{label("version", CORDON_VERSION), 1}}}});
  std::string text = record_metrics_.text();
  for (const Metric& metric : metrics) text += metric.text();
  return text;
}

// A failing sink or a stale policy is no reason to take a host out of service, so it leaves the status code
// alone.
HttpResponse Monitoring::health() const {
  const bool writable = log_.failure().empty();
  Json failing = Json::array();
  for (const auto& sink : sinks_)
    if (!sink->status().state.error.empty()) failing.push_back(sink->name());
  const Json body = {{"status", !writable                           ? "failing"
                                : failing.empty() && !policy_stale_ ? "ok"
                                                                    : "degraded"},
                     {"audit_log_writable", writable},
                     {"policy_stale", policy_stale_},
                     {"failing_sinks", failing}};
  return {writable ? 200 : 503, {{"Content-Type", "application/json"}}, dump_json(body) + "\n"};
}

}  // namespace cordon::audit
