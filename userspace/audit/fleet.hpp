// Several logs, read as one.
#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "userspace/audit/search.hpp"

namespace cordon::audit {

// The logs that `paths` name, each once. A folder stands for every log beneath it. Throws Error for one that
// holds none, and for a file that is not there unless it `may_appear`.
std::vector<Store> find_logs(std::span<const std::string> paths, bool may_appear = false);

// The records of all the logs that meet a query, by time. Each log's keep their own order, whatever its clock
// did.
class MergedSearch {
 public:
  // The logs must outlive it.
  MergedSearch(std::span<const Store> logs, const Query& query);

  // Call first. Goes to where each log has at least `count` matches left.
  void seek_to_last(std::size_t count);
  // Moves to the next match. False at the end of what is written so far.
  bool next();

  Record& record() { return searches_[current_].record(); }
  std::string_view line() const { return searches_[current_].line(); }
  const Store& store() const { return logs_[current_]; }
  std::uint64_t segment() { return searches_[current_].cursor().place().segment; }
  std::size_t damaged_lines() const;

 private:
  void advance(std::size_t log);

  std::span<const Store> logs_;
  std::deque<Search> searches_;
  std::vector<std::pair<Time, std::size_t>> ready_;  // a heap of the other logs that stand at a match
  std::size_t current_ = 0;
  bool at_match_ = false;
};

}  // namespace cordon::audit
