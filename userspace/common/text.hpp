#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cordon {

bool is_utf8(std::string_view bytes);

// Whether `text` is not empty, and holds only ASCII letters, digits and `punctuation`.
bool is_made_of(std::string_view text, std::string_view punctuation);

inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

// Valid UTF-8: each byte that is not becomes the four characters \xNN.
std::string escape_invalid_utf8(std::string_view bytes);

// The same for a file's name, which must stay distinct from every other: where the name itself spells such an
// escape, that backslash becomes \x5c.
std::string escape_name(std::string_view bytes);
std::string unescape_name(std::string_view text);

// Any bytes as one line that a terminal only displays. Controls, invalid UTF-8, line separators and
// characters that are invisible or reorder text become \n, \xNN or \u{NNNN}. Applying it twice changes
// nothing.
std::string printable(std::string_view bytes);

// At most `limit` bytes, cut between characters and ending in "..." if anything was cut.
std::string shorten(std::string_view bytes, std::size_t limit);

// As one word for a shell: always in quotes, or in quotes only if it needs them.
std::string single_quoted(std::string_view text);
std::string shell_word(std::string_view text);

// As in "1 record" and "2 records". Without `several`, that is `one` and an s.
std::string counted(std::uint64_t count, std::string_view one, std::string_view several = {});

// Appends a JSON string, quotes included, that is also safe to print.
enum class InvalidUtf8 { kEscaped, kReplaced };  // as the text \xNN, or as U+FFFD
void append_json_string(std::string& out, std::string_view bytes,
                        InvalidUtf8 invalid = InvalidUtf8::kEscaped);

std::string base64_encode(std::string_view bytes);
// Throws Error unless `text` is padded base64.
std::string base64_decode(std::string_view text);

}  // namespace cordon
