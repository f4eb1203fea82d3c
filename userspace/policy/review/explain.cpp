#include "userspace/policy/review/explain.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <filesystem>

#include "userspace/common/host_port.hpp"
#include "userspace/policy/host_paths.hpp"
#include "userspace/policy/interpreter.hpp"
#include "userspace/policy/labels.hpp"
#include "vmm/view/path_walk.hpp"
#include "vmm/view/wrappers.hpp"

namespace cordon::policy {
namespace {

bool is_forbidden_device(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) < 0) return false;
  return S_ISBLK(status.st_mode) ||
         (S_ISCHR(status.st_mode) &&
          !cordon_is_harmless_device(major(status.st_rdev), minor(status.st_rdev)));
}

bool host_has(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0;
}

// What an action finds at a place as it starts: a link's text, or nothing.
std::string link_text(const vmm::Place& place) {
  for (const auto& [path, target] : vmm::kDescriptorLinks) {
    if (place.is_private && place.real == path) return target;
  }
  std::error_code not_a_link;
  if (place.is_private || is_within(place.real, "/proc")) return {};
  return std::filesystem::read_symlink(place.real, not_a_link);
}

}  // namespace

Peer Peer::parse(std::string_view text, std::uint16_t default_port) {
  const std::string attempt = "cannot read \"" + std::string(text) + "\" as host:port";
  const auto [host, port, bracketed] = split_host_port(text).value_or(HostAndPort{.port = 0});
  Peer peer{.port = port.value_or(default_port)};
  if (!peer.port) throw Error(attempt + ": it needs a port from 1 to 65535, as in example.com:443");
  if (!bracketed && host.find(':') != host.npos)
    throw Error(attempt + ": write an IPv6 address as [::1]:443");
  peer.address = Address::parse(host);
  std::string why;
  if (!peer.address) peer.host = HostName::parse(bracketed ? text : host, &why);
  if (!peer.address && !peer.host) throw Error(attempt + ": " + why);
  return peer;
}

std::string Peer::text() const {
  const std::string name = address ? address->text() : host ? host->text() : "";
  return (address && !address->is_ipv4() ? "[" + name + "]" : name) + ":" + std::to_string(port);
}

void reject_shell_syntax(std::string_view path) {
  if (path.starts_with('~') || path.starts_with('$'))
    throw Error("~ and variables are not expanded; write the full path");
}

bool holds_variable(std::string_view path) {
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  for (std::size_t at = path.find('$'); at != path.npos; at = path.find('$', at + 1)) {
    const std::string_view name = path.substr(at + 1, 2);
    if (name.starts_with('{') || (name.size() == 2 && std::ranges::all_of(name, is_capital))) return true;
  }
  return false;
}

Explanation explain_decision(const Decision& decision) {
  return {decision.allowed ? Verdict::kAllow : Verdict::kDeny, decision.rule, decision.trial_rule};
}

Explanation explain_decision(const ToolDecision& decision) {
  if (decision.ask)
    return {Verdict::kAsk, decision.rule, decision.trial_rule, "", "each call needs approval"};
  return explain_decision(static_cast<const Decision&>(decision));
}

Explainer::Explainer(const std::shared_ptr<const Policy>& policy, const Grants& grants, Purpose purpose)
    : Explainer(policy, gather_path_rules(*policy, grants, purpose)) {
  assumes_paths_exist_ = purpose == Purpose::kTest;
}

Explainer::Explainer(const std::shared_ptr<const Policy>& policy, PathRules rules)
    : rules_(std::move(rules)), compiled_(build_tables(policy, rules_)) {
  for (std::size_t i = 0; i < rules_.host.size(); ++i) {
    if (rules_.host[i].grants()) host_grants_.emplace(rules_.host[i].glob.prefix(), i);
  }
}

Explanation Explainer::explain(const Question& question) const {
  if (question.target.empty()) throw Error("the target is empty");
  if (question.is_about_a_path()) reject_shell_syntax(question.target);
  switch (question.kind) {
    case Kind::kRead:
    case Kind::kWrite:
      return explain_path(question.target, static_cast<Access>(question.kind));
    case Kind::kExec:
      return explain_program(question.target);
    case Kind::kRequest:
      return explain_request(question.target);
    case Kind::kTool:
      return explain_decision(policy().decide_tool(question.target));
    case Kind::kConnect:
      break;
  }
  const Peer peer = Peer::parse(question.target);
  if (!peer.host)
    return explain_decision(policy().decide_address(peer.address.value_or(Address()), peer.port));
  const HostDecision decision = policy().decide_host(*peer.host, peer.port);
  // As in a run, localhost is the loopback address unless a host rule is about it.
  if (peer.host->text() == "localhost" && !policy().decide_name(*peer.host).allowed) {
    return explain_decision(policy().decide_address(Cidr::parse("127.0.0.1").first, peer.port));
  }
  Explanation explanation = explain_decision(decision);
  if (decision.inspect)
    explanation.note = "each request is checked too; try `request \"GET https://HOST/PATH\"`";
  return explanation;
}

