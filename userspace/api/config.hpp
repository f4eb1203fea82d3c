// The file that `cordon serve --config` reads. docs/operations.md lists its keys.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "userspace/api/http/settings.hpp"
#include "userspace/api/socket_server.hpp"
#include "userspace/audit/config.hpp"
#include "userspace/controller/settings.hpp"

namespace cordon::api {

struct Config {
  std::string text;  // of its file
  controller::Settings controller;
  audit::Config audit;
  SocketSettings socket;
  ConnectionSettings connections;
  HttpSettings http;
  std::vector<std::string> included_by_ceilings, included_by_policies;  // filled in by the service
  std::chrono::milliseconds drain_timeout{30'000};  // before a shutdown cancels the actions that remain
};

// With an empty path, gives the defaults. Throws Error, with a line for each mistake in the file.
Config read_config(const std::string& path);

}  // namespace cordon::api
