// What a cell has done to the host, in memory that it shares with the controller and that its guests cannot
// see. An entry costs no system call, and outlives the process that wrote it.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "base/fd.hpp"

namespace cordon::vmm {

// An entry is this and then its text: the target, and after a zero byte each the new name of a rename or
// link, or the arguments of a program.
struct JournalHeader {
  // A call has one entry before it is made and one after, so that a kill between them cannot hide it.
  enum Step : std::uint16_t { kBegin, kEnd, kWhole, kWake };

  std::uint32_t text_size = 0;
  std::uint32_t action = 0;  // of a session
  std::uint64_t call = 0;    // ties an end to its beginning
  std::chrono::steady_clock::time_point time{};
  Step step = kWhole;
  std::uint16_t operation = 0;               // enum cordon_operation
  std::int32_t error = 0;                    // the call's errno, or kVoid
  static constexpr std::int32_t kVoid = -1;  // it was refused, or will be made again
};

// A ring with many writers, any of which may be killed or stopped at any moment, and one reader, which trusts
// none of them.
class Journal {
 public:
  static constexpr std::size_t kCapacity = 512 << 10;

  // These throw Error. A mapping lasts until unmap().
  static Fd create();
  static Journal* map(const Fd& file);
  static void unmap(Journal* journal);

  std::uint64_t new_call() { return ++calls_; }
  // Never waits for long. False if the entry has to go by message instead.
  bool append(JournalHeader header, std::initializer_list<std::string_view> text);
  // After append(). True once each time that the reader has stopped looking, or the ring is half full.
  bool should_wake_reader();

  bool is_empty() const { return read_ == written_; }
  // Takes the oldest entry, unless that is later than `until`. Throws Error if it is malformed.
  bool take(std::chrono::steady_clock::time_point until, JournalHeader& header, std::string& text);
  // Whether the reader is to be woken by the next entry.
  void set_resting(bool is_resting) { is_resting_ = is_resting; }

 private:
  bool lock();
  void copy_in(std::uint64_t& position, std::string_view bytes);
  void copy_out(std::uint64_t position, void* to, std::size_t size) const;

  pthread_mutex_t writing_;
  std::atomic<std::uint64_t> calls_;
  std::atomic<std::uint64_t> written_;
  std::atomic<std::uint64_t> woke_at_;
  alignas(64) std::atomic<std::uint64_t> read_;
  std::atomic<std::uint8_t> is_resting_;
  alignas(64) std::array<char, kCapacity> ring_;
};

}  // namespace cordon::vmm
