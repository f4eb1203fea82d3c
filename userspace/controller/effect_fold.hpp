#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "userspace/audit/entry.hpp"
#include "userspace/controller/journal_reader.hpp"

namespace cordon::controller {

// As the log describes any allowed operation, which leaves out a program's arguments.
Violation describe(const Effect& effect, const char* enforcer);

// Turns a run of effects into few records that still name every file and command line. Repeats are counted.
// Where there are many effects, those of one kind in one tree, or of one program, share a record.
class EffectFold {
 public:
  void add(const Effect& effect);
  bool is_empty() const { return tallies_.empty(); }
  bool is_full() const;
  // Empties it.
  std::vector<audit::Entry> take(const char* enforcer);

 private:
  struct Tally {
    Effect effect() const { return {operation, error, text}; }

    std::uint16_t operation;
    int error;
    std::string text;
    std::uint64_t count = 0;
    // A program stands at its first start. A change stands at its last, so that the last record tells what
    // became of the file.
    std::uint64_t place = 0;
  };
  struct Hash {
    std::size_t operator()(const Effect& effect) const {
      return std::hash<std::string_view>()(effect.text) + effect.operation;
    }
  };
  using Group = std::vector<const Tally*>;

  std::vector<Group> groups() const;
  static audit::Entry entry_of(const Group& group, const char* enforcer);

  std::deque<Tally> tallies_;
  std::unordered_map<Effect, Tally*, Hash> index_;  // its keys point into tallies_
  std::uint64_t added_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace cordon::controller
