// JavaScript or TypeScript, run by the host's Node in an empty guest.
#include "userspace/controller/environment.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/services.hpp"
#include "vmm/guest/places.hpp"

namespace cordon::controller {
namespace {

void set_node_task(vmm::Start& start, const ActionRequest& request, const Plan& plan) {
  // The flag lets code that is compiled from a string use import().
  vmm::Program node{
      {plan.program, "--experimental-vm-modules", std::string(vmm::kGuestNodeFolder) + "/action.js",
       std::string(request.runtime->name), request.filename},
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
