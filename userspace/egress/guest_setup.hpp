// What ordinary clients in a guest need in order to work through the broker.
#pragma once

#include <string>
#include <vector>

#include "userspace/egress/trust.hpp"
#include "userspace/policy/policy.hpp"
#include "vmm/channel/messages.hpp"

namespace cordon::egress {

bool inspects_any_host(const policy::Policy& policy);
bool inspects_everything(const policy::Policy& policy);
std::vector<std::string> guest_environment(const policy::Policy& policy);
std::vector<vmm::ProvidedFile> guest_files(const policy::Policy& policy, const TrustFiles& trust);

}  // namespace cordon::egress
