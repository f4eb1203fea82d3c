#include <fcntl.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <deque>
#include <filesystem>
#include <map>
#include <thread>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/audit/extract.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/history.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/audit/report.hpp"
#include "userspace/audit/summary.hpp"
#include "userspace/audit/timeline.hpp"
#include "userspace/cli/audit_options.hpp"
#include "userspace/cli/audit_verify.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/common/descriptor_limit.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

using audit::Field;
using Logs = std::span<const audit::Store>;

struct AuditArguments {
  std::vector<std::string> logs;
  audit::Query query;
  bool json = false;
  bool follow = false;
  bool include_code = false;
  bool policy = false;
  std::size_t limit = 0;
  std::vector<audit::Head> anchors;
  std::optional<std::string> extract;
  std::string format, host, output;
};

int report_omissions(const audit::Omissions& omissions) {
  if (omissions.count == 0) return 0;
  fmt::print(stderr, "cordon: left out {} of the texts that were asked for: {}\n", omissions.count,
             printable(omissions.first_error));
  return 1;
}

// One pass over the records that a command asks for, and what the pass had to leave out.
class Scan {
 public:
  Scan(Logs logs, const AuditArguments& arguments)
      : search(logs, arguments.query), several_(logs.size() > 1), arguments_(arguments) {}

  bool next() {
    if (!search.next()) return false;
    if (arguments_.include_code)
      kept_ = audit::attach_kept_code(search.record(), search.store(), search.segment());
    omissions.add(search.record()[Field::kCodeError]);
    return true;
  }

  const audit::Record& record() { return search.record(); }
  Json json() { return audit::record_json(search.line(), record(), kept_); }

  // As JSON, the line stands as in the log, unless someone has put bytes there that a terminal would act on.
  std::string line() {
    if (!arguments_.json)
      return audit::describe_with_ids(record(), several_ ? record().host_or(search.store().log()) : "") +
             '\n';
    return (arguments_.include_code ? dump_json(json()) : printable(search.line())) + '\n';
  }

  // Returns the exit status.
  int finish() const {
    if (search.damaged_lines() > 0)
      fmt::print(stderr, "cordon: skipped {}; run `cordon audit verify`\n",
                 counted(search.damaged_lines(), "line that is not a record", "lines that are not records"));
    return std::max(search.damaged_lines() > 0 ? 1 : 0, report_omissions(omissions));
  }

  audit::MergedSearch search;
  audit::Omissions omissions;

 private:
  bool several_;
  const AuditArguments& arguments_;
  std::string kept_;
};

int audit_tail(Logs logs, const AuditArguments& arguments) {
  Scan scan(logs, arguments);
  scan.search.seek_to_last(arguments.limit);
  std::deque<std::string> last;
  while (scan.next()) {
    last.push_back(scan.line());
    if (last.size() > arguments.limit) last.pop_front();
  }
  for (const std::string& line : last) print_text(line);
  if (!arguments.follow) return scan.finish();
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    while (scan.next()) print_text(scan.line());
    flush_stdout();
  }
}

int audit_search(Logs logs, const AuditArguments& arguments) {
  Scan scan(logs, arguments);
  for (std::size_t found = 0; found < arguments.limit && scan.next(); ++found) print_text(scan.line());
  return scan.finish();
}

int audit_show(Logs logs, const AuditArguments& arguments) {
  if (arguments.query.id.empty()) throw Error("the id to show is empty");
  struct Shown {
    audit::Timeline timeline;
    Json records = Json::array();
  };
  std::deque<Shown> actions;
  std::map<std::pair<const audit::Store*, std::string>, Shown*> by_id;
  Json session_records = Json::array();
  std::string session_lines;
  Scan scan(logs, arguments);
  while (scan.next()) {
    if (scan.record().is(audit::Type::kSessionStart) || scan.record().is(audit::Type::kSessionEnd)) {
      session_records.push_back(scan.json());
      session_lines += format_time(scan.record().time()) + "  " + audit::describe(scan.record()) + '\n';
      continue;
    }
    if (!scan.record().has(Field::kActionId)) continue;
    Shown*& shown = by_id[{&scan.search.store(), std::string(scan.record()[Field::kActionId])}];
    if (shown == nullptr) shown = &actions.emplace_back();
    shown->timeline.add(scan.search);
    if (arguments.json) shown->records.push_back(scan.json());
  }
  if (actions.empty() && session_lines.empty()) {
    fmt::print(stderr, "cordon: no action, tool call or session has the id {}\n",
               audit::one_word(arguments.query.id));
    return 1;
  }
  if (!arguments.json && !session_lines.empty()) print_text(session_lines + '\n');
  Json all = Json::array();
  for (auto& [timeline, records] : actions) {
    const audit::Store& store = *timeline.store;
    const audit::KeptText kept = timeline.code.read(store);
    const std::string& code = kept.text;
    const std::string policy =
        arguments.policy ? audit::kept_policy(store.log(), timeline.policy_sha256).value_or("") : "";
    if (arguments.policy && policy.empty() && !timeline.policy_sha256.empty())
      scan.omissions.add("the policy " + timeline.policy_sha256 + " is missing from " + store.folder());
    if (!arguments.json) {
      print_text((&timeline == &actions.front().timeline ? "" : "\n") + timeline.text(kept));
      if (arguments.include_code) print_text(audit::listing("code", code));
      if (arguments.policy) print_text(audit::listing("policy", policy));
      continue;
    }
    for (std::size_t i = 0; i < records.size(); ++i)
      if (const auto line = audit::source_line(code, timeline.steps[i].line); !line.empty())
        records[i]["source"] = line;
    all.push_back({{"action_id", timeline.action_id},
                   {"tool_call_id", timeline.tool_call_id},
                   {"records", std::move(records)}});
    for (Json& record : all.back()["records"]) record.erase("code");
    if (arguments.include_code) all.back()["code"] = code;
    if (arguments.policy) all.back()["policy"] = policy;
  }
  Json shown{{"actions", std::move(all)}};
  if (!session_records.empty()) shown["session"] = std::move(session_records);
  if (arguments.json) print_text(dump_json(shown) + '\n');
  return scan.finish();
}