Explanation Explainer::explain_resolved(const std::string& path, Access access, bool is_private) const {
  const cordon_verdict verdict = decide_path(compiled_, path, access, is_private);
  Explanation explanation{verdict.allowed ? Verdict::kAllow : Verdict::kDeny,
                          compiled_.rule_name(verdict.rule), "", path};
  explanation.is_private = is_private;
  if (!verdict.allowed) return explanation;
  if (compiled_.is_trial(verdict.rule)) explanation.trial_rule = explanation.rule;
  explanation.rule = granting_rule(path, access, is_private);
  return explanation;
}

// The first that applies.
std::string Explainer::granting_rule(const std::string& path, Access access, bool is_private) const {
  const auto applies = [&](const PathRule& rule) {
    return rule.grants() && (rule.access == access || access == Access::kRead) && rule.applies_to(path);
  };
  if (is_private) {
    const auto rule = std::ranges::find_if(rules_.private_files, applies);
    return rule == rules_.private_files.end() ? kGranted : rule->name;
  }
  std::size_t first = rules_.host.size();
  for (std::string prefix = path;; prefix = parent_of(prefix)) {
    for (auto [grant, end] = host_grants_.equal_range(prefix); grant != end; ++grant) {
      if (grant->second < first && applies(rules_.host[grant->second])) first = grant->second;
    }
    if (prefix == parent_of(prefix)) return first < rules_.host.size() ? rules_.host[first].name : kGranted;
  }
}

bool Explainer::has_right(const std::string& path, cordon_right right) const {
  const cordon_tables tables = compiled_.tables();
  return cordon_row(&tables, cordon_walk(&tables, cordon_start(&tables, 0), path), CORDON_ROW_RIGHTS) & right;
}

vmm::FileView Explainer::view() const {
  const auto always = [](const std::string&) { return true; };
  return {.tables = compiled_.tables(),
          .mounts = rules_.mounts,
          .host_has = assumes_paths_exist_ ? +always : host_has,
          .private_has = [](const std::string&) { return false; }};
}

Explanation Explainer::refusal(const cordon_verdict& verdict, std::string path, std::string note) const {
  return {.rule = compiled_.rule_name(verdict.rule), .resolved = std::move(path), .note = std::move(note)};
}

Explanation Explainer::explain_path(const std::string& path, Access access) const {
  const vmm::FileView files = view();
  std::string trial_rule;
  vmm::PathWalk walk("/", absolute_from(".", path));
  while (!walk.is_at_end()) {
    if (walk.next_is_parent()) {
      const vmm::Place folder = files.place_of(walk.at());
      const cordon_verdict verdict =
          cordon_decide_path(&files.tables, files.state_of(folder), CORDON_OP_STAT, 1);
      if (!verdict.allowed) return refusal(verdict, folder.real, "the path leaves this folder by ..");
    }
    walk.step();
    const std::string target = link_text(files.place_of(walk.at()));
    if (target.empty()) continue;
    const vmm::Place spelled = files.place_of(walk.spelled());
    const cordon_verdict verdict =
        cordon_decide_name(&files.tables, files.state_of(spelled), operation_for(access));
    if (!verdict.allowed)
      return refusal(verdict, spelled.real, "a deny rule binds this name, wherever its link leads");
    if (compiled_.is_trial(verdict.rule)) trial_rule = compiled_.rule_name(verdict.rule);
    if (!walk.follow(target)) throw Error("cannot resolve " + path + ": too many levels of symbolic links");
  }
  Explanation explanation = explain_place(files.place_of(walk.at()), access);
  if (explanation.verdict == Verdict::kAllow && explanation.trial_rule.empty())
    explanation.trial_rule = trial_rule;
  return explanation;
}

bool Explainer::seems_missing(const vmm::Place& place) const {
  return (!place.is_private && has_right(place.real, CORDON_ABSENT)) || view().is_plainly_missing(place);
}

bool Explainer::may_stat(const std::string& path) const {
  const vmm::Place place{.real = path, .is_private = vmm::is_always_private(path)};
  return path.starts_with('/') && view().decide_status(place, is_folder(path)).allowed;
}

