#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "userspace/audit/record.hpp"
#include "userspace/audit/store.hpp"

namespace cordon::audit {

// Where an action_start record says its code is.
struct CodeReference {
  CodeReference() = default;
  CodeReference(const Record& record, std::uint64_t segment);

  // Nothing if the code was not kept, is not this user's to read, or no longer matches its hash.
  std::optional<std::string> read(const Store& store) const;

  std::uint64_t segment = 0;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string sha256;
};

// Gives an action_start record its code, if that can be read.
void attach_kept_code(Record& record, const Store& store, std::uint64_t segment);

// Removes and returns the first line. Lines end as Python ends them.
std::string_view take_line(std::string_view& code);

// Line `number`, from 1. Empty if there is none.
std::string_view source_line(std::string_view code, std::uint64_t number);

}  // namespace cordon::audit
