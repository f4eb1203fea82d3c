#include "userspace/common/sha256.hpp"

// The EVP interface loads providers on first use, which would add milliseconds to every `cordon run`.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <openssl/sha.h>

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "base/error.hpp"

namespace cordon {
namespace {

std::string finish_sha256(SHA256_CTX& context, std::string_view bytes) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_Update(&context, bytes.data(), bytes.size());
  SHA256_Final(digest.data(), &context);
  std::string hex(2 * digest.size(), '\0');
  for (std::size_t i = 0; i < hex.size(); ++i)
    hex[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 == 0 ? 4 : 0) & 0xf];
  return hex;
}

}  // namespace

std::string sha256_hex(std::string_view bytes) {
  SHA256_CTX context;
  SHA256_Init(&context);
  return finish_sha256(context, bytes);
}

std::string sha256_state(std::string_view blocks) {
  SHA256_CTX context;
  SHA256_Init(&context);
  SHA256_Update(&context, blocks.data(), blocks.size());
  return fmt::format("{:08x}", fmt::join(context.h, ""));
}

std::string sha256_resume(std::string_view state, std::size_t size, std::string_view rest) {
  if (state.size() != 64 || state.find_first_not_of("0123456789abcdef") != std::string_view::npos)
    throw Error("a state of SHA-256 is 64 lower-case hexadecimal digits");
  SHA256_CTX context;
  SHA256_Init(&context);
  for (std::size_t i = 0; i < 8; ++i)
    std::from_chars(state.begin() + 8 * i, state.begin() + 8 * (i + 1), context.h[i], 16);
  context.Nl = static_cast<SHA_LONG>(size << 3);  // in bits
  context.Nh = static_cast<SHA_LONG>(size >> 29);
  return finish_sha256(context, rest);
}

}  // namespace cordon
