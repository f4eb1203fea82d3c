// Any Linux program, loaded into an empty guest.
#include "userspace/controller/environment.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {
namespace {

void set_program_task(vmm::Start& start, const ActionRequest& request, const Plan& plan) {
  start.task =
      vmm::Program{request.argv, with_request_variables(action_environment(*plan.policy, ""), request)};
}

}  // namespace

const Runtime kProgramRuntime{.name = "program", .set_task = set_program_task};

}  // namespace cordon::controller
