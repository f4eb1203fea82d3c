// What a controller enforces, in terms that can be compared across hosts.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "userspace/audit/entry.hpp"
#include "userspace/controller/profiles.hpp"

namespace cordon::controller {

class Enforcement;

struct ProfilePosture {
  Profile profile;
  std::string meaning_sha256;  // of its policies and all of its ceilings
  std::vector<std::string> enforcers;
  std::string error;  // why it runs nothing
};

struct Posture {
  Posture() = default;
  // Without `enforcement` it names no enforcers.
  Posture(const Profiles& in_force, const Enforcement* enforcement);

  // The files in force, and those that would be if `wanted` were.
  std::vector<std::string> files(const Settings& wanted) const;
  // Those of them whose text is not the one in force.
  std::vector<std::string> find_stale(const Settings& wanted) const;
  // For the log's controller_start and heartbeat records.
  audit::Members members() const;

  std::string ceilings_sha256;  // of those that bind the whole host, report-only ones aside
  std::set<std::string> ceilings;
  std::map<std::string, ProfilePosture> profiles;  // one that has no name is "default"
  std::vector<std::string> enforcers;              // of any profile
  std::string why_no_bpf_lsm;
  std::vector<std::string> stale;
  std::string reload_error;
};

// Whether a file has changed since it held `text`, other than in its line endings. A pipe never has.
bool has_changed(const std::string& path, std::string_view text);

}  // namespace cordon::controller
