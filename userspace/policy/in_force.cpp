#include "userspace/policy/in_force.hpp"

#include <algorithm>
#include <set>

namespace cordon::policy {
namespace {

// Fills in ~ and ${user}. Where a value is not known, a rule that allows is about no file, and one that
// refuses is about every file that it could have meant.
class Personaliser {
 public:
  Personaliser(Layer& layer, const Account& account) : layer_(layer), account_(account) {}

  void run() {
    for (auto* list : {&layer_.read, &layer_.write, &layer_.exec_allow}) fill_in(*list, false);
    for (auto* list : {&layer_.deny, &layer_.deny_write, &layer_.exec_deny}) fill_in(*list, true);
    for (auto& [label, at] : layer_.labels) fill_in(label.files, true);
    for (auto& [rule, at] : layer_.restrictions) {
      fill_in(rule.write, true);
      fill_in(rule.exec, true);
    }
    for (auto& [mount, at] : layer_.mounts) {
      if (!mount.personal_host) continue;
      const std::optional<Glob> host = allowed_by(*mount.personal_host, at);
      mount.host = host ? host->prefix() : "";
    }
    std::erase_if(layer_.mounts, [](const auto& mount) { return mount.value.host.empty(); });
  }

 private:
  void fill_in(LocatedList<Glob>& list, bool refuses) {
    LocatedList<Glob> filled;
    filled.at = list.at;
    for (const auto& [glob, at] : list) {
      if (!glob.is_personal()) {
        filled.push_back({glob, at});
      } else if (refuses) {
        for (Glob& one : refused_by(glob)) filled.push_back({std::move(one), at});
      } else if (std::optional<Glob> one = allowed_by(glob, at)) {
        filled.push_back({std::move(*one), at});
      }
    }
    list = std::move(filled);
  }

  std::optional<Glob> allowed_by(const Glob& written, SourcePosition at) {
    if (written.names_user && account_.name.empty()) return std::nullopt;
    Glob glob = written.with_user({{account_.name}});
    if (glob.variable != kHomeVariable) {
      if (glob.variable.empty())
        layer_.own_folders[at] = written.up_to_user().with_user({{account_.name}}).prefix();
      return glob;
    }
    const std::string& home =
        layer_.bounds() || account_.chosen_home.empty() ? account_.home : account_.chosen_home;
    // System accounts and containers have / for a home.
    if (home.empty() || home == "/") return std::nullopt;
    layer_.own_folders[at] = home;
    return glob.under(home);
  }

  std::vector<Glob> refused_by(const Glob& written) const {
    Glob glob = written.with_user(account_.name.empty() ? Wildcard{{"", ""}} : Wildcard{{account_.name}});
    if (glob.variable != kHomeVariable) return {glob};
    std::vector<Glob> globs;
    for (const std::string& home : {account_.home, account_.chosen_home}) {
      if (!home.empty()) globs.push_back(glob.under(home));
    }
    if (!account_.home.empty()) return globs;
    if (!glob.starts_anywhere()) glob.names.insert(glob.names.begin(), Wildcard());
    globs.push_back({glob.names});
    return globs;
  }

  Layer& layer_;
  const Account& account_;
};

template <typename Rule, typename Ends>
void set_aside(LocatedList<Rule> Layer::*list, Layer& layer, Layer& expired, const Ends& ends) {
  std::ranges::copy_if(layer.*list, std::back_inserter(expired.*list), ends);
  std::erase_if(layer.*list, ends);
}

// A list stays set when its last entry goes, so a bound only tightens.
void expire(Layer& layer, Time time) {
  Layer expired{.role = layer.role, .name = layer.name};
  const auto ends = [&](const auto& rule) {
    const RuleNote* note = layer.note(rule.at);
    return note && note->expires && *note->expires <= time;
  };
  for (const auto list : {&Layer::read, &Layer::write, &Layer::exec_allow})
    set_aside(list, layer, expired, ends);
  for (const auto list : {&Layer::tools_allow, &Layer::tools_ask}) set_aside(list, layer, expired, ends);
  set_aside(&Layer::mounts, layer, expired, ends);
  set_aside(&Layer::network_allow, layer, expired, ends);
  layer.expired = std::make_shared<const Layer>(std::move(expired));
}

// A mount that a ceiling forbids stops its whole policy. The end of an exception should stop only the mount.
void end_mounts_with_their_bounds(Layer& layer, const Layer& ceiling) {
  const auto ends = [&](const Located<MountRule>& mount) {
    const auto covers = [&](const auto& bound) { return bound.value.covers(mount.value); };
    return std::ranges::any_of(ceiling.expired->mounts, covers) &&
           std::ranges::none_of(ceiling.mounts, covers);
  };
  Layer expired = layer.expired ? *layer.expired : Layer{.role = layer.role, .name = layer.name};
  set_aside(&Layer::mounts, layer, expired, ends);
  layer.expired = std::make_shared<const Layer>(std::move(expired));
}

}  // namespace

std::vector<std::shared_ptr<const Layer>> layers_in_force(std::vector<std::shared_ptr<const Layer>> written,
                                                          const Occasion& occasion) {
  std::vector<std::shared_ptr<Layer>> copies(written.size());
  const auto edit = [&](std::size_t i) -> Layer& {
    if (!copies[i]) {
      copies[i] = std::make_shared<Layer>(*written[i]);
      copies[i]->written = written[i];
    }
    return *copies[i];
  };
  for (std::size_t i = 0; i < written.size(); ++i) {
    if (written[i]->is_personal) Personaliser(edit(i), occasion.account.value_or(Account())).run();
    const auto has_passed = [&](const Expiry& expiry) { return expiry.time <= occasion.time; };
    if (std::ranges::any_of(written[i]->expiries(), has_passed)) expire(edit(i), occasion.time);
  }
  for (std::size_t ceiling = 0; ceiling < written.size(); ++ceiling) {
    const Layer* bounds = copies[ceiling].get();
    if (!bounds || bounds->role != Role::kCeiling || !bounds->expired || bounds->expired->mounts.empty())
      continue;
    for (std::size_t i = 0; i < written.size(); ++i) {
      if (!written[i]->bounds()) end_mounts_with_their_bounds(edit(i), *bounds);
    }
  }
  // Ceilings come first, and files before requests, so nobody can pass a rule off as the baseline's.
  std::set<std::pair<std::string_view, bool>> ids;
  for (const bool from_files : {true, false}) {
    for (std::size_t i = 0; i < written.size(); ++i) {
      if (written[i]->path.empty() == from_files) continue;
      for (std::size_t note = 0; note < written[i]->notes.size(); ++note) {
        const std::string& id = written[i]->notes[note].value.id;
        if (!id.empty() && !ids.emplace(id, written[i]->role == Role::kTrial).second)
          edit(i).notes[note].value.id.clear();
      }
    }
  }
  for (std::size_t i = 0; i < written.size(); ++i) {
    if (copies[i]) written[i] = copies[i];
  }
  return written;
}

}  // namespace cordon::policy
