// cordon status: what a controller enforces, or what one would under a configuration.
#include <fmt/format.h>

#include "userspace/api/config.hpp"
#include "userspace/api/socket_client.hpp"
#include "userspace/api/status.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/manage_options.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/controller/posture.hpp"

namespace cordon::cli {
namespace {

struct StatusOptions : ManageOptions {
  std::string config;
};

Json expected_status(const std::string& config) {
  const controller::Posture posture(controller::Profiles(api::read_config(config).controller), nullptr);
  Json status = api::status_json(posture, controller::Caller::self());
  for (const char* key : {"host", "enforcers", "stale"}) status.erase(key);
  for (Json& profile : status["profiles"]) profile.erase("enforcers");
  return status;
}

void print_status(const Json& status) {
  const auto row = [](std::string_view heading, const std::string& text) {
    if (!text.empty()) fmt::print("{:10} {}\n", heading, printable(text));
  };
  const auto list = [](const Json& of, const char* key) { return of.value(key, std::vector<std::string>()); };
  const auto words = [&](const Json& of, const char* key) {
    return fmt::format("{}", fmt::join(list(of, key), " "));
  };
  row("host", status.value("host", ""));
  row("version", status.value("version", ""));
  row("enforcers", words(status, "enforcers"));
  if (status.contains("why_no_bpf_lsm"))
    row("", "bpf-lsm is unavailable: " + status.value("why_no_bpf_lsm", ""));
  row("ceilings", status.value("ceilings_sha256", ""));
  for (const std::string& path : list(status, "ceilings")) row("", path);
  for (const Json& profile : status.at("profiles")) {
    row("profile", profile.value("meaning_sha256", "") + "  " + profile.value("name", ""));
    if (profile.contains("error")) {
      row("", "runs nothing: " + profile.value("error", ""));
    } else if (words(profile, "enforcers") != words(status, "enforcers")) {
      row("", "under " + words(profile, "enforcers"));
    }
  }
  for (const std::string& path : list(status, "stale")) row("stale", path);
  const std::string failure = status.value("reload_error", "");
  for (std::string_view lines = failure; !lines.empty();) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    row(line.data() == failure.data() ? "failed" : "", std::string(line));
    lines.remove_prefix(std::min(line.size() + 1, lines.size()));
  }
  if (status.at("ok") == true || !failure.empty()) return;
  status.contains("stale") ? row("", "send the controller SIGHUP to load them")
                           : row("stale", "some files are not in force; root can see which");
}

int show_status(const StatusOptions& options) {
  const Json status = options.config.empty() ? api::call_controller(options.socket, "status", Json::object())
                                             : expected_status(options.config);
  options.json ? fmt::print("{}\n", dump_json(status)) : print_status(status);
  return status.at("ok") == true ? 0 : 1;
}

}  // namespace

void add_status_command(CLI::App& app) {
  const auto options = std::make_shared<StatusOptions>();
  CLI::App& status =
      *app.add_subcommand("status", "Print what a controller enforces; exits 1 if a file is stale");
  add_manage_options(status, *options);
  status
      .add_option("--config", options->config,
                  "Ask no controller, and print the hashes of this configuration")
      ->type_name("FILE")
      ->check(CLI::ExistingFile);
  set_body(status, [options] { return show_status(*options); });
}

}  // namespace cordon::cli
