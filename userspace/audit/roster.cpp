#include "userspace/audit/roster.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/error.hpp"

namespace cordon::audit {
namespace {

// It divides a sector, so that a power cut tears no line.
constexpr std::size_t kRosterLineBytes = 128;

bool set_line_lock(const Fd& roster, std::size_t index, short type) {
  const struct flock range = {.l_type = type,
                              .l_whence = SEEK_SET,
                              .l_start = static_cast<off_t>(index * kRosterLineBytes),
                              .l_len = kRosterLineBytes};
  if (fcntl(roster.get(), F_OFD_SETLK, &range) == 0) return true;
  if (errno != EAGAIN && errno != EACCES) throw_errno("lock the audit log's list of writers");
  return false;
}

void write_roster_line(const Fd& roster, std::size_t index, std::string text) {
  text.resize(kRosterLineBytes, ' ');
  text.back() = '\n';
  check(pwrite(roster.get(), text.data(), text.size(), static_cast<off_t>(index * kRosterLineBytes)),
        "write to the audit log's list of writers");
}

// Nothing if the line is free.
std::optional<Enrolment> read_roster_line(const Fd& roster, std::size_t index) {
  const std::string text = read_at(roster, index * kRosterLineBytes, kRosterLineBytes);
  if (text.empty() || text[0] == ' ') return {};
  Enrolment line;
  if (!(std::istringstream(text) >> line.id >> line.since >> line.unwritten >> line.announced)) return {};
  // The id names a file.
  if (!std::ranges::all_of(line.id, [](unsigned char c) { return std::isalnum(c) != 0; })) return {};
  return line;
}

}  // namespace

RosterLine::RosterLine(const Store& store) : file_(open_private(store.roster(), O_RDWR)) {
  for (;; ++index_) {
    if (!set_line_lock(file_, index_, F_WRLCK)) continue;
    if (!read_roster_line(file_, index_)) return;
    set_line_lock(file_, index_, F_UNLCK);
  }
}

void RosterLine::write(const Enrolment& enrolment) const {
  write_roster_line(
      file_, index_,
      fmt::format("{} {} {} {:d}", enrolment.id, enrolment.since, enrolment.unwritten, enrolment.announced));
}

void RosterLine::withdraw() const { write_roster_line(file_, index_, ""); }

void settle_abandoned(const Store& store, const std::function<bool(const Enrolment&)>& settle) {
  const Fd roster(open(store.roster().c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  if (!roster) return;
  const std::string lines = read_at(roster, 0, status_of(roster).st_size);
  for (std::size_t index = 0; index * kRosterLineBytes < lines.size(); ++index) {
    if (lines[index * kRosterLineBytes] == ' ' || !set_line_lock(roster, index, F_WRLCK)) continue;
    if (const auto gone = read_roster_line(roster, index); gone && !settle(*gone)) return;
    write_roster_line(roster, index, "");
    set_line_lock(roster, index, F_UNLCK);
  }
}

}  // namespace cordon::audit
