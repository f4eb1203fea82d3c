#include "userspace/audit/sink_state.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <sstream>

#include "base/error.hpp"
#include "userspace/audit/readers.hpp"
#include "userspace/audit/search.hpp"
#include "userspace/common/json.hpp"

namespace cordon::audit {
namespace {

// Each line starts with its newline, so one that a crash tore cannot swallow the next.
std::string set_aside_lines(std::span<const SetAside> entries) {
  std::string lines;
  for (const SetAside& entry : entries) lines += '\n' + dump_json(entry);
  return lines;
}

constexpr struct flock kWholeFile = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

}  // namespace

void to_json(Json& json, const SetAside& entry) {
  json = {{"first", entry.first}, {"last", entry.last}, {"count", entry.count}, {"reason", entry.reason}};
}

std::uint64_t count_of(std::span<const SetAside> entries) {
  std::uint64_t count = 0;
  for (const SetAside& entry : entries) count += entry.count;
  return count;
}

SinkFiles::SinkFiles(const Store& store, const std::string& name)
    : store_(store), stem_(store.sinks() + "/" + name) {}

void SinkFiles::create_folder() const {
  store_.create();
  if (mkdir(store_.sinks().c_str(), 0700) == 0)
    share(open_if_present(store_.sinks()), readers_of(store_).records);
  else if (errno != EEXIST)
    throw_errno("create " + store_.sinks());
}

Fd SinkFiles::try_claim() const {
  create_folder();
  Fd lock = open_private(stem_ + ".lock", O_RDWR);
  if (fcntl(lock.get(), F_OFD_SETLK, &kWholeFile) == 0) return lock;
  if (errno != EAGAIN && errno != EACCES) throw_errno("lock " + stem_ + ".lock");
  return {};
}

bool SinkFiles::is_claimed() const {
  const Fd lock = open_if_present(stem_ + ".lock");
  struct flock holder = kWholeFile;
  return lock && fcntl(lock.get(), F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
}

SinkState SinkFiles::load() const {
  const Fd file = open_if_present(stem_ + ".position");
  if (!file) return {};
  const std::string text = read_all(file.get(), stem_ + ".position");
  try {
    const Json saved = parse_json(text);
    return {{saved.at("seq"), saved.at("id"), {saved.at("segment"), saved.at("offset")}}, saved.at("error")};
  } catch (const std::exception&) {
    return {};
  }
}

void SinkFiles::save(const SinkState& state) const {
  const Position& at = state.delivered;
  const Json saved = {{"seq", at.seq},
                      {"id", at.id},
                      {"segment", at.place.segment},
                      {"offset", at.place.offset},
                      {"error", state.error}};
  create_folder();
  replace_file(stem_ + ".position", dump_json(saved) + "\n", Durability::kSynced, readers_of(store_).records);
}

std::vector<SetAside> SinkFiles::load_set_aside() const {
  std::vector<SetAside> entries;
  const Fd file = open_if_present(stem_ + ".set-aside");
  std::istringstream lines(file ? read_all(file.get(), stem_ + ".set-aside") : "");
  for (std::string line; std::getline(lines, line);) {
    // A torn entry was never passed by the position, so it is met again.
    if (!line.ends_with("\"}")) continue;
    const Json entry = parse_json(line, stem_ + ".set-aside");
    entries.push_back({entry.at("first"), entry.at("last"), entry.at("count"), entry.at("reason")});
  }
  return entries;
}

// `cordon sink replay` changes the list while the service adds to it. This kind of lock ignores the claim.
Fd SinkFiles::lock_set_aside() const {
  create_folder();
  Fd lock = open_private(stem_ + ".lock", O_RDWR);
  check(flock(lock.get(), LOCK_EX), "lock " + stem_ + ".set-aside");
  return lock;
}

void SinkFiles::add_set_aside(const std::vector<SetAside>& entries) const {
  if (entries.empty()) return;
  const Fd lock = lock_set_aside();
  const Fd file = open_private(stem_ + ".set-aside", O_WRONLY | O_APPEND);
  write_all(file.get(), set_aside_lines(entries), stem_ + ".set-aside");
  check(fdatasync(file.get()), "sync " + stem_ + ".set-aside");
}

void SinkFiles::drop_set_aside(const std::vector<SetAside>& oldest) const {
  const Fd lock = lock_set_aside();
  const std::vector<SetAside> entries = load_set_aside();
  if (std::ranges::mismatch(oldest, entries).in1 != oldest.end()) return;
  replace_file(stem_ + ".set-aside", set_aside_lines(std::span(entries).subspan(oldest.size())),
               Durability::kSynced);
}

std::uint64_t SinkFiles::drop_set_aside_before(std::uint64_t seq,
                                               const std::function<void(std::uint64_t)>& account) const {
  const Fd lock = lock_set_aside();
  std::vector<SetAside> entries = load_set_aside();
  std::uint64_t dropped = 0;
  for (SetAside& entry : entries) {
    if (entry.first >= seq) continue;
    // Which records of a range were refused is not known, so as many as can be count on each side.
    dropped += std::min(entry.count, seq - entry.first);
    entry.count = entry.last < seq ? 0 : std::min(entry.count, entry.last - seq + 1);
    entry.first = seq;
  }
  if (dropped == 0) return 0;
  account(dropped);
  std::erase_if(entries, [](const SetAside& entry) { return entry.count == 0; });
  replace_file(stem_ + ".set-aside", set_aside_lines(entries), Durability::kSynced);
  return dropped;
}

bool is_cut_off(const Store& store, const Position& record) {
  Search search(store, {});
  for (search.cursor().seek_near(record.seq); search.next();)
    if (search.record().seq() >= record.seq)
      return search.record().seq() == record.seq && search.record()[Field::kId] != record.id;
  return true;
}

std::vector<SinkPosition> sink_positions(const Store& store) {
  std::vector<SinkPosition> positions;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(store.sinks(), error))
    if (const std::string name = entry.path().stem(); entry.path().extension() == ".position")
      positions.push_back({name, SinkFiles(store, name).load().delivered});
  if (error && error != std::errc::no_such_file_or_directory)
    throw Error("cannot list " + store.sinks() + ": " + error.message());
  std::ranges::sort(positions, {}, &SinkPosition::name);
  return positions;
}

std::uint64_t delivered_to_every_sink(const Store& store) {
  std::uint64_t slowest = UINT64_MAX;
  // In this order, since a sink sets events aside before its position passes them.
  for (const auto& [name, delivered] : sink_positions(store)) {
    slowest = std::min(slowest, delivered.seq);
    for (const SetAside& refused : SinkFiles(store, name).load_set_aside())
      slowest = std::min(slowest, refused.first - 1);
  }
  return slowest;
}

}  // namespace cordon::audit
