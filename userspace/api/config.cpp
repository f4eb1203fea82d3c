#include "userspace/api/config.hpp"

#include <fmt/format.h>
#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <filesystem>

#include "userspace/common/group_id.hpp"
#include "userspace/common/table_reader.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::api {
namespace {

std::int64_t integer_in(const toml::node& node, std::int64_t least, std::int64_t most) {
  const std::optional<std::int64_t> number = node.value_exact<std::int64_t>();
  if (!number || *number < least || *number > most)
    throw Error(fmt::format("expected a whole number from {} to {}", least, most));
  return *number;
}

uid_t user_id(const toml::node& node) {
  if (!node.is_string()) return integer_in(node, 0, UINT32_MAX - 1);
  const std::string& name = node.as_string()->get();
  const passwd* user = name.find('\0') == std::string::npos ? ::getpwnam(name.c_str()) : nullptr;
  if (!user) throw Error("there is no user \"" + name + "\"");
  return user->pw_uid;
}

// A remote action never has root's file rights unless the configuration says so.
controller::Caller remote_caller(std::optional<uid_t> user) {
  constexpr uid_t kNobody = 65534;
  const controller::Caller& self = controller::Caller::self();
  if (user ? *user == self.uid : self.uid != 0) return self;
  if (self.uid != 0) throw Error("only a controller that is root can run actions as another user");
  controller::Caller caller{user.value_or(kNobody), kNobody};
  const passwd* entry = user ? ::getpwuid(*user) : nullptr;
  if (!entry) return caller;
  caller.gid = entry->pw_gid;
  const std::string name = entry->pw_name;
  for (int count = 0; ::getgrouplist(name.c_str(), caller.gid, caller.groups.data(), &count) < 0;)
    caller.groups.resize(count);
  std::ranges::sort(caller.groups);
  return caller;
}

std::string_view not_empty(std::string_view text) {
  if (text.empty()) throw Error("it cannot be empty");
  return text;
}

mode_t socket_mode(std::string_view text) {
  constexpr std::array<std::string_view, 3> kNames = {"0600", "0660", "0666"};
  return std::array<mode_t, 3>{0600, 0660, 0666}.at(choose(text, kNames));
}

void read_count(TableReader& table, std::string_view key, std::size_t& count, std::int64_t least,
                std::int64_t most) {
  table.value(key, [&](const toml::node& node) { return count = integer_in(node, least, most); });
}

template <typename Amount>
void read_quantity(TableReader& table, std::string_view key, Amount& amount, Unit unit) {
  table.string(key, [&](std::string_view text) {
    const std::uint64_t quantity = parse_quantity(text, unit);
    if (quantity == 0 || quantity > UINT32_MAX)
      throw Error("it must be more than 0, and less than 4GiB or 49 days");
    return amount = Amount(quantity);
  });
}

class ConfigReader {
 public:
  ConfigReader(const std::string& path, Config& config)
      : folder_(std::filesystem::absolute(path).parent_path()), config_(config) {}

  void read(TableReader& top) {
    top.value("version", [](const toml::node& node) { return integer_in(node, 1, 1); });
    top.table("service", [&](TableReader& table) { read_service(table); });
    top.table("limits", [&](TableReader& table) { read_limits(table); });
    top.table("profiles", [&](TableReader& table) {
      for (const std::string_view name : table.keys())
        table.table(name, [&](TableReader& profile) { read_profile(profile, name); });
    });
    top.table("network", [&](TableReader& table) { read_network(table); });
    config_.audit = audit::read_config(top, [this](std::string_view path) { return resolve(path); });
    config_.controller.log = config_.audit.log;
    std::ranges::copy(config_.audit.secret_files(), std::back_inserter(config_.controller.secret_files));
    top.table("http", [&](TableReader& table) { read_http(table); });
  }

 private:
  // A relative path starts at the file's own folder.
  std::string resolve(std::string_view path) const {
    if (path.empty() || path.find('\0') != std::string_view::npos) throw Error("expected a path");
    return folder_ / path;
  }

  void read_path(TableReader& table, std::string_view key, std::string& path) const {
    table.string(key, [&](std::string_view text) { return path = resolve(text); });
  }

  void read_secret_path(TableReader& table, std::string_view key, std::string& path) const {
    read_path(table, key, path);
    if (!path.empty()) config_.controller.secret_files.push_back(path);
  }

  void read_paths(TableReader& table, std::string_view key, std::vector<std::string>& paths) const {
    table.strings(key, [&](std::string_view text) { return paths.emplace_back(resolve(text)); });
  }

  void read_service(TableReader& table) {
    read_path(table, "socket", config_.socket.path);
    table.string("socket_mode",
                 [&](std::string_view text) { return config_.socket.mode = socket_mode(text); });
    table.value("socket_group",
                [&](const toml::node& node) { return config_.socket.group = group_id(node); });
    read_paths(table, "policies", config_.controller.policies);
    read_paths(table, "ceilings", config_.controller.ceilings);
    read_path(table, "audit_log", config_.controller.audit_log);
    read_path(table, "cache", config_.controller.cache_folder);
    read_count(table, "ready_cells", config_.controller.ready_cells, 1, 1024);
    read_quantity(table, "drain_timeout", config_.drain_timeout, Unit::kMilliseconds);
  }

