// Merges the layers' settings, and decides tool calls.
#include "userspace/policy/policy.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/in_force.hpp"
#include "userspace/policy/labels.hpp"
#include "userspace/policy/layer.hpp"
#include "userspace/policy/ranges.hpp"

namespace cordon::policy {
namespace {

using Layers = std::vector<std::shared_ptr<const Layer>>;

// The most that any policy asks for, or else `fallback`, cut down to the ceilings.
std::uint64_t merge_limit(const Layers& layers, std::size_t key, std::uint64_t fallback) {
  std::optional<std::uint64_t> wanted;
  std::uint64_t bound = kLimitKeys[key].most;
  for (const auto& layer : layers) {
    const auto& limit = layer->limits[key];
    if (!limit) continue;
    if (layer->role == Role::kPolicy) wanted = std::max(wanted.value_or(0), limit->value);
    if (layer->role == Role::kCeiling) bound = std::min(bound, limit->value);
  }
  return std::min(wanted.value_or(fallback), bound);
}

Limits merge_limits(const Layers& layers) {
  using std::chrono::milliseconds;
  LimitValues values = limit_values({});
  for (std::size_t key = 0; key < values.size(); ++key) values[key] = merge_limit(layers, key, values[key]);
  const auto [timeout, memory, processes, disk, output, calls, call_size, call_timeout, milli_cpus, idle,
              lifetime] = values;
  return {milliseconds(timeout),
          memory,
          processes,
          disk,
          output,
          calls,
          call_size,
          milliseconds(call_timeout),
          milli_cpus,
          milliseconds(idle),
          milliseconds(lifetime)};
}

bool lists(const LocatedList<std::string>& list, const std::string& name) {
  return std::ranges::find(list, name, &Located<std::string>::value) != list.end();
}

Python merge_python(const Layers& layers, std::vector<Diagnostic>& errors) {
  Python python;
  std::string chosen_by;
  std::set<std::string> preload;
  for (const auto& layer : layers) {
    if (layer->role == Role::kPolicy) {
      for (const auto& module : layer->preload) preload.insert(module.value);
    }
    if (!layer->interpreter || layer->role == Role::kTrial) continue;
    const auto& [interpreter, at] = *layer->interpreter;
    if (chosen_by.empty()) {
      python.interpreter = interpreter;
      chosen_by = layer->rule(at);
    } else if (interpreter != python.interpreter) {
      errors.push_back(
          layer->diagnostic(at, chosen_by + " already sets python.interpreter to " + python.interpreter));
    }
  }
  for (const auto& layer : layers) {
    if (layer->role != Role::kCeiling || !layer->preload.is_set()) continue;
    std::erase_if(preload, [&](const std::string& module) { return !lists(layer->preload, module); });
  }
  python.preload.assign(preload.begin(), preload.end());
  return python;
}

// A policy's list replaces the built-in one. A ceiling's list is a minimum, and so is the built-in list under
// a ceiling that turns the screen on and has no list of its own.
ScreenList merge_screen_list(const Layers& layers, LocatedList<std::string> Layer::*member) {
  bool replaced = false;
  bool required = false;
  std::set<std::string> names;
  for (const auto& layer : layers) {
    if (layer->role == Role::kTrial) continue;
    const LocatedList<std::string>& list = (*layer).*member;
    for (const auto& name : list) names.insert(name.value);
    const bool screens = layer->screen_mode && layer->screen_mode->value != Screen::Mode::kOff;
    if (layer->role == Role::kPolicy && list.is_set()) replaced = true;
    if (layer->role == Role::kCeiling && screens && !list.is_set()) required = true;
  }
  return {required || !replaced, {names.begin(), names.end()}};
}

Screen merge_screen(const Layers& layers) {
  Screen screen;
  for (const auto& layer : layers) {
    if (!layer->screen_mode) continue;
    auto [mode, at] = *layer->screen_mode;
    if (layer->role == Role::kTrial) mode = std::min(mode, Screen::Mode::kWarn);
    if (mode <= screen.mode) continue;
    screen.mode = mode;
    screen.rule = layer->rule(at);
  }
  screen.imports = merge_screen_list(layers, &Layer::screen_imports);
  screen.builtins = merge_screen_list(layers, &Layer::screen_builtins);
  screen.methods = merge_screen_list(layers, &Layer::screen_methods);
  return screen;
}

void check_mounts_agree(const Layers& layers, std::vector<Diagnostic>& errors) {
  std::map<std::string, std::pair<std::string, std::string>> host_and_rule;
  for (const auto& layer : layers) {
    if (layer->bounds()) continue;
    for (const auto& [mount, at] : layer->mounts) {
      const auto& [host, rule] =
          host_and_rule.try_emplace(mount.guest, mount.host, layer->rule(at)).first->second;
      if (host != mount.host)
        errors.push_back(layer->diagnostic(at, rule + " already mounts " + host + " at " + mount.guest));
    }
  }
}

std::optional<std::string> tool_rule(const Layer& layer, const LocatedList<Wildcard>& list,
                                     std::string_view name) {
  for (const auto& [pattern, at] : list) {
    if (pattern.matches(name)) return layer.rule(at);
  }
  return std::nullopt;
}

std::optional<std::string> tool_refusal(const Layer& layer, std::string_view name) {
  if (auto rule = tool_rule(layer, layer.tools_deny, name)) return rule;
  if (!layer.bounds() || !layer.tools_allow.is_set()) return std::nullopt;
  if (tool_rule(layer, layer.tools_allow, name) || tool_rule(layer, layer.tools_ask, name))
    return std::nullopt;
  return layer.rule(layer.tools_allow);
}

}  // namespace

LimitValues limit_values(const Limits& limits) {
  return {static_cast<std::uint64_t>(limits.timeout.count()),
          limits.memory,
          limits.processes,
          limits.disk,
          limits.output,
          limits.tool_calls,
          limits.tool_call_size,
          static_cast<std::uint64_t>(limits.tool_call_timeout.count()),
          limits.milli_cpus,
          static_cast<std::uint64_t>(limits.session_idle.count()),
          static_cast<std::uint64_t>(limits.session_lifetime.count())};
}

Policy::Policy(Layers layers, Occasion occasion)
    : layers_(std::move(layers)), occasion_(std::move(occasion)) {
  std::ranges::sort(layers_, {},
                    [](const auto& layer) { return std::tie(layer->role, layer->name, layer->text); });
  put_in_force();
  std::vector<Diagnostic> errors;
  limits_ = merge_limits(layers_);
  python_ = merge_python(layers_, errors);
  screen_ = merge_screen(layers_);
  check_mounts_agree(layers_, errors);
  labels_ = std::make_shared<const LabelRules>(layers_, errors);
  if (!errors.empty()) throw InvalidPolicy(std::move(errors));
  compile_ranges(layers_, range_words_, range_rules_);

  std::set<std::string> enforcers;
  canonical_text_ = "# Cordon policy, version 1\n";
  for (const auto& layer : layers_) {
    recording_.allowed_access |= layer->recording.allowed_access;
    recording_.tool_arguments |= layer->recording.tool_arguments;
    if (layer->role != Role::kTrial) {
      for (const auto& enforcer : layer->required_enforcers) enforcers.insert(enforcer.value);
    }
    canonical_text_ += "\n# " + std::string(role_name(layer->role)) + " " + layer->name + ", " +
                       std::to_string(layer->text.size()) + " bytes\n" + layer->text;
  }
  required_enforcers_.assign(enforcers.begin(), enforcers.end());
  sha256_ = files_sha256_ = sha256_hex(canonical_text_);
  if (const std::string more = occasion_text(); !more.empty())
    sha256_ = sha256_hex(canonical_text_ += "\n" + more);
}

void Policy::put_in_force() {
  for (auto& layer : layers_) {
    if (layer->written) layer = Layers::value_type(layer->written);
    is_personal_ |= layer->is_personal;
  }
  if (is_personal_ && !occasion_.account) occasion_.account = Account::of(occasion_.uid);
  layers_ = layers_in_force(std::move(layers_), occasion_);
  for (const auto& layer : layers_) {
    for (const auto& [note, at] : layer->notes)
      noted_.try_emplace({layer->rule(at), layer->role == Role::kTrial}, NotedRule{&note, layer.get(), at});
    for (const Expiry& expiry : layer->expiries())
      next_expiry_ = std::min(next_expiry_.value_or(expiry.time), expiry.time);
  }
}

// Tables, pools and templates are kept by the hash, so it has to tell apart all that the occasion changes.
std::string Policy::occasion_text() const {
  std::string text;
  const auto add = [&](const char* what, const std::string& value) {
    append_json_string(text.append("# ").append(what).append(" "), escape_name(value));
    text += '\n';
  };
  if (is_personal_ && occasion_.account) {
    add("user", occasion_.account->name);
    add("home", occasion_.account->home);
    if (!occasion_.account->chosen_home.empty()) add("$HOME", occasion_.account->chosen_home);
  }
  for (const auto& layer : layers_) {
    std::set<std::string> ended;
    for (const auto& [time, at] : layer->as_written().expiries()) {
      if (time <= occasion_.time && ended.insert(layer->rule(at)).second) add("expired", layer->rule(at));
    }
  }
  return text;
}

std::shared_ptr<const Policy> Policy::on(Occasion occasion) const {
  return std::make_shared<const Policy>(layers_, std::move(occasion));
}

const NotedRule* Policy::find_noted(const std::string& rule, bool trial) const {
  const auto found = noted_.find({rule, trial});
  return found == noted_.end() ? nullptr : &found->second;
}

std::chrono::milliseconds Policy::bounded_timeout(std::chrono::milliseconds wanted) const {
  for (const auto& layer : layers_) {
    const auto& timeout = layer->limits.front();
    if (layer->role == Role::kCeiling && timeout)
      wanted = std::min(wanted, std::chrono::milliseconds(timeout->value));
  }
  return wanted;
}

ToolDecision Policy::decide_tool(std::string_view name, bool supplied_by_caller) const {
  std::optional<std::string> granted;
  std::optional<std::string> asked;
  std::optional<std::string> trial;
  bool needs_grant = !supplied_by_caller;
  for (const auto& layer : layers_) {
    const auto refusal = tool_refusal(*layer, name);
    const auto granting_ask = tool_rule(*layer, layer->tools_ask, name);
    // An expired `ask` allows nothing any more, but what another rule allows still needs approval.
    const auto ask =
        granting_ask || !layer->expired ? granting_ask : tool_rule(*layer, layer->expired->tools_ask, name);
    if (layer->role == Role::kTrial) {
      if (!trial) trial = refusal ? refusal : ask;
      continue;
    }
    if (refusal) return {{false, *refusal}};
    if (!asked) asked = ask;
    if (layer->role != Role::kPolicy) continue;
    needs_grant |= layer->tools_allow.is_set();
    if (!granted) granted = granting_ask ? granting_ask : tool_rule(*layer, layer->tools_allow, name);
  }
  if (!granted && needs_grant) return {};
  return {{!asked, asked.value_or(granted.value_or("caller")), trial.value_or("")}, asked.has_value()};
}

std::string Policy::summary() const {
  std::string text;
  const auto add = [&](std::string_view label, auto member, auto describe, bool with_ceilings = false) {
    constexpr std::size_t kMostShown = 12;
    std::size_t count = 0;
    for (const auto& layer : layers_) {
      if (layer->role != Role::kPolicy && !(with_ceilings && layer->role == Role::kCeiling)) continue;
      for (const auto& item : (*layer).*member) {
        if (++count <= kMostShown) text.append(count == 1 ? label : "; ").append(describe(item.value));
      }
    }
    if (count > kMostShown) text += "; and " + std::to_string(count - kMostShown) + " more";
    if (count) text += '\n';
  };
  const auto as_text = [](const auto& value) { return value.text(); };
  add("Readable: ", &Layer::read, as_text);
  add("Writable: ", &Layer::write, as_text);
  add("Mounted: ", &Layer::mounts,
      [](const MountRule& mount) { return mount.guest + (mount.writable ? " (writable)" : " (read-only)"); });
  add("Denied: ", &Layer::deny, as_text, true);
  add("Never writable: ", &Layer::deny_write, as_text, true);
  add("Programs: ", &Layer::exec_allow, as_text);
  add("Network: ", &Layer::network_allow, as_text);
  add("Labels, kept once gained: ", &Layer::labels, as_text, true);
  add("Restrictions: ", &Layer::restrictions, as_text, true);
  return text + "Any other host file, program or network address is refused.\nLimits: " +
         format_quantity(limits_.timeout.count(), Unit::kMilliseconds) + ", " +
         format_quantity(limits_.memory, Unit::kBytes) + " of memory, " +
         format_quantity(limits_.output, Unit::kBytes) + " of output, " + std::to_string(limits_.tool_calls) +
         " tool calls.\n";
}

}  // namespace cordon::policy
