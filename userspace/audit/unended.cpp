#include "userspace/audit/unended.hpp"

#include <map>
#include <set>

#include "userspace/audit/search.hpp"

namespace cordon::audit {
namespace {

constexpr int kExitCodeOfLostAction = 125;  // as for any failure of Cordon's own
constexpr const char* kWhyLost =
    "the controller ended without recording this; the last records may be missing";

// An action or a session, as far as the log has it.
struct Unended {
  explicit Unended(const Record& start) : began(start.time()), last_heard(began) {
    using enum Field;
    if (start.is(Type::kActionStart))
      for (const Field field : {kActionId, kToolCallId}) context.add(field, start[field]);
    context.add(kUid, start.integer(kUid));
    context.add(kPolicySha256, start[kPolicySha256]);
    for (const Field field : {kProfile, kPrincipal, kSessionId, kAgent, kConversationId, kTraceparent})
      if (start.has(field)) context.add(field, start[field]);
    session = start[kSession];
  }

  void hear(const Record& record) {
    last_heard = std::max(last_heard, record.time());
    if (record.is(Type::kViolation) && !record.has(Field::kTrial))
      violations += record.integer(Field::kCount, 1);
    if (record.is(Type::kToolCall)) ++tool_calls;
    if (record.is(Type::kActionStart)) ++actions;
  }

  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(last_heard - began).count();
  }

  Unchained ended_by(const Entry& end) const {
    Unchained record{end.type, context};
    record.members.add(end.members);
    return record;
  }

  Members context;
  std::string session;
  Time began, last_heard;
  std::uint64_t violations = 0, tool_calls = 0, actions = 0;
};

// By id, and so by age.
using UnendedById = std::map<std::string, Unended, std::less<>>;

void follow_unended(UnendedById& open, std::string_view id, const Record& record, bool starts, bool ends) {
  if (starts) {
    open.emplace(id, record);
  } else if (const auto found = open.find(id); found != open.end()) {
    found->second.hear(record);
    if (ends) open.erase(found);
  }
}

}  // namespace

std::vector<Unchained> still_spooled(const Store& store, const Enrolment& gone) {
  std::vector<Unchained> records = read_spool(store.spool(gone.id));
  if (records.empty()) return records;
  std::set<std::string, std::less<>> missing;
  for (const Unchained& record : records) missing.insert(record.id);
  Search search(store, {});
  for (search.cursor().seek_near(gone.since); search.next();)
    if (const auto found = missing.find(search.record()[Field::kId]); found != missing.end())
      missing.erase(found);
  std::erase_if(records, [&](const Unchained& record) { return !missing.contains(record.id); });
  return records;
}

std::vector<Unchained> missing_ends(const Store& store, const Enrolment& gone) {
  using enum Field;
  UnendedById actions, sessions;
  bool stopped = !gone.announced;
  Search search(store, {});
  for (search.cursor().seek_near(gone.since); search.next();) {
    const Record& record = search.record();
    const bool its_own = record[kControllerId] == gone.id;
    follow_unended(actions, record[kActionId], record, its_own && record.is(Type::kActionStart),
                   record.is(Type::kActionEnd) || record.is(Type::kActionRefused));
    follow_unended(sessions, record[kSessionId], record, its_own && record.is(Type::kSessionStart),
                   record.is(Type::kSessionEnd));
    stopped = stopped || (its_own && record.is(Type::kControllerStop));
  }

  std::vector<Unchained> ends;
  for (const auto& [id, action] : actions)
    ends.push_back(action.ended_by(ActionEndEntry()
                                       .set(kStatus, kLost)
                                       .set(kExitCode, kExitCodeOfLostAction)
                                       .set(kDurationMs, action.milliseconds())
                                       .set(kViolations, action.violations)
                                       .set(kToolCalls, action.tool_calls)
                                       .set(kError, kWhyLost)));
  for (const auto& [id, session] : sessions)
    ends.push_back(session.ended_by(SessionEndEntry()
                                        .set(kSession, session.session)
                                        .set(kStatus, kLost)
                                        .set(kReason, kWhyLost)
                                        .set(kDurationMs, session.milliseconds())
                                        .set(kCount, session.actions)));
  if (!stopped)
    ends.push_back({Type::kControllerStop, ControllerStopEntry()
                                               .set(kControllerId, gone.id)
                                               .set(kStatus, kLost)
                                               .set(kActions, actions.size())
                                               .set(kSessions, sessions.size())
                                               .set(kError, "it was killed, or its host went down")
                                               .members});
  if (gone.unwritten > 0) ends.push_back({Type::kGap, unwritten_entry(gone.unwritten).members});
  return ends;
}

}  // namespace cordon::audit
