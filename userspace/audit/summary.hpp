#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "userspace/audit/fleet.hpp"
#include "userspace/common/json_fwd.hpp"

namespace cordon::audit {

// Counts by name, in bounded memory. At the bound the rarest names are forgotten, and count only in the
// total.
class Tally {
 public:
  using Rows = std::vector<std::pair<std::string, std::uint64_t>>;

  void add(std::string_view name, std::uint64_t count = 1);
  // The largest `limit`, then "(others)" with the rest.
  Rows top(std::size_t limit) const;
  std::uint64_t total() const { return total_; }
  bool has_forgotten() const { return forgotten_; }
  // A tally at zero that tells apart only the names that this one has.
  Tally restarted() const;

 private:
  void forget_rarest();

  std::unordered_map<std::string, std::uint64_t> counts_;
  std::string name_;  // reused, so that a known name costs no allocation
  std::size_t bytes_ = 0;
  std::uint64_t total_ = 0;
  bool forgotten_ = false;
  bool takes_new_names_ = true;
};

// The counts that `summary` prints and `report` draws.
struct Summary {
  struct Table {
    const char* key;
    const char* title;
    Tally::Rows rows;
    bool is_telling = !rows.empty();  // worth showing to a person
  };

  void add(const Record& record);
  // Call last. A name that was forgotten and came again has too low a count, which this puts right.
  void recount(std::span<const Store> logs, const Query& query);
  std::vector<Table> tables(std::size_t limit) const;
  Json json(std::size_t limit) const;
  std::string text(std::size_t limit) const;

  std::uint64_t records = 0;
  std::uint64_t actions = 0;
  std::uint64_t gaps = 0;
  std::optional<Time> first, last;
  Tally statuses, kinds, rules, targets, agents, carriers, trials, tools, host_actions, host_violations,
      profiles;
};

}  // namespace cordon::audit
