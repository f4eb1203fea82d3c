#include "userspace/controller/session_terms.hpp"

#include "base/error.hpp"
#include "userspace/common/text.hpp"

namespace cordon::controller {
namespace {

constexpr std::pair<const char*, std::string ActionRequest::*> kNamedTerms[] = {
    {"profile", &ActionRequest::profile},
    {"input folder", &ActionRequest::input},
    {"output folder", &ActionRequest::output},
    {"workspace", &ActionRequest::workspace},
    {"working directory", &ActionRequest::working_directory},
};

}  // namespace

SessionTerms::SessionTerms(const ActionRequest& first) : ceilings_(first.ceilings) {
  for (const auto& [label, member] : kNamedTerms) names_.push_back(first.*member);
}

void SessionTerms::fill_in(ActionRequest& request) const {
  for (auto fixed = names_.begin(); const auto& [label, member] : kNamedTerms) {
    if ((request.*member).empty()) request.*member = *fixed;
    ++fixed;
  }
  if (request.ceilings.empty()) request.ceilings = ceilings_;
}

void SessionTerms::require_same(const ActionRequest& request) const {
  const auto refuse = [&](const std::string& had) {
    throw Error("the session " + printable(request.session) + " began with " + had +
                ", and a later request cannot change that; close it, or name another");
  };
  for (auto fixed = names_.begin(); const auto& [label, member] : kNamedTerms) {
    if (request.*member != *fixed)
      refuse(fixed->empty() ? std::string("no ") + label
                            : std::string("the ") + label + " " + printable(*fixed));
    ++fixed;
  }
  if (request.ceilings != ceilings_) refuse(ceilings_.empty() ? "no ceilings" : "other ceilings");
}

}  // namespace cordon::controller
