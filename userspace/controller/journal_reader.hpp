#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "userspace/common/loop.hpp"
#include "vmm/channel/journal.hpp"

namespace cordon::controller {

// One thing that a cell did to the host.
struct Effect {
  static constexpr int kUnfinished = -2;  // it began, and its outcome is not known

  std::uint16_t operation = 0;  // enum cordon_operation
  int error = 0;
  std::string_view text;  // as after a vmm::JournalHeader
  bool operator==(const Effect&) const = default;
};

// Owns the controller's side of one cell's journal, and tells each action in that cell of its own effects.
class JournalReader {
 public:
  class Listener {
   public:
    virtual void on_effect(const Effect& effect) = 0;
    virtual void on_malformed_journal(const std::string& reason) = 0;

   protected:
    ~Listener() = default;
  };

  // Throws Error.
  JournalReader(IoContext& io, const Fd& file);

  // Action 0 is the cell's own job, which also hears of any action that has no listener.
  void listen(std::uint32_t action, Listener& listener) { listeners_[action] = &listener; }
  void forget(std::uint32_t action) { listeners_.erase(action); }

  // Passes on what had happened by then.
  void read(Clock::time_point until = Clock::time_point::max());
  // Reads from time to time, for as long as anything comes. The cell then wakes it again.
  void keep_reading();
  // For an entry that came by message. Throws Error if it is malformed.
  void hear(std::string_view entry);
  // For an action that has no process left, or with 0 for a whole cell: passes on the calls that never ended.
  void settle(std::uint32_t action);

 private:
  struct OpenCall {
    vmm::JournalHeader header;
    std::string text;
    bool is_told = false;
  };

  void take(const vmm::JournalHeader& header, std::string& text);
  void tell(const vmm::JournalHeader& begun, std::string_view text, int error);
  void tell_unfinished(OpenCall& call);

  std::unique_ptr<vmm::Journal, void (*)(vmm::Journal*)> journal_;
  std::map<std::uint32_t, Listener*> listeners_;
  std::vector<OpenCall> open_;  // oldest first
  std::string text_;
  // A listener writes records, and each record first asks for what came before it.
  bool is_busy_ = false;
  bool is_broken_ = false;
  bool has_news_ = false;  // since the last look
  Alarm next_look_;
};

}  // namespace cordon::controller
