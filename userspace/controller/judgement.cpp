#include "userspace/controller/judgement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "userspace/broker/arguments.hpp"
#include "userspace/broker/from_policy.hpp"
#include "userspace/common/text.hpp"
#include "userspace/egress/request_path.hpp"
#include "userspace/enforce/describe.hpp"
#include "userspace/policy/review/explain.hpp"

namespace cordon::controller {
namespace {

constexpr const char* kByHost = "host";
constexpr std::chrono::seconds kLongestJudgement{50};  // no hook waits longer
constexpr std::size_t kMostUsesOnTheLoop = 16;

struct FetchedUrl {
  policy::Peer peer;
  egress::RequestPath path;
};

// It takes only what every parser reads alike. Throws Error.
FetchedUrl parse_fetched_url(std::string_view url) {
  const bool is_plain = url.starts_with("http://");
  const auto is_unsafe = [](unsigned char byte) { return byte <= ' ' || byte == '\\'; };
  if (!(is_plain || url.starts_with("https://")) || std::ranges::any_of(url, is_unsafe))
    throw Error("only an http or https URL with no space or backslash can be fetched");
  url = url.substr(0, url.find('#')).substr(url.find("//") + 2);
  const std::size_t end = std::min(url.find_first_of("/?"), url.size());
  if (url.substr(0, end).find('@') != url.npos) throw Error("a URL with a user's name cannot be fetched");
  const std::string target(url.substr(end));
  return {policy::Peer::parse(url.substr(0, end), is_plain ? 80 : 443),
          egress::normalise_path(target.starts_with('/') ? target : "/" + target)};
}

}  // namespace

Judgement::Judgement(Services& services, Origin origin, HostCall call, Done done)
    : Job(services, origin, call.request),
      origin_(std::move(origin)),
      call_(std::move(call)),
      done_(std::move(done)),
      verdict_{.action_id = context_.action_id} {}

void Judgement::refuse(const std::string& why) {
  record(audit::ActionRefusedEntry().set(audit::Field::kError, why), Ending::failed,
         [this, why] { answer(Error(why)); });
}

void Judgement::judge(const Plan& plan, std::shared_ptr<const policy::Policy> of_profile,
                      std::shared_ptr<CellLabels> of_session) {
  confinement_ = plan.session_confinement;
  context_.policy_sha256 = plan.policy->sha256();
  try {
    if (!of_session) of_session = std::make_shared<CellLabels>(services_.enforcement, confinement_);
    labels_.emplace(services_, *this, origin_, std::move(of_session), request().labels);
  } catch (const Error& error) {
    return refuse(error.what());
  }
  const bool has_own_folder =
      std::ranges::any_of(call_.uses, [](const HostUse& use) { return !use.own_folder.empty(); });
  auto examine = [caller = origin_.caller, compiled = confinement_->compiled,
                  of_profile = std::move(of_profile), has_own_folder, uses = call_.uses,
                  abandoned = call_.abandoned, deadline = received_ + kLongestJudgement] {
    const policy::Compiled in_own_folders =
        has_own_folder ? compile_for_own_folders(of_profile, compiled->grants) : policy::Compiled();
    const CallerRights rights(caller);
    FileExaminer examiner(*compiled, in_own_folders, deadline, abandoned);
    std::vector<FileFinding> files;
    for (const HostUse& use : uses) {
      if (use.is_about_a_path()) std::ranges::move(examiner.examine(use), std::back_inserter(files));
    }
    return files;
  };
  const bool is_slow = has_own_folder || call_.uses.size() > kMostUsesOnTheLoop ||
                       std::ranges::count(call_.uses, HostUse::Kind::kSearch, &HostUse::kind) > 0;
  services_.worker_for(origin_).compute_if(is_slow, std::move(examine),
                                           [this, alive = weak_from_this()](auto&& examined) {
                                             if (alive.expired()) return;
                                             auto files = expect_from(examined);
                                             files ? decide(files.value()) : refuse(files.error());
                                           });
}

void Judgement::decide(const std::vector<FileFinding>& files) {
  using enum audit::Field;
  ledger_.record(audit::ActionStartEntry()
                     .set(kLanguage, kByHost)
                     .set(kEnforcers, std::vector<std::string>{kByHost})
                     .set(kTimeout, 0)
                     .set(kPid, 0)
                     .set(kProgram, call_.tool)
                     .set(kHeldLabels, labels_->names())
                     .set(kWorkspace, request().workspace));
  labels_->log_requested();
  // A call that the rules refuse as a whole gives no label.
  const auto refused = std::ranges::find(files, false, &FileFinding::allowed);
  if (refused != files.end()) judge_file(*refused);
  for (const FileFinding& file : files) {
    if (!is_denied()) judge_file(file);
  }
  try {
    for (const HostUse& use : call_.uses) {
      if (is_denied() || use.is_about_a_path()) continue;
      use.kind == HostUse::Kind::kFetch ? judge_fetch(use.target) : judge_tool(use);
    }
  } catch (const std::exception& error) {
    end(Ending::failed(error.what()));
  }
  finish();
}

void Judgement::judge_file(const FileFinding& file) {
  Violation use = enforce::describe(file.operation, file.path, file.rule, kByHost);
  if (!file.allowed && file.is_beneath) {
    // The model did not ask for this file, so it is no violation.
    verdict_.decision = HostVerdict::Decision::kDeny;
    verdict_.reason = fmt::format(
        "the search would read {}, which the rule {} denies; narrow it by folder or file name, or run grep "
        "in the shell",
        printable(file.path), use.rule);
    return;
  }
  if (!file.allowed) return deny(std::move(use));
  if (!restrict(use, file.operation, file.marks)) return;
  if (file.is_trial) return note_trial(use, use.rule);
  ledger_.add_allowed_access(std::move(use));
}

void Judgement::judge_fetch(const std::string& url) {
  const policy::Policy& policy = *compiled().policy;
  const auto [peer, path] = parse_fetched_url(url);
  Violation use{.kind = "network", .operation = "connect", .target = peer.text(), .enforcer = kByHost};
  policy::Decision decision;
  cordon_marks marks{};
  if (peer.host) {
    marks = policy.labels().of_host(*peer.host);
    decision = policy.decide_host(*peer.host, peer.port);
    for (const std::string* reading : {&path.decoded_but_slashes, &path.decoded}) {
      if (!decision.allowed) break;
      use.operation = "request";
      decision = policy.decide_request(*peer.host, peer.port, "GET", *reading);
    }
  } else {
    const policy::Address address = peer.address.value_or(policy::Address());
    const cordon_tables tables = compiled().tables();
    marks = cordon_peer_marks(&tables, std::bit_cast<std::array<unsigned, 4>>(address.bytes).data());
    decision = policy.decide_address(address, peer.port);
  }
  use.rule = decision.rule;
  if (!decision.allowed) return deny(std::move(use));
  if (!restrict(use, CORDON_OP_CONNECT, marks)) return;
  note_trial(use, decision.trial_rule);
  ledger_.add_allowed_access(std::move(use));
}

void Judgement::judge_tool(const HostUse& tool) {
  using Verdict = broker::ToolVerdict;
  const policy::Policy& policy = *compiled().policy;
  const bool is_known = tool.kind != HostUse::Kind::kUnknownTool;
  Verdict verdict = broker::verdict_for(policy.decide_tool(tool.target, is_known));
  if (!is_known && verdict.rule == policy::kDefaultDeny)
    verdict.reason = "Cordon does not know what this tool does, so a policy has to name it under [tools]";

  broker::ToolAccessOptions restrictions;
  labels_->restrict(restrictions);
  const broker::CheckedArguments arguments = broker::check_arguments(
      tool.arguments, "", policy.limits().tool_call_size,
      restrictions.tests_for ? restrictions.tests_for(tool.target) : broker::ArgumentTests());
  if (arguments.problem) throw Error(*arguments.problem);
  if (verdict.effect != Verdict::kDeny && restrictions.restrict)
    verdict = restrictions.restrict(std::move(verdict), tool.target, arguments.objections);

  const Violation use{.kind = "tool",
                      .operation = "call",
                      .target = tool.target,
                      .rule = verdict.rule,
                      .enforcer = kByHost,
                      .reason = verdict.reason};
  const cordon_tables tables = compiled().tables();
  const cordon_marks outlet{.restrictions = cordon_label_word(&tables, CORDON_LABELS_NETWORK)};
  if (verdict.effect == Verdict::kDeny) deny(use);
  if (!is_denied() && tool.kind == HostUse::Kind::kOnlineTool) restrict(use, CORDON_OP_CONNECT, outlet);
  // The host does not say what its user answers, so a call that needs approval gives its labels too.
  if (!is_denied() && restrictions.before_dispatch) {
    if (const Verdict last = restrictions.before_dispatch(tool.target); last.effect == Verdict::kDeny)
      deny({use.kind, use.operation, use.target, last.rule, kByHost, 1, {}, {}, last.reason});
  }
  const bool asks = !is_denied() && verdict.effect == Verdict::kAsk;
  if (!is_denied()) note_trial(use, verdict.trial_rule);
  if (asks) {
    verdict_.decision = HostVerdict::Decision::kAsk;
    verdict_.reason = fmt::format("{} needs approval by the rule {}{}{}", printable(tool.target),
                                  verdict.rule, verdict.reason.empty() ? "" : ": ", verdict.reason);
  }
  using enum audit::Field;
  ledger_.record(audit::ToolCallEntry()
                     .set(kCallSeq, ++tool_calls_)
                     .set(kTool, tool.target)
                     .set(kStatus, is_denied() ? "denied" : "ok")
                     .set(kDurationMs, 0)
                     .set(kRule, is_denied() ? ledger_.listed().back().rule : verdict.rule)
                     .set(kArgumentsSha256, arguments.sha256)
                     .set(kArgumentsBytes, tool.arguments.size())
                     .set(kResultBytes, 0)
                     .set(kApproval, asks ? "left-to-host" : "")
                     .set(kArguments, policy.recording().tool_arguments ? arguments.text : ""));
}

bool Judgement::restrict(const Violation& use, cordon_operation operation, cordon_marks marks) {
  labels_->catch_up();
  const CellLabels& shared = *labels_->of_cell();
  const auto [verdict, gained] = shared.board().use({.allowed = 1}, marks);
  labels_->hear(gained, operation, use.target);
  if (verdict.allowed) {
    if (verdict.watched) note_trial(use, shared.compiled().rule_name(verdict.rule));
    return true;
  }
  Violation refusal = use;
  refusal.rule = shared.compiled().rule_name(verdict.rule);
  if (shared.compiled().withholds_label(verdict.rule)) refusal.reason = kWithheldLabel;
  deny(std::move(refusal));
  return false;
}

void Judgement::note_trial(Violation use, std::string rule) {
  if (rule.empty()) return;
  use.rule = std::move(rule);
  use.trial = true;
  labels_->explain(use);
  ledger_.add(std::move(use));
}

void Judgement::deny(Violation use) {
  labels_->explain(use);
  ledger_.add(std::move(use));
  const Violation logged = ledger_.listed().back();
  verdict_.decision = HostVerdict::Decision::kDeny;
  verdict_.reason =
      printable(fmt::format("violation: {} {} {} (rule {}){}{}", logged.kind, logged.operation, logged.target,
                            logged.rule, logged.reason.empty() ? "" : ": ", logged.reason));
}

void Judgement::finish() {
  using enum audit::Field;
  labels_->catch_up();
  ledger_.flush();
  const Ending outcome = has_ended()   ? ending()
                         : is_denied() ? Ending{Status::kBlocked, kExitBlocked, verdict_.reason}
                                       : Ending{Status::kOk, 0};
  const auto taken = std::chrono::round<std::chrono::microseconds>(Clock::now() - received_);
  record(audit::ActionEndEntry()
             .set(kStatus, status_name(outcome.status))
             .set(kExitCode, outcome.exit_code)
             .set(kDurationMs, taken.count() / 1e3)
             .set(kViolations, ledger_.total())
             .set(kToolCalls, tool_calls_)
             .set(kError, outcome.reason),
         Ending::failed, [this] { has_ended() ? answer(Error(ending().reason)) : answer(verdict_); });
}

void Judgement::answer(Expected<HostVerdict> outcome) {
  defer(services_.io, [alive = weak_from_this(), done = std::move(done_), outcome = std::move(outcome)] {
    if (!alive.expired()) done(outcome);
  });
}

}  // namespace cordon::controller
