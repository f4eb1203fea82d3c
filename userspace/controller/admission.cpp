#include "userspace/controller/admission.hpp"

#include <algorithm>

namespace cordon::controller {

void Admission::enqueue(const std::string& caller, const std::string& action) {
  shares_[caller].waiting.push_back({action, ++clock_});
  ++waiting_;
}

std::optional<std::string> Admission::next() {
  if (waiting_ == 0 || running_ >= capacity_.actions) return {};
  Share* chosen = nullptr;
  for (auto& [caller, share] : shares_) {
    if (share.waiting.empty() || share.running >= capacity_.actions_per_caller) continue;
    if (!chosen || std::pair(share.running, share.last_turn) < std::pair(chosen->running, chosen->last_turn))
      chosen = &share;
  }
  if (!chosen) return {};
  std::string action = std::move(chosen->waiting.front().action);
  chosen->waiting.pop_front();
  chosen->last_turn = ++clock_;
  ++chosen->running;
  ++running_;
  --waiting_;
  return action;
}

std::optional<std::string> Admission::overflow() {
  if (waiting_ <= capacity_.queue) return {};
  const auto longest = std::ranges::max_element(shares_, {}, [](const auto& share) {
    const std::list<Entry>& waiting = share.second.waiting;
    return std::pair(waiting.size(), waiting.empty() ? 0 : waiting.back().arrival);
  });
  std::string action = std::move(longest->second.waiting.back().action);
  longest->second.waiting.pop_back();
  --waiting_;
  forget_if_idle(longest);
  return action;
}

void Admission::remove(const std::string& caller, const std::string& action) {
  const auto share = shares_.find(caller);
  if (std::erase_if(share->second.waiting, [&](const Entry& entry) { return entry.action == action; })) {
    --waiting_;
  } else {
    --share->second.running;
    --running_;
  }
  forget_if_idle(share);
}

void Admission::forget_if_idle(Shares::iterator share) {
  if (share->second.running == 0 && share->second.waiting.empty()) shares_.erase(share);
}

}  // namespace cordon::controller
