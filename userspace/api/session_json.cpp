#include "userspace/api/session_json.hpp"

#include "userspace/common/json.hpp"

namespace cordon::api {

Json sessions_json(const std::vector<controller::SessionSummary>& sessions) {
  Json list = Json::array();
  for (const controller::SessionSummary& session : sessions) {
    list.push_back({{"name", session.name},
                    {"id", session.context.session_id},
                    {"uid", session.context.uid},
                    {"principal", session.context.principal},
                    {"profile", session.context.profile},
                    {"age_s", session.age_seconds},
                    {"idle_s", session.idle_seconds},
                    {"actions", session.actions},
                    {"running", session.running},
                    {"pid", session.pid}});
  }
  return list;
}

}  // namespace cordon::api
