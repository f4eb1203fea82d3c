#include "userspace/common/ids.hpp"

#include <sys/random.h>

#include "base/error.hpp"
#include "userspace/common/time.hpp"

namespace cordon {
namespace {

constexpr std::string_view kIdDigits = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
constexpr std::size_t kIdLength = 26;

}  // namespace

std::string new_id() {
  constexpr int kRandomBits = 80;
  const auto milliseconds = std::chrono::floor<std::chrono::milliseconds>(now()).time_since_epoch().count();
  unsigned __int128 bits = 0;
  check(getrandom(&bits, kRandomBits / 8, 0), "draw random bytes");
  bits |= static_cast<unsigned __int128>(milliseconds) << kRandomBits;
  std::string id(kIdLength, '0');
  for (auto digit = id.rbegin(); digit != id.rend(); ++digit, bits >>= 5) *digit = kIdDigits[bits & 31];
  return id;
}

bool is_id(std::string_view text) {
  return text.size() == kIdLength && text.find_first_not_of(kIdDigits) == text.npos;
}

}  // namespace cordon
