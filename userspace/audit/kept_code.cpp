#include "userspace/audit/kept_code.hpp"

#include <fcntl.h>

#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {

CodeReference::CodeReference(const Record& record, std::uint64_t segment)
    : segment(segment),
      offset(record.integer(Field::kCodeOffset, UINT64_MAX)),
      size(record.integer(Field::kCodeBytes)),
      sha256(record[Field::kCodeSha256]) {}

std::optional<std::string> CodeReference::read(const Store& store) const {
  if (sha256.empty()) return {};
  const Fd file(open(store.code(segment).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return {};
  const std::uint64_t available = status_of(file).st_size;
  if (offset > available || size > available - offset) return {};
  std::string code = read_at(file, offset, size);
  if (sha256_hex(code) != sha256) return {};
  return code;
}

void attach_kept_code(Record& record, const Store& store, std::uint64_t segment) {
  if (auto code = CodeReference(record, segment).read(store)) record.attach_code(std::move(*code));
}

std::string_view take_line(std::string_view& code) {
  const std::string_view line = code.substr(0, code.find_first_of("\r\n"));
  code.remove_prefix(line.size());
  code.remove_prefix(code.starts_with("\r\n") ? 2 : std::min<std::size_t>(code.size(), 1));
  return line;
}

std::string_view source_line(std::string_view code, std::uint64_t number) {
  code = without_byte_order_mark(code);
  for (; number > 1 && !code.empty(); --number) take_line(code);
  return number == 1 ? take_line(code) : "";
}

}  // namespace cordon::audit
