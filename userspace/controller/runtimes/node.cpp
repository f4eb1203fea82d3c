// JavaScript or TypeScript, run by the host's Node in an empty guest.
#include <filesystem>

#include "userspace/controller/environment.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/services.hpp"
#include "userspace/policy/tables.hpp"
#include "vmm/guest/places.hpp"

namespace cordon::controller {
namespace {

// A script that the guest may read keeps its path, so that it finds its neighbours. For the runner to look
// would be a violation.
std::string script_name(const std::string& filename, const Plan& plan) {
  const std::filesystem::path path = std::filesystem::path(filename).lexically_normal();
  if (path.is_relative()) return path.native().starts_with("../") ? path.filename() : path;
  const bool may_read =
      decide_path(*plan.confinement->compiled, path.native(), policy::Access::kRead).allowed;
  return may_read ? path : path.filename();
}

void set_node_task(vmm::Start& start, const ActionRequest& request, const Plan& plan) {
  // The flag lets code that is compiled from a string use import().
  vmm::Program node{
      {plan.program, "--experimental-vm-modules", std::string(vmm::kGuestNodeFolder) + "/action.js",
       std::string(request.runtime->name), script_name(request.filename, plan)},
      with_request_variables(action_environment(*plan.policy, plan.program), request)};
  node.environment.push_back("__cordon_script=" + request.code);
  if (!request.argv.empty()) node.argv.insert(node.argv.end(), request.argv.begin() + 1, request.argv.end());
  start.task = std::move(node);
}

}  // namespace

const Runtime kJavaScriptRuntime{
    .name = "javascript", .takes_code = true, .program = "node", .set_task = set_node_task};
const Runtime kTypeScriptRuntime{
    .name = "typescript", .takes_code = true, .program = "node", .set_task = set_node_task};

}  // namespace cordon::controller
