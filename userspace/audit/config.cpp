#include "userspace/audit/config.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>

#include "base/error.hpp"
#include "userspace/audit/sinks/credentials.hpp"
#include "userspace/common/group_id.hpp"
#include "userspace/common/http_client.hpp"
#include "userspace/common/table_reader.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/units.hpp"

namespace cordon::audit {
namespace {

// In the order of Protocol.
struct ProtocolDefaults {
  std::string_view plain_scheme, tls_scheme, path, auth_scheme;
  Format format;
  std::size_t max_event_bytes;
};
constexpr std::array<std::string_view, 4> kProtocolNames = {"syslog", "splunk", "otlp", "elasticsearch"};
constexpr std::array<ProtocolDefaults, 4> kProtocolDefaults = {{
    {"tcp://", "tls://", "", "", append_ocsf, 8000},
    {"http://", "https://", "/services/collector/event", "Splunk", append_ocsf, 256 << 10},
    {"http://", "https://", "/v1/logs", "Bearer", append_otlp, 256 << 10},
    {"http://", "https://", "/_bulk", "ApiKey", append_ecs, 256 << 10},
}};

template <typename Amount>
void read_amount(TableReader& table, std::string_view key, Amount& amount, Unit unit, std::uint64_t least) {
  table.string(key, [&](std::string_view text) {
    const std::uint64_t quantity = parse_quantity(text, unit);
    if (quantity < least) throw Error("it must be at least " + format_quantity(least, unit));
    // A century, in milliseconds, still fits any clock.
    return amount =
               Amount(unit == Unit::kBytes ? quantity : std::min<std::uint64_t>(quantity, 3'155'760'000'000));
  });
}

std::string plain_word(std::string_view text) {
  if (text.size() > 64 || !is_made_of(text, "_-")) throw Error("it must be 1 to 64 letters, digits, - and _");
  return std::string(text);
}

std::string host_name(std::string_view text) {
  if (text.size() > 253 || !is_made_of(text, "_-."))
    throw Error("it must be 1 to 253 letters, digits, dots, - and _");
  return std::string(text);
}

bool is_loopback_host(const std::string& host) {
  in_addr address{};
  return host == "localhost" || host == "::1" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

void set_url(SinkConfig& sink, std::string_view text, const ProtocolDefaults& defaults) {
  const std::string advice =
      fmt::format("; write {}HOST:PORT or {}HOST:PORT", defaults.tls_scheme, defaults.plain_scheme);
  sink.use_tls = text.starts_with(defaults.tls_scheme);
  if (!sink.use_tls && !text.starts_with(defaults.plain_scheme))
    throw Error("its scheme does not suit the sink's type" + advice);
  const Url url = parse_url(std::string(text));
  if (defaults.path.empty() && url.target != "/") throw Error("it is not a receiver's address" + advice);
  sink.host = url.host;
  sink.port = std::to_string(url.port.value_or(sink.use_tls ? 6514 : 514));  // only syslog uses it
  sink.url = text;
  if (url.target == "/") sink.url.erase(text.find_last_not_of('/') + 1).append(defaults.path);
}

void set_proxy(SinkProxy& proxy, std::string_view text) {
  const Error malformed("it must have the form http://HOST:PORT");
  if (!text.starts_with("http://")) throw Error(malformed);
  const Url url = parse_url(std::string(text));
  if (!url.port || url.target != "/") throw Error(malformed);
  proxy.host = url.host;
  proxy.port = std::to_string(*url.port);
}

bool is_inline(const SinkHeader& header) { return header.file.empty(); }

bool has_header(const SinkConfig& sink, const char* name) {
  return std::ranges::any_of(
      sink.headers, [&](const SinkHeader& header) { return strcasecmp(header.name.c_str(), name) == 0; });
}

// Throws Error unless the sink can take one more header of that name.
void check_header_name(const SinkConfig& sink, const std::string& name) {
  if (!is_made_of(name, "_-.")) throw Error("it is not a header's name");
  if (has_header(sink, name.c_str())) throw Error("it is given twice, since case does not count");
  for (const char* own : {"Connection", "Content-Encoding", "Content-Length", "Content-Type", "Expect",
                          "Proxy-Authorization", "Transfer-Encoding", "X-Splunk-Request-Channel"}) {
    if (strcasecmp(name.c_str(), own) == 0) throw Error("the sink sets that header itself");
  }
  if (!sink.token_file.empty() && strcasecmp(name.c_str(), "Authorization") == 0)
    throw Error("token_file sets that header already");
}

// Reports a URL that holds a credential. It is checked apart, because an error about a string repeats it.
bool is_url_without_credential(TableReader& table, std::string_view key, const char* remedy) {
  const auto is_clean = table.value(key, [&](const toml::node& node) {
    if (node.value_or(std::string_view()).find('@') == std::string_view::npos) return true;
    table.fail(TableReader::position_of(node), fmt::format("a sink's {} must not hold a credential", key),
               remedy);
    return false;
  });
  return is_clean && is_clean->value;
}

class AuditConfigReader {
 public:
  explicit AuditConfigReader(const ResolvePath& resolve) : resolve_(resolve) {}

  Config read(TableReader& top) {
    top.table("audit", [this](TableReader& table) { read_log(table); });
    top.tables("sinks", [this](TableReader& table) { read_sink(table); });
    top.table("metrics", [this](TableReader& table) {
      MetricsConfig& metrics = config_.metrics.emplace();
      table.require("listen", "add listen = \"127.0.0.1:9464\"");
      table.string("listen", [&](std::string_view text) { return metrics.listen = text; });
      read_tls(table, metrics.tls);
    });
    return config_;
  }

 private:
  void read_log(TableReader& table) {
    LogOptions& log = config_.log;
    read_amount(table, "rotate_size", log.rotate_bytes, Unit::kBytes, 4096);
    read_amount(table, "keep_size", log.keep_bytes, Unit::kBytes, 4096);
    read_amount(table, "sync_interval", log.sync_interval, Unit::kMilliseconds, 10);
    std::chrono::milliseconds keep_for{0};
    read_amount(table, "keep_for", keep_for, Unit::kMilliseconds, 1000);
    log.keep_for = std::chrono::ceil<std::chrono::seconds>(keep_for);
    log.keep_code = table.flag("keep_code") || !table.has("keep_code");
    read_amount(table, "heartbeat", log.heartbeat, Unit::kMilliseconds, 100);
    table.string("host", [&](std::string_view text) { return log.host = host_name(text); });
    Readers& readers = log.readers.emplace();
    table.value("group", [&](const toml::node& node) { return readers.records = group_id(node); });
    table.value("code_group", [&](const toml::node& node) { return readers.code = group_id(node); });
    if (table.has("code_group"))
      table.require("group", "code is found through the records; name their group too");
  }

  void read_file_name(TableReader& table, std::string_view key, std::string& path) const {
    table.string(key, [&](std::string_view text) { return path = resolve_(text); });
  }

  void read_tls(TableReader& table, TlsFiles& tls) const {
    read_file_name(table, "ca_file", tls.ca_file);
    read_file_name(table, "cert_file", tls.cert_file);
    read_file_name(table, "key_file", tls.key_file);
    if (table.has("key_file")) table.require("cert_file", "name the certificate that goes with key_file");
  }

  void read_sink(TableReader& table) {
    SinkConfig sink;
    table.require("name", "the sink's position is kept under it");
    table.require("type", "use one of syslog, splunk, otlp, elasticsearch");
    table.require("url", "name the receiver");
    table.string("name", [&](std::string_view text) {
      if (std::ranges::count(config_.sinks, text, &SinkConfig::name) > 0)
        throw Error("another sink has that name");
      return sink.name = plain_word(text);
    });
    const auto type =
        table.string("type", [](std::string_view text) { return choose(text, kProtocolNames); });
    const ProtocolDefaults& defaults = kProtocolDefaults[type ? type->value : 0];
    sink.protocol = static_cast<Protocol>(type ? type->value : 0);
    sink.format = defaults.format;
    sink.auth_scheme = defaults.auth_scheme;
    sink.max_event_bytes = defaults.max_event_bytes;
    if (sink.protocol == Protocol::kElasticsearch) sink.index = "logs-cordon.audit-default";

    if (is_url_without_credential(table, "url", "use token_file"))
      table.string("url", [&](std::string_view text) {
        if (type) set_url(sink, text, defaults);
        return true;
      });
    read_sink_options(table, sink, !type);
    read_proxy(table, sink.proxy);
    check_secrecy(table, sink);
    config_.sinks.push_back(std::move(sink));
  }

  void read_proxy(TableReader& table, SinkProxy& proxy) const {
    if (is_url_without_credential(table, "proxy", "use proxy_credentials_file"))
      table.string("proxy", [&](std::string_view text) {
        set_proxy(proxy, text);
        return true;
      });
    read_file_name(table, "proxy_credentials_file", proxy.credentials_file);
    if (table.has("proxy_credentials_file")) table.require("proxy", "name the proxy that they are for");
  }

  // No error repeats a value.
  void read_header(TableReader& headers, std::string_view name, SinkConfig& sink) const {
    SinkHeader header{.name = std::string(name)};
    const auto in_file = headers.value(name, [&](const toml::node& node) {
      try {
        check_header_name(sink, header.name);
        if (node.is_table()) return true;
        header.value = boost::trim_copy(node.value_exact<std::string>().value_or(""));
        if (!is_header_value(header.value))
          throw Error(R"(its value must be printable ASCII in quotes, or { file = "PATH" })");
      } catch (const Error& error) {
        headers.fail(TableReader::position_of(node),
                     fmt::format("the header {}: {}", printable(name), error.what()));
      }
      return false;
    });
    if (in_file && in_file->value)
      headers.table(name, [&](TableReader& source) {
        source.require("file", "name the file that holds the header's value");
        read_file_name(source, "file", header.file);
      });
    sink.headers.push_back(std::move(header));
  }

  // A key that the sink's type has no use for is left unread, and so is an error.
  void read_sink_options(TableReader& table, SinkConfig& sink, bool type_unknown) const {
    const auto is = [&](std::initializer_list<Protocol> protocols) {
      return type_unknown || std::ranges::count(protocols, sink.protocol) > 0;
    };
    using enum Protocol;
    read_tls(table, sink.tls);
    read_amount(table, "timeout", sink.timeout, Unit::kMilliseconds, 100);
    read_amount(table, "max_event_size", sink.max_event_bytes, Unit::kBytes, 2048);
    sink.include_code = table.flag("include_code");
    const auto types = table.strings("types", [&](std::string_view text) {
      return sink.types.emplace_back(kTypeNames[choose(text, kTypeNames)]);
    });
    if (types.at.line > 0 && types.empty())
      table.fail(types.at, "sinks.types names no type", "leave it out to send them all");
    if (is({kSyslog})) read_amount(table, "confirm_every", sink.confirm_every, Unit::kMilliseconds, 100);
    if (is({kSplunk, kElasticsearch}))
      table.string("index", [&](std::string_view text) { return sink.index = text; });
    if (is({kSplunk, kOtlp, kElasticsearch})) {
      read_file_name(table, "token_file", sink.token_file);
      table.string("auth_scheme", [&](std::string_view text) { return sink.auth_scheme = plain_word(text); });
      table.table("headers", [&](TableReader& headers) {
        for (const std::string_view name : headers.keys()) read_header(headers, name, sink);
      });
    }
    if (is({kOtlp}))
      table.string("encoding", [&](std::string_view text) {
        constexpr std::array<std::string_view, 2> kNames = {"json", "protobuf"};
        return sink.format = choose(text, kNames) == 0 ? append_otlp : append_otlp_protobuf;
      });
    if (is({kSyslog, kSplunk, kElasticsearch}))
      table.string("format", [&](std::string_view text) {
        constexpr std::array<std::string_view, 3> kNames = {"ocsf", "ecs", "cef"};
        const auto names = std::span(kNames).first(sink.protocol == kElasticsearch ? 2 : 3);
        return sink.format = find_format(names[choose(text, names)]);
      });
  }

  static void check_secrecy(TableReader& table, const SinkConfig& sink) {
    if (sink.use_tls || sink.url.empty()) return;
    if (sink.tls != TlsFiles())
      table.fail(table.position(), "the sink has TLS files but its url is not TLS", "use tls:// or https://");
    const bool has_token = !sink.token_file.empty() || has_header(sink, "Authorization") ||
                           !std::ranges::all_of(sink.headers, is_inline);
    const bool stays_here =
        is_loopback_host(sink.host) && (sink.proxy.host.empty() || is_loopback_host(sink.proxy.host));
    if (has_token && !stays_here)
      table.fail(table.position(), "the sink's token would cross the network in the clear", "use https://");
  }

  const ResolvePath& resolve_;
  Config config_;
};

}  // namespace

std::vector<std::string> Config::secret_files() const {
  std::vector<std::string> files;
  const auto add_key = [&files](const TlsFiles& tls) {
    files.push_back(tls.key_file.empty() ? tls.cert_file : tls.key_file);
  };
  for (const SinkConfig& sink : sinks) {
    files.insert(files.end(), {sink.token_file, sink.proxy.credentials_file});
    for (const SinkHeader& header : sink.headers) files.push_back(header.file);
    add_key(sink.tls);
  }
  if (metrics) add_key(metrics->tls);
  std::erase(files, "");
  return files;
}

bool Config::may_hold_secrets() const {
  return std::ranges::any_of(
      sinks, [](const SinkConfig& sink) { return std::ranges::any_of(sink.headers, is_inline); });
}

Config read_config(TableReader& top, const ResolvePath& resolve) {
  return AuditConfigReader(resolve).read(top);
}

}  // namespace cordon::audit
