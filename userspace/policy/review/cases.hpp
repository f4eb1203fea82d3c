// The cases of a NAME.test.toml file, which lies beside the policy NAME.toml.
#pragma once

#include <string>
#include <vector>

#include "userspace/policy/review/label_review.hpp"

namespace cordon::policy {

inline constexpr std::string_view kCasesSuffix = ".test.toml";

struct Case {
  Question question;
  Verdict expected;
  SourcePosition at;
  Circumstances circumstances;
};

// The cases, and the layers and folders to try them under.
struct CaseFile {
  std::string path;
  Sources sources;
  Grants grants;
  Account caller;
  std::vector<Case> cases;
};

// `path` is the cases' file or the policy's. A `workspace` or `user` takes the place of the file's own.
// Throws Error.
CaseFile read_cases(std::string path, const std::string& workspace = {}, const std::string& user = {});

}  // namespace cordon::policy
