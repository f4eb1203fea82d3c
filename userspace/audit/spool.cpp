#include "userspace/audit/spool.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/error.hpp"

namespace cordon::audit {

Spool::Spool(std::string path) : path_(std::move(path)), file_(open_private(path_, O_WRONLY | O_TRUNC)) {}

// A line with the type, the id and three sizes, and then the three texts.
void Spool::add(const Unchained& record) {
  const std::string members = record.members.text();
  const std::string bytes =
      fmt::format("{} {} {} {} {}\n{}{}{}\n", name_of(record.type), record.id, members.size(),
                  record.private_text.size(), record.code.size(), members, record.private_text, record.code);
  // Over what a full disk has left of the last one.
  check(ftruncate(file_.get(), static_cast<off_t>(size_)), "write to " + path_);
  check(lseek(file_.get(), 0, SEEK_END), "write to " + path_);
  write_all(file_.get(), bytes, path_);
  size_ += bytes.size();
}

// A record that is torn was never said to be kept, so nothing went ahead on it.
std::vector<Unchained> read_spool(const std::string& path) {
  std::vector<Unchained> records;
  const Fd file = open_if_present(path);
  const std::string bytes = file ? read_all(file.get(), path) : "";
  for (std::string_view rest = bytes; rest.find('\n') != std::string_view::npos;) {
    const auto take = [&rest](std::size_t size) {
      return std::string(std::exchange(rest, rest.substr(size)).substr(0, size));
    };
    std::string type, id;
    std::uint32_t members = 0, private_text = 0, code = 0;
    if (!(std::istringstream(take(rest.find('\n') + 1)) >> type >> id >> members >> private_text >> code))
      break;
    const std::size_t size = std::size_t{members} + private_text + code;
    if (size >= rest.size() || rest[size] != '\n') break;
    const auto known = std::ranges::find(kTypeNames, type);
    if (known == kTypeNames.end())
      throw Error(path + " is from a later release, which must add it to the log");
    records.push_back({static_cast<Type>(known - kTypeNames.begin()), Members::from_text(take(members)),
                       take(private_text), take(code), std::move(id)});
    rest.remove_prefix(1);
  }
  return records;
}

}  // namespace cordon::audit