Explanation Explainer::explain_place(const vmm::Place& place, Access access) const {
  const std::string& path = place.real;
  const bool is_own = place.is_private && is_within(path, "/proc/self");
  if ((is_within(path, "/proc") && !is_own) || (place.is_private && is_within(path, "/sys")))
    return {.resolved = path,
            .note = "the host's file is never reachable; an action sees a small synthetic tree"};
  if (place.is_private && is_within(path, "/input"))
    return {.resolved = path, .note = "nothing is mounted there; pass --input"};

  // Whoever asks about such a file means the host's.
  if (access == Access::kRead && place.is_private && vmm::is_own_etc_file(path)) {
    Explanation hosts = explain_resolved(path, access);
    hosts.note = "that is the host's file; under this name an action reads one of its own, with no violation";
    return hosts;
  }

  Explanation explanation = explain_resolved(path, access, place.is_private);
  if (place.is_private) explanation.note = "the path is in the action's private folders, not on the host";
  if (explanation.verdict != Verdict::kAllow) {
    if (access != Access::kWrite && seems_missing(place))
      explanation.note = leads_to_grant(path) && is_folder(path)
                             ? "an action may pass through this folder, and listing it is no violation"
                             : "an action is told that there is no such file, and no violation is recorded";
    return explanation;
  }
  if (access == Access::kWrite && place.read_only && parent_of(path) != "/proc/self/fd")
    return {.resolved = path, .note = "Cordon provides this path, and nothing there can be changed"};
  if (access == Access::kWrite && place.mount >= 0 && !rules_.mounts[place.mount].writable)
    return {.rule = kSafeguard, .resolved = path, .note = "nothing can be changed through a read-only mount"};
  if (!place.is_private && is_forbidden_device(path))
    return {.rule = kSafeguard, .resolved = path, .note = "no grant opens this device"};
  // Whoever asks to read a file that the host has there means that file, and the action will not find it.
  const bool covers_host = is_within(parent_of(path), "/tmp") || is_within(parent_of(path), "/run/cordon");
  if (access == Access::kRead && place.is_private && covers_host && view().host_has(path))
    return {.resolved = path,
            .note = "the host's file is hidden by the action's private folder of that name"};
  return explanation;
}

Explanation Explainer::explain_program(const std::string& name) const {
  const std::string path = name.find('/') == name.npos ? find_program(name) : name;
  if (path.empty()) throw Error("no program named " + name + " is in an action's PATH; give its full path");
  Explanation explanation = explain_path(path, Access::kExec);
  if (explanation.verdict != Verdict::kAllow) return explanation;
  for (const std::string& interpreter : script_interpreters(explanation.resolved)) {
    if (const std::string wrapped = vmm::program_wrapped_by(explanation.resolved); host_has(wrapped))
      return explain_path(wrapped, Access::kExec);
    Explanation inner = explain_path(interpreter, Access::kExec);
    inner.note = "the script's #! line runs " + interpreter + ", which needs an exec rule too";
    if (inner.verdict != Verdict::kAllow) return inner;
  }
  return explanation;
}

Explanation Explainer::explain_request(std::string_view request) const {
  const std::size_t space = request.find(' ');
  std::string_view url = request.substr(space + 1);
  const bool is_plain = url.starts_with("http://");
  if (space == request.npos || !(is_plain || url.starts_with("https://"))) {
    throw Error("write a request as \"GET https://host/path\"");
  }
  url = url.substr(0, url.find('?')).substr(url.find("//") + 2);
  const std::size_t slash = std::min(url.find('/'), url.size());
  const Peer peer = Peer::parse(url.substr(0, slash), is_plain ? 80 : 443);
  if (!peer.host) return explain({Kind::kConnect, peer.text()});
  const std::string path = slash == url.size() ? "/" : std::string(url.substr(slash));
  if (path.find_first_of("%;\\") != path.npos ||
      std::filesystem::path(path).lexically_normal().native() != path) {
    throw Error("give the path " + path + " in its normal form, with no escape, dot segment, ';' or '//'");
  }
  const RequestDecision decision =
      policy().decide_request(*peer.host, peer.port, request.substr(0, space), path);
  Explanation explanation = explain_decision(decision);
  for (const Secret& secret : decision.secrets) {
    explanation.note += (explanation.note.empty() ? "adds " : ", ") + secret.header + " from " + secret.file;
  }
  return explanation;
}

std::string Explainer::layer_of(const std::string& rule) const {
  if (const NotedRule* noted = policy().find_noted(rule)) return std::string(role_name(noted->layer->role));
  for (const auto& layer : policy().layers()) {
    if (rule.substr(0, rule.rfind(':')) == layer->name) return std::string(role_name(layer->role));
  }
  for (const ActiveRestriction& restriction : policy().labels().restrictions()) {
    if (restriction.name == rule) return std::string(role_name(restriction.layer->role));
  }
  if (rule == kDefaultDeny) return "default";
  const bool is_built_in = rule == "runtime" || rule == "private" || rule == kProtected || rule == kSafeguard;
  return is_built_in ? "runtime" : "request";
}

}  // namespace cordon::policy
