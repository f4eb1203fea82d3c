#include "userspace/audit/readers.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <filesystem>
#include <sstream>

#include "base/error.hpp"
#include "userspace/audit/store.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

constexpr gid_t kNoGroup = -1;

void set_reader(const std::string& path, std::optional<gid_t> group) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!file && errno == ENOENT) return;
  if (!file) throw_errno("open " + path);
  if (!group)
    check(fchmod(file.get(), status_of(file).st_mode & S_IRWXU), "take " + path + " from its group");
  else if (!share(file, group))
    throw Error(fmt::format("cannot give {} to group {}: {}; the service must be root or in that group", path,
                            *group, std::strerror(errno)));
}

void set_readers_in(const std::string& folder, std::string_view extension, std::optional<gid_t> group) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(folder, absent))
    if (entry.path().extension() == extension) set_reader(entry.path(), group);
}

// The folders above are the operator's, and an ACL may open what the mode does not.
void warn_if_out_of_reach(const Store& store, gid_t group) {
  for (std::filesystem::path folder = store.log(); folder.has_relative_path();) {
    folder = folder.parent_path();
    struct stat status {};
    if (stat(folder.c_str(), &status) == 0 &&
        (status.st_mode & (status.st_gid == group ? S_IXGRP : S_IXOTH)) == 0)
      fmt::print(stderr, "cordon: group {} may read the audit log, but cannot enter {}\n", group,
                 printable(folder.native()));
  }
}

}  // namespace

Readers readers_of(const Store& store) {
  const Fd file = open_if_present(store.readers());
  gid_t records = 0, code = 0;
  if (!file || !(std::istringstream(read_all(file.get(), store.readers())) >> records >> code)) return {};
  const auto group = [](gid_t id) { return id == kNoGroup ? std::nullopt : std::optional(id); };
  return {group(records), group(code)};
}

void grant(const Store& store, const Readers& wanted) {
  const Readers before = readers_of(store);
  if (wanted == Readers() && before == Readers()) return;
  const auto note = [&](const Readers& readers) {
    replace_file(store.readers(),
                 fmt::format("{} {}\n", readers.records.value_or(kNoGroup), readers.code.value_or(kNoGroup)),
                 Durability::kSynced);
  };
  const auto apply = [&] {
    if (wanted.code || before.code) set_readers_in(store.folder(), ".code", wanted.code);
    for (const char* extension : {".jsonl", ".policy"})
      set_readers_in(store.folder(), extension, wanted.records);
    set_readers_in(store.sinks(), ".position", wanted.records);
    for (const std::string& path : {store.sinks(), store.folder(), store.log()})
      set_reader(path, wanted.records);
  };
  // Before the note, so that a crash cannot forget what is still to be taken back. After it, for the files
  // that other writers have made meanwhile.
  apply();
  if (wanted != before) {
    note(wanted);
    apply();
  }
  if (wanted.records) warn_if_out_of_reach(store, *wanted.records);
}

}  // namespace cordon::audit
