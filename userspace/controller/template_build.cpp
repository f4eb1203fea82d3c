#include "userspace/controller/template_build.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "userspace/common/ids.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/controller/result.hpp"

namespace cordon::controller {
namespace {

// The policy's own limits are for actions, and may be too tight for the imports that a template saves them.
constexpr std::chrono::minutes kLongestBuild{10};
constexpr std::uint64_t kLeastBuildMemory = std::uint64_t{4} << 30;
constexpr std::uint32_t kLeastBuildProcesses = 512;
constexpr std::chrono::milliseconds kBuildPoll{50};
constexpr std::size_t kKeptBuildOutput = 2048;

vmm::Program warm_up_program(const policy::Policy& policy) {
  const policy::Python& python = policy.python();
  return vmm::template_program(python.interpreter, python.preload,
                               action_environment(policy, python.interpreter));
}

std::string last_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  return std::string(text.substr(text.rfind('\n') + 1));
}

}  // namespace

std::string template_key(const Caller& caller, const policy::Policy& policy) {
  static const std::string boot_id = read_file("/proc/sys/kernel/random/boot_id");
  std::string facts = boot_id + std::string(vmm::build_id()) + policy.sha256();
  for (const unsigned id : {caller.uid, caller.gid}) facts += " " + std::to_string(id);
  for (const gid_t group : caller.groups) facts += " " + std::to_string(group);
  const std::string& interpreter = policy.python().interpreter;
  facts += '\0' + interpreter;
  for (const std::string& variable : action_environment(policy, interpreter)) facts += '\0' + variable;
  return sha256_hex(facts);
}

TemplateBuild::TemplateBuild(Services& services, const Caller& caller,
                             const std::shared_ptr<const policy::Policy>& policy, Done done)
    : services_(services),
      policy_(policy),
      done_(std::move(done)),
      context_{.action_id = new_id(), .uid = caller.uid, .policy_sha256 = policy->sha256()},
      template_(std::make_shared<Template>()),
      cell_(services.io, services.start_spawner(caller, -1, false), policy->limits().disk, *this),
      ledger_(services.io, services.log, context_, [this](const std::string& reason) { end(reason); }),
      names_(services.egress.open(
          policy, caller.uid, caller.gid,
          {[this](Violation violation) { ledger_.add(std::move(violation)); }, [](auto&&...) {}})),
      poll_(services.io) {
  template_->built = WallClock::now();
  template_->file.reset(
      check(::memfd_create("cordon-template", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create a template's file"));
  compile(caller);
}

void TemplateBuild::compile(const Caller& caller) {
  const policy::Grants grants{.program = policy_->python().interpreter,
                              .protected_paths = services_.protected_paths};
  services_.worker_for({caller}).compute(
      [policy = policy_, grants] { return policy::compile(policy, grants); },
      [this, alive = std::weak_ptr(alive_)](auto&& compiled) {
        if (alive.expired() || outcome_) return;
        try {
          confinement_ = services_.enforcement.prepare(compiled());
          start_if_prepared();
        } catch (const std::exception& error) {
          end(error.what());
        }
      });
}

void TemplateBuild::on_message(Cell&, vmm::CellMessage message) {
  try {
    if (std::holds_alternative<vmm::Jailed>(message)) {
      start_if_prepared();
    } else if (const auto* failed = std::get_if<vmm::Failed>(&message)) {
      end(failed->reason);
    } else if (auto* access = std::get_if<vmm::Access>(&message); access && monitor_) {
      monitor_->hear(std::move(*access));
    } else if (auto* names = std::get_if<vmm::NameService>(&message)) {
      names_->adopt(std::move(*names));
    } else if (auto* saved = std::get_if<vmm::TemplateSaved>(&message)) {
      template_->dependencies = std::move(saved->dependencies);
      saved_ = true;
    } else if (const auto* exited = std::get_if<vmm::Exited>(&message)) {
      end(saved_ ? ""
                 : "it exited with status " +
                       std::to_string(exited->signal ? kExitSignalBase + exited->signal : exited->code));
    }
  } catch (const Error& error) {
    end(error.what());
  }
}

void TemplateBuild::on_lost(Cell&, const std::string& reason) { end(reason); }

void TemplateBuild::start_if_prepared() {
  if (!confinement_ || !cell_.is_jailed() || outcome_) return;
  monitor_.emplace(services_.enforcement, cell_.jail(), confinement_, ledger_, AccessMonitor::Options{});
  vmm::Start start = confinement_->start_message();
  start.process_limit = std::max(start.process_limit, kLeastBuildProcesses);
  start.files = services_.egress.files(*policy_);
  start.program = warm_up_program(*policy_);
  start.template_file = duplicate(template_->file.get());
  cell_.start(std::move(start));
  cell_.release();
  cell_.jail().input.reset();
  poll_.set(kBuildPoll, [this] { supervise(); });
}

void TemplateBuild::supervise() {
  read_output();
  if (WallClock::now() - template_->built > kLongestBuild) return end("it took too long");
  try {
    if (memory_.check(cell_.jail().init_pid, std::max(policy_->limits().memory, kLeastBuildMemory)).exceeded)
      return end("it passed the memory limit");
  } catch (const Error& error) {
    return end(error.what());
  }
  poll_.set(kBuildPoll, [this] { supervise(); });
}

void TemplateBuild::read_output() {
  for (const Fd* pipe : {&cell_.jail().output, &cell_.jail().errors})
    read_pipe(pipe->get(), 1 << 20, [this](std::string_view bytes) { output_tail_ += bytes; });
  output_tail_.erase(0, output_tail_.size() - std::min(output_tail_.size(), kKeptBuildOutput));
}

void TemplateBuild::end(const std::string& failure) {
  if (outcome_) return;
  outcome_ = failure;
  if (!cell_.is_jailed()) return poll_.set({}, [this] { report(); });
  poll_.cancel();
  cell_.kill([this] { report(); });
}

void TemplateBuild::report() {
  cell_.stop_listening();
  if (monitor_) monitor_->finish();
  names_->finish();
  ledger_.flush();
  if (cell_.is_jailed()) read_output();

  std::string failure = outcome_->empty() ? "" : explain_failure();
  try {
    const policy::Python& python = policy_->python();
    Json fields = {{"interpreter", python.interpreter}, {"preload", python.preload}};
    if (!failure.empty()) fields["error"] = failure;
    services_.log.append("template_build", context_, fields);
    if (failure.empty()) {
      check(::fcntl(template_->file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW),
            "seal a template");
      template_->fingerprint = fingerprint(template_->dependencies, template_->built);
    }
  } catch (const Error& error) {
    failure = error.what();
  }
  std::exchange(done_, {})(failure.empty() ? template_ : nullptr, failure);
}

std::string TemplateBuild::explain_failure() const {
  std::string text = "cannot start " + policy_->python().interpreter + ": " + *outcome_;
  if (const std::string said = last_line(output_tail_); !said.empty()) text += ": " + said;
  if (const std::vector<Violation> refused = ledger_.listed(); !refused.empty())
    text += " (the policy refused to " + refused.back().operation + " " + refused.back().target + ")";
  return text;
}

}  // namespace cordon::controller
