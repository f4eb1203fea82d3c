// The keys of a policy file.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "userspace/common/table_reader.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

constexpr std::array<std::string_view, 2> kMountModes = {"read", "write"};
constexpr std::array<std::string_view, 4> kEnforcers = {"kvm", "seccomp", "landlock", "bpf-lsm"};

// One file or folder. Nothing but a star could be mistaken for a pattern here.
std::string plain_path(std::string_view text) {
  if (text.find('*') != text.npos) throw Error("it must name one file or folder, with no *");
  if (!text.starts_with('/')) throw Error("it is relative; write the full path, starting with /");
  return Glob::parse(Wildcard{{std::string(text)}}.text()).prefix();
}

std::string guest_path(std::string_view text) {
  std::string path = plain_path(text);
  for (const std::string_view reserved : {"/proc", "/sys", "/dev", "/run/cordon"}) {
    if (is_within(path, reserved) || is_within(reserved, path)) {
      throw Error("Cordon provides " + std::string(reserved) +
                  " itself; choose another place, such as /input/data");
    }
  }
  return path;
}

Glob url_path(std::string_view text) {
  if (!text.starts_with('/')) throw Error("it must start with /");
  if (text.find_first_of("?#") != text.npos)
    throw Error("a rule matches the path alone; leave out the query");
  return Glob::parse(text);
}

std::string module_name(std::string_view text) {
  if (!is_made_of(text, "_.")) throw Error("it is not a module name; write it as `import` would");
  return std::string(text);
}

std::string screened_name(std::string_view text) {
  if (!is_made_of(text, "_")) throw Error("it must be one Python name, with no dot");
  return std::string(text);
}

std::string http_method(std::string_view text) {
  if (!is_made_of(text, "-") || std::ranges::any_of(text, [](char letter) { return std::islower(letter); })) {
    throw Error("it is not an HTTP method; write one in capitals, such as GET");
  }
  return std::string(text);
}

std::string secret_header(std::string_view text) {
  if (!is_made_of(text, "-_")) throw Error("it is not a header name");
  for (const char* framing : {"Host", "Content-Length", "Transfer-Encoding", "Connection"}) {
    if (same_header(text, framing)) throw Error("that header frames the request and cannot carry a secret");
  }
  return std::string(text);
}

std::uint16_t port_number(std::string_view digits) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (error != std::errc() || end != digits.end() || port == 0) {
    throw Error("a port is from 1 to 65535; write 443, or \"8000-8100\" for a range");
  }
  return port;
}

PortRange port_range(const toml::node& node) {
  const std::string text = node.is_integer() ? std::to_string(node.as_integer()->get()) : node.value_or("");
  const std::size_t dash = text.find('-');
  const PortRange range{port_number(text.substr(0, dash)), port_number(text.substr(dash + 1))};
  if (range.first > range.last) throw Error("the range runs backwards");
  return range;
}

std::uint64_t limit_amount(const toml::node& node, const LimitKey& key) {
  std::uint64_t amount = 0;
  if (key.unit == Unit::kCount) {
    if (!node.is_integer()) throw Error("it must be a whole number, without quotes");
    amount = node.as_integer()->get();
  } else if (key.unit == Unit::kThousandths) {
    if (!node.is_number()) throw Error("it must be a number such as 1.5, without quotes");
    const double number = node.value_or(0.0);
    amount = number > 0 ? std::llround(std::min(number, 1e9) * 1000) : 0;
  } else if (node.is_string()) {
    amount = parse_quantity(node.as_string()->get(), key.unit);
  } else {
    throw Error(std::string("it has no unit; write a string such as ") +
                (key.unit == Unit::kBytes ? "\"512MiB\"" : "\"30s\""));
  }
  if (amount < key.least || amount > key.most) {
    throw Error("it must be from " + format_quantity(key.least, key.unit) + " to " +
                format_quantity(key.most, key.unit));
  }
  return amount;
}

// Each entry is a string, or a table that has one or several under `subject`, beside a note.
template <typename Parse>
auto read_rules(TableReader& table, std::string_view key, std::string_view subject, Parse parse,
                Layer& layer) {
  LocatedList<std::invoke_result_t<Parse, std::string_view>> list;
  const auto read_noted = [&](TableReader& entry) {
    entry.require(subject, "say what the rule is about");
    std::vector<SourcePosition> places;
    if (entry.has_list(subject)) {
      for (auto& one : entry.strings(subject, parse)) {
        places.push_back(one.at);
        list.push_back(std::move(one));
      }
    } else if (auto one = entry.string(subject, parse)) {
      list.push_back({std::move(one->value), entry.position()});
    }
    layer.add_note(read_note(entry), entry.position(), places);
  };
  list.at = table.elements(key, [&](const toml::node& node) {
    if (node.is_table()) return table.inner(key, *node.as_table(), read_noted);
    list.push_back({parse(TableReader::text_of(node)), TableReader::position_of(node)});
  });
  return list;
}

