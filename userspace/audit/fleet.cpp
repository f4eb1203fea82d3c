#include "userspace/audit/fleet.hpp"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <set>

#include "base/error.hpp"

namespace cordon::audit {
namespace {

// A log is a file called *.jsonl, or anything that has a folder of the kind that a writer keeps beside it.
std::set<std::string> logs_beneath(const std::string& folder) try {
  namespace fs = std::filesystem;
  std::set<std::string> logs;
  for (auto entry = fs::recursive_directory_iterator(folder); entry != fs::end(entry); ++entry) {
    const fs::path& path = entry->path();
    const fs::path log = path.parent_path() / path.stem();
    if (!entry->is_directory()) {
      if (path.extension() == ".jsonl") logs.insert(path);
    } else if (path.extension() == ".d" && (log.extension() == ".jsonl" || fs::is_regular_file(log))) {
      logs.insert(log);
      entry.disable_recursion_pending();
    } else if (entry->is_symlink()) {
      // Once, so that a loop of links ends.
      if (fs::is_regular_file(path / "audit.jsonl")) logs.insert(path / "audit.jsonl");
    }
  }
  if (logs.empty()) throw Error("there is no audit log in " + folder);
  return logs;
} catch (const std::filesystem::filesystem_error& error) {
  throw Error("cannot look for audit logs in " + folder + ": " + error.code().message());
}

}  // namespace

std::vector<Store> find_logs(std::span<const std::string> paths, bool may_appear) {
  std::vector<Store> logs;
  std::set<std::string> seen;
  for (const std::string& named : paths) {
    std::error_code absent;
    for (const std::string& path :
         std::filesystem::is_directory(named, absent) ? logs_beneath(named) : std::set{named})
      if (Store log = may_appear ? Store(path) : existing_store(path); seen.insert(log.log()).second)
        logs.push_back(std::move(log));
  }
  return logs;
}

MergedSearch::MergedSearch(std::span<const Store> logs, const Query& query) : logs_(logs) {
  for (const Store& log : logs) searches_.emplace_back(log, query);
}

void MergedSearch::seek_to_last(std::size_t count) {
  for (Search& search : searches_) search.seek_to_last(count);
}

void MergedSearch::advance(std::size_t log) {
  if (!searches_[log].next()) return;
  ready_.emplace_back(searches_[log].record().time(), log);
  std::ranges::push_heap(ready_, std::greater());
}

bool MergedSearch::next() {
  if (at_match_)
    advance(current_);
  else
    for (std::size_t log = 0; log < searches_.size(); ++log) advance(log);
  at_match_ = !ready_.empty();
  if (!at_match_) return false;
  std::ranges::pop_heap(ready_, std::greater());
  current_ = ready_.back().second;
  ready_.pop_back();
  return true;
}

std::size_t MergedSearch::damaged_lines() const {
  std::size_t count = 0;
  for (const Search& search : searches_) count += search.damaged_lines();
  return count;
}

}  // namespace cordon::audit
