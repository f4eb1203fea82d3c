#include "userspace/common/ids.hpp"

#include <sys/random.h>

#include "base/error.hpp"
#include "userspace/common/time.hpp"

namespace cordon {

std::string new_id() {
  constexpr int kRandomBits = 80;
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(now()).time_since_epoch().count();
  unsigned __int128 bits = 0;
  check(getrandom(&bits, kRandomBits / 8, 0), "draw random bytes");
  bits |= static_cast<unsigned __int128>(milliseconds) << kRandomBits;
  std::string id(26, '0');
  for (auto digit = id.rbegin(); digit != id.rend(); ++digit, bits >>= 5)
    *digit = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"[bits & 31];
  return id;
}

}  // namespace cordon