  void read_limits(TableReader& table) {
    constexpr std::int64_t kMost = 1 << 20;
    controller::Capacity& capacity = config_.controller.capacity;
    read_count(table, "actions", capacity.actions, 1, kMost);
    capacity.actions_per_caller = capacity.actions;
    read_count(table, "actions_per_caller", capacity.actions_per_caller, 1, kMost);
    read_count(table, "queue", capacity.queue, 0, kMost);
    read_count(table, "sessions", capacity.sessions, 1, kMost);
    read_count(table, "sessions_per_caller", capacity.sessions_per_caller, 1, kMost);
    read_count(table, "connections_per_user", config_.connections.connections_per_user, 1, kMost);
    read_quantity(table, "request_size", config_.connections.request_bytes, Unit::kBytes);
    read_quantity(table, "request_timeout", config_.connections.request_timeout, Unit::kMilliseconds);
  }

  void read_profile(TableReader& table, std::string_view name) {
    if (name.empty()) return table.fail(table.position(), "a profile needs a name");
    controller::ProfileSettings& profile = config_.controller.profiles[std::string(name)];
    read_paths(table, "policies", profile.policies);
    read_paths(table, "ceilings", profile.ceilings);
    table.elements("users", [&](const toml::node& node) { profile.users.push_back(user_id(node)); });
    table.elements("groups", [&](const toml::node& node) { profile.groups.push_back(group_id(node)); });
    profile.everyone = table.flag("everyone");
    profile.request_grants = table.flag("request_grants");
  }

  void read_network(TableReader& table) {
    egress::Settings& network = config_.controller.network;
    table.string("proxy", [&](std::string_view text) { return network.proxy = text; });
    network.proxy_resolves = table.flag("proxy_resolves");
    table.strings("no_proxy", [&](std::string_view text) { return network.no_proxy.emplace_back(text); });
    read_paths(table, "ca_files", network.ca_files);
    table.table("hosts", [&](TableReader& hosts) {
      for (const std::string_view name : hosts.keys()) {
        std::vector<std::string>& addresses = network.hosts[std::string(name)];
        hosts.strings(name, [&](std::string_view text) { return addresses.emplace_back(text); });
      }
    });
  }

  void read_http(TableReader& table) {
    HttpSettings& http = config_.http;
    table.require("listen", R"(as in listen = "0.0.0.0:8443")");
    table.require("cert_file", "the remote API speaks only TLS");
    table.require("key_file", "the remote API speaks only TLS");
    table.require("clients", "add an [[http.clients]] table for each caller");
    table.string("listen", [&](std::string_view text) { return http.listen = not_empty(text); });
    read_path(table, "cert_file", http.tls.cert_file);
    read_secret_path(table, "key_file", http.tls.key_file);
    read_path(table, "client_ca_file", http.tls.ca_file);
    read_quantity(table, "request_size", http.request_bytes, Unit::kBytes);
    read_quantity(table, "request_timeout", http.request_timeout, Unit::kMilliseconds);
    table.tables("clients",
                 [&](TableReader& client) { read_http_client(client, http.clients.emplace_back()); });
  }

  void read_http_client(TableReader& table, RemoteClientSettings& client) {
    table.require("name", "the audit log calls the client by it");
    table.require("profile", "it decides what the client's actions may do");
    if (!table.has("certificate"))
      table.require("token_file", "or name a client certificate in `certificate`");
    table.string("name", [&](std::string_view text) { return client.name = not_empty(text); });
    table.string("profile", [&](std::string_view text) {
      if (!config_.controller.profiles.contains(std::string(text)))
        throw Error(fmt::format("there is no [profiles.{}]", text));
      return client.profile = text;
    });
    read_secret_path(table, "token_file", client.token_file);
    table.string("certificate", [&](std::string_view text) {
      if (config_.http.tls.ca_file.empty()) throw Error("a client certificate needs http.client_ca_file");
      return client.certificate = not_empty(text);
    });
    client.caller = remote_caller({});
    table.value("user", [&](const toml::node& node) { return client.caller = remote_caller(user_id(node)); });
    if (!client.profile.empty()) config_.controller.profiles.at(client.profile).remote_caller = client.caller;
  }

  std::filesystem::path folder_;
  Config& config_;
};

}  // namespace

Config read_config(const std::string& path) {
  Config config;
  config.controller.log = config.audit.log;
  if (path.empty()) return config;
  config.text = read_file(path);
  std::vector<Diagnostic> mistakes =
      TableReader::read(path, config.text, [&](TableReader& top) { ConfigReader(path, config).read(top); });
  if (!mistakes.empty()) throw policy::InvalidPolicy(std::move(mistakes));
  if (config.controller.network.proxy.find('@') != std::string::npos || config.audit.may_hold_secrets())
    config.controller.secret_files.push_back(std::filesystem::absolute(path));
  return config;
}

}  // namespace cordon::api
