// What `cordon audit` and `cordon sink` share.
#pragma once

#include <string>
#include <string_view>

#include "userspace/audit/search.hpp"

namespace CLI {
class App;
}

namespace cordon::cli {

// --since, --until, --id, --kind and the other conditions.
void add_query_options(CLI::App& command, audit::Query& query);

// An RFC 3339 time, a UTC date, or a span ago such as 15m.
Time parse_moment(const std::string& text);

// These throw Error if stdout fails, so that a full disk never passes for a complete export.
void print_text(std::string_view text);
void flush_stdout();

}  // namespace cordon::cli
