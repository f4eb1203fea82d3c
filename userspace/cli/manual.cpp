// Man pages and shell completion, both read from the commands' own definitions.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "userspace/cli/command.hpp"

namespace cordon::cli {
namespace {

constexpr const char* kHiddenGroup = "";

std::vector<const CLI::App*> visible_commands(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App* command) { return command->get_group() != kHiddenGroup; });
}

std::vector<const CLI::Option*> visible_options(const CLI::App& app) {
  return app.get_options([](const CLI::Option* option) { return option->get_group() != kHiddenGroup; });
}

std::vector<std::string> spellings(const CLI::Option& option) {
  std::vector<std::string> names;
  for (const std::string& name : option.get_snames()) names.push_back('-' + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  return names;
}

// A command may put off defining its parts until it is named.
void define_all_commands(CLI::App& app) {
  for (const CLI::App* command : visible_commands(app)) {
    try {
      app.parse(command->get_name() + " --help");
    } catch (const CLI::CallForHelp&) {
      continue;
    }
  }
}

std::string roff(std::string_view text) {
  std::string escaped = "\\&";  // so that a leading dot is no request
  for (const char c : text) {
    escaped += c == '\\' ? "\\e" : c == '-' ? "\\-" : c == '\n' ? "\n\\&" : std::string(1, c);
  }
  return escaped;
}

std::string full_name(const CLI::App& app, char separator) {
  return app.get_parent() ? full_name(*app.get_parent(), separator) + separator + app.get_name()
                          : app.get_name();
}

std::string option_entry(const CLI::Option& option) {
  std::string term = option.nonpositional() ? CLI::detail::join(spellings(option), ", ") : option.get_name();
  if (option.nonpositional() && option.get_items_expected_max() > 0) term += ' ' + option.get_type_name();
  std::string text = option.get_description();
  if (!option.get_default_str().empty()) text += " (default: " + option.get_default_str() + ')';
  if (!option.get_envname().empty()) text += " (environment: " + option.get_envname() + ')';
  return fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(term), roff(text));
}

std::string man_page(const CLI::App& app) {
  const auto commands = visible_commands(app);
  std::string usage = commands.empty() ? "[OPTIONS]" : "COMMAND";
  std::string options;
  for (const CLI::Option* option : visible_options(app)) {
    options += option_entry(*option);
    if (option->nonpositional()) continue;
    const std::string name = option->get_name() + (option->get_items_expected_max() > 1 ? "..." : "");
    usage += option->get_required() ? ' ' + name : " [" + name + ']';
  }
  std::string page = fmt::format(".TH {0} 1 \"\" \"Cordon " CORDON_VERSION
                                 "\"\n.SH NAME\n{0} \\- {1}\n.SH SYNOPSIS\n\\fB{2}\\fR {3}\n.SH OPTIONS\n{4}",
                                 full_name(app, '-'), roff(app.get_description()), roff(full_name(app, ' ')),
                                 roff(usage), options);
  if (!commands.empty()) page += ".SH COMMANDS\n";
  for (const CLI::App* command : commands)
    page += fmt::format(".TP\n.BR {} (1)\n{}\n", roff(full_name(*command, '-')),
                        roff(command->get_description()));
  if (!app.get_footer().empty()) page += ".SH NOTES\n" + roff(app.get_footer()) + '\n';
  return page + ".SH SEE ALSO\nThe manual, in\n.IR /usr/share/doc/cordon .\n";
}

void write_man_pages(const CLI::App& app, const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / (full_name(app, '-') + ".1");
  if (!(std::ofstream(path) << man_page(app) << std::flush)) throw_errno("write " + path.string());
  for (const CLI::App* command : visible_commands(app)) write_man_pages(*command, folder);
}

// The last word is the one being typed.
void print_completions(const CLI::App* app, std::vector<std::string> words) {
  const std::string typed = words.back();
  words.pop_back();
  for (const std::string& word : words) {
    if (word == "--") return;
    const auto commands = visible_commands(*app);
    const auto named = std::ranges::find(commands, word, &CLI::App::get_name);
    if (named != commands.end()) app = *named;
  }
  const auto offer = [&](const std::string& word) {
    if (word.starts_with(typed)) fmt::print("{}\n", word);
  };
  for (const CLI::App* command : visible_commands(*app)) offer(command->get_name());
  if (!typed.starts_with('-')) return;
  for (const CLI::Option* option : visible_options(*app)) std::ranges::for_each(spellings(*option), offer);
}

}  // namespace

void add_manual_commands(CLI::App& app) {
  const auto words = std::make_shared<std::vector<std::string>>();

  CLI::App& manual = *app.add_subcommand("write-man-pages")->group(kHiddenGroup);
  manual.add_option("folder", *words)->required()->expected(1);
  set_body(manual, [&app, words] {
    define_all_commands(app);
    std::filesystem::create_directories(words->front());
    write_man_pages(app, words->front());
    return 0;
  });

  CLI::App& complete = *app.add_subcommand("complete-words")->group(kHiddenGroup);
  complete.add_option("words", *words)->required();
  set_body(complete, [&app, words] {
    define_all_commands(app);
    print_completions(&app, *words);
    return 0;
  });
}

}  // namespace cordon::cli
