#include <fcntl.h>
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <deque>
#include <filesystem>
#include <map>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/audit/formats/format.hpp"
#include "userspace/audit/history.hpp"
#include "userspace/audit/log.hpp"
#include "userspace/audit/report.hpp"
#include "userspace/audit/summary.hpp"
#include "userspace/audit/timeline.hpp"
#include "userspace/audit/verify.hpp"
#include "userspace/cli/audit_options.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/glob.hpp"

namespace cordon::cli {
namespace {

using audit::Field;

struct AuditArguments {
  std::string log;
  audit::Query query;
  bool json = false;
  bool follow = false;
  bool include_code = false;
  bool policy = false;
  std::size_t limit = 0;
  std::optional<std::string> anchor;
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
  Scan(const audit::Store& store, const AuditArguments& arguments)
      : search(store, arguments.query), store_(store), arguments_(arguments) {}

  bool next() {
    if (!search.next()) return false;
    if (arguments_.include_code) kept_ = audit::attach_kept_code(search.record(), store_, segment());
    omissions.add(search.record()[Field::kCodeError]);
    return true;
  }

  const audit::Record& record() { return search.record(); }
  std::uint64_t segment() { return search.cursor().place().segment; }
  Json json() { return audit::record_json(search.line(), record(), kept_); }

  // As JSON, the line stands as in the log, unless someone has put bytes there that a terminal would act on.
  std::string line() {
    if (!arguments_.json) return audit::describe_with_ids(record()) + '\n';
    return (arguments_.include_code ? dump_json(json()) : printable(search.line())) + '\n';
  }

  // Returns the exit status.
  int finish() const {
    if (search.damaged_lines() > 0)
      fmt::print(stderr, "cordon: skipped {} lines that are not records; run `cordon audit verify`\n",
                 search.damaged_lines());
    return std::max(search.damaged_lines() > 0 ? 1 : 0, report_omissions(omissions));
  }

  audit::Search search;
  audit::Omissions omissions;

