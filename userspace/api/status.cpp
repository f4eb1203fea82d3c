#include "userspace/api/status.hpp"

#include <algorithm>

#include "userspace/audit/formats/format.hpp"
#include "userspace/common/json.hpp"
#include "userspace/controller/posture.hpp"

namespace cordon::api {

Json status_json(const controller::Posture& posture, const controller::Caller& viewer) {
  const bool sees_all = viewer.uid == 0 || viewer.uid == controller::Caller::self().uid;
  Json profiles = Json::array();
  for (const auto& [name, one] : posture.profiles) {
    if (!sees_all && !one.profile.admits({viewer})) continue;
    profiles.push_back(
        {{"name", name}, {"meaning_sha256", one.meaning_sha256}, {"enforcers", one.enforcers}});
    if (!one.error.empty()) profiles.back()["error"] = one.error;
  }
  Json status = {{"ok", posture.stale.empty() && posture.reload_error.empty()},
                 {"version", CORDON_VERSION},
                 {"host", audit::this_host()},
                 {"enforcers", posture.enforcers},
                 {"ceilings_sha256", posture.ceilings_sha256},
                 {"profiles", std::move(profiles)}};
  if (!posture.why_no_bpf_lsm.empty()) status["why_no_bpf_lsm"] = posture.why_no_bpf_lsm;
  if (!sees_all) return status;
  status["ceilings"] = posture.ceilings;
  status["stale"] = posture.stale;
  if (!posture.reload_error.empty()) status["reload_error"] = posture.reload_error;
  return status;
}

std::vector<audit::Metric> posture_metrics(const controller::Posture& posture) {
  using audit::label;
  audit::Metric profiles{"profile_info", "A hash of the meaning of each profile's policies and ceilings."};
  for (const auto& [name, one] : posture.profiles)
    profiles.series[label("profile", name) + "," + label("sha256", one.meaning_sha256)] = 1;
  audit::Metric enforcers{"enforcer_in_use", "Whether any profile's actions run under the enforcer."};
  for (const char* name : {"kvm", "seccomp", "bpf-lsm", "vmm", "landlock"})
    enforcers.series[label("enforcer", name)] = std::ranges::count(posture.enforcers, name) > 0 ? 1 : 0;
  audit::Metric stale{"stale_file_info", "A file whose text is not the one in force."};
  for (const std::string& path : posture.stale) stale.series[label("path", path)] = 1;
  return {{"ceilings_info",
           "A hash of the meaning of the ceilings that bind the whole host.",
           {{label("sha256", posture.ceilings_sha256), 1}}},
          profiles,
          enforcers,
          {"stale_files", "How many files are stale.", {{"", static_cast<double>(posture.stale.size())}}},
          stale};
}

}  // namespace cordon::api
