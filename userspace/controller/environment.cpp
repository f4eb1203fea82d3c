#include "userspace/controller/environment.hpp"

#include "userspace/controller/runner.hpp"

namespace cordon::controller {

std::vector<std::string> with_request_variables(std::vector<std::string> environment,
                                                const ActionRequest& request) {
  // The caller's ~/.gitconfig is out of sight, and git commits only if it finds an address. It looks here
  // last.
  if (!request.workspace.empty()) environment.emplace_back("EMAIL=cordon@localhost");
  if (request.tty) environment.emplace_back("TERM=xterm");
  std::erase_if(environment, [&](const std::string& variable) {
    return request.env.contains(variable.substr(0, variable.find('=')));
  });
  for (const auto& [name, value] : request.env) environment.emplace_back(name).append("=").append(value);
  return environment;
}

std::vector<std::string> variable_names(const ActionRequest& request) {
  std::vector<std::string> names;
  names.reserve(request.env.size());
  for (const auto& [name, value] : request.env) names.push_back(name);
  return names;
}

}  // namespace cordon::controller
