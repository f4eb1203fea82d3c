// The [audit], [[sinks]] and [metrics] tables of the service's configuration.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/common/http.hpp"

namespace cordon::audit {

enum class Protocol { kSyslog, kSplunk, kOtlp, kElasticsearch };

struct SinkConfig {
  std::string name;
  Protocol protocol = Protocol::kSyslog;
  std::string url;  // with its path; for syslog, only to show
  std::string host, port;
  bool use_tls = true;
  TlsFiles tls;
  std::string token_file;
  std::string auth_scheme;
  std::string index;
  Format format = nullptr;
  std::vector<std::string> types;  // of the records to send; empty for all
  bool include_code = false;
  std::size_t max_event_bytes = 0;
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  std::chrono::milliseconds confirm_every = std::chrono::seconds(5);  // syslog
};

struct MetricsConfig {
  std::string listen;
  TlsFiles tls;
};

struct Config {
  std::string log_path;  // empty if not set
  LogOptions log{.sync_interval = std::chrono::seconds(1)};
  std::vector<SinkConfig> sinks;
  std::optional<MetricsConfig> metrics;

  // The tokens and keys, which no action may reach.
  std::vector<std::string> secret_files() const;
};

}  // namespace cordon::audit
