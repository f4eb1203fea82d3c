#include "userspace/common/diagnostic.hpp"

#include "userspace/common/text.hpp"

namespace cordon {

std::string Diagnostic::text() const {
  std::string text = file;
  if (line) text += ":" + std::to_string(line) + ":" + std::to_string(column);
  if (!text.empty()) text += ": ";
  return printable(text + message + (suggestion.empty() ? "" : "; " + suggestion));
}

}  // namespace cordon
