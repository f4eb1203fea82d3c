#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "userspace/cli/command.hpp"
#include "userspace/controller/result.hpp"

namespace cordon::cli {

void set_body(CLI::App& command, std::function<int()> body) {
  command.callback([body = std::move(body)] { std::exit(body()); });
}

namespace {

int report_failure(const std::string& message) {
  std::fprintf(stderr, "cordon: %s\n", message.c_str());
  return controller::kExitRefused;
}

}  // namespace
}  // namespace cordon::cli

int main(int argc, char** argv) {
  using namespace cordon::cli;
  CLI::App app("Runs each agent action in a fresh KVM guest, under a deny-by-default policy.", "cordon");
  app.set_version_flag("--version", "cordon " CORDON_VERSION);
  app.require_subcommand(1);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report_failure(std::string(error.what()) + "; see --help");
  } catch (const std::exception& error) {
    return report_failure(error.what());
  }
}