int audit_summary(Logs logs, const AuditArguments& arguments) {
  audit::Summary summary;
  Scan scan(logs, arguments);
  while (scan.next()) summary.add(scan.record());
  summary.recount(logs, arguments.query);
  print_text(arguments.json ? dump_json(summary.json(arguments.limit)) + '\n'
                            : summary.text(arguments.limit));
  return scan.finish();
}

int audit_verify(Logs logs, const AuditArguments& arguments) {
  return arguments.extract ? verify_extract(*arguments.extract, arguments.anchors, arguments.json)
                           : verify_logs(logs, arguments.anchors, arguments.json);
}

int audit_extract(Logs logs, const AuditArguments& arguments) {
  audit::write_extract(logs, arguments.query, arguments.anchors, print_text);
  return 0;
}

int audit_export(Logs logs, const AuditArguments& arguments) {
  if (logs.size() > 1 && !arguments.host.empty())
    throw Error("--host renames the host of one log; to choose among several, use --from-host");
  const audit::Format format = audit::find_format(arguments.format);
  const std::string unnamed = logs.size() > 1 ? "unknown" : audit::this_host();
  if (format == audit::append_csv) print_text(audit::csv_header() + '\n');
  Scan scan(logs, arguments);
  for (std::string line; scan.next(); line.clear()) {
    format(line, scan.record(), arguments.host.empty() ? scan.record().host_or(unnamed) : arguments.host);
    print_text(line += '\n');
  }
  return scan.finish();
}

int audit_report(Logs logs, const AuditArguments& arguments) {
  if (arguments.json) return audit_summary(logs, arguments);
  audit::Omissions omissions;
  print_text(audit::html_report(logs, arguments.query, {arguments.limit, arguments.include_code}, omissions));
  return report_omissions(omissions);
}

// What is taken from the log is as private as the log.
void direct_output(Logs logs, const AuditArguments& arguments) {
  namespace fs = std::filesystem;
  const std::string& path = arguments.output;
  if (std::error_code absent; !path.empty()) {
    for (const audit::Store& store : logs)
      if (fs::equivalent(path, store.log(), absent) ||
          is_within(fs::weakly_canonical(fs::absolute(path), absent).native(), store.folder()))
        throw Error("writing to " + path + " would overwrite the audit log");
    const Fd file(
        check(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "write to " + path));
    check(dup2(file.get(), STDOUT_FILENO), "write to " + path);
  }
  struct stat status {};
  if ((!path.empty() || arguments.include_code) && fstat(STDOUT_FILENO, &status) == 0 &&
      S_ISREG(status.st_mode) && status.st_size == 0 && status.st_uid == geteuid())
    fchmod(STDOUT_FILENO, 0600);  // some file systems have no modes
}

struct AuditCommand {
  CLI::App& app;
  AuditArguments& arguments;

  AuditCommand& with_json() {
    app.add_flag("--json", arguments.json, "Print JSON");
    return *this;
  }
  AuditCommand& with_query() {
    add_query_options(app, arguments.query);
    return *this;
  }
  AuditCommand& with_code(const char* help) {
    app.add_flag("--include-code", arguments.include_code, help);
    return *this;
  }
  AuditCommand& with_output() {
    app.add_option("-o,--output", arguments.output, "Instead of stdout; only you can read it")
        ->type_name("FILE");
    return *this;
  }
  AuditCommand& with_anchors(const char* help) {
    const auto take = [&anchors = arguments.anchors](const std::vector<std::string>& texts) {
      for (const std::string& text : texts) anchors.push_back(audit::parse_anchor(text));
    };
    app.add_option_function<std::vector<std::string>>("--anchor", take, help)
        ->allow_extra_args(false)
        ->type_name("SEQ:SHA256");
    return *this;
  }
  AuditCommand& with_limit(const char* name, std::size_t otherwise, const char* help) {
    app.add_option(name, arguments.limit = otherwise, help)
        ->check(CLI::Range(0, INT32_MAX).description(""))
        ->type_name("N");
    return *this;
  }
};

