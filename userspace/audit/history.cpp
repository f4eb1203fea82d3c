#include "userspace/audit/history.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "userspace/audit/cursor.hpp"
#include "userspace/audit/record.hpp"
#include "userspace/common/json.hpp"

namespace cordon::audit {

std::size_t for_each_record(const std::string& log_path, const std::vector<std::string>& types,
                            const std::function<void(const Json&)>& visit) {
  std::size_t damaged = 0;
  Record record;
  for (Cursor cursor(existing_store(log_path)); const auto line = cursor.next();) {
    if (!record.parse(*line)) {
      ++damaged;
    } else if (types.empty() || std::ranges::find(types, record.type()) != types.end()) {
      Json parsed;
      try {
        parsed = parse_json(*line);
      } catch (const Error&) {  // only this parser checks the encoding
        ++damaged;
        continue;
      }
      visit(parsed);
    }
  }
  return damaged;
}

std::optional<std::string> kept_policy(const std::string& log_path, std::string_view sha256) {
  if (!is_sha256(sha256)) return {};
  const std::string path = Store(log_path).policy(sha256);
  const Fd file = open_if_present(path);
  if (!file) return {};
  return read_all(file.get(), path);
}

}  // namespace cordon::audit
