#include "userspace/egress/java_trust.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>

#include <cstdint>
#include <memory>

#include "base/error.hpp"
#include "userspace/egress/big_endian.hpp"

namespace cordon::egress {
namespace {

constexpr std::uint32_t kJksMagic = 0xfeedfeed, kJksVersion = 2, kTrustedCertificate = 2;
// What the checksum begins with: Java's usual password, `changeit`, in UTF-16, and a phrase that JKS fixes.
constexpr std::string_view kChecksumPrefix("\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite", 32);

std::string java_text(const std::string& text) { return big_endian(text.size(), 2) + text; }

}  // namespace

std::string java_trust_store(std::string_view pem) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> input(BIO_new_mem_buf(pem.data(), pem.size()), BIO_free);
  if (!input) throw Error("cannot read the authorities for Java");
  std::string entries;
  std::uint32_t count = 0;
  unsigned char* der = nullptr;
  for (long size = 0;
       PEM_bytes_read_bio(&der, &size, nullptr, PEM_STRING_X509, input.get(), nullptr, nullptr);) {
    entries += big_endian(kTrustedCertificate, 4) + java_text("authority" + std::to_string(++count)) +
               big_endian(/*the date=*/0, 8) + java_text("X.509") + big_endian(size, 4);
    entries.append(der, der + size);
    OPENSSL_free(der);
  }
  ERR_clear_error();

  std::string store = big_endian(kJksMagic, 4) + big_endian(kJksVersion, 4) + big_endian(count, 4) + entries;
  const std::string summed = std::string(kChecksumPrefix) + store;
  unsigned char checksum[SHA_DIGEST_LENGTH];
  SHA1(reinterpret_cast<const unsigned char*>(summed.data()), summed.size(), checksum);
  return store.append(std::begin(checksum), std::end(checksum));
}

}  // namespace cordon::egress
