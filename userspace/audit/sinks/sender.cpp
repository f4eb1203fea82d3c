#include "userspace/audit/sinks/sender.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "base/error.hpp"
#include "userspace/audit/kept_code.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/json.hpp"

namespace cordon::audit {
namespace {

// In the order of Protocol.
constexpr std::array kTransportMakers = {make_syslog_transport, make_splunk_transport, make_otlp_transport,
                                         make_elasticsearch_transport};

}  // namespace

std::chrono::milliseconds Backoff::next() {
  const auto most = std::exchange(ceiling_, std::min(2 * ceiling_, std::chrono::milliseconds(15000))).count();
  std::random_device random;
  return std::chrono::milliseconds(std::uniform_int_distribution(most / 2, most)(random));
}

Sender::Sender(const Store& store, const SinkConfig& config, std::stop_token stop, OnFailure on_failure)
    : store_(store),
      config_(config),
      on_failure_(std::move(on_failure)),
      transport_(kTransportMakers.at(static_cast<std::size_t>(config.protocol))(config, std::move(stop))) {}

void Sender::add(Batch& batch, Record& record, std::uint64_t segment) {
  if (!config_.types.empty() && std::ranges::find(config_.types, record.type()) == config_.types.end())
    return;
  if (config_.include_code) attach_kept_code(record, store_, segment);
  encode(batch.events.emplace_back(), record, formatted_);
  batch.bytes += batch.events.back().bytes.size();
}

void Sender::encode(Event& event, Record& record, std::string& formatted) const {
  event.seq = record.seq();
  event.host = record.host_or(host_);
  // A receiver would cut a long event anywhere. Shortening its values keeps it whole, down to a hash's
  // length.
  constexpr std::size_t kShortest = 64, kFraming = 192;
  for (std::size_t limit = config_.max_event_bytes;; limit = std::max(limit / 2, kShortest)) {
    formatted.clear();
    config_.format(formatted, record, event.host);
    event.bytes.clear();
    event.bytes.reserve(formatted.size() + kFraming);
    transport_->frame(event.bytes, record, formatted);
    if (event.bytes.size() <= config_.max_event_bytes || limit <= kShortest) break;
    record.shorten_texts(std::max(limit / 2, kShortest));
  }
}

Receipt Sender::send_test_event(const std::string& id) {
  Record record;
  record.parse(dump_json({{"v", kSchemaVersion},
                          {"seq", 1},
                          {"time", format_time(now())},
                          {"type", "sink_test"},
                          {"id", id},
                          {"sink", config_.name}}));
  Event event;
  std::string formatted;
  encode(event, record, formatted);
  Receipt receipt = transport_->send({&event, 1});
  if (!receipt.set_aside.empty()) receipt.error = receipt.set_aside.front().reason;
  return receipt;
}

std::string Sender::test() {
  std::string id = new_id();
  if (const Receipt receipt = send_test_event(id); !receipt.error.empty()) throw Error(receipt.error);
  return id;
}

// A refusal is an event's own fault only if the receiver takes others. One that refuses even a test event is
// down, whatever its status says. Returns whether it was.
bool Sender::await_working_receiver(const std::string& refusal) {
  for (bool was_down = false;; was_down = true) {
    const Receipt receipt = send_test_event(new_id());
    if (receipt.error.empty()) return was_down;
    on_failure_(was_down ? receipt.error : refusal, std::max(backoff_.next(), receipt.retry_after));
  }
}

Sender::Delivery Sender::deliver(Batch batch) {
  Delivery delivery{.taken = batch.events.size()};
  deliver(batch.events, delivery.set_aside);
  delivery.taken -= count_of(delivery.set_aside);
  return delivery;
}

void Sender::deliver(std::span<Event> events, std::vector<SetAside>& set_aside) {
  while (!events.empty()) {
    const Receipt receipt = transport_->send(events);
    const bool refused_all =
        receipt.split ? events.size() == 1 : count_of(receipt.set_aside) == events.size();
    if (refused_all &&
        await_working_receiver(receipt.split ? receipt.error : receipt.set_aside.front().reason))
      continue;
    if (receipt.split && events.size() == 1) {
      set_aside.push_back({events[0].seq, events[0].seq, 1, receipt.error});
      return;
    }
    if (receipt.split) {
      const std::size_t middle =
          receipt.suspect.value_or(SIZE_MAX) < events.size() ? *receipt.suspect : events.size() / 2;
      deliver(events.first(middle), set_aside);
      deliver(events.subspan(middle, 1), set_aside);
      events = events.subspan(middle + 1);
      continue;
    }
    set_aside.insert(set_aside.end(), receipt.set_aside.begin(), receipt.set_aside.end());
    if (receipt.error.empty()) return backoff_.reset();
    if (!receipt.again.empty() && receipt.again.size() < events.size()) backoff_.reset();
    for (std::size_t i = 0; i < receipt.again.size(); ++i) std::swap(events[i], events[receipt.again[i]]);
    events = events.first(receipt.again.size());
    on_failure_(receipt.error, std::max(backoff_.next(), receipt.retry_after));
  }
}

}  // namespace cordon::audit
