// Python code, run by a clone of a warm interpreter.
#include "userspace/broker/from_policy.hpp"
#include "userspace/controller/environment.hpp"
#include "userspace/controller/plan.hpp"
#include "userspace/controller/runner.hpp"
#include "userspace/controller/services.hpp"

namespace cordon::controller {
namespace {

WarmUp warm_up_python(const policy::Policy& policy) {
  const policy::Python& python = policy.python();
  return {vmm::template_program(python.interpreter, python.preload,
                                action_environment(policy, python.interpreter)),
          python.preload};
}

void set_python_task(vmm::Start& start, const ActionRequest& request, const Plan& plan) {
  const policy::Policy& policy = *plan.policy;
  vmm::Code code{request.code, request.filename, request.argv,
                 broker::screen_settings(policy, request.screen)};
  if (code.argv.empty()) code.argv = {request.filename.empty() ? "-c" : request.filename};
  code.environment = with_request_variables({}, request);
  if (request.moves_file) code.argv.push_back(std::to_string(policy.limits().output));
  code.notebook = request.is_notebook();
  start.task = std::move(code);
}

}  // namespace

const Runtime kPythonRuntime{.name = "python",
                             .takes_code = true,
                             .can_screen = true,
                             .reports_lines = true,
                             .warm_up = warm_up_python,
                             .set_task = set_python_task};

}  // namespace cordon::controller
