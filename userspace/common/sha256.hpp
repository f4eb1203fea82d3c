#pragma once

#include <string>
#include <string_view>

namespace cordon {

// 64 lower-case hexadecimal digits.
std::string sha256_hex(std::string_view bytes);

inline constexpr std::size_t kSha256BlockBytes = 64;

// The hash's state after some whole blocks, in the same form.
std::string sha256_state(std::string_view blocks);
// The hash of the `size` bytes that led to `state`, and then `rest`. Throws Error if it is no state.
std::string sha256_resume(std::string_view state, std::size_t size, std::string_view rest);

}  // namespace cordon
