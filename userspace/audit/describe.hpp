// Records in words. Whatever these return is one line that is safe to print.
#pragma once

#include <string>
#include <string_view>

#include "userspace/audit/record.hpp"

namespace cordon::audit {

// Someone else's text as one word: in quotes if it could otherwise pass for several, or for none.
std::string one_word(std::string_view text);

// What happened, as in: denied file read /srv/.env rule=org.toml:12 by=bpf-lsm line=3
std::string describe(const Record& record);

// As in: customer-data from file /srv/crm/a.csv in tool call toolu_1
std::string describe(const LabelSource& label);

// A record, after the time, `where` it is from if that is given, and the ids.
std::string describe_with_ids(const Record& record, std::string_view where = {});

enum class Severity { kInfo, kLow, kMedium, kHigh };
Severity severity_of(const Record& record);

enum class Verdict { kNone, kAllowed, kDenied, kObserved };
Verdict verdict_of(const Record& record);

// Whether the thing recorded failed, as the action saw it.
bool has_failed(const Record& record);

}  // namespace cordon::audit
