#include "userspace/controller/services.hpp"

#include <algorithm>

#include "userspace/controller/output_folder.hpp"

namespace cordon::controller {

Services::Services(IoContext& io, const Settings& settings)
    : io(io),
      serves_many(settings.use == Use::kManyActions),
      kvm(vmm::open_kvm()),
      enforcement(io),
      log(settings.audit_log.empty() ? audit::default_log_path() : settings.audit_log, settings.log),
      egress(io, settings.network),
      templates(settings.cache_folder.empty() ? default_cache_folder() : settings.cache_folder),
      protected_paths(with_paths(audit::protected_paths(log.path()), settings.secret_files)),
      housekeeper(io) {
  log.enroll();
  for (const std::string& folder : {templates.folder(), kept_output_folder()})
    if (!folder.empty()) protected_paths.push_back(folder);
}

Worker& Services::worker_for(const Origin& origin) {
  return workers.try_emplace(origin.name(), io, serves_many).first->second;
}

std::shared_ptr<vmm::Spawner> Services::start_spawner(const Caller& caller, int template_file,
                                                      bool rehearse) const {
  return std::make_shared<vmm::Spawner>(vmm::SpawnerOptions{.uid = caller.uid,
                                                            .gid = caller.gid,
                                                            .groups = caller.groups,
                                                            .kvm = kvm.get(),
                                                            .template_file = template_file,
                                                            .rehearse = rehearse,
                                                            .held = enforcement.held_fds()});
}

Chore::Chore(Services& services, std::function<void()> work)
    : services_(services), work_(std::move(work)), alarm_(services.io) {
  if (services.serves_many) run_after({});
}

void Chore::run_after(Clock::duration pause) {
  alarm_.set(std::max<Clock::duration>(pause, std::chrono::seconds(2)), [this] {
    const Clock::time_point began = Clock::now();
    work_();
    // However large the policies, the housekeeper rests most of the time.
    services_.housekeeper.run([] {}, [this, began] { run_after(20 * (Clock::now() - began)); });
  });
}

std::vector<std::string> with_paths(std::vector<std::string> paths, const std::vector<std::string>& more) {
  for (const std::string& path : more) {
    if (std::ranges::count(paths, path) == 0) paths.push_back(path);
  }
  return paths;
}

std::vector<std::string> action_environment(const policy::Policy& policy, const std::string& program) {
  const std::size_t slash = program.rfind('/');
  std::vector<std::string> environment =
      vmm::guest_environment(slash == std::string::npos ? "" : program.substr(0, slash));
  for (std::string& variable : egress::Broker::environment(policy))
    environment.push_back(std::move(variable));
  return environment;
}

}  // namespace cordon::controller
