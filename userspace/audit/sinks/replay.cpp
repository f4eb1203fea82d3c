#include "userspace/audit/sinks/replay.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "userspace/common/thread.hpp"

namespace cordon::audit {
namespace {

// `ranges` are in order of their first record.
Sender::Delivery replay_ranges(const Store& store, const SinkConfig& sink, const Query& query,
                               std::span<const SeqRange> ranges) {
  constexpr int kFailuresPerBatch = 6;
  Sender::Delivery total;
  if (ranges.empty()) return total;
  int failures = 0;
  Sender sender(store, sink, {}, [&](const std::string& error, std::chrono::milliseconds pause) {
    if (++failures == kFailuresPerBatch) throw Error(error);
    pause_for(pause, {});
  });
  Batch batch;
  const auto deliver = [&] {
    const Sender::Delivery done = sender.deliver(std::exchange(batch, {}));
    total.taken += done.taken;
    total.set_aside.insert(total.set_aside.end(), done.set_aside.begin(), done.set_aside.end());
    failures = 0;
  };
  Search search(store, query);
  for (search.cursor().seek_near(ranges.front().first); !ranges.empty() && search.next();) {
    const std::uint64_t seq = search.record().seq();
    while (!ranges.empty() && ranges.front().last < seq) ranges = ranges.subspan(1);
    if (!ranges.empty() && seq >= ranges.front().first)
      sender.add(batch, search.record(), search.cursor().place().segment);
    if (batch.full()) deliver();
  }
  deliver();
  sender.settle({}, true);
  return total;
}

}  // namespace

Sender::Delivery replay(const Store& store, const SinkConfig& sink, const Query& query, SeqRange range) {
  return replay_ranges(store, sink, query, {&range, 1});
}

Sender::Delivery replay_set_aside(const Store& store, const SinkConfig& sink) {
  const SinkFiles files(store, sink.name);
  const std::vector<SetAside> entries = files.load_set_aside();
  std::vector<SeqRange> ranges(entries.size());
  std::ranges::transform(entries, ranges.begin(), [](const SetAside& entry) {
    return SeqRange{entry.first, entry.last};
  });
  std::ranges::sort(ranges, {}, &SeqRange::first);
  Sender::Delivery delivery = replay_ranges(store, sink, {}, ranges);
  files.add_set_aside(delivery.set_aside);
  files.drop_set_aside(entries);
  return delivery;
}

std::string send_test_event(const Store& store, const SinkConfig& sink) {
  Sender sender(store, sink, {}, {});
  std::string id = sender.test();
  sender.settle({}, true);
  return id;
}

}  // namespace cordon::audit
