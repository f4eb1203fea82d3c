#include "userspace/audit/kept_code.hpp"

#include "base/error.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {

KeptReference::KeptReference(const Record& record, KeptFields fields, std::uint64_t segment)
    : segment(segment),
      offset(record.integer(fields.offset, UINT64_MAX)),
      size(record.integer(fields.bytes)),
      sha256(record[fields.sha256]) {}

KeptText KeptReference::read(const Store& store) const {
  if (sha256.empty()) return {};
  if (offset == UINT64_MAX) return {.error = "it was not kept, as keep_code was false"};
  const std::string path = store.code(segment);
  try {
    const Fd file = open_if_present(path);
    if (!file) return {.error = path + " is missing"};
    const std::uint64_t available = status_of(file).st_size;
    if (offset > available || size > available - offset) return {.error = path + " is cut short"};
    std::string text = read_at(file, offset, size);
    if (sha256_hex(text) != sha256) return {.error = path + " was altered"};
    return {.text = std::move(text)};
  } catch (const Error& error) {
    return {.error = error.what()};
  }
}

std::string attach_private_fields(Record& record, const Store& store, std::uint64_t segment) {
  KeptText kept = KeptReference(record, kKeptPrivate, segment).read(store);
  record.reveal(kept.text);
  if (!kept.error.empty()) record.attach(Field::kCodeError, std::move(kept.error));
  return std::move(kept.text);
}

std::string attach_kept_code(Record& record, const Store& store, std::uint64_t segment) {
  KeptText code = KeptReference(record, kKeptCode, segment).read(store);
  record.attach(Field::kCode, std::move(code.text));
  record.attach(Field::kCodeError, std::move(code.error));
  return attach_private_fields(record, store, segment);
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
