#include "vmm/linux/access/decision.hpp"

#include "base/path.hpp"
#include "vmm/linux/cell.hpp"

namespace cordon::vmm {
namespace {

unsigned state_of(const Place& place) { return file_view().state_of(place); }

// The host's /dev/shm holds ordinary files.
bool is_device_name(std::string_view path) {
  return is_within(path, "/dev") && (parent_of(path) == "/dev" || is_within(path, "/dev/pts"));
}

Decision decision_on(cordon_operation operation, cordon_verdict verdict, std::string target) {
  return {
      .operation = operation, .verdict = verdict, .target = std::move(target), .error = error_for(operation)};
}

}  // namespace

Decision refusal(cordon_operation operation, std::string target, unsigned rule) {
  return decision_on(operation, {.rule = rule}, std::move(target));
}

Decision decide_file(cordon_operation operation, const Place& place, bool is_folder) {
  const unsigned state = state_of(place);
  const cordon_verdict verdict = cordon_decide_path(&cell.tables, state, operation, is_folder);
  if (verdict.allowed && cordon_needs_write(operation) && place.mount >= 0 &&
      !cell.start.mounts[place.mount].writable)
    return unseen_by_hooks(refusal(operation, place.real, CORDON_RULE_SAFEGUARD));
  Decision decision = decision_on(operation, verdict, place.real);
  const unsigned rights = cordon_row(&cell.tables, state, CORDON_ROW_RIGHTS);
  decision.marks = cordon_path_marks(&cell.tables, state, operation);
  decision.absent = !cordon_needs_write(operation) && (rights & CORDON_ABSENT);
  decision.has_effect = cordon_needs_write(operation) && !place.is_private && !is_device_name(place.real);
  decision.is_passable = is_folder && (rights & CORDON_LEADS_TO_GRANT);
  return decision;
}

Decision decide_file(cordon_operation operation, const Location& location) {
  const bool is_folder = location.kind == Location::kFolder;
  Decision decision = decide_file(operation, location, is_folder);
  if (location.kind == Location::kMissing && operation != CORDON_OP_CREATE)
    decision.missing_because = location.missing_because;
  if (decision.allowed() || decision.absent || cordon_needs_write(operation)) return decision;
  // A name that the guest can list is not said to be missing.
  if (file_view().decide_status(location, is_folder).allowed) decision.error = EACCES;
  const bool is_missing = location.kind == Location::kMissing &&
                          (location.missing_because == ENOENT || location.missing_because == ENOTDIR);
  decision.absent = is_missing && file_view().is_plainly_missing(location);
  return decision;
}

Decision decide_open(cordon_operation operation, const Location& location) {
  Decision decision = decide_file(operation, location);
  if (operation == CORDON_OP_CREATE && location.kind == Location::kMissing &&
      cordon_word(&cell.tables, CORDON_LABEL_TABLE))
    decision.marks = cordon_path_marks(&cell.tables, state_of(location), CORDON_OP_WRITE);
  return decision;
}

bool differ_in_marks(const Location& from, const Location& to) {
  return cordon_word(&cell.tables, CORDON_LABEL_TABLE) &&
         !cordon_may_rename(&cell.tables, state_of(from), state_of(to));
}

Decision decide_status(const Location& location) {
  const cordon_verdict verdict = file_view().decide_status(location, location.kind == Location::kFolder);
  return verdict.allowed ? decision_on(CORDON_OP_STAT, verdict, location.real)
                         : decide_file(CORDON_OP_STAT, location);
}

Decision decide_name(cordon_operation operation, const Place& spelled) {
  return decision_on(operation, cordon_decide_name(&cell.tables, state_of(spelled), operation), spelled.real);
}

Decision decide_symbolic_link(cordon_operation operation, const Location& location) {
  Decision decision = decide_file(operation, location);
  if (decision.allowed() && !cordon_may_place_link(&cell.tables, state_of(location)))
    return refusal(operation, location.real, CORDON_RULE_SAFEGUARD);
  return decision;
}

Decision decide_new_name(cordon_operation operation, const Location& from, const Location& to) {
  Decision source = decide_file(operation, from);
  if (!source.allowed()) return source;
  Decision target =
      from.kind == Location::kLink ? decide_symbolic_link(operation, to) : decide_file(operation, to);
  if (target.allowed() && from.kind == Location::kFolder && from.is_private == to.is_private &&
      !differ_in_marks(from, to) && !cordon_may_move_folder(&cell.tables, state_of(from), state_of(to))) {
    return refusal(operation, to.real, CORDON_RULE_SAFEGUARD);
  }
  if (!target.allowed()) return target;
  source.new_target = std::move(target.target);
  source.new_verdict = target.verdict;
  return source;
}

}  // namespace cordon::vmm
