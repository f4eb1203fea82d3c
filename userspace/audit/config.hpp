// The [audit], [[sinks]] and [metrics] tables of the service's configuration.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/common/http.hpp"

namespace cordon {
class TableReader;
}

namespace cordon::audit {

enum class Protocol { kSyslog, kSplunk, kOtlp, kElasticsearch };

// A header of the operator's, whose value is either given or in a file.
struct SinkHeader {
  std::string name, value, file;
  bool operator==(const SinkHeader&) const = default;
};

// An HTTP proxy.
struct SinkProxy {
  std::string host, port;  // empty for none
  std::string credentials_file;
  bool operator==(const SinkProxy&) const = default;
};

struct SinkConfig {
  std::string name;
  Protocol protocol = Protocol::kSyslog;
  std::string url;  // with its path; for syslog, only to show
  std::string host, port;
  bool use_tls = true;
  TlsFiles tls;
  std::string token_file;
  std::string auth_scheme;
  std::vector<SinkHeader> headers;
  SinkProxy proxy;
  std::string index;
  Format format = nullptr;
  std::vector<std::string> types;  // of the records to send; empty for all
  bool include_code = false;
  std::size_t max_event_bytes = 0;
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  std::chrono::milliseconds confirm_every = std::chrono::seconds(5);  // syslog
  bool operator==(const SinkConfig&) const = default;
};

struct MetricsConfig {
  std::string listen;
  TlsFiles tls;
  bool operator==(const MetricsConfig&) const = default;
};

struct Config {
  LogOptions log{.sync_interval = std::chrono::seconds(1), .readers = Readers()};
  std::vector<SinkConfig> sinks;
  std::optional<MetricsConfig> metrics;

  // The tokens and keys, which no action may reach.
  std::vector<std::string> secret_files() const;
  // Whether the file itself gives a header's value, which may be a key.
  bool may_hold_secrets() const;
  bool operator==(const Config&) const = default;
};

// Reads the three tables from the file's top table. `resolve` makes one of its paths absolute.
using ResolvePath = std::function<std::string(std::string_view)>;
Config read_config(TableReader& top, const ResolvePath& resolve);

}  // namespace cordon::audit
