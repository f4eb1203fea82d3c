// RapidJSON's event reader, which is several times quicker than the parser that comes with Json and needs no
// shared library. Include RapidJSON only through this file, so that it is set up the same everywhere.
#pragma once

#include <rapidjson/reader.h>

#include <cstring>
#include <string>
#include <string_view>

#include "userspace/common/run_length.hpp"

namespace cordon {

// Text that is unescaped in place, and is followed by kReadAhead NULs.
// The parser copies its stream for each string. Were the pointers adjacent, the compiler would load two at
// once just after storing one, which stalls the processor and makes a parse half as slow again.
struct PaddedJsonStream {
  using Ch = char;
  static constexpr std::size_t kReadAhead = 16;

  explicit PaddedJsonStream(char* text = nullptr) : start(text), read(text), written(text) {}
  PaddedJsonStream(const PaddedJsonStream& other) { *this = other; }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): the default would copy them as one block.
  PaddedJsonStream& operator=(const PaddedJsonStream& other) {
    start = other.start;
    read = other.read;
    written = other.written;
    return *this;
  }

  char Peek() const { return *read; }
  char Take() { return *read++; }
  std::size_t Tell() const { return read - start; }
  char* PutBegin() { return written = read; }
  void Put(char c) { *written++ = c; }
  std::size_t PutEnd(const char* begin) const { return written - begin; }

  alignas(16) char* start;
  alignas(16) char* read;
  alignas(16) char* written;
};

}  // namespace cordon

template <>
struct rapidjson::StreamTraits<cordon::PaddedJsonStream> : StreamTraits<InsituStringStream> {};

// Passes over a string up to its next escape at once. The library's own SSE2 goes byte by byte to an aligned
// address first, which for most keys and values is all the way, and it lets the bytes 0x1A to 0x1F pass.
template <>
template <>
inline void rapidjson::Reader::ScanCopyUnescapedString(cordon::PaddedJsonStream& text,
                                                       cordon::PaddedJsonStream&) {
  constexpr std::size_t kBlock = cordon::PaddedJsonStream::kReadAhead;
  std::size_t size = 0;
  for (std::size_t run = kBlock; run == kBlock; size += run)
    run = cordon::run_length({text.read + size, kBlock}, cordon::kEscapedInJson);
  if (text.written != text.read) std::memmove(text.written, text.read, size);
  text.read += size;
  text.written += size;
}

namespace cordon {

// Scans a copy of the text, in a buffer that it borrows. The strings and numbers that a handler gets lie
// there.
class JsonScanner {
 public:
  explicit JsonScanner(std::string& buffer) : copy_(buffer) {}

  template <typename Handler>
  rapidjson::ParseResult scan(std::string_view text, Handler& handler) {
    copy_.reserve(text.size() + PaddedJsonStream::kReadAhead);
    copy_.assign(text).append(PaddedJsonStream::kReadAhead, '\0');
    stream_ = PaddedJsonStream(copy_.data());
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag;
    const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream_, handler);
    // The library takes a NUL for the end.
    if (result.IsError() || stream_.Tell() == text.size()) return result;
    return {rapidjson::kParseErrorDocumentRootNotSingular, stream_.Tell()};
  }

  // Where, in the text, the characters of a string or number begin.
  std::size_t offset_of(const char* value) const { return value - copy_.data(); }
  // Where the array, object, flag or null ends that the handler is being told of.
  std::size_t offset() { return stream_.Tell(); }

 private:
  std::string& copy_;
  PaddedJsonStream stream_;
};

}  // namespace cordon
