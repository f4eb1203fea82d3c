// The keys of a policy file.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "userspace/common/table_reader.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

constexpr std::array<std::string_view, 2> kMountModes = {"read", "write"};
constexpr std::array<std::string_view, 4> kEnforcers = {"kvm", "seccomp", "landlock", "bpf-lsm"};

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char letter) {
    return std::isalnum(letter) || punctuation.find(letter) != punctuation.npos;
  });
}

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

void read_mount(TableReader& table, Layer& layer) {
  table.require("host", "name the folder to show");
  if (!layer.bounds()) table.require("guest", "say where the action finds it, such as /input/data");
  const auto host = table.string("host", plain_path);
  const auto guest = table.string("guest", guest_path);
  const auto mode = table.string("mode", [](std::string_view text) { return choose(text, kMountModes); });
  if (!host) return;
  layer.mounts.push_back(
      {{host->value, guest ? guest->value : "", mode && mode->value == 1}, table.position()});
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

Located<NetworkRule> read_network_rule(TableReader& table, bool allows, bool grants) {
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
  return {std::move(rule), table.position()};
}

void read_access(TableReader& top, Layer& layer) {
  top.table("files", [&](TableReader& files) {
    layer.read = files.strings("read", Glob::parse_rule);
    layer.write = files.strings("write", Glob::parse_rule);
    layer.deny = files.strings("deny", Glob::parse_rule);
    layer.deny_write = files.strings("deny_write", Glob::parse_rule);
    if (layer.role == Role::kRuntime) layer.absent = files.strings("absent", Glob::parse);
  });
  layer.mounts.at = top.tables("mounts", [&](TableReader& mount) { read_mount(mount, layer); });
  top.table("exec", [&](TableReader& exec) {
    layer.exec_allow = exec.strings("allow", Glob::parse_rule);
    layer.exec_deny = exec.strings("deny", Glob::parse_rule);
  });
  top.table("network", [&](TableReader& network) {
    layer.network_allow.at = network.tables("allow", [&](TableReader& rule) {
      layer.network_allow.push_back(read_network_rule(rule, true, !layer.bounds()));
    });
    layer.network_deny.at = network.tables("deny", [&](TableReader& rule) {
      layer.network_deny.push_back(read_network_rule(rule, false, false));
    });
  });
  top.table("tools", [&](TableReader& tools) {
    layer.tools_allow = tools.strings("allow", tool_pattern);
    layer.tools_ask = tools.strings("ask", tool_pattern);
    layer.tools_deny = tools.strings("deny", tool_pattern);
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
      if (layer.role == Role::kCeiling) {
        layer.role = Role::kTrial;
      } else {
        top.fail(top.position(), "only a ceiling can be report_only", "pass this file with --ceiling");
      }
    }
    read_access(top, layer);
    read_labels(top, layer);
    read_settings(top, layer);
  });
}

}  // namespace cordon::policy
