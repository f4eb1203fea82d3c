#include "userspace/common/text.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <boost/locale/utf.hpp>
#include <cctype>
#include <charconv>

#include "base/error.hpp"
#include "userspace/common/run_length.hpp"

namespace cordon {
namespace {

namespace utf = boost::locale::utf;

// Removes the first character of `bytes`, or its first byte if no character starts there.
struct Character {
  std::string_view bytes;
  utf::code_point code;
  bool valid;
};
Character take_character(std::string_view& bytes) {
  auto end = bytes.begin();
  const utf::code_point code = utf::utf_traits<char>::decode(end, bytes.end());
  const bool valid = code != utf::illegal && code != utf::incomplete;
  const Character character{bytes.substr(0, valid ? end - bytes.begin() : 1), code, valid};
  bytes.remove_prefix(character.bytes.size());
  return character;
}

// Controls, and the format characters that break lines, hide text or change its direction.
bool is_active(utf::code_point code) {
  const auto within = [code](utf::code_point first, utf::code_point last) {
    return code >= first && code <= last;
  };
  return code < 0x20 || within(0x7f, 0x9f) || code == 0x61c || within(0x200b, 0x200f) ||
         within(0x2028, 0x202e) || within(0x2060, 0x206f) || code == 0xfeff || within(0xfff9, 0xfffb) ||
         within(0xe0000, 0xe007f);
}

void append_hex(std::string& out, std::string_view prefix, std::uint32_t value, int digits) {
  out += prefix;
  while (digits-- > 0) out += "0123456789abcdef"[(value >> (4 * digits)) & 0xf];
}

void append_byte_escape(std::string& out, const Character& character) {
  append_hex(out, "\\x", static_cast<unsigned char>(character.bytes[0]), 2);
}

// \n, \r or \t; false for any other character.
bool append_named_escape(std::string& out, const Character& character) {
  const std::size_t named = std::string_view("\n\r\t").find(character.bytes[0]);
  if (named != std::string::npos) out += {'\\', "nrt"[named]};
  return named != std::string::npos;
}

// The byte that escape_name() would write as the start of `text`, or zero.
unsigned char escaped_byte(std::string_view text) {
  const std::string_view digits = text.substr(std::min<std::size_t>(2, text.size()), 2);
  if (!text.starts_with("\\x") || digits.find_first_not_of("0123456789abcdef") != std::string_view::npos)
    return 0;
  unsigned char byte = 0;
  std::from_chars(digits.begin(), digits.end(), byte, 16);
  return byte > 0x7f || byte == '\\' ? byte : 0;
}

constexpr auto kPastAscii = [](auto byte) { return byte > 0x7f; };

// Moves `bytes` to `out` up to the first that `stops` picks, and returns whether anything is left.
bool copy_run(std::string& out, std::string_view& bytes, auto stops) {
  const std::size_t size = run_length(bytes, stops);
  out.append(bytes.substr(0, size));
  bytes.remove_prefix(size);
  return !bytes.empty();
}

}  // namespace

bool is_utf8(std::string_view bytes) {
  for (;;) {
    bytes.remove_prefix(run_length(bytes, kPastAscii));
    if (bytes.empty()) return true;
    if (!take_character(bytes).valid) return false;
  }
}

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) || punctuation.find(letter) != punctuation.npos;
  });
}

std::string escape_invalid_utf8(std::string_view bytes) {
  std::string out;
  while (copy_run(out, bytes, kPastAscii)) {
    const Character character = take_character(bytes);
    if (character.valid)
      out += character.bytes;
    else
      append_byte_escape(out, character);
  }
  return out;
}

std::string escape_name(std::string_view bytes) {
  std::string out;
  while (copy_run(out, bytes, [](auto byte) { return kPastAscii(byte) | (byte == '\\'); })) {
    const bool spells_escape = escaped_byte(bytes) != 0;
    const Character character = take_character(bytes);
    if (character.valid && !spells_escape)
      out += character.bytes;
    else
      append_byte_escape(out, character);
  }
  return out;
}

std::string unescape_name(std::string_view text) {
  std::string out;
  while (copy_run(out, text, [](auto byte) { return byte == '\\'; })) {
    const unsigned char byte = escaped_byte(text);
    out += byte != 0 ? static_cast<char>(byte) : '\\';
    text.remove_prefix(byte != 0 ? 4 : 1);
  }
  return out;
}

std::string printable(std::string_view bytes) {
  std::string out;
  while (copy_run(out, bytes, kUnprintable)) {
    const Character character = take_character(bytes);
    if (character.valid && !is_active(character.code)) {
      out += character.bytes;
    } else if (character.bytes.size() == 1) {
      if (!append_named_escape(out, character)) append_byte_escape(out, character);
    } else {
      append_hex(out, "\\u{", character.code, character.code > 0xffff ? 5 : 4);
      out += '}';
    }
  }
  return out;
}

std::string shorten(std::string_view bytes, std::size_t limit) {
  if (bytes.size() <= limit) return std::string(bytes);
  const std::string_view mark = std::string_view("...").substr(0, limit);
  std::size_t size = limit - mark.size();
  for (int i = 0; i < 3 && size > 0 && utf::utf_traits<char>::is_trail(bytes[size]); ++i) --size;
  return std::string(bytes.substr(0, size)).append(mark);
}

// Codex matches no rule against a line with a backslash outside quotes.
std::string single_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char byte : text) byte == '\'' ? quoted += R"('"'"')" : quoted += byte;
  return quoted += '\'';
}

std::string shell_word(std::string_view text) {
  return is_made_of(text, "_./:=,+@%-") && text[0] != '=' ? std::string(text) : single_quoted(text);
}

std::string counted(std::uint64_t count, std::string_view one, std::string_view several) {
  std::string text = std::to_string(count) + ' ';
  if (count == 1) return text.append(one);
  return several.empty() ? text.append(one) + 's' : text.append(several);
}

void append_json_string(std::string& out, std::string_view bytes, InvalidUtf8 invalid) {
  out += '"';
  while (copy_run(out, bytes, [](auto byte) { return kUnprintable(byte) | kEscapedInJson(byte); })) {
    const Character character = take_character(bytes);
    if (!character.valid && invalid == InvalidUtf8::kReplaced) {
      // One mark stands for all of a character that was cut short.
      for (int left = utf::utf_traits<char>::trail_length(character.bytes[0]);
           left > 1 && !bytes.empty() && utf::utf_traits<char>::is_trail(bytes[0]); --left)
        bytes.remove_prefix(1);
      out += "\ufffd";
    } else if (!character.valid) {
      out += '\\';
      append_byte_escape(out, character);
    } else if (!is_active(character.code)) {
      if (character.bytes.size() == 1) out += '\\';
      out += character.bytes;
    } else if (character.code <= 0xffff) {
      if (!append_named_escape(out, character)) append_hex(out, "\\u", character.code, 4);
    } else {
      std::u16string surrogates;
      utf::utf_traits<char16_t>::encode(character.code, std::back_inserter(surrogates));
      for (const char16_t unit : surrogates) append_hex(out, "\\u", unit, 4);
    }
  }
  out += '"';
}

std::string base64_encode(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
  return text;
}

std::string base64_decode(std::string_view text) {
  std::string bytes(text.size() / 4 * 3 + 3, '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
  const std::size_t padding = text.size() - std::min(text.find('='), text.size());
  if (size != static_cast<int>(text.size() / 4 * 3) || text.size() % 4 != 0 || padding > 2 ||
      (padding > 0 && !text.ends_with('=')))
    throw Error("the text is not base64");
  bytes.resize(size - padding);
  return bytes;
}

}  // namespace cordon
