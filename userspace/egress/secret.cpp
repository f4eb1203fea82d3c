#include "userspace/egress/secret.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cctype>
#include <cstring>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "userspace/common/text.hpp"

namespace cordon::egress {
namespace {

constexpr off_t kMaxSecret = 16 << 10;
constexpr std::size_t kMinMasked = 8;  // shorter words occur in ordinary text
constexpr std::string_view kBlank = " \t\r\n";

}  // namespace

std::string read_secret(const std::string& file) {
  const Fd fd(check(open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "open the secret " + file));
  struct stat status {};
  check(fstat(fd.get(), &status), "examine the secret " + file);
  if (!S_ISREG(status.st_mode) || status.st_size > kMaxSecret)
    throw Error("the secret " + file + " is not a file of at most 16 KiB");
  std::string value(without_byte_order_mark(read_all(fd.get(), file)));
  value.erase(value.find_last_not_of(kBlank) + 1);
  value.erase(0, value.find_first_not_of(kBlank));
  if (value.empty() || !std::ranges::all_of(value, [](unsigned char c) { return c >= ' ' && c <= '~'; }))
    throw Error("the secret " + file + " is not one line of printable ASCII");
  return value;
}

void SecretMask::add(std::string_view header_value) {
  // In "Bearer abc", the scheme is no secret.
  const std::string_view token = header_value.substr(header_value.rfind(' ') + 1);
  if (token.size() < kMinMasked) return;
  tokens_.emplace_back(token);
  longest_ = std::max(longest_, token.size());
}

void SecretMask::apply(std::string& text) const {
  char* const end = text.data() + text.size();
  for (const std::string& token : tokens_) {
    for (char* at = text.data(); (at = static_cast<char*>(memmem(at, end - at, token.data(), token.size())));)
      at = std::fill_n(at, token.size(), '*');
  }
}

std::string_view SecretMask::filter(std::string_view piece, bool last) {
  if (empty()) return piece;
  text_.erase(0, released_).append(piece);
  apply(text_);
  // Any unfinished word is held back. Holding only a real prefix would tell the guest that it had guessed
  // one.
  released_ = text_.size();
  while (!last && released_ > 0 && text_.size() - released_ + 1 < longest_ &&
         std::isgraph(static_cast<unsigned char>(text_[released_ - 1])))
    --released_;
  return std::string_view(text_).substr(0, released_);
}

}  // namespace cordon::egress
