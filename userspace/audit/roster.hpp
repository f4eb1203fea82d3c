// The list, beside a log, of the writers that may have something open in it. Each holds a lock on its own
// line, which the kernel lets go when it dies, so a line without a lock is that of a writer that is gone.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "userspace/audit/store.hpp"

namespace cordon::audit {

// What a writer's line says.
struct Enrolment {
  std::string id;
  std::uint64_t since = 0;      // nothing that it has open began before this record
  std::uint64_t unwritten = 0;  // records that it could not write, and that no gap counts yet
  bool announced = false;       // it has a controller_start
  bool operator==(const Enrolment&) const = default;
};

// One writer's line, which stays on the roster until it is withdrawn.
class RosterLine {
 public:
  // Takes a free line. Throws Error.
  explicit RosterLine(const Store& store);

  // In place, so that it still works once the disk is full.
  void write(const Enrolment& enrolment) const;
  void withdraw() const;
  const Fd& file() const { return file_; }

 private:
  Fd file_;
  std::size_t index_ = 0;
};

// Shows `settle` each writer that is gone and that nobody else is settling, and withdraws its line. Stops,
// leaving the line, if `settle` returns false.
void settle_abandoned(const Store& store, const std::function<bool(const Enrolment&)>& settle);

}  // namespace cordon::audit
