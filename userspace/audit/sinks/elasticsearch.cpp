#include <fmt/format.h>

#include <utility>

#include "base/error.hpp"
#include "userspace/audit/formats/event.hpp"
#include "userspace/audit/sinks/http_transport.hpp"

namespace cordon::audit {
namespace {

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

std::unique_ptr<Transport> make_elasticsearch_transport(const SinkConfig& config, std::stop_token stop) {
  return std::make_unique<ElasticsearchTransport>(config, std::move(stop));
}

}  // namespace cordon::audit