MountRule mounted_folder(std::string_view text) {
  if (!text.starts_with('~') && text.find("/" + std::string(kUserVariable)) == text.npos)
    return {plain_path(text)};
  const Glob host = Glob::parse_rule(text);
  if (!host.is_literal() || host.variable == kWorkspaceVariable)
    throw Error("it must name one file or folder, with no * or ${workspace}");
  return {.host = host.text(), .personal_host = host};
}

std::string included_path(std::string_view text) {
  if (text.empty() || text.find('\0') != text.npos) throw Error("it is not a path");
  if (text.starts_with('~') || text.find("${") != text.npos || text.find('*') != text.npos)
    throw Error("~, variables and * are not expanded here; name one file, relative to this one");
  return std::string(text);
}

void read_mount(TableReader& table, Layer& layer) {
  table.require("host", "name the folder to show");
  if (!layer.bounds()) table.require("guest", "say where the action finds it, such as /input/data");
  const auto host = table.string("host", mounted_folder);
  const auto guest = table.string("guest", guest_path);
  const auto mode = table.string("mode", [](std::string_view text) { return choose(text, kMountModes); });
  layer.add_note(read_note(table), table.position(), {});
  if (!host) return;
  layer.mounts.push_back(
      {{host->value.host, guest ? guest->value : "", mode && mode->value == 1, host->value.personal_host},
       table.position()});
}

void read_request_keys(TableReader& table, NetworkRule& rule) {
  rule.methods = table.strings("methods", http_method);
  rule.paths = table.strings("paths", url_path);
  table.table("secret", [&](TableReader& secret) {
    secret.require("header", "name the header that carries it, such as \"Authorization\"");
    secret.require("file", "name the file that holds its value");
    const auto header = secret.string("header", secret_header);
    const auto file = secret.string("file", plain_path);
    if (header && file) rule.secret = Secret{header->value, file->value};
  });
  if (rule.cidr && (rule.methods.is_set() || rule.paths.is_set() || rule.secret)) {
    table.fail(table.position(), "methods, paths and secret need a rule with `host`, not `cidr`");
  }
}

Located<NetworkRule> read_network_rule(TableReader& table, bool allows, Layer& layer) {
  const bool grants = allows && !layer.bounds();
  NetworkRule rule;
  if (const auto cidr = table.string("cidr", Cidr::parse)) rule.cidr = cidr->value;
  if (const auto host = table.string("host", HostPattern::parse)) {
    rule.host = host->value;
    if (grants && host->value.wildcard && host->value.name.find('.') == std::string::npos) {
      table.fail(host->at, host->value.text() + " covers a whole top-level domain",
                 "name a domain, as in *.example.com");
    }
  }
  if (table.has("cidr") == table.has("host")) {
    table.fail(table.position(), "a network rule needs either `cidr` or `host`", "write one rule for each");
  }
  if (grants) table.require("ports", "list them, as in ports = [443], or write [\"1-65535\"] for all");
  if (!table.elements("ports", [&](const toml::node& node) { rule.ports.push_back(port_range(node)); })
           .line) {
    rule.ports.emplace_back();
  } else if (!allows && rule.ports.empty()) {
    table.fail(table.position(), "a deny rule with no ports denies nothing",
               "leave `ports` out to deny them all");
  }
  if (allows) read_request_keys(table, rule);
  layer.add_note(read_note(table), table.position(), {});
  return {std::move(rule), table.position()};
}

void read_access(TableReader& top, Layer& layer) {
  const auto paths = [&](TableReader& table, std::string_view key) {
    return read_rules(table, key, "path", Glob::parse_rule, layer);
  };
  top.table("files", [&](TableReader& files) {
    layer.read = paths(files, "read");
    layer.write = paths(files, "write");
    layer.deny = paths(files, "deny");
    layer.deny_write = paths(files, "deny_write");
    if (layer.role == Role::kRuntime) layer.absent = files.strings("absent", Glob::parse);
  });
  layer.mounts.at = top.tables("mounts", [&](TableReader& mount) { read_mount(mount, layer); });
  top.table("exec", [&](TableReader& exec) {
    layer.exec_allow = paths(exec, "allow");
    layer.exec_deny = paths(exec, "deny");
  });
  top.table("network", [&](TableReader& network) {
    layer.network_allow.at = network.tables("allow", [&](TableReader& rule) {
      layer.network_allow.push_back(read_network_rule(rule, true, layer));
    });
    layer.network_deny.at = network.tables("deny", [&](TableReader& rule) {
      layer.network_deny.push_back(read_network_rule(rule, false, layer));
    });
  });
  top.table("tools", [&](TableReader& tools) {
    layer.tools_allow = read_rules(tools, "allow", "name", tool_pattern, layer);
    layer.tools_ask = read_rules(tools, "ask", "name", tool_pattern, layer);
    layer.tools_deny = read_rules(tools, "deny", "name", tool_pattern, layer);
  });
}

