// RFC 4180, with one column for each field of the schema.
#include "userspace/audit/formats/format.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

// Text is always quoted, since some spreadsheets split at semicolons.
void append_csv_text(std::string& out, std::string_view value) {
  const std::string text = printable(value);
  const std::size_t first = text.find_first_not_of(' ');
  out += '"';
  // A spreadsheet would run it as a formula.
  if (first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string::npos)
    out += '\'';
  std::size_t done = 0;
  for (std::size_t quote = 0; (quote = text.find('"', done)) != std::string::npos; done = quote + 1)
    out.append(text, done, quote - done).append("\"\"");
  out.append(text, done);
  out += '"';
}

}  // namespace

std::string csv_header() {
  std::string header = "host";
  for (const FieldSpec& spec : kExportedFields) header.append(",").append(spec.name);
  return header;
}

void append_csv(std::string& out, const Record& record, std::string_view host) {
  append_csv_text(out, host);
  for (const FieldSpec& spec : kExportedFields) {
    out += ',';
    if (spec.type == FieldType::kNumber || spec.type == FieldType::kFlag)
      out += record[spec.field];
    else if (record.has(spec.field))
      append_csv_text(out, record[spec.field]);
  }
}

}  // namespace cordon::audit
