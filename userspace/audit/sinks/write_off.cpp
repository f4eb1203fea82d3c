#include "userspace/audit/sinks/write_off.hpp"

#include "userspace/audit/cursor.hpp"
#include "userspace/audit/record.hpp"
#include "userspace/audit/sink_state.hpp"

namespace cordon::audit {
namespace {

std::uint64_t write_off_before(Log& log, const std::string& sink, std::uint64_t seq, const char* reason) {
  return SinkFiles(Store(log.path()), sink).drop_set_aside_before(seq, [&](std::uint64_t count) {
    log.append(GapEntry().set(Field::kReason, reason).set(Field::kSink, sink).set(Field::kCount, count));
  });
}

}  // namespace

std::uint64_t write_off_deleted(Log& log, const std::string& sink) {
  Cursor cursor{Store(log.path())};
  Record oldest;
  while (const auto line = cursor.next()) {
    if (oldest.parse(*line))
      return write_off_before(log, sink, oldest.seq(),
                              "records were deleted while the sink had them set aside");
  }
  return 0;
}

std::uint64_t write_off_all(Log& log, const std::string& sink) {
  return write_off_before(log, sink, UINT64_MAX, "an operator discarded records that the sink had set aside");
}

}  // namespace cordon::audit
