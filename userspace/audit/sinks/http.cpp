// Splunk HEC, OTLP/HTTP and Elasticsearch bulk: how each frames events, and what its answers mean.
#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/uuid/random_generator.hpp>
#include <boost/uuid/uuid_io.hpp>
#include <charconv>
#include <numeric>

#include "base/error.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/formats/otlp.hpp"
#include "userspace/audit/sinks/credentials.hpp"
#include "userspace/audit/sinks/transport.hpp"
#include "userspace/common/http_client.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/thread.hpp"

namespace cordon::audit {
namespace {

using namespace std::chrono_literals;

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

// An empty object for a body that is anything else, as a proxy's error page is.
Json object_in(const HttpResponse& response) {
  try {
    if (Json body = parse_json(response.body); body.is_object()) return body;
  } catch (const Error&) {
  }
  return Json::object();
}

bool is_success(int status) { return status / 100 == 2; }

// Owns the connection and the credentials that the three protocols post with.
class HttpTransport : public Transport {
 public:
  HttpTransport(const SinkConfig& config, std::stop_token stop)
      : config_(config), stop_(std::move(stop)), client_(config.tls) {}

  Receipt send(std::span<const Event> events) final {
    try {
      return exchange(events);
    } catch (const std::exception& error) {
      return hold(events, error.what());
    }
  }

 protected:
  virtual Receipt exchange(std::span<const Event> events) = 0;

  static std::string joined(std::span<const Event> events) {
    std::string body;
    for (const Event& event : events) body += event.bytes;
    return body;
  }

  HttpResponse post(const std::string& url, std::string_view body, HttpHeaders headers) {
    secrets_.clear();
    if (!config_.token_file.empty()) {
      const std::string& token = secrets_.emplace_back(read_token(config_.token_file));
      headers.emplace_back("Authorization", config_.auth_scheme + " " + token);
    }
    for (const SinkHeader& header : config_.headers) {
      const std::string& value =
          headers
              .emplace_back(header.name, header.file.empty() ? header.value : read_header_value(header.file))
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
  std::string quote(int status, std::string text) const {
    for (const std::string& secret : secrets_) boost::replace_all(text, secret, "[token]");
    return fmt::format("HTTP {}: {}", status, printable(shorten(text, 200)));
  }

  static Receipt hold(std::span<const Event> events, std::string error) {
    Receipt receipt{.again = std::vector<std::size_t>(events.size()), .error = std::move(error)};
    std::iota(receipt.again.begin(), receipt.again.end(), 0);
    return receipt;
  }
  Receipt hold(std::span<const Event> events, const HttpResponse& response) const {
    Receipt receipt = hold(events, quote(response.status, response.body));
    receipt.retry_after = retry_after_of(response);
    return receipt;
  }
  Receipt split(const HttpResponse& response) const {
    return {.split = true, .error = quote(response.status, response.body)};
  }

  const SinkConfig& config_;
  std::stop_token stop_;
  const std::string host_ = this_host();

 private:
  HttpClient client_;
  std::vector<std::string> secrets_;  // of the last request
};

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

  const HttpHeaders headers_ = {{"Content-Type", "application/json"},
                                {"X-Splunk-Request-Channel", to_string(boost::uuids::random_generator()())}};
};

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

// Left to itself, an index guesses each field's type from its first value: a file named 2027-01-04 makes
// `file.name` a date, and every other name an error.
constexpr std::string_view kIndexMappings = R"({
  "date_detection": false,
  "numeric_detection": false,
  "dynamic_templates": [
    {"durations": {"path_match": "cordon.*_ms", "mapping": {"type": "double"}}},
    {"timeouts": {"path_match": "cordon.*_s", "mapping": {"type": "double"}}},
    {"texts": {"match_mapping_type": "string", "mapping": {"type": "keyword", "ignore_above": 8191}}}
  ],
  "properties": {
    "@timestamp": {"type": "date"},
    "message": {"type": "text"},
    "destination": {"properties": {"ip": {"type": "ip", "ignore_malformed": true}}}
  }
})";

// The bulk interface of Elasticsearch and OpenSearch.
class ElasticsearchTransport : public HttpTransport {
 public:
  using HttpTransport::HttpTransport;

  // Creating under the event's id makes a second delivery harmless, and is what data streams accept.
  void frame(std::string& out, const Record& record, std::string_view event) override {
    JsonWriter(out)
        .open()
        .open("create")
        .text("_index", config_.index)
        .text("_id", record[Field::kId])
        .close("}}\n");
    out.append(event).append("\n");
  }

 private:
  // A legacy template of the lowest order yields to every other, such as Elasticsearch's own for `logs-*-*`.
  // A 400 means that there is one already.
  void install_mappings() {
    const std::size_t root = config_.url.rfind("/_bulk");
    if (root == std::string::npos) return;
    const Json index_template = {{"index_patterns", Json::array({config_.index})},
                                 {"order", -1},
                                 {"mappings", parse_json(kIndexMappings)}};
    const std::string url =
        fmt::format("{}/_template/cordon-{}?create=true", config_.url.substr(0, root), config_.index);
    const HttpResponse response =
        post(url, dump_json(index_template), {{"Content-Type", "application/json"}});
    if (response.status == 429 || response.status >= 500) throw Error(quote(response.status, response.body));
    if (response.status == 403 && !std::exchange(warned_, true))
      fmt::print(stderr, "cordon: sink {}: its token may not install index mappings; see docs/siem.md\n",
                 config_.name);
  }

  // After any failure, the server may be a new and empty one.
  Receipt exchange(std::span<const Event> events) override {
    if (!std::exchange(has_mappings_, false)) install_mappings();
    Receipt receipt = index(events);
    has_mappings_ = receipt.error.empty();
    return receipt;
  }

  Receipt index(std::span<const Event> events) {
    const std::string url = config_.url + (config_.url.find('?') == std::string::npos ? "?" : "&") +
                            "filter_path=errors,error,items.*.status,items.*.error";
    const HttpResponse response = post(url, joined(events), {{"Content-Type", "application/x-ndjson"}});
    if (response.status == 413) return split(response);
    const Json body = object_in(response);
    if (!is_success(response.status) || !body.contains("errors")) return hold(events, response);
    if (body["errors"] == false) return {};
    const Json& items = body.at("items");
    if (items.size() != events.size()) return hold(events, response);

    Receipt receipt;
    for (std::size_t i = 0; i < events.size(); ++i) {
      const Json& item = items.at(i).at("create");
      const int status = item.at("status");
      if (is_success(status) || status == 409) continue;
      const Json cause = item.value("error", Json());
      std::string error = quote(status, dump_json(cause));
      // Such as index_closed_exception, which is a 400 too.
      const bool about_index = cause.is_object() && cause.value("type", "").starts_with("index_");
      if ((status == 400 || status == 413) && !about_index) {
        receipt.set_aside.push_back({events[i].seq, events[i].seq, 1, std::move(error)});
      } else {
        receipt.again.push_back(i);
        receipt.error = std::move(error);
      }
    }
    return receipt;
  }

  bool has_mappings_ = false;
  bool warned_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_http_transport(const SinkConfig& config, std::stop_token stop) {
  if (config.protocol == Protocol::kSplunk) return std::make_unique<SplunkTransport>(config, std::move(stop));
  if (config.protocol == Protocol::kOtlp) return std::make_unique<OtlpTransport>(config, std::move(stop));
  return std::make_unique<ElasticsearchTransport>(config, std::move(stop));
}

}  // namespace cordon::audit
