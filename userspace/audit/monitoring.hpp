#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "userspace/audit/config.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/audit/metrics.hpp"

namespace boost::asio {
class io_context;
}

namespace cordon {
class HttpServer;
}

namespace cordon::audit {

class Sink;

// What runs beside a long-lived log: the sinks, and /metrics and /healthz. The log must outlive it.
class Monitoring {
 public:
  // Called for each scrape, on the thread of `io`.
  using MoreMetrics = std::function<std::vector<Metric>()>;

  Monitoring(boost::asio::io_context& io, Log& log, const Config& config, MoreMetrics more_metrics = {});
  // Gives the sinks a few seconds to reach the end of the log. What is left goes after the next start.
  ~Monitoring();

  // Call these two on the thread of `io`. A sink that keeps its name keeps its position.
  void set_sinks(const std::vector<SinkConfig>& wanted);
  // Whether the last reload failed.
  void set_policy_stale(bool stale) { policy_stale_ = stale; }

 private:
  HttpResponse answer(std::string_view method, std::string_view target) const;
  std::string metrics_text() const;
  HttpResponse health() const;

  Log& log_;
  MoreMetrics more_metrics_;
  bool policy_stale_ = false;
  RecordMetrics record_metrics_;
  std::unique_ptr<HttpServer> server_;
  std::vector<std::unique_ptr<Sink>> sinks_;
  std::vector<std::unique_ptr<Sink>> stopped_sinks_;  // whose threads may still be ending
};

}  // namespace cordon::audit
