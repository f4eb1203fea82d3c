#pragma once

#include <map>

#include "userspace/audit/log.hpp"
#include "userspace/common/worker.hpp"
#include "userspace/controller/confinement.hpp"
#include "userspace/controller/origin.hpp"
#include "userspace/controller/settings.hpp"
#include "userspace/controller/template_cache.hpp"
#include "userspace/egress/broker.hpp"
#include "vmm/host/cgroups.hpp"
#include "vmm/host/spawner.hpp"

namespace cordon::controller {

// What all of a controller's actions and pools share. It outlives them.
struct Services {
  // Throws Error if the host cannot run actions.
  Services(IoContext& io, const Settings& settings);
  // For one caller's slow work, which then holds up neither the loop nor another caller's.
  Worker& worker_for(const Origin& origin);

  // `template_file` is -1 for cells that load a program.
  std::shared_ptr<vmm::Spawner> start_spawner(const Caller& caller, int template_file, bool rehearse) const;

  IoContext& io;
  bool serves_many;
  Fd kvm;
  const vmm::Cgroups& cgroups = vmm::delegated_cgroups();  // before `enforcement` starts a process
  Enforcement enforcement;
  audit::Log log;
  egress::Broker egress;
  TemplateCache templates;
  std::vector<std::string> protected_paths;  // no action may reach these
  Worker housekeeper;
  std::map<std::string, Worker> workers;  // by Origin::name()
};

// Repeats upkeep every two seconds, in a controller that serves many actions. `work` runs on the loop, and
// may give the housekeeper more to do.
class Chore {
 public:
  Chore(Services& services, std::function<void()> work);

 private:
  void run_after(Clock::duration pause);

  Services& services_;
  std::function<void()> work_;
  Alarm alarm_;
};

// `paths` and those of `more` that it lacks.
std::vector<std::string> with_paths(std::vector<std::string> paths, const std::vector<std::string>& more);

// The whole environment of an action under `policy`.
std::vector<std::string> action_environment(const policy::Policy& policy, const std::string& program);

}  // namespace cordon::controller
