#include "userspace/common/sha256.hpp"

// The EVP interface loads providers on first use, which would add milliseconds to every `cordon run`.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <openssl/sha.h>

#include <array>
#include <boost/algorithm/hex.hpp>

namespace cordon {

std::string sha256_hex(std::string_view bytes) {
  SHA256_CTX context;
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_Init(&context);
  SHA256_Update(&context, bytes.data(), bytes.size());
  SHA256_Final(digest.data(), &context);
  std::string hex(2 * digest.size(), '\0');
  boost::algorithm::hex_lower(digest, hex.begin());
  return hex;
}

}  // namespace cordon
