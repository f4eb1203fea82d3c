#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cordon::egress {

// The file's one line, read anew for each request so that it can be rotated. Throws Error, which never quotes
// the content.
std::string read_secret(const std::string& file);

// Overwrites secrets that a server sends back, keeping lengths. It sees only the literal bytes.
class SecretMask {
 public:
  void add(std::string_view header_value);
  bool empty() const { return tokens_.empty(); }

  void apply(std::string& text) const;
  // For a body in pieces: what can be passed on now. The result lasts until the next call.
  std::string_view filter(std::string_view piece, bool last);

 private:
  std::vector<std::string> tokens_;
  std::size_t longest_ = 0;
  std::string text_;
  std::size_t released_ = 0;
};

}  // namespace cordon::egress
