// Random policies, and a matcher for them that is too simple to be wrong and shares no code with the
// compiler.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "bpf/operation.h"

namespace cordon::policy::reference {

// An IPv4 range inside 127.0.0.0/24.
struct Peers {
  unsigned first = 0;  // the last byte
  unsigned count = 1;  // a power of two
  unsigned first_port = 1;
  unsigned last_port = 1;
};

template <typename Rule>
using Rules = std::optional<std::vector<Rule>>;

struct File {
  Rules<std::string> read, write, deny, deny_write, exec, exec_deny;
  Rules<Peers> connect, connect_deny;
};

inline bool glob_matches(std::string_view glob, std::string_view path) {
  if (glob.empty()) return path.empty();
  if (glob.starts_with("/**")) {
    if (!path.empty() && path[0] != '/') return false;
    for (std::size_t skipped = 0; skipped <= path.size(); ++skipped) {
      const bool at_boundary = skipped == path.size() || path[skipped] == '/';
      if (at_boundary && glob_matches(glob.substr(3), path.substr(skipped))) return true;
    }
    return false;
  }
  if (glob[0] == '*') {
    return glob_matches(glob.substr(1), path) ||
           (!path.empty() && path[0] != '/' && glob_matches(glob, path.substr(1)));
  }
  return !path.empty() && glob[0] == path[0] && glob_matches(glob.substr(1), path.substr(1));
}

inline bool covers(const Rules<std::string>& rules, std::string_view path) {
  return rules && std::ranges::any_of(*rules, [&](const std::string& glob) {
           return glob_matches((glob[0] == '/' ? glob : "/" + glob) + "/**", path);
         });
}

inline bool covers(const Rules<Peers>& rules, unsigned host, unsigned port) {
  return rules && std::ranges::any_of(*rules, [&](const Peers& peers) {
           return host - peers.first < peers.count && peers.first_port <= port && port <= peers.last_port;
         });
}

inline std::string to_toml(const File& file) {
  std::string text;
  const auto paths = [&](const std::string& key, const Rules<std::string>& rules) {
    if (!rules) return;
    text += key + " = [\n";
    for (const std::string& glob : *rules) text += "  '" + glob + "',\n";
    text += "]\n";
  };
  const auto peers = [&](const std::string& key, const Rules<Peers>& rules) {
    if (!rules) return;
    text += key + " = [\n";
    for (const Peers& rule : *rules) {
      text += "  { cidr = '127.0.0." + std::to_string(rule.first) + "/" +
              std::to_string(32 - __builtin_ctz(rule.count)) + "', ports = ['" +
              std::to_string(rule.first_port) + "-" + std::to_string(rule.last_port) + "'] },\n";
    }
    text += "]\n";
  };
  paths("files.read", file.read);
  paths("files.write", file.write);
  paths("files.deny", file.deny);
  paths("files.deny_write", file.deny_write);
  paths("exec.allow", file.exec);
  paths("exec.deny", file.exec_deny);
  peers("network.allow", file.connect);
  peers("network.deny", file.connect_deny);
  return text;
}

// Pass texts(policies) and texts(ceilings) to load_text().
inline std::vector<std::string> texts(const std::vector<File>& files) {
  std::vector<std::string> all(files.size());
  std::ranges::transform(files, all.begin(), to_toml);
  return all;
}

struct Layers {
  std::vector<File> policies, ceilings;

