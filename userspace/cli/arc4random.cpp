// The static libstdc++ refers to arc4random, which alone would keep Cordon from starting before glibc 2.36.
#include <sys/random.h>

#include <cstdint>
#include <cstdlib>

extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t value = 0;
  if (::getentropy(&value, sizeof value) < 0) std::abort();
  return value;
}
