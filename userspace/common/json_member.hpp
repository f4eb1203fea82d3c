#pragma once

#include <string>
#include <string_view>

namespace cordon {

// A member of a JSON object exactly as it was written, since parsing it would round integers of
// more than 64 bits. Empty if there is none before the text ends or goes wrong; of two equal keys the last
// wins.
std::string member_text(std::string_view object, std::string_view key);

// Well-formed JSON without its line breaks.
std::string one_line(std::string json);

}  // namespace cordon
