#include "userspace/controller/conversation_labels.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.hpp"
#include "userspace/audit/store.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::controller {
namespace {

bool is_unused_for(const std::filesystem::path& path, std::chrono::days time) {
  std::error_code missing;
  const auto used = std::filesystem::last_write_time(path, missing);
  return missing || std::filesystem::file_time_type::clock::now() - used > time;
}

}  // namespace

ConversationLabels::ConversationLabels(std::string folder, const std::string& caller,
                                       const std::string& conversation_id)
    : folder_(std::move(folder)), path_(folder_ + "/" + sha256_hex(caller + '\0' + conversation_id)) {}

std::vector<HeldLabel> ConversationLabels::load() const {
  const Fd file = audit::open_if_present(path_);
  if (!file) return {};
  check(::futimens(file.get(), nullptr), "keep the conversation's labels in " + path_);
  const std::string text = read_all(file.get(), path_);
  std::vector<HeldLabel> labels;
  try {
    // What follows the last newline is still being written, so its action has returned nothing yet.
    for (std::size_t start = 0, end = 0; (end = text.find('\n', start)) != text.npos; start = end + 1)
      labels.push_back(parse_json(std::string_view(text).substr(start, end - start)).get<HeldLabel>());
  } catch (const std::exception&) {
    throw Error("the conversation's labels in " + path_ + " are damaged; start a new conversation");
  }
  return labels;
}

void ConversationLabels::add(const HeldLabel& label) const {
  if (::mkdir(folder_.c_str(), 0700) < 0 && errno != EEXIST) throw_errno("create " + folder_);
  write_all(audit::open_private(path_, O_WRONLY | O_APPEND).get(), dump_json(label) + "\n", path_);
  forget_old_conversations();
}

void ConversationLabels::forget_old_conversations() const {
  const std::string last_sweep = folder_ + "/swept";
  if (!is_unused_for(last_sweep, std::chrono::days(1))) return;
  ::futimens(audit::open_private(last_sweep, O_WRONLY).get(), nullptr);
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder_, error), end; !error && entry != end;
       entry.increment(error)) {
    if (is_unused_for(entry->path(), kLifetime)) ::unlink(entry->path().c_str());
  }
}

}  // namespace cordon::controller