  // For CORDON_OP_READ, CORDON_OP_WRITE and CORDON_OP_EXEC, on a host path that the runtime does not grant.
  bool allows(cordon_operation operation, std::string_view path) const {
    const auto readable = [&](const File& file) {
      return covers(file.read, path) || covers(file.write, path) || covers(file.exec, path);
    };
    const auto denies = [&](const File& file) {
      return covers(file.deny, path) || (operation == CORDON_OP_WRITE && covers(file.deny_write, path)) ||
             (operation == CORDON_OP_EXEC && covers(file.exec_deny, path));
    };
    const auto list = operation == CORDON_OP_WRITE ? &File::write : &File::exec;
    const auto grants = [&](const File& file) {
      return operation == CORDON_OP_READ ? readable(file) : covers(file.*list, path);
    };
    const auto permits = [&](const File& file) {
      return !denies(file) && (!file.read || readable(file)) &&
             (operation == CORDON_OP_READ || !(file.*list) || grants(file));
    };
    return std::ranges::any_of(policies, grants) && std::ranges::none_of(policies, denies) &&
           std::ranges::all_of(ceilings, permits);
  }

  // To 127.0.0.<host>.
  bool allows_connect(unsigned host, unsigned port) const {
    const auto grants = [&](const File& file) { return covers(file.connect, host, port); };
    const auto denies = [&](const File& file) { return covers(file.connect_deny, host, port); };
    const auto permits = [&](const File& file) { return !denies(file) && (!file.connect || grants(file)); };
    return std::ranges::any_of(policies, grants) && std::ranges::none_of(policies, denies) &&
           std::ranges::all_of(ceilings, permits);
  }
};

// Names come from a small set, so that rules and paths often meet.
class Generator {
 public:
  static constexpr unsigned kHosts = 16;
  static constexpr unsigned kPorts = 8;

  // Paths lie beneath `root`, which has no link in it and no name that the patterns below match.
  explicit Generator(unsigned seed, std::string root = "/xyz", unsigned first_port = 40000)
      : random_(seed), root_(std::move(root)), first_port_(first_port) {}

  unsigned below(unsigned limit) { return random_() % limit; }
  unsigned host() { return below(kHosts); }
  unsigned port() { return first_port_ + below(kPorts); }

  std::string path() {
    std::string path = root_;
    for (unsigned depth = 1 + below(4); depth > 0; --depth) path += "/" + name();
    return path;
  }

  Layers layers() {
    Layers layers;
    for (unsigned count = 1 + below(2); count > 0; --count) layers.policies.push_back(file(false));
    for (unsigned count = below(3); count > 0; --count) layers.ceilings.push_back(file(true));
    return layers;
  }

  File file(bool is_ceiling) {
    const unsigned odds = is_ceiling ? 2 : 4;
    const auto grant = [&] { return glob(); };
    const auto denial = [&] {
      return below(2) ? glob() + "/" + pattern() : "**/" + name() + "/" + pattern();
    };
    const auto range = [&] { return peers(); };
    return {some(odds, 4, grant), some(odds, 3, grant), some(2, 2, denial),   some(2, 1, denial),
            some(odds, 3, grant), some(2, 1, denial),   some(odds, 4, range), some(2, 1, range)};
  }

 private:
  std::string name() { return std::array{"a", "b", "ab", "ba", "a.k", "b.k", "é"}[below(7)]; }
  std::string pattern() {
    return below(2) ? name() : std::array{"*", "a*", "*b", "*.k", "a*k", "*a*"}[below(6)];
  }

  std::string glob() {
    std::string glob = root_;
    for (unsigned depth = 1 + below(2); depth > 0; --depth) glob += (below(4) ? "/" : "/**/") + pattern();
    return below(8) ? glob : glob + "/**";
  }

  Peers peers() {
    const unsigned count = 1U << below(5);
    const unsigned one = port();
    const unsigned other = port();
    return {host() / count * count, count, std::min(one, other), std::max(one, other)};
  }

  // Left out once in `odds`; otherwise up to `most` rules.
  template <typename Make>
  Rules<std::invoke_result_t<Make>> some(unsigned odds, unsigned most, Make make) {
    if (below(odds) == 0) return std::nullopt;
    std::vector<std::invoke_result_t<Make>> rules(below(most + 1));
    std::ranges::generate(rules, make);
    return rules;
  }

  std::mt19937 random_;
  std::string root_;
  unsigned first_port_;
};

}  // namespace cordon::policy::reference
