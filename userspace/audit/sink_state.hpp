// What each sink keeps beside the log: how far it has come, and what its receiver would not take.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "userspace/audit/cursor.hpp"
#include "userspace/audit/store.hpp"
#include "userspace/common/json_fwd.hpp"

namespace cordon::audit {

// A record and where it is. The id shows whether the log there is still the same one.
struct Position {
  std::uint64_t seq = 0;
  std::string id;
  Place place;
};

// What a sink saves.
struct SinkState {
  Position delivered;
  std::string error;  // why the last attempt failed; empty if it did not
};

// Records first..last, `count` of which the receiver did not take.
struct SetAside {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::uint64_t count = 0;
  std::string reason;
  bool operator==(const SetAside&) const = default;
};

void to_json(Json& json, const SetAside& entry);

std::uint64_t count_of(std::span<const SetAside> entries);

// One sink's files beside the log: its position, its set-aside list and its lock.
class SinkFiles {
 public:
  SinkFiles(const Store& store, const std::string& name);

  // The right to deliver, held by one process at a time. Empty if another has it.
  Fd try_claim() const;
  bool is_claimed() const;

  // A missing or damaged file reads as the start of the log, which repeats events and loses none.
  SinkState load() const;
  void save(const SinkState& state) const;

  std::vector<SetAside> load_set_aside() const;
  void add_set_aside(const std::vector<SetAside>& entries) const;
  // Forgets `oldest`, which load_set_aside() gave, unless someone else already has.
  void drop_set_aside(const std::vector<SetAside>& oldest) const;
  // Forgets the events before `seq`, once `account` has been told how many they are. Returns that number.
  std::uint64_t drop_set_aside_before(std::uint64_t seq,
                                      const std::function<void(std::uint64_t)>& account) const;

 private:
  Fd lock_set_aside() const;
  void create_folder() const;

  Store store_;
  std::string stem_;
};

// Whether the log ends before the record, or has another in its place. One that retention removed is not cut
// off.
bool is_cut_off(const Store& store, const Position& record);

struct SinkPosition {
  std::string name;
  Position delivered;
};

// Of every sink that has one, by name. Throws Error if they cannot be read.
std::vector<SinkPosition> sink_positions(const Store& store);

// The seq through which no sink has anything to send or set aside; the largest number if there is no sink.
std::uint64_t delivered_to_every_sink(const Store& store);

}  // namespace cordon::audit
