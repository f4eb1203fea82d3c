#include "userspace/cli/hook/settings.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "base/error.hpp"
#include "base/fd.hpp"
#include "base/path.hpp"
#include "userspace/api/mcp/host_syntax.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/text.hpp"
#include "userspace/policy/host_paths.hpp"

namespace cordon::hook {
namespace {

constexpr int kHostPatienceSeconds = 60;
constexpr JsonLimits kSettingsLimits{.bytes = 16 << 20};
constexpr const char* kJsonSpace = " \t\r\n";
// A host makes the call if its hook crashes or is missing. Codex also does if the hook gives no reason.
constexpr std::string_view kOrElseBlock = " || { echo 'cordon: the call is blocked' >&2; exit 2; }";

// A settings file, whose members are found in a copy without comments and changed in the text itself.
class SettingsText {
 public:
  SettingsText(std::string text, const Host& host, const std::string& path)
      : text_(std::move(text)),
        bare_(host.allows_comments ? mcp::without_comments(text_) : text_),
        path_(path),
        json_(parse_json(bare_, path, kSettingsLimits)) {}

  const Json& json() const { return json_; }

  std::string_view member(std::initializer_list<std::string_view> keys) const {
    return parse_around(bare_, keys, path_, kSettingsLimits).member;
  }

  std::string_view whole() const {
    const std::size_t start = bare_.find_first_not_of(kJsonSpace);
    return std::string_view(bare_).substr(start, bare_.find_last_not_of(kJsonSpace) + 1 - start);
  }

  // Adds `lines` at the end of an object or list that lies `depth` levels down.
  std::string appended(std::string_view container, const std::string& lines, int depth) const {
    const std::size_t closer = offset_of(container) + container.size() - 1;
    const std::size_t last = bare_.find_last_not_of(kJsonSpace, closer - 1);
    const bool is_empty = last == offset_of(container);
    const std::string newline = text_.find("\r\n") == text_.npos ? "\n" : "\r\n";
    const std::string margin = newline + std::string(2 * static_cast<std::size_t>(depth), ' ');
    std::string added = (is_empty ? "" : ",") + margin + "  ";
    for (const char byte : lines) byte == '\n' ? added += margin + "  " : added += byte;
    if (bare_.find('\n', last) > closer) added += margin;
    return std::string(text_).insert(last + 1, added);
  }

  // Nothing if `container` has no such string.
  std::optional<std::string> replaced(std::string_view container, const std::string& old,
                                      const std::string& fresh) const {
    const RE2 literal(R"re(("(?:[^"\\]|\\.)*"))re", RE2::Latin1);
    re2::StringPiece rest(container.data(), container.size());
    for (re2::StringPiece found; RE2::FindAndConsume(&rest, literal, &found);) {
      const std::string_view spelled(found.data(), found.size());
      if (parse_json(spelled) == old)
        return std::string(text_).replace(offset_of(spelled), spelled.size(), dump_json(fresh));
    }
    return {};
  }

 private:
  std::size_t offset_of(std::string_view part) const { return part.data() - bare_.data(); }

  std::string text_;
  std::string bare_;
  std::string path_;
  Json json_;
};

// Empty if there is none.
std::string installed_command(const Host& host, const Json& groups) {
  for (const Json& group : groups) {
    if (!group.is_object() || (group.value("matcher", Json("")) != "*")) continue;
    for (const Json& hook : group.value("hooks", Json::array())) {
      const Json command = hook.is_object() ? hook.value("command", Json()) : Json();
      if (!command.is_string()) continue;
      const std::string& text = command.get_ref<const std::string&>();
      if (text.ends_with(kOrElseBlock) && text.find(" hook " + std::string(host.name) + " ") != text.npos)
        return text;
    }
  }
  return "";
}

void require_hooks_enabled(const Json& settings, const std::string& path) {
  const Json config = settings.value("hooksConfig", Json());
  if (settings.value("disableAllHooks", Json()) == true)
    throw Error(path + " sets disableAllHooks, so the hook would never run; remove that first");
  if (config.is_object() && config.value("enabled", Json()) == false)
    throw Error(path + " turns hooksConfig.enabled off, so the hook would never run; remove that first");
}

std::string add_hook(const Host& host, const SettingsText& settings, const std::string& path,
                     const std::string& command) {
  const std::string event(host.event_name);
  const Json group = {{"matcher", "*"},
                      {"hooks", Json::array({{{"type", "command"},
                                              {"command", command},
                                              {"timeout", kHostPatienceSeconds * host.ticks_per_second}}})}};
  const Json& json = settings.json();
  if (!json.is_object()) throw Error(path + " must hold a JSON object");
  require_hooks_enabled(json, path);
  if (!json.contains("hooks"))
    return settings.appended(settings.whole(), "\"hooks\": " + Json{{event, Json::array({group})}}.dump(2),
                             0);
  if (!json["hooks"].is_object()) throw Error("\"hooks\" in " + path + " must be an object");
  if (!json["hooks"].contains(event))
    return settings.appended(settings.member({"hooks"}),
                             dump_json(event) + ": " + Json::array({group}).dump(2), 1);
  if (!json["hooks"][event].is_array()) throw Error("\"hooks." + event + "\" in " + path + " must be a list");
  const std::string_view groups = settings.member({"hooks", event});
  if (const std::string old = installed_command(host, json["hooks"][event]); !old.empty()) {
    if (auto text = settings.replaced(groups, old, command)) return *std::move(text);
  }
  return settings.appended(groups, group.dump(2), 2);
}

}  // namespace

std::string with_hook(const Host& host, std::string text, const std::string& path,
                      const std::string& command) {
  // Not every host reads past a byte order mark.
  text = std::string(without_byte_order_mark(text));
  if (text.find('\0') != text.npos) throw Error(path + " holds a NUL byte (is it UTF-16?); save it as UTF-8");
  if (text.find_first_not_of(kJsonSpace) == text.npos) text = "{}\n";
  const std::string guarded = command + std::string(kOrElseBlock);
  text = add_hook(host, SettingsText(std::move(text), host, path), path, guarded);
  const Json::json_pointer groups("/hooks/" + std::string(host.event_name));
  if (installed_command(host, SettingsText(text, host, path).json().value(groups, Json::array())) != guarded)
    throw Error("cannot add the hook to " + path + "; does it have a key twice?");
  return text;
}

std::string read_settings(const std::string& path) {
  return ::access(path.c_str(), F_OK) < 0 && errno == ENOENT ? "" : read_file(path);
}

void replace_file(const std::string& path, std::string_view text) {
  const std::string target = policy::LinkResolver().resolve(path).path;
  const std::string attempt = "write " + path;
  std::filesystem::create_directories(parent_of(target));
  struct stat old {};
  const bool existed = ::stat(target.c_str(), &old) == 0;
  std::string draft = target + ".XXXXXX";
  const Fd file(check(::mkostemp(draft.data(), O_CLOEXEC), attempt));
  try {
    if (existed && ::geteuid() == 0) check(::fchown(file.get(), old.st_uid, old.st_gid), attempt);
    check(::fchmod(file.get(), existed ? old.st_mode & 0777 : 0644), attempt);
    write_all(file.get(), text, path);
    check(::fsync(file.get()), attempt);
    check(::rename(draft.c_str(), target.c_str()), attempt);
  } catch (const Error&) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace cordon::hook
