// What the log still owes for a writer that is gone. Both functions work it out from the log as it is, so it
// does no harm to die in the middle of settling, and start again.
#pragma once

#include <vector>

#include "userspace/audit/roster.hpp"
#include "userspace/audit/spool.hpp"

namespace cordon::audit {

// The records of its spool that are not in the log.
std::vector<Unchained> still_spooled(const Store& store, const Enrolment& gone);

// An end for each of its actions and sessions that has none, and for the writer itself.
std::vector<Unchained> missing_ends(const Store& store, const Enrolment& gone);

}  // namespace cordon::audit