std::vector<audit::Store> open_logs(AuditArguments& arguments) {
  if (arguments.extract) return {};
  if (arguments.logs.empty()) arguments.logs.emplace_back();
  // An unset shell variable must not add a log that nobody named.
  if (arguments.logs.size() > 1 && std::ranges::count(arguments.logs, "") > 0)
    throw Error("--audit-log is empty");
  if (arguments.logs[0].empty()) arguments.logs[0] = audit::default_log_path();
  raise_descriptor_limit();  // each log is held open
  return audit::find_logs(arguments.logs, arguments.follow);
}

AuditCommand add_audit_command(CLI::App& parent, const char* name, const char* help,
                               int (*body)(Logs, const AuditArguments&)) {
  const auto arguments = std::make_shared<AuditArguments>();
  CLI::App& command = *parent.add_subcommand(name, help);
  command
      .add_option("--audit-log", arguments->logs,
                  "A log, or a folder of logs; repeatable. By default, under the XDG state folder")
      ->allow_extra_args(false)
      ->type_name("PATH");
  set_body(command, [arguments, body] {
    std::signal(SIGPIPE, SIG_DFL);  // `| head` is no error
    static std::array<char, 64 << 10> buffer;
    if (isatty(STDOUT_FILENO) == 0) std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size());
    const std::vector<audit::Store> logs = open_logs(*arguments);
    direct_output(logs, *arguments);
    const int status = body(logs, *arguments);
    flush_stdout();
    return status;
  });
  return {command, *arguments};
}

}  // namespace

void add_audit_commands(CLI::App& app) {
  constexpr const char* kLinesWithCode = "Add arguments and URL paths, and with --json the code";
  CLI::App& audit =
      *app.add_subcommand("audit", "Read, check and export the audit log")->require_subcommand(1);

  AuditCommand tail = add_audit_command(audit, "tail", "Print the last records", audit_tail);
  tail.with_json().with_query().with_limit("-n,--lines", 10, "How many; 10 by default");
  tail.with_code(kLinesWithCode);
  tail.app.add_flag("-f,--follow", tail.arguments.follow, "Go on printing new records, across rotations");

  add_audit_command(audit, "search", "Print the records that meet every condition", audit_search)
      .with_json()
      .with_query()
      .with_code(kLinesWithCode)
      .with_limit("--limit", SIZE_MAX, "Stop after this many");

  AuditCommand show = add_audit_command(audit, "show", "Print one tool call's timeline", audit_show);
  show.with_json().with_code("Print all of the code, arguments and URL paths");
  show.app.add_flag("--include-policy", show.arguments.policy, "Print the policy that was in force");
  show.app
      .add_option("id", show.arguments.query.id, "Of a tool call, an action, a session or a conversation")
      ->required();

  add_audit_command(audit, "summary", "Count actions, violations and tool calls", audit_summary)
      .with_json()
      .with_query()
      .with_limit("--top", 10, "Rows in each table; 10 by default");

  AuditCommand verify =
      add_audit_command(audit, "verify", "Check the hash chain; exits 1 if it is damaged", audit_verify);
  verify.with_json().with_anchors("From an earlier verify; shows truncation. Repeatable");
  verify.app.add_option("--extract", verify.arguments.extract, "Check this extract, and no log")
      ->excludes("--audit-log")
      ->type_name("FILE");

  add_audit_command(audit, "extract", "Print records with the proof that they are the log's", audit_extract)
      .with_query()
      .with_output()
      .with_anchors("Carry the proof on to this anchor, which the recipient has. Repeatable");

  AuditCommand exported =
      add_audit_command(audit, "export", "Print records in a SIEM's format", audit_export);
  exported.with_query().with_output().with_code("Add code, arguments and URL paths");
  exported.app.add_option("--format", exported.arguments.format)
      ->required()
      ->check(CLI::IsMember({"ocsf", "ecs", "cef", "csv"}));
  exported.app.add_option("--host", exported.arguments.host,
                          "The machine that the log is from; by default, as its records say");

  AuditCommand report =
      add_audit_command(audit, "report", "Write one self-contained HTML page", audit_report);
  report.with_json().with_query().with_output().with_code("Add source lines, arguments and URL paths");
  report.with_limit("--timelines", 100, "How many actions get one; 100 by default");
}

}  // namespace cordon::cli
