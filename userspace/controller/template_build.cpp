#include "userspace/controller/template_build.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "userspace/common/ids.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::controller {
namespace {

// The policy's own limits are for actions, and may be too tight for the imports that a template saves them.
constexpr std::chrono::minutes kLongestBuild{10};
constexpr std::uint64_t kLeastBuildMemory = std::uint64_t{4} << 30;
constexpr std::uint32_t kLeastBuildProcesses = 512;
constexpr std::size_t kKeptBuildOutput = 2048;

std::string last_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of('\n') + 1);
  return std::string(text.substr(text.rfind('\n') + 1));
}

std::string why_unsaved(const Ending& ending) {
  if (ending.status == Status::kTimeout) return "it took too long";
  if (ending.status == Status::kMemory) return "it passed the memory limit";
  return ending.reason.empty() ? "it exited with status " + std::to_string(ending.exit_code) : ending.reason;
}

}  // namespace

std::string template_key(const Pool::Recipe& recipe) {
  static const std::string boot_id = read_file("/proc/sys/kernel/random/boot_id");
  std::string facts = boot_id + std::string(vmm::build_id()) + recipe.policy->sha256();
  for (const unsigned id : {recipe.caller.uid, recipe.caller.gid}) facts += " " + std::to_string(id);
  for (const gid_t group : recipe.caller.groups) facts += " " + std::to_string(group);
  const vmm::Program program = recipe.runtime->warm_up(*recipe.policy).program;
  for (const std::string& argument : program.argv) facts += '\0' + argument;
  for (const std::string& variable : program.environment) facts += '\0' + variable;
  return sha256_hex(facts);
}

TemplateBuild::TemplateBuild(Services& services, const Pool::Recipe& recipe, Done done)
    : Job(services,
          {.action_id = new_id(), .uid = recipe.caller.uid, .policy_sha256 = recipe.policy->sha256()}),
      warm_up_(recipe.runtime->warm_up(*recipe.policy)),
      done_(std::move(done)),
      template_(std::make_shared<Template>()),
      // Its one cell is jailed while the policy compiles.
      empty_cells_(Pool::open(services, {recipe.caller, recipe.policy, &kProgramRuntime}, 0)),
      names_(services.egress.open(
          recipe.policy,
          {[this](Violation violation) { ledger_.add(std::move(violation)); }, [](auto&&...) {}})),
      report_(services.io) {
  template_->built = WallClock::now();
  template_->file.reset(
      check(::memfd_create("cordon-template", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create a template's file"));
  const policy::Grants grants{.program = interpreter(), .protected_paths = services.protected_paths};
  services.worker_for({recipe.caller})
      .compute([policy = recipe.policy, grants] { return policy::compile(policy, grants); },
               [this, alive = std::weak_ptr(empty_cells_)](auto&& compiled) {
                 if (alive.expired()) return;
                 try {
                   confinement_ = services_.enforcement.prepare(compiled());
                 } catch (const std::exception& error) {
                   return end(Ending::refused(error.what()));
                 }
                 run_in(empty_cells_);
               });
}

void TemplateBuild::on_start(LiveCell& cell) {
  const policy::Policy& policy = *confinement_->compiled->policy;
  vmm::Start start = confinement_->start_message();
  start.process_limit = std::max(start.process_limit, kLeastBuildProcesses);
  start.files = services_.egress.files(policy);
  start.task = vmm::TemplateProgram{warm_up_.program, duplicate(template_->file.get())};
  cell.start(confinement_, std::move(start),
             {kLongestBuild, std::max(policy.limits().memory, kLeastBuildMemory)});
  cell.jail().input.reset();
  release();
}

void TemplateBuild::on_message(vmm::CellMessage message) {
  if (auto* names = std::get_if<vmm::NameQuery>(&message)) return names_->adopt(std::move(*names));
  if (auto* saved = std::get_if<vmm::TemplateSaved>(&message)) {
    template_->dependencies = std::move(saved->dependencies);
    saved_ = true;
  }
}

void TemplateBuild::on_output(Stream, std::string_view bytes) {
  output_tail_ += bytes;
  output_tail_.erase(0, output_tail_.size() - std::min(output_tail_.size(), kKeptBuildOutput));
}

void TemplateBuild::on_end() {
  names_->finish();
  ledger_.flush();
  const auto report = [this] { std::exchange(done_, {})(expect_from([this] { return log_and_seal(); })); };
  // No process is left that could write to the file.
  cell_ ? cell_->destroy(report) : report_.set({}, report);
}

// Throws Error if there is no template.
std::shared_ptr<const Template> TemplateBuild::log_and_seal() {
  const bool built = saved_ && ending().reason.empty();
  using enum audit::Field;
  services_.log.append(context_, audit::TemplateBuildEntry()
                                     .set(kInterpreter, interpreter())
                                     .set(kPreload, warm_up_.preload)
                                     .set(kError, built ? "" : explain_failure()));
  if (!built) throw Error(explain_failure());
  check(::fcntl(template_->file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW),
        "seal a template");
  template_->fingerprint = fingerprint(template_->dependencies, template_->built);
  return template_;
}

std::string TemplateBuild::explain_failure() const {
  std::string text = "cannot start " + interpreter() + ": " + why_unsaved(ending());
  if (const std::string said = last_line(output_tail_); !said.empty()) text += ": " + said;
  if (const std::vector<Violation> refused = ledger_.listed(); !refused.empty())
    text += " (the policy refused to " + refused.back().operation + " " + refused.back().target + ")";
  return text;
}

}  // namespace cordon::controller
