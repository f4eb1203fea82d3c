#include "userspace/policy/review/note_review.hpp"

#include <map>
#include <set>

namespace cordon::policy {
namespace {

constexpr std::chrono::days kNoticeOfExpiry{30};

}  // namespace

std::vector<Diagnostic> expiry_warnings(const Policy& policy) {
  std::vector<Diagnostic> warnings;
  const Time today = policy.occasion().time;
  for (const auto& layer : policy.layers()) {
    std::set<const RuleNote*> ending;
    for (const Expiry& expiry : layer->as_written().expiries()) ending.insert(layer->note(expiry.at));
    for (const auto& [note, at] : layer->notes) {
      if (!note.expires || *note.expires > today + kNoticeOfExpiry) continue;
      const std::string rule = note.id.empty() ? "the rule" : note.id;
      const std::string date = expiry_text(*note.expires);
      const std::string owner = note.owner.empty() ? "" : " (owner: " + note.owner + ")";
      const bool has_passed = *note.expires <= today;
      const auto warn = [&, place = at](const char* verb, const char* remedy) {
        warnings.push_back(layer->diagnostic(place, rule + verb + date + owner, remedy));
      };
      if (!ending.contains(&note)) {
        warn(has_passed ? " was due for review on " : " is due for review on ",
             "it restricts, so it stays in force until it is removed");
      } else if (has_passed) {
        warn(" expired on ", "remove it, or give it a later date");
      } else {
        warn(" expires on ", "actions and sessions that hold it will be ended then");
      }
    }
  }
  return warnings;
}

std::vector<Diagnostic> duplicate_ids(const Policy& policy) {
  std::vector<Diagnostic> errors;
  std::map<std::pair<std::string, bool>, std::string> first;
  for (const auto& layer : policy.layers()) {
    for (const auto& [note, at] : layer->as_written().notes) {
      if (note.id.empty()) continue;
      const auto [other, is_new] =
          first.try_emplace({note.id, layer->role == Role::kTrial}, layer->place(at));
      if (!is_new)
        errors.push_back(layer->diagnostic(at, other->second + " has the id " + note.id + " too",
                                           "give each rule its own"));
    }
  }
  return errors;
}

}  // namespace cordon::policy