 private:
  const audit::Store& store_;
  const AuditArguments& arguments_;
  std::string kept_;
};

// Reads from ever further back, until that holds enough matches or is the whole log.
std::deque<std::string> last_lines(std::optional<Scan>& scan, const audit::Store& store,
                                   const AuditArguments& arguments) {
  const std::uint64_t head = audit::current_head(store).seq;
  for (std::uint64_t reach = arguments.limit;; reach = reach < head / 64 ? 16 * reach : head) {
    scan.emplace(store, arguments);
    if (reach < head) scan->search.cursor().seek_near(head - reach);
    std::deque<std::string> last;
    while (scan->next()) {
      last.push_back(scan->line());
      if (last.size() > arguments.limit) last.pop_front();
    }
    if (last.size() == arguments.limit || reach >= head) return last;
  }
}

int audit_tail(const audit::Store& store, const AuditArguments& arguments) {
  std::optional<Scan> scan;
  for (const std::string& line : last_lines(scan, store, arguments)) print_text(line);
  if (!arguments.follow) return scan->finish();
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    while (scan->next()) print_text(scan->line());
    flush_stdout();
  }
}

int audit_search(const audit::Store& store, const AuditArguments& arguments) {
  Scan scan(store, arguments);
  for (std::size_t found = 0; found < arguments.limit && scan.next(); ++found) print_text(scan.line());
  return scan.finish();
}

int audit_show(const audit::Store& store, const AuditArguments& arguments) {
  if (arguments.query.id.empty()) throw Error("the id to show is empty");
  struct Shown {
    audit::Timeline timeline;
    Json records = Json::array();
  };
  std::deque<Shown> actions;
  std::map<std::string, Shown*> by_id;
  Json session_records = Json::array();
  std::string session_lines;
  Scan scan(store, arguments);
  while (scan.next()) {
    if (scan.record().is(audit::Type::kSessionStart) || scan.record().is(audit::Type::kSessionEnd)) {
      session_records.push_back(scan.json());
      session_lines += format_time(scan.record().time()) + "  " + audit::describe(scan.record()) + '\n';
      continue;
    }
    if (!scan.record().has(Field::kActionId)) continue;
    Shown*& shown = by_id[std::string(scan.record()[Field::kActionId])];
    if (shown == nullptr) shown = &actions.emplace_back();
    shown->timeline.add(scan.record(), scan.segment());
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
    const std::string code = timeline.code.read(store).text;
    const std::string policy =
        arguments.policy ? audit::kept_policy(store.log(), timeline.policy_sha256).value_or("") : "";
    if (arguments.policy && policy.empty() && !timeline.policy_sha256.empty())
      scan.omissions.add("the policy " + timeline.policy_sha256 + " is missing from " + store.folder());
    if (!arguments.json) {
      print_text((&timeline == &actions.front().timeline ? "" : "\n") + timeline.text(code));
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

int audit_summary(const audit::Store& store, const AuditArguments& arguments) {
  audit::Summary summary;
  Scan scan(store, arguments);
  while (scan.next()) summary.add(scan.record());
  summary.recount(store, arguments.query);
  print_text(arguments.json ? dump_json(summary.json(arguments.limit)) + '\n'
                            : summary.text(arguments.limit));
  return scan.finish();
}

int audit_verify(const audit::Store& store, const AuditArguments& arguments) {
  const auto chain = audit::verify(
      store, arguments.anchor ? std::optional(audit::parse_anchor(*arguments.anchor)) : std::nullopt);
  const auto& damage = chain.damage;
  if (arguments.json) {
    Json json = {
        {"ok", !damage}, {"records", chain.records}, {"first_seq", chain.first_seq}, {"gaps", chain.gaps}};
    if (!damage) json["anchor"] = audit::format_anchor(chain.head);
    if (damage)
      json["damage"] = {{"kind", damage->kind},
                        {"seq", damage->seq},
                        {"message", damage->message},
                        {"file", damage->file},
                        {"line", damage->line}};
    print_text(dump_json(json) + '\n');
  } else if (damage) {
    const std::string where =
        damage->line > 0 ? fmt::format("{}:{}: ", printable(damage->file), damage->line) : "";
    print_text(fmt::format("damaged: {}{}\n", where, damage->message));
  } else {
    print_text(fmt::format("ok: {} records, {} recorded gaps\n", chain.records, chain.gaps));
    if (chain.first_seq > 1)
      print_text(fmt::format("retention has removed the records before {}\n", chain.first_seq));
    print_text(fmt::format("anchor: {}\n", audit::format_anchor(chain.head)));
  }
  return damage ? 1 : 0;
}

int audit_export(const audit::Store& store, const AuditArguments& arguments) {
  const audit::Format format = audit::find_format(arguments.format);
  const std::string host = arguments.host.empty() ? audit::this_host() : arguments.host;
  if (format == audit::append_csv) print_text(audit::csv_header() + '\n');
  Scan scan(store, arguments);
  for (std::string line; scan.next(); line.clear()) {
    format(line, scan.record(), arguments.host.empty() ? scan.record().host_or(host) : host);
    print_text(line += '\n');
  }
  return scan.finish();
}

int audit_report(const audit::Store& store, const AuditArguments& arguments) {
  if (arguments.json) return audit_summary(store, arguments);
  audit::Omissions omissions;
  print_text(
      audit::html_report(store, arguments.query, {arguments.limit, arguments.include_code}, omissions));
  return report_omissions(omissions);
}

// What is taken from the log is as private as the log.
void direct_output(const audit::Store& store, const AuditArguments& arguments) {
  namespace fs = std::filesystem;
  const std::string& path = arguments.output;
  if (std::error_code absent; !path.empty()) {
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
  AuditCommand& with_limit(const char* name, std::size_t otherwise, const char* help) {
    app.add_option(name, arguments.limit = otherwise, help)
        ->check(CLI::Range(0, INT32_MAX).description(""))
        ->type_name("N");
    return *this;
  }
};

AuditCommand add_audit_command(CLI::App& parent, const char* name, const char* help,
                               int (*body)(const audit::Store&, const AuditArguments&)) {
  const auto arguments = std::make_shared<AuditArguments>();
  CLI::App& command = *parent.add_subcommand(name, help);
  command.add_option("--audit-log", arguments->log, "The log; by default, under the XDG state folder")
      ->type_name("FILE");
  set_body(command, [arguments, body] {
    std::signal(SIGPIPE, SIG_DFL);  // `| head` is no error
    static std::array<char, 64 << 10> buffer;
    if (isatty(STDOUT_FILENO) == 0) std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size());
    const std::string path = arguments->log.empty() ? audit::default_log_path() : arguments->log;
    const audit::Store store = arguments->follow ? audit::Store(path) : audit::existing_store(path);
    direct_output(store, *arguments);
    const int status = body(store, *arguments);
    flush_stdout();
    return status;
  });
  return {command, *arguments};
}

}  // namespace

Time parse_moment(const std::string& text) {
  if (const auto time = parse_time(text)) return *time;
  try {
    const std::chrono::milliseconds ago(parse_quantity(text, Unit::kMilliseconds));
    return now() - std::min<std::chrono::milliseconds>(ago, std::chrono::years(1000));
  } catch (const Error&) {
    throw Error(audit::one_word(text) +
                " is not a time; write 2027-01-02, 2027-01-02T15:04:05Z, or 15m, 2h or 7d for that long ago");
  }
}

void print_text(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) throw_errno("write to stdout");
}

void flush_stdout() { check(std::fflush(stdout), "write to stdout"); }

void add_query_options(CLI::App& command, audit::Query& query) {
  const auto add = [&command](const std::string& name, const char* type, const char* help,
                              std::function<void(const std::string&)> take) {
    return command
        .add_option_function<std::string>(
            name,
            [name, take = std::move(take)](const std::string& value) {
              // An unset shell variable must not turn into a search for everything.
              if (value.empty()) throw Error(name + " is empty");
              take(value);
            },
            help)
        ->type_name(type)
        ->group("Conditions");
  };
  const auto equal = [&query](Field field) {
    return [&query, field](const std::string& value) {
      query.equal.emplace_back(field, escape_invalid_utf8(value));
    };
  };
  // A mistyped word would find nothing, which reads as good news.
  const auto one_of = [](std::initializer_list<std::span<const std::string_view>> lists) {
    std::set<std::string> words;
    for (const auto& list : lists)
      for (const std::string_view word : list) words.emplace(word);
    return CLI::IsMember(words).description("");
  };
  add("--since", "TIME", "From this RFC 3339 time, UTC date, or span ago such as 15m",
      [&query](const std::string& value) { query.since = parse_moment(value); });
  add("--until", "TIME", "Before this time",
      [&query](const std::string& value) { query.until = parse_moment(value); });
  add("--id", "ID", "Of an action, a tool call, a session, a conversation or a record",
      [&query](const std::string& value) { query.id = escape_invalid_utf8(value); });
  add("--target", "GLOB", "In which * matches any text, slashes too; a folder covers what is in it",
      [&query](const std::string& value) {
        query.target = is_utf8(value) ? value : escape_name(value);
        try {
          query.target_as_rule = std::bind_front(&policy::Glob::covers, policy::Glob::parse(query.target));
        } catch (const Error&) {  // no policy could hold it
        }
      });
  add("--tool-call-id", "ID", "Of this tool call", equal(Field::kToolCallId));
  add("--action-id", "ID", "Of this action", equal(Field::kActionId));
  add("--type", "TYPE", "violation, action_start, action_end, tool_call, ...", equal(Field::kType))
      ->check(one_of({audit::kTypeNames}));
  add("--kind", "KIND", "file, network, exec, tool, screen or limit", equal(Field::kKind))
      ->check(one_of({audit::kKinds}));
  add("--rule", "RULE", "A rule's id, FILE:LINE or default-deny", equal(Field::kRule));
  add("--profile", "NAME", "Under this profile",
      [&query](const std::string& value) { query.profile = escape_invalid_utf8(value); });
  add("--from-host", "NAME", "Written on this host", equal(Field::kHost));
  add("--agent", "NAME", "As the caller claimed it", equal(Field::kAgent));
  add("--uid", "UID", "The caller's, as the kernel gave it", [&query](const std::string& value) {
    uid_t uid = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), uid);
    if (error != std::errc() || *end != '\0') throw Error("--uid takes a number, as `id -u NAME` prints it");
    query.equal.emplace_back(Field::kUid, std::to_string(uid));
  });
  add("--tool", "NAME", "Calls of this tool", equal(Field::kTool));
  add("--status", "STATUS", "Of an action or a tool call", equal(Field::kStatus))
      ->check(one_of({audit::kActionStatuses, audit::kCallStatuses}));
}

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
  verify.with_json()
      .app.add_option("--anchor", verify.arguments.anchor, "From an earlier verify; shows truncation")
      ->type_name("SEQ:SHA256");

  AuditCommand exported =
      add_audit_command(audit, "export", "Print records in a SIEM's format", audit_export);
  exported.with_query().with_output().with_code("Add code, arguments and URL paths");
  exported.app.add_option("--format", exported.arguments.format)
      ->required()
      ->check(CLI::IsMember({"ocsf", "ecs", "cef", "csv"}));
  exported.app.add_option("--host", exported.arguments.host,
                          "The machine that the log is from; this one by default");

  AuditCommand report =
      add_audit_command(audit, "report", "Write one self-contained HTML page", audit_report);
  report.with_json().with_query().with_output().with_code("Add source lines, arguments and URL paths");
  report.with_limit("--timelines", 100, "How many actions get one; 100 by default");
}

}  // namespace cordon::cli
