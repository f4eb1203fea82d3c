// Chooses among the programs in bpf/ by the prototypes that the kernel's BTF gives its hooks.
#pragma once

#include <string_view>
#include <vector>

struct btf;

namespace cordon::enforce {

// The names of the programs to load. Throws Error if a needed hook is missing or has unknown parameters.
std::vector<std::string_view> choose_programs(const btf* kernel);

}  // namespace cordon::enforce
