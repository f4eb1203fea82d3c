// RapidJSON's event reader, which is several times quicker than the parser that comes with Json and needs no
// shared library. Include RapidJSON only through this file, so that it is set up the same everywhere.
#pragma once

#define RAPIDJSON_SSE2
#include <rapidjson/reader.h>

#include <string>
#include <string_view>

#include "userspace/common/run_length.hpp"

namespace cordon {

// Scans a copy of the text, in a buffer that it borrows. The strings and numbers that a handler gets lie
// there.
class JsonScanner {
 public:
  explicit JsonScanner(std::string& buffer) : copy_(buffer) {}

  template <typename Handler>
  rapidjson::ParseResult scan(std::string_view text, Handler& handler) {
    // The library would take a NUL for the end, and its 1.1 lets the bytes 0x1A to 0x1F pass in a string.
    const std::size_t clean = run_length(
        text, [](auto byte) { return (byte < ' ') & (byte != '\t') & (byte != '\n') & (byte != '\r'); });
    constexpr std::size_t kReadAhead = 16;
    copy_.reserve(clean + kReadAhead);
    copy_.assign(text, 0, clean).append(kReadAhead, '\0');
    stream_ = copy_.data();
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag;
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream_, handler);
    if (result.IsError() || clean == text.size()) return result;
    return {rapidjson::kParseErrorDocumentRootNotSingular, clean};
  }

  // Where, in the text, the characters of a string or number begin.
  std::size_t offset_of(const char* value) const { return value - copy_.data(); }
  // Where the array, object, flag or null ends that the handler is being told of.
  std::size_t offset() { return stream_.Tell(); }

 private:
  std::string& copy_;
  rapidjson::InsituStringStream stream_{nullptr};
};

}  // namespace cordon
