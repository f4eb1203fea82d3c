#include "userspace/egress/request_path.hpp"

#include <algorithm>
#include <cctype>
#include <vector>

#include "userspace/common/percent.hpp"
#include "userspace/common/text.hpp"

namespace cordon::egress {
namespace {

// Whether a server that splits the name at its encoded slashes would find a part that is no plain name.
bool splits_oddly(std::string_view name) {
  if (name.find('/') == name.npos) return false;
  for (std::size_t start = 0, end = 0; end != name.npos; start = end + 1) {
    end = name.find('/', start);
    if (name.substr(start, end - start).find_first_not_of(". ") == name.npos) return true;
  }
  return false;
}

// Why a server might read the segment in a way that neither of RequestPath's readings covers.
std::string_view segment_ambiguity(std::string_view raw, const std::string& name) {
  if (name.find('\\') != name.npos) return "a backslash";
  if (splits_oddly(name)) return "an encoded slash beside a dot segment or an empty one";
  if (name.find(';') != name.npos) return "a semicolon, where some servers end a name";
  if (std::ranges::any_of(name, [](unsigned char c) { return std::iscntrl(c); }))
    return "a control character";
  if (!is_utf8(name)) return "bytes that are not UTF-8";
  for (std::size_t at = 0; (at = name.find('%', at)) != name.npos; ++at) {
    if (percent_decode(name.substr(at, 3))) return "double encoding";
  }
  if (!name.empty() && name.find_first_not_of(". ") == name.npos && raw != "." && raw != "..")
    return "a disguised dot segment";
  return {};
}

RequestPath ambiguous(std::string_view cause) { return {.ambiguity = "the path has " + std::string(cause)}; }

}  // namespace

RequestPath normalise_path(std::string_view target) {
  const std::string_view path = target.substr(0, target.find('?'));
  if (!path.starts_with('/')) return ambiguous("no slash at its start");
  if (target.find('#') != target.npos) return ambiguous("a fragment");
  if (path.find("//") != path.npos) return ambiguous("an empty segment");

  std::vector<std::pair<std::string_view, std::string>> segments;
  for (std::size_t start = 1; start <= path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string_view raw = path.substr(start, end - start);
    start = end + 1;
    auto name = percent_decode(raw);
    if (!name) return ambiguous("a malformed escape");
    if (const auto cause = segment_ambiguity(raw, *name); !cause.empty()) return ambiguous(cause);
    if (raw == "..") {
      if (segments.empty()) return ambiguous("a dot segment that leaves the root");
      segments.pop_back();
    }
    if (raw != "." && raw != "..") {
      segments.emplace_back(raw, std::move(*name));
    } else if (end == path.size()) {
      segments.emplace_back();
    }
  }

  RequestPath result;
  for (const auto& [raw, name] : segments) {
    result.target.append("/").append(raw);
    result.decoded.append("/").append(name);
    result.decoded_but_slashes += '/';
    for (const char byte : name) result.decoded_but_slashes += byte == '/' ? "%2f" : std::string(1, byte);
  }
  result.target += target.substr(path.size());
  return result;
}

}  // namespace cordon::egress
