#include <CLI/CLI.hpp>

#include "userspace/cli/audit_options.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/cli/options.hpp"
#include "userspace/cli/policy_reports.hpp"

namespace cordon::cli {

void add_policy_commands(CLI::App& app) {
  CLI::App& policy =
      *app.add_subcommand("policy", "Check, explain, test and compare policies")->require_subcommand(1);
  // Most runs are not of this command, and should not pay for describing it.
  policy.preparse_callback([&policy](std::size_t) {
    const auto options = std::make_shared<PolicyOptions>();
    const auto add = [&](const char* name, const char* description, int (*body)(const PolicyOptions&)) {
      CLI::App* command = policy.add_subcommand(name, description);
      add_policy_options(*command, options->sources.policies, options->sources.ceilings);
      command->add_flag_callback(
          "--json", [options] { options->format = "json"; }, "Print the report as JSON");
      set_body(*command, [options, body] { return body(*options); });
      return command;
    };

    CLI::App* check = add("check", "List every error and warning; exit 1 on an error", check_policies);
    check->add_option("FILE", options->files, "Files or folders; each file is checked with -p and --ceiling");
    check->add_flag("--strict", options->strict, "Exit 1 on a warning too");

    CLI::App* explain =
        add("explain", "Give one verdict and its rule; exit 0 for allow, 1 for deny", explain_policy);
    explain->add_option("KIND", options->kind, "read, write, exec, connect, request or tool")->required();
    explain->add_option("TARGET", options->target, "A path, host:port, \"METHOD URL\" or tool")->required();
    explain->add_option("--label", options->labels, "A label that the action holds (repeatable)")
        ->type_name("NAME")
        ->allow_extra_args(false);
    explain->add_option("--arguments", options->arguments, "The tool call's arguments")->type_name("JSON");
    explain->add_option("--input", options->grants.input, "As for run")->type_name("DIR");
    explain->add_option("--output", options->grants.output, "As for run")->type_name("DIR");

    CLI::App* show = add("show", "Print the effective policy, with origins", show_policy);
    show->add_option("FILE", options->files, "More policies");
    show->add_flag("--runtime", options->runtime, "Include the built-in grants");

    CLI::App* test = add("test", "Run the cases in NAME.test.toml; exit 1 if one fails", test_policies);
    test->add_option("FILE", options->files, "NAME.test.toml, the policy NAME.toml, or a folder of them")
        ->required();
    for (CLI::App* command : {explain, test})
      command->add_option("--workspace", options->grants.workspace, "As for run")->type_name("DIR");

    CLI::App* diff = add("diff", "Print the change in effective access from OLD to NEW", diff_policies);
    diff->add_option("FILE", options->files, "OLD and NEW; -p and --ceiling apply to both")
        ->required()
        ->expected(2);
    diff->add_flag("--fail-on-widen", options->fail_on_widen,
                   "Exit 1 if NEW allows anything that OLD did not");
    for (CLI::App* command : {check, diff}) {
      command->add_flag("--as-ceilings", options->as_ceilings, "Read each FILE as a ceiling");
    }

    for (CLI::App* command : {check, test, diff}) {
      command->add_option("--format", options->format, "How to print the report")
          ->check(CLI::IsMember({"text", "json", "sarif", "junit"}))
          ->excludes("--json");
    }

    CLI::App* learn = add("learn", "Print the grants that would clear logged violations", learn_policy);
    CLI::App* replay =
        add("replay", "List logged operations that a policy decides differently", replay_policy);
    for (CLI::App* command : {explain, show, learn, replay}) {
      command
          ->add_option("--profile", options->profile,
                       "For this profile of the service; -p replaces its policies")
          ->type_name("NAME");
      command
          ->add_option("--config", options->config, "The service's file, by default /etc/cordon/cordon.toml")
          ->type_name("FILE");
      require_values(*command, {"--profile", "--config"});
    }
    for (CLI::App* command : {explain, show, test}) {
      command->add_option("--user", options->user, "Whom ~ and ${user} stand for")->type_name("NAME");
      require_values(*command, {"--user"});
    }
    for (CLI::App* command : {learn, replay}) {
      command
          ->add_option_function<std::string>(
              "--since", [options](const std::string& text) { options->since = parse_moment(text); },
              "From this RFC 3339 time, UTC date, or span ago such as 7d")
          ->type_name("TIME");
      command->add_option("--audit-log", options->audit_log, "The log to read")->type_name("FILE");
      command->add_option("--action-id", options->action_id, "Only this action")->type_name("ID");
      command->add_option("--tool-call-id", options->tool_call_id, "Only this tool call")->type_name("ID");
    }
  });
}

}  // namespace cordon::cli
