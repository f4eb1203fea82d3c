#pragma once

#include <vector>

#include "userspace/policy/review/explain.hpp"

namespace cordon::policy {

// Warnings about rules that can never match, or that another layer cancels.
std::vector<Diagnostic> lint(const Explainer& explainer);

}  // namespace cordon::policy
