#include "userspace/policy/layer.hpp"

#include <fcntl.h>
#include <strings.h>

#include <algorithm>

#include "base/embedded.hpp"
#include "base/fd.hpp"

namespace cordon::policy {

CORDON_EMBEDDED(runtime_policy)

bool NetworkRule::has_port(std::uint16_t port) const {
  return std::ranges::any_of(ports,
                             [&](PortRange range) { return range.first <= port && port <= range.last; });
}

bool NetworkRule::fits(std::string_view method, std::string_view path) const {
  const auto is_method = [&](const auto& listed) { return listed.value == method; };
  const auto is_path = [&](const auto& listed) { return !path.empty() && listed.value.matches(path); };
  return (!methods.is_set() || std::ranges::any_of(methods, is_method)) &&
         (!paths.is_set() || std::ranges::any_of(paths, is_path));
}

bool MountRule::covers(const MountRule& mount) const {
  return is_within(mount.host, host) && (guest.empty() || is_within(mount.guest, guest)) &&
         (writable || !mount.writable);
}

std::string MountRule::text() const {
  return host + (guest.empty() ? "" : " at " + guest) + (writable ? " (write)" : " (read)");
}

std::string NetworkRule::text() const {
  std::string text = cidr ? cidr->text() : host.value_or(HostPattern()).text();
  for (const PortRange& range : ports) {
    if (range.first == 0) break;
    text += (&range == ports.data() ? " port " : ",") + std::to_string(range.first);
    if (range.last != range.first) text += "-" + std::to_string(range.last);
  }
  for (const auto& method : methods) text += " " + method.value;
  for (const auto& path : paths) text += " " + path.value.text();
  if (secret) text += " with secret " + secret->header;
  return text;
}

std::string_view role_name(Role role) {
  constexpr std::string_view kNames[] = {"ceiling", "report-only ceiling", "policy", "runtime"};
  return kNames[static_cast<int>(role)];
}

std::string Layer::rule(SourcePosition at) const {
  const auto found = noted.find(at);
  if (found == noted.end()) return place(at);
  const auto& [note, table] = notes[found->second];
  if (!note.id.empty()) return note.id;
  return place(table) + (crowded_lines.contains(table.line) ? ":" + std::to_string(table.column) : "");
}

const RuleNote* Layer::note(SourcePosition at) const {
  const auto found = noted.find(at);
  return found == noted.end() ? nullptr : &notes[found->second].value;
}

std::vector<Expiry> Layer::expiries() const {
  std::vector<Expiry> found;
  if (notes.empty()) return found;
  for_each_allowing_list(*this, [&](const auto& list) {
    for (const auto& entry : list) {
      if (const RuleNote* its = note(entry.at); its && its->expires)
        found.push_back({*its->expires, entry.at});
    }
  });
  return found;
}

void Layer::add_note(RuleNote note, SourcePosition table, const std::vector<SourcePosition>& places) {
  if (note.empty()) return;
  noted[table] = notes.size();
  for (const SourcePosition at : places) noted[at] = notes.size();
  notes.push_back({std::move(note), table});
}

Diagnostic Layer::diagnostic(SourcePosition at, std::string message, std::string suggestion) const {
  return {path.empty() ? name : path, at.line, at.column, std::move(message), std::move(suggestion)};
}

const Layer& runtime_layer() {
  static const Layer runtime = [] {
    Layer layer{.role = Role::kRuntime, .name = "runtime", .text = std::string(runtime_policy())};
    if (auto errors = parse_layer(layer); !errors.empty()) throw InvalidPolicy(std::move(errors));
    return layer;
  }();
  return runtime;
}

bool same_header(std::string_view left, std::string_view right) {
  return ::strcasecmp(std::string(left).c_str(), std::string(right).c_str()) == 0;
}

std::string read_small_file(const std::string& path, struct stat* status) {
  // The open must not wait for a FIFO's writer, but reads must, for `-p <(command)`.
  const std::string attempt = "read " + path;
  const Fd file(check(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), attempt));
  check(::fcntl(file.get(), F_SETFL, 0), attempt);
  if (status) check(::fstat(file.get(), status), attempt);
  std::string bytes;
  char block[16384];
  while (const ssize_t count = check(TEMP_FAILURE_RETRY(::read(file.get(), block, sizeof block)), attempt)) {
    bytes.append(block, count);
    if (bytes.size() > kMaxFileSize) throw Error(path + " is larger than the limit of 1 MiB");
  }
  return bytes;
}

}  // namespace cordon::policy
