#include "userspace/controller/confinement.hpp"

#include <algorithm>
#include <utility>

#include "userspace/common/scoped_value.hpp"
#include "userspace/enforce/describe.hpp"
#include "vmm/host/spawner.hpp"

namespace cordon::controller {
namespace {

constexpr const char* kLandlock = "landlock";

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

vmm::Start Confinement::start_message() const {
  const policy::Limits& limits = compiled->policy->limits();
  vmm::Start start;
  start.tables = duplicate(tables.get());
  start.kernel_enforces = kernel_policy != nullptr;
  start.roots = compiled->roots;
  start.mounts = compiled->mounts;
  start.memory_limit = limits.memory;
  start.disk_limit = limits.disk;
  start.process_limit = std::min<std::uint64_t>(limits.processes, UINT32_MAX);
  return start;
}

Enforcement::Enforcement(IoContext& io)
    : kernel_(enforce::KernelEnforcer::load()), landlock_abi_(vmm::landlock_abi()), backlog_(io) {
  if (kernel_.enforcer)
    ring_.emplace(io, kernel_.enforcer->ring_fd(), Watch::For::kReading, [this] { drain(); });
}

std::vector<int> Enforcement::held_fds() const {
  return kernel_.enforcer ? kernel_.enforcer->held_fds() : std::vector<int>{};
}

// Landlock refuses before a BPF hook runs, and would hide its events, so an action gets one or the other.
bool Enforcement::uses_kernel(const policy::Policy& policy) const {
  return kernel_.enforcer && !lists(policy.required_enforcers(), kLandlock);
}

std::vector<std::string> Enforcement::enforcers_for(const policy::Policy& policy) const {
  if (uses_kernel(policy)) return {"kvm", "seccomp", enforce::kKernelEnforcer};
  if (lists(policy.required_enforcers(), enforce::kKernelEnforcer)) {
    if (kernel_.enforcer) throw Error("the policy requires both bpf-lsm and landlock; require only one");
    throw Error("the policy requires bpf-lsm, which is unavailable: " + kernel_.reason);
  }
  if (landlock_abi_ == 0) {
    if (kernel_.enforcer) throw Error("the policy requires landlock, which this kernel lacks");
    throw Error("this kernel has no Landlock, and BPF LSM is unavailable: " + kernel_.reason);
  }
  return {"kvm", "seccomp", enforce::kCellEnforcer, kLandlock};
}

std::shared_ptr<const Confinement> Enforcement::prepare(std::shared_ptr<const policy::Compiled> compiled) {
  auto confinement = std::make_shared<Confinement>();
  const std::vector<unsigned>& words = compiled->words;
  confinement->enforcers = enforcers_for(*compiled->policy);
  confinement->tables = sealed_memory_file(
      "cordon-policy", {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(unsigned)});
  if (uses_kernel(*compiled->policy)) confinement->kernel_policy = kernel_.enforcer->upload(words);
  confinement->compiled = std::move(compiled);
  return confinement;
}

Enforcement::Binding Enforcement::bind(const vmm::Jailed& cell, const Confinement& confinement,
                                       std::shared_ptr<enforce::KernelLabels> labels, Handler handler) {
  if (!confinement.kernel_policy) return nullptr;
  auto binding =
      kernel_.enforcer->bind({cell.init.get(), cell.pid_namespace, cell.private_device, std::move(labels)},
                             confinement.kernel_policy);
  handlers_[{binding->cookie(), 0}] = std::move(handler);
  return {binding.release(), [this](const enforce::Binding* bound) {
            handlers_.erase({bound->cookie(), 0});
            delete bound;
          }};
}

std::shared_ptr<void> Enforcement::bind_action(enforce::Binding& cell, std::uint32_t action,
                                               const Confinement& confinement, Handler handler) {
  std::shared_ptr<void> policy = cell.bind_action(action, confinement.kernel_policy);
  const std::pair<std::uint64_t, std::uint64_t> key(cell.cookie(), action);
  handlers_[key] = std::move(handler);
  return {nullptr, [this, key, kept = std::move(policy)](void*) { handlers_.erase(key); }};
}

bool Enforcement::drain() {
  if (!kernel_.enforcer) return true;
  if (is_draining_) return false;
  const ScopedValue draining(is_draining_, true);
  const bool more = kernel_.enforcer->drain([this](enforce::Event event) {
    auto handler = handlers_.find({event.cookie, event.action});
    if (handler == handlers_.end()) handler = handlers_.find({event.cookie, 0});
    if (handler != handlers_.end()) handler->second(std::move(event));
  });
  if (more) backlog_.set({}, [this] { drain(); });
  return true;
}

}  // namespace cordon::controller
