// What the policy says of an operation. Nothing here enforces or reports it: guard.hpp does.
#pragma once

#include "bpf/labels.h"
#include "vmm/linux/files/location.hpp"

namespace cordon::vmm {

struct Outlet;

// A verdict, with all that a report of it needs.
struct Decision {
  bool allowed() const { return verdict.allowed; }

  cordon_operation operation;
  cordon_verdict verdict;
  std::string target;
  bool seen_by_hook = true;  // false where no LSM hook can judge it, so that the cell must
  bool absent = false;       // a harmless search: if refused, the file is just missing
  bool is_passable = false;  // unless it is a folder on the way to a grant, which cannot be missing
  int error = EACCES;        // what any other refusal gives
  std::string new_target;    // the other end of a rename or link that is allowed
  cordon_verdict new_verdict{};
  cordon_marks marks{};              // `verdict` does not heed them yet
  const Outlet* outlet = nullptr;    // if the call leaves a file or socket open for sending
  bool has_effect = false;           // on the host, so that it is recorded whatever the policy says
  const OpenFile* socket = nullptr;  // that has the effect
  int missing_because = 0;           // the errno, if there is no such file and the call would not make one
};

inline Decision unseen_by_hooks(Decision decision) {
  decision.seen_by_hook = false;
  return decision;
}

// What is only examined seems not to exist, so that a search goes on.
inline int error_for(cordon_operation operation) {
  return operation == CORDON_OP_STAT || operation == CORDON_OP_GET_XATTR ? ENOENT : EACCES;
}

Decision refusal(cordon_operation operation, std::string target, unsigned rule = CORDON_RULE_DEFAULT_DENY);

Decision decide_file(cordon_operation operation, const Place& place, bool is_folder);
Decision decide_file(cordon_operation operation, const Location& location);
// For the calls that only tell what kind of file is there, such as stat and access.
Decision decide_status(const Location& location);
// For a path as it is spelled, at a symbolic link on its way.
Decision decide_name(cordon_operation operation, const Place& spelled);
// For an open, which gives the labels even of a file that it creates.
Decision decide_open(cordon_operation operation, const Location& location);
// For giving what is at `from` the name `to`, by link or rename.
Decision decide_new_name(cordon_operation operation, const Location& from, const Location& to);
Decision decide_symbolic_link(cordon_operation operation, const Location& location);
// Whether the two have other marks, so that a file has to be copied from one to the other.
bool differ_in_marks(const Location& from, const Location& to);

}  // namespace cordon::vmm
