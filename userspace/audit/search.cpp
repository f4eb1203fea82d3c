#include "userspace/audit/search.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "userspace/audit/segment.hpp"

namespace cordon::audit {
namespace {

constexpr std::string_view kDefaultProfile = "default";

// The longest part of `text` that is free of `special` characters and that JSON spells as it stands.
std::string longest_plain_run(std::string_view text, std::string_view special) {
  std::string longest, run;
  for (const char c : text) {
    const bool plain = c >= ' ' && c <= '~' && c != '"' && c != '\\' && special.find(c) == std::string::npos;
    plain ? run.push_back(c) : run.clear();
    if (run.size() > longest.size()) longest = run;
  }
  return longest;
}

// With its quotes, "violation" is not found in "violations".
std::string needle_for_whole(std::string_view value) {
  const std::string run = longest_plain_run(value, "");
  return !run.empty() && run == value ? '"' + run + '"' : run;
}

// A policy reads "/a/**" as "/a", and "//" and "/./" as "/".
std::string needle_for_glob(std::string_view glob) {
  const std::size_t end = std::min({glob.find('['), glob.find("//"), glob.find("/./")});
  std::string run = longest_plain_run(glob.substr(0, end), "*?");
  run.erase(run.find_last_not_of("/.") + 1);
  return run;
}

}  // namespace

Search::Search(const Store& store, Query query) : query_(std::move(query)), cursor_(store) {
  needles_.push_back(needle_for_whole(query_.id));
  target_needle_ = needle_for_glob(query_.target);
  needles_.push_back(longest_plain_run(target_needle_, "/"));
  if (query_.profile != kDefaultProfile) needles_.push_back(needle_for_whole(query_.profile));
  for (const auto& [field, value] : query_.equal)
    needles_.push_back(spec_of(field).type == FieldType::kText ? needle_for_whole(value) : value);
  std::erase(needles_, "");
  std::ranges::sort(needles_, std::greater(), &std::string::size);
  if (query_.since) since_text_ = format_time(*query_.since);
  if (query_.until) until_text_ = format_time(*query_.until);
}

bool Search::could_match(std::string_view line) const {
  if (query_.since || query_.until) {
    constexpr std::string_view kKey = R"(,"time":")";
    constexpr std::size_t kWidth = sizeof "2027-01-02T15:04:05.000000Z" - 1;
    const std::size_t key = line.substr(0, 64).find(kKey);
    const std::string_view time = key == std::string::npos ? "" : line.substr(key + kKey.size(), kWidth);
    if (time.ends_with('Z') && (time < since_text_ || (query_.until && time >= until_text_))) return false;
  }
  const auto holds = [line](std::string_view needle) {
    return memmem(line.data(), line.size(), needle.data(), needle.size()) != nullptr;
  };
  return std::ranges::all_of(needles_, holds) && (holds(target_needle_) || holds(R"("files":[)"));
}

bool Search::matches() const {
  if (query_.since && record_.time() < *query_.since) return false;
  if (query_.until && record_.time() >= *query_.until) return false;
  for (const auto& [field, value] : query_.equal)
    if (record_[field] != value) return false;
  constexpr std::array kIds = {Field::kActionId, Field::kToolCallId, Field::kSessionId,
                               Field::kConversationId, Field::kId};
  if (!query_.id.empty() && std::ranges::none_of(kIds, [this](Field id) { return record_[id] == query_.id; }))
    return false;
  if (!query_.profile.empty() && record_[Field::kProfile] != query_.profile &&
      (query_.profile != kDefaultProfile || record_.has(Field::kProfile) ||
       !record_.has(Field::kPolicySha256)))
    return false;
  return query_.target.empty() || matches_target(Field::kTarget, Field::kFiles) ||
         matches_target(Field::kNewTarget, Field::kNewFiles);
}

// A record of several files has their folder as its target.
bool Search::matches_target(Field field, Field names) const {
  if (!record_.has(field)) return false;
  std::string target(record_[field]);
  if (matches_target(target)) return true;
  if (!target.ends_with('/')) target += '/';
  return std::ranges::any_of(record_.items(names), [&](std::string_view name) {
    return matches_target(target + std::string(name));
  });
}

// As in a rule, a folder stands for all beneath it, and a host for all its ports.
bool Search::matches_target(std::string target) const {
  const auto fits = [&] {
    return fnmatch(query_.target.c_str(), target.c_str(), FNM_NOESCAPE | FNM_LEADING_DIR) == 0;
  };
  if (fits()) return true;
  if (target.starts_with('/')) return query_.target_as_rule && query_.target_as_rule(target);
  if (target.find(':') == std::string::npos) return false;
  target.erase(target.rfind(':'));
  return fits();
}

// Reads from ever further back, until that holds enough matches or is the whole log.
void Search::seek_to_last(std::size_t count) {
  const std::uint64_t head = current_head(cursor_.store()).seq;
  for (std::uint64_t reach = count;; reach = reach < head / 64 ? 16 * reach : head) {
    reach < head ? cursor_.seek_near(head - reach) : cursor_.seek({});
    damaged_lines_ = 0;
    std::deque<std::pair<Place, std::size_t>> last;  // with the damage before each
    while (next()) {
      last.emplace_back(cursor_.place(), damaged_lines_);
      if (last.size() > count) last.pop_front();
    }
    if (last.size() < count && reach < head) continue;
    if (last.empty()) return;
    cursor_.seek(last.front().first);
    damaged_lines_ = last.front().second;
    return;
  }
}

bool Search::next() {
  while (const auto line = cursor_.next()) {
    line_ = *line;
    if (!could_match(line_)) continue;
    if (!record_.parse(line_))
      damaged_lines_ += line_.starts_with(kExtractOpening) ? 0 : 1;
    else if (matches())
      return true;
  }
  return false;
}

}  // namespace cordon::audit
