// A record as an event in someone else's format. Each function appends one line, without its newline.
#pragma once

#include <string>
#include <string_view>

#include "userspace/audit/record.hpp"

namespace cordon::audit {

// `host` names the machine that the log is from.
using Format = void (*)(std::string& out, const Record& record, std::string_view host);

void append_ocsf(std::string& out, const Record& record, std::string_view host);
void append_ecs(std::string& out, const Record& record, std::string_view host);
void append_cef(std::string& out, const Record& record, std::string_view host);
void append_csv(std::string& out, const Record& record, std::string_view host);
// An OpenTelemetry LogRecord, as JSON or as protobuf, which is no line. The host belongs to its resource.
void append_otlp_protobuf(std::string& out, const Record& record, std::string_view host);
void append_otlp(std::string& out, const Record& record, std::string_view host);

std::string csv_header();

// "ocsf", "ecs", "cef" or "csv"; null for any other name.
Format find_format(std::string_view name);

std::string this_host();

}  // namespace cordon::audit
