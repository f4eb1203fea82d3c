#pragma once

#include <string>
#include <vector>

#include "userspace/policy/host_paths.hpp"

namespace cordon::policy {

// What a Python installation needs beyond policies/runtime.toml.
struct InterpreterFiles {
  std::vector<Glob> read;
  std::vector<Glob> absent;
};

InterpreterFiles interpreter_files(const std::string& interpreter, LinkResolver& resolver);

// What a Node installation outside /usr needs to read. Nothing unless `program`, which has no link in it, is
// named node.
std::vector<Glob> node_files(const std::string& program);

// Whether the last name of the path is python3, python3.11 or the like.
bool is_named_python(std::string_view path);

// Where a guest's PATH finds `name`, or nothing.
std::string find_program(const std::string& name);

// The programs that the #! line of `program` runs: none, one, or env and its argument.
std::vector<std::string> script_interpreters(const std::string& program);

}  // namespace cordon::policy
