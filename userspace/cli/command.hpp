// Each command file has one add_*_command function, declared here and called from main.cpp.
#pragma once

#include <functional>
#include <span>
#include <string>

namespace CLI {
class App;
}

namespace cordon::cli {

// Runs `body` once the whole command line is parsed, and exits with its result. If it throws, Cordon prints
// one line and exits 125.
void set_body(CLI::App& command, std::function<int()> body);

void add_run_commands(CLI::App& app);

void add_service_commands(CLI::App& app);
void add_session_commands(CLI::App& app);
void add_status_command(CLI::App& app);

void add_doctor_command(CLI::App& app);

void add_audit_commands(CLI::App& app);
void add_sink_commands(CLI::App& app);

void add_policy_commands(CLI::App& app);
void add_mcp_command(CLI::App& app);

void add_hook_commands(CLI::App& app);
// Whether the command line is that of a host's hook, whose failure has to block the host's call.
bool is_answering_host(std::span<char*> arguments);
inline constexpr int kExitBlocksCall = 2;

void add_safe_run_command(CLI::App& app);
// safe-run has its own wording and exit code for a failure.
int report_safe_run_failure(const std::string& message);
void add_manual_commands(CLI::App& app);

}  // namespace cordon::cli