void read_settings(TableReader& top, Layer& layer) {
  top.table("limits", [&](TableReader& limits) {
    for (std::size_t i = 0; i < kLimitKeys.size(); ++i) {
      layer.limits[i] = limits.value(
          kLimitKeys[i].name, [&](const toml::node& node) { return limit_amount(node, kLimitKeys[i]); });
    }
  });
  top.table("python", [&](TableReader& python) {
    layer.interpreter = python.string("interpreter", plain_path);
    layer.preload = python.strings("preload", module_name);
  });
  top.table("screen", [&](TableReader& screen) {
    layer.screen_mode =
        screen.string("mode", [](std::string_view text) { return Screen::Mode(choose(text, kScreenModes)); });
    layer.screen_imports = screen.strings("imports", screened_name);
    layer.screen_builtins = screen.strings("builtins", screened_name);
    layer.screen_methods = screen.strings("methods", screened_name);
  });
  top.table("enforcement", [&](TableReader& enforcement) {
    layer.required_enforcers = enforcement.strings(
        "require", [](std::string_view text) { return std::string(kEnforcers[choose(text, kEnforcers)]); });
  });
  top.table("audit", [&](TableReader& audit) {
    layer.recording = {audit.flag("allowed_access"), audit.flag("tool_arguments")};
  });
}

void refuse_duplicate_ids(TableReader& top, const Layer& layer) {
  std::map<std::string_view, SourcePosition> first;
  for (const auto& [note, at] : layer.notes) {
    if (note.id.empty()) continue;
    const auto [other, is_new] = first.try_emplace(note.id, at);
    if (is_new) continue;
    top.fail(std::max(at, other->second),
             "the rule on line " + std::to_string(std::min(at, other->second).line) + " has the id " +
                 note.id + " too",
             "give each rule its own");
  }
}

void find_crowded_lines(Layer& layer) {
  if (layer.notes.empty()) return;
  std::map<std::uint32_t, SourcePosition> first;
  const auto count = [&](SourcePosition at) {
    if (const auto found = layer.noted.find(at); found != layer.noted.end())
      at = layer.notes[found->second].at;
    if (first.try_emplace(at.line, at).first->second != at) layer.crowded_lines.insert(at.line);
  };
  const auto count_entries = [&](const auto& list) {
    for (const auto& entry : list) count(entry.at);
  };
  for_each_allowing_list(layer, [&](const auto& list) {
    count_entries(list);
    // What lies outside a bound is refused in the name of the list.
    if (layer.bounds()) layer.crowded_lines.insert(list.at.line);
  });
  for (const auto* list : {&layer.deny, &layer.deny_write, &layer.exec_deny}) count_entries(*list);
  count_entries(layer.network_deny);
  count_entries(layer.tools_deny);
  count_entries(layer.restrictions);
}

bool has_personal_rule(const Layer& layer) {
  std::vector lists{&layer.read,       &layer.write,      &layer.deny,
                    &layer.deny_write, &layer.exec_allow, &layer.exec_deny};
  for (const auto& [label, at] : layer.labels) lists.push_back(&label.files);
  for (const auto& [rule, at] : layer.restrictions) lists.insert(lists.end(), {&rule.write, &rule.exec});
  const auto has_one = [](const auto* list) {
    return std::ranges::any_of(*list, [](const auto& rule) { return rule.value.is_personal(); });
  };
  return std::ranges::any_of(lists, has_one) || std::ranges::any_of(layer.mounts, [](const auto& mount) {
           return mount.value.personal_host.has_value();
         });
}

}  // namespace

Wildcard tool_pattern(std::string_view text) {
  if (text.empty() || text.front() == ' ' || text.back() == ' ')
    throw Error("it is empty or has a space at one end");
  if (text.find("**") != text.npos) throw Error("one * matches any part of a tool's name, dots included");
  return Wildcard::parse(text);
}

std::vector<Diagnostic> parse_layer(Layer& layer) {
  return TableReader::read(layer.path.empty() ? layer.name : layer.path, layer.text, [&](TableReader& top) {
    top.value("version", [](const toml::node& node) {
      if (node.value_exact<std::int64_t>() != 1)
        throw Error("this Cordon reads only version 1; write version = 1");
      return 1;
    });
    if (top.flag("report_only")) {
      if (layer.bounds()) {
        layer.role = Role::kTrial;
      } else {
        top.fail(top.position(), "only a ceiling can be report_only", "pass this file with --ceiling");
      }
    }
    layer.includes = top.strings("include", included_path);
    read_access(top, layer);
    read_labels(top, layer);
    read_settings(top, layer);
    refuse_duplicate_ids(top, layer);
    find_crowded_lines(layer);
    layer.is_personal = has_personal_rule(layer);
  });
}

}  // namespace cordon::policy
