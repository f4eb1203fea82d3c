// What a record keeps apart in its segment's code file: an action's code, and its private fields.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "userspace/audit/record.hpp"
#include "userspace/audit/store.hpp"

namespace cordon::audit {

struct KeptText {
  std::string text;
  std::string error;  // why the record has such a text and it is not here
};

// Counts the texts that were asked for and could not be read.
struct Omissions {
  void add(std::string_view error) {
    if (!error.empty() && count++ == 0) first_error = error;
  }

  std::uint64_t count = 0;
  std::string first_error;
};

// Where a record says that a text is.
struct KeptReference {
  KeptReference() = default;
  KeptReference(const Record& record, KeptFields fields, std::uint64_t segment);

  KeptText read(const Store& store) const;

  std::uint64_t segment = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string sha256;  // empty if there is no text
};

// Gives a record its private fields, and returns those that were kept apart as a JSON object. If they cannot
// be read, the record's `code_error` says why.
std::string attach_private_fields(Record& record, const Store& store, std::uint64_t segment);
// The same, and its code too.
std::string attach_kept_code(Record& record, const Store& store, std::uint64_t segment);

// Removes and returns the first line. Lines end as Python ends them.
std::string_view take_line(std::string_view& code);

// Line `number`, from 1. Empty if there is none.
std::string_view source_line(std::string_view code, std::uint64_t number);

}  // namespace cordon::audit
