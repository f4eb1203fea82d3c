#include "userspace/controller/journal_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "bpf/matcher.h"
#include "userspace/common/scoped_value.hpp"

namespace cordon::controller {
namespace {

constexpr std::chrono::milliseconds kBetweenLooks{200};
// A call that takes longer is on record as unfinished, and again once it ends.
constexpr std::chrono::seconds kLongestSilentCall{5};
constexpr std::size_t kMostOpenCalls = 4096;
constexpr std::size_t kLongestNames = 4 * CORDON_MAX_PATH;

}  // namespace

JournalReader::JournalReader(IoContext& io, const Fd& file)
    : journal_(vmm::Journal::map(file), vmm::Journal::unmap), next_look_(io) {
  // This also takes the page fault, while no caller waits. A short action ends before its first look.
  journal_->set_resting(false);
}

void JournalReader::read(Clock::time_point until) {
  if (is_busy_ || is_broken_ || journal_->is_empty()) return;
  const ScopedValue busy(is_busy_, true);
  // A cell that keeps writing must not keep the loop here.
  until = std::min(until, Clock::now());
  std::size_t bytes = 0;
  try {
    for (vmm::JournalHeader header;
         bytes <= vmm::Journal::kCapacity && journal_->take(until, header, text_);) {
      bytes += sizeof header + text_.size();
      take(header, text_);
    }
  } catch (const Error& error) {
    is_broken_ = true;
    if (listeners_.contains(0)) listeners_[0]->on_malformed_journal(error.what());
  }
}

void JournalReader::keep_reading() {
  if (next_look_.is_set() || is_broken_) return;
  // Only up to now, so that the messages that were sent meanwhile are heard first.
  next_look_.set(kBetweenLooks, [this, until = Clock::now()] {
    read(until);
    const ScopedValue busy(is_busy_, true);
    for (OpenCall& call : open_) {
      if (call.header.time < until - kLongestSilentCall) tell_unfinished(call);
    }
    const bool is_active = std::exchange(has_news_, false) || !std::ranges::all_of(open_, &OpenCall::is_told);
    journal_->set_resting(!is_active);
    if (is_active || !journal_->is_empty()) keep_reading();
  });
}

void JournalReader::hear(std::string_view entry) {
  vmm::JournalHeader header;
  if (entry.copy(reinterpret_cast<char*>(&header), sizeof header) != sizeof header)
    throw Error("a cell's journal is malformed");
  read(header.time);
  keep_reading();
  const ScopedValue busy(is_busy_, true);
  std::string text(entry.substr(sizeof header));
  take(header, text);
}

void JournalReader::take(const vmm::JournalHeader& header, std::string& text) {
  using enum vmm::JournalHeader::Step;
  if (header.operation >= CORDON_OP_COUNT || (header.step == kBegin && text.size() > kLongestNames))
    throw Error("a cell's journal is malformed");
  has_news_ = true;
  if (header.step == kWhole) {
    tell(header, text, 0);
  } else if (header.step == kBegin) {
    if (open_.size() == kMostOpenCalls) {
      tell_unfinished(open_.front());
      open_.erase(open_.begin());
    }
    open_.push_back({header, std::move(text)});
  } else if (header.step == kEnd) {
    // Processes that share a socket may each see its connect end.
    const auto call = std::find_if(open_.rbegin(), open_.rend(),
                                   [&](const OpenCall& open) { return open.header.call == header.call; });
    if (call == open_.rend()) return;
    if (header.error != vmm::JournalHeader::kVoid) tell(call->header, call->text, header.error);
    text = std::move(call->text);  // for its buffer
    open_.erase(std::next(call).base());
  }
}

void JournalReader::settle(std::uint32_t action) {
  read();
  const ScopedValue busy(is_busy_, true);
  const auto is_over = [&](const OpenCall& call) { return action == 0 || call.header.action == action; };
  for (OpenCall& call : open_) {
    if (is_over(call)) tell_unfinished(call);
  }
  std::erase_if(open_, is_over);
}

void JournalReader::tell_unfinished(OpenCall& call) {
  if (!std::exchange(call.is_told, true)) tell(call.header, call.text, Effect::kUnfinished);
}

void JournalReader::tell(const vmm::JournalHeader& begun, std::string_view text, int error) {
  auto listener = listeners_.find(begun.action);
  if (listener == listeners_.end()) listener = listeners_.find(0);
  if (listener != listeners_.end()) listener->second->on_effect({begun.operation, error, text});
}

}  // namespace cordon::controller
