#include "userspace/controller/effect_fold.hpp"

#include <algorithm>
#include <cstring>

#include "base/path.hpp"
#include "bpf/operation.h"
#include "userspace/audit/describe.hpp"
#include "userspace/common/text.hpp"
#include "userspace/enforce/describe.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::controller {
namespace {

constexpr std::size_t kMostUnfolded = 16;
constexpr std::size_t kSmallestGroup = 4;
constexpr std::size_t kLargestGroup = 500;
// Escaping can make a name five times as long, and a record's list must not be cut.
constexpr std::size_t kMostGroupBytes = 40 << 10;
constexpr std::size_t kMostTallies = 16384;
constexpr std::size_t kMostTallyBytes = 4 << 20;
// A change to /home/ann/.bashrc is then not listed among those in /home/ann/project.
constexpr int kTreeDepth = 3;

std::string_view target_in(std::string_view text) { return text.substr(0, text.find('\0')); }
std::string_view after_target(std::string_view text) {
  return text.substr(std::min(target_in(text).size() + 1, text.size()));
}

// The root is empty.
std::string_view folder_above(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return path.substr(0, slash == path.npos ? 0 : slash);
}

std::string_view tree_of(std::string_view path) {
  const std::string_view folder = folder_above(path);
  std::size_t end = 0;
  for (int depth = 0; depth < kTreeDepth && end != folder.npos; ++depth) end = folder.find('/', end + 1);
  return folder.substr(0, end);
}

// Returns the deepest folder above all of the paths, and adds their names in it to `names`.
std::string split_at_common_folder(const std::vector<std::string_view>& paths,
                                   std::vector<std::string>& names) {
  std::string_view folder = folder_above(paths.front());
  for (const std::string_view path : paths) {
    while (!folder.empty() && (path.size() == folder.size() || !is_within(path, folder)))
      folder = folder_above(folder);
  }
  for (const std::string_view path : paths)
    names.push_back(escape_name(path.substr(std::min(folder.size() + 1, path.size()))));
  return folder.empty() ? "/" : std::string(folder);
}

std::vector<std::string> arguments_in(std::string_view text) {
  std::vector<std::string> arguments;
  for (std::size_t start = text.find('\0'); start != text.npos; start = text.find('\0', start + 1))
    arguments.emplace_back(target_in(text.substr(start + 1)));
  return arguments;
}

std::string command_line_in(std::string_view text) {
  std::string line;
  for (const std::string& argument : arguments_in(text))
    line.append(line.empty() ? "" : " ").append(audit::one_word(argument));
  return line;
}

}  // namespace

Violation describe(const Effect& effect, const char* enforcer) {
  Violation access =
      enforce::describe(effect.operation, std::string(target_in(effect.text)), policy::kGranted, enforcer);
  if (effect.operation != CORDON_OP_EXEC) access.new_target = after_target(effect.text);
  if (effect.error == Effect::kUnfinished) {
    access.error = "unfinished";
  } else if (effect.error) {
    const char* const name = ::strerrorname_np(effect.error);
    access.error = name ? name : std::to_string(effect.error);
  }
  return access;
}

void EffectFold::add(const Effect& effect) {
  const auto known = index_.find(effect);
  Tally* tally = known == index_.end() ? nullptr : known->second;
  if (!tally) {
    tally = &tallies_.emplace_back(Tally{effect.operation, effect.error, std::string(effect.text)});
    index_.emplace(tally->effect(), tally);
    bytes_ += effect.text.size();
  }
  if (++tally->count == 1 || effect.operation != CORDON_OP_EXEC) tally->place = ++added_;
}

bool EffectFold::is_full() const { return tallies_.size() >= kMostTallies || bytes_ >= kMostTallyBytes; }

std::vector<EffectFold::Group> EffectFold::groups() const {
  struct Filling {
    Group members;
    std::size_t bytes = 0;
  };
  std::vector<Group> groups;
  const auto close = [&](Filling& filling) {
    if (filling.members.size() >= kSmallestGroup) {
      groups.push_back(std::move(filling.members));
    } else {
      for (const Tally* member : filling.members) groups.push_back({member});
    }
    filling = {};
  };
  std::unordered_map<Effect, Filling, Hash> by_kind;
  for (const Tally& tally : tallies_) {
    if (tallies_.size() <= kMostUnfolded || tally.operation > CORDON_OP_EXEC) {
      groups.push_back({&tally});
      continue;
    }
    const std::string_view target = target_in(tally.text);
    Filling& filling =
        by_kind[{tally.operation, tally.error, tally.operation == CORDON_OP_EXEC ? target : tree_of(target)}];
    if (filling.members.size() == kLargestGroup || filling.bytes + tally.text.size() > kMostGroupBytes)
      close(filling);
    filling.members.push_back(&tally);
    filling.bytes += tally.text.size();
  }
  for (auto& [kind, filling] : by_kind) close(filling);
  return groups;
}

audit::Entry EffectFold::entry_of(const Group& group, const char* enforcer) {
  using enum audit::Field;
  const Tally& first = *group.front();
  Violation access = describe(first.effect(), enforcer);
  access.count = 0;
  for (const Tally* member : group) access.count += member->count;

  std::vector<std::string> argv, commands, files, new_files;
  if (first.operation == CORDON_OP_EXEC) {
    if (group.size() == 1) {
      argv = arguments_in(first.text);
    } else {
      for (const Tally* member : group) commands.push_back(command_line_in(member->text));
    }
  } else if (group.size() > 1) {
    std::vector<std::string_view> targets, new_targets;
    for (const Tally* member : group) {
      targets.push_back(target_in(member->text));
      if (!access.new_target.empty()) new_targets.push_back(after_target(member->text));
    }
    access.target = split_at_common_folder(targets, files);
    if (!new_targets.empty()) access.new_target = split_at_common_folder(new_targets, new_files);
  }
  audit::Entry entry = audit::access_entry(access);
  if (!files.empty()) entry.members.add(kFiles, files);
  if (!new_files.empty()) entry.members.add(kNewFiles, new_files);
  if (!argv.empty()) entry.private_members.add(kArgv, argv);
  if (!commands.empty()) entry.private_members.add(kCommands, commands);
  return entry;
}

std::vector<audit::Entry> EffectFold::take(const char* enforcer) {
  std::vector<std::pair<std::uint64_t, Group>> placed;
  for (Group& group : groups()) {
    const Tally* last = *std::ranges::max_element(group, {}, &Tally::place);
    const std::uint64_t place = (last->operation == CORDON_OP_EXEC ? group.front() : last)->place;
    placed.emplace_back(place, std::move(group));
  }
  std::ranges::sort(placed, {}, &std::pair<std::uint64_t, Group>::first);
  std::vector<audit::Entry> entries;
  entries.reserve(placed.size());
  for (const auto& [place, group] : placed) entries.push_back(entry_of(group, enforcer));
  index_.clear();
  tallies_.clear();
  bytes_ = 0;
  return entries;
}

}  // namespace cordon::controller
