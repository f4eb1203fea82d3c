#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/error.hpp"
#include "userspace/api/config.hpp"
#include "userspace/audit/segment.hpp"
#include "userspace/audit/sinks/replay.hpp"
#include "userspace/audit/sinks/sink.hpp"
#include "userspace/audit/sinks/write_off.hpp"
#include "userspace/cli/audit_options.hpp"
#include "userspace/cli/command.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

// The command line of any `cordon sink` command, and what its configuration says.
struct SinkArguments {
  std::string config, log;
  std::vector<std::string> names;
  bool json = false;
  bool once = false;
  bool set_aside = false;
  audit::SeqRange range;
  audit::Query query;

  // From the configuration.
  audit::LogOptions log_options;
  std::vector<audit::SinkConfig> sinks;

  void load() {
    const api::Config loaded = api::read_config(config);
    if (log.empty()) log = loaded.controller.audit_log;
    if (log.empty()) log = audit::default_log_path();
    log_options = loaded.audit.log;
    sinks = loaded.audit.sinks;
    if (sinks.empty()) throw Error(config + " has no [[sinks]]");
    for (const std::string& name : names)
      if (std::ranges::count(sinks, name, &audit::SinkConfig::name) == 0)
        throw Error(config + " has no sink named " + printable(name));
    if (!names.empty())
      std::erase_if(sinks, [this](const auto& sink) { return std::ranges::count(names, sink.name) == 0; });
  }
};

// What a command has to say about one sink.
struct SinkOutcome {
  std::string text;
  Json json;
  bool ok = true;
};

// One sink's failure does not stop the others. Returns the exit status.
int for_each_sink(const SinkArguments& arguments,
                  const std::function<SinkOutcome(const audit::SinkConfig&)>& work) {
  Json all = Json::array();
  bool ok = true;
  for (const audit::SinkConfig& sink : arguments.sinks) {
    SinkOutcome outcome;
    try {
      outcome = work(sink);
    } catch (const std::exception& error) {
      outcome = {fmt::format("failed: {}", error.what()), {{"error", error.what()}}, false};
    }
    ok = ok && outcome.ok;
    all.push_back({{"name", sink.name}, {"ok", outcome.ok}});
    all.back().update(outcome.json);
    if (!arguments.json) print_text(fmt::format("{}: {}\n", sink.name, printable(outcome.text)));
  }
  if (arguments.json) print_text(dump_json({{"sinks", std::move(all)}}) + '\n');
  flush_stdout();
  return ok ? 0 : 1;
}

int sink_test(const SinkArguments& arguments) {
  return for_each_sink(arguments, [&](const audit::SinkConfig& sink) {
    const std::string id = audit::send_test_event(audit::Store(arguments.log), sink);
    return SinkOutcome{"ok, the receiver took the sink_test event " + id, {{"event_id", id}}};
  });
}

SinkOutcome sink_state(const audit::Store& store, const std::string& name) {
  constexpr std::size_t kListed = 20;
  const audit::SinkFiles files(store, name);
  const audit::SinkState state = files.load();
  const std::vector<audit::SetAside> set_aside = files.load_set_aside();
  const std::uint64_t head = audit::current_head(store).seq,
                      backlog = head - std::min(head, state.delivered.seq);
  const bool running = files.is_claimed();
  SinkOutcome outcome{fmt::format("{}, delivered through record {}, {} behind, {} set aside",
                                  running ? "running" : "not running", state.delivered.seq, backlog,
                                  audit::count_of(set_aside)),
                      {{"running", running},
                       {"delivered_seq", state.delivered.seq},
                       {"backlog", backlog},
                       {"set_aside", audit::count_of(set_aside)}},
                      state.error.empty()};
  const double age = audit::backlog_age(store, state.delivered).count();
  outcome.json["backlog_age_s"] = age;
  if (!set_aside.empty()) outcome.text += " (last: " + set_aside.back().reason + ")";
  if (backlog > 0) outcome.text += fmt::format("; the backlog is {:.0f}s old", age);
  for (const audit::SetAside& entry : std::span(set_aside).last(std::min(kListed, set_aside.size())))
    outcome.json["last_set_aside"].push_back(entry);
  if (!outcome.ok) {
    outcome.text += "; failing: " + state.error;
    outcome.json["error"] = state.error;
  }
  return outcome;
}

int sink_status(const SinkArguments& arguments) {
  const audit::Store store = audit::existing_store(arguments.log);
  return for_each_sink(arguments,
                       [&](const audit::SinkConfig& sink) { return sink_state(store, sink.name); });
}

int sink_replay(const SinkArguments& arguments) {
  const audit::Store store = audit::existing_store(arguments.log);
  if (arguments.set_aside && !arguments.query.matches_all())
    throw Error("--set-aside takes no other condition");
  if (arguments.range.first > arguments.range.last) throw Error("--from is past --to");
  return for_each_sink(arguments, [&](const audit::SinkConfig& sink) {
    std::uint64_t deleted = 0;
    if (arguments.set_aside) {
      audit::Log log(store.log(), arguments.log_options);
      deleted = audit::write_off_deleted(log, sink.name);
    }
    const auto [taken, refused] = arguments.set_aside
                                      ? audit::replay_set_aside(store, sink)
                                      : audit::replay(store, sink, arguments.query, arguments.range);
    SinkOutcome outcome{fmt::format("{} sent, {} refused{}", taken, audit::count_of(refused),
                                    refused.empty() ? "" : ": " + refused.back().reason),
                        {{"sent", taken}, {"refused", audit::count_of(refused)}},
                        refused.empty() && deleted == 0};
    if (deleted > 0) {
      outcome.text += fmt::format("; {} were no longer in the log", deleted);
      outcome.json["deleted"] = deleted;
    }
    return outcome;
  });
}

int sink_discard(const SinkArguments& arguments) {
  audit::Log log(audit::existing_store(arguments.log).log(), arguments.log_options);
  return for_each_sink(arguments, [&](const audit::SinkConfig& sink) {
    const std::uint64_t count = audit::write_off_all(log, sink.name);
    return SinkOutcome{fmt::format("{} discarded", count), {{"discarded", count}}};
  });
}

int sink_run(const SinkArguments& arguments) {
  audit::Log log(audit::existing_store(arguments.log).log(), arguments.log_options);
  sigset_t ending;
  sigemptyset(&ending);
  for (const int signal : {SIGINT, SIGTERM}) sigaddset(&ending, signal);
  if (!arguments.once) pthread_sigmask(SIG_BLOCK, &ending, nullptr);
  std::map<std::string, audit::Sink> sinks;
  for (const audit::SinkConfig& sink : arguments.sinks) sinks.try_emplace(sink.name, log, sink);
  if (int signal = 0; !arguments.once) sigwait(&ending, &signal);

  const auto deadline =
      std::chrono::steady_clock::now() + (arguments.once ? std::chrono::years(1) : audit::Sink::kLastEffort);
  for (auto& [name, sink] : sinks) sink.finish();
  return for_each_sink(arguments, [&](const audit::SinkConfig& sink) {
    sinks.at(sink.name).wait_until(deadline);
    const std::string error = sinks.at(sink.name).status().state.error;
    sinks.erase(sink.name);
    if (!error.empty()) throw Error(error);
    return sink_state(audit::Store(arguments.log), sink.name);
  });
}

std::pair<CLI::App&, SinkArguments&> add_sink_command(CLI::App& parent, const char* name, const char* help,
                                                      int (*body)(const SinkArguments&)) {
  const auto arguments = std::make_shared<SinkArguments>();
  CLI::App& command = *parent.add_subcommand(name, help);
  command.add_option("name", arguments->names, "The sinks; all of them by default");
  command.add_option("--config", arguments->config, "The service's configuration")
      ->type_name("FILE")
      ->required();
  command.add_option("--audit-log", arguments->log, "Instead of the configuration's log")->type_name("FILE");
  command.add_flag("--json", arguments->json, "Print JSON");
  set_body(command, [arguments, body] {
    arguments->load();
    return body(*arguments);
  });
  return {command, *arguments};
}

}  // namespace

void add_sink_commands(CLI::App& app) {
  CLI::App& sink = *app.add_subcommand("sink", "Test and inspect the feeds to a SIEM")->require_subcommand(1);
  add_sink_command(sink, "test", "Send one test event; exits 1 if it is not taken", sink_test);
  add_sink_command(sink, "status", "Print how far each sink is; exits 1 if one is failing", sink_status);

  const auto [replay, replayed] =
      add_sink_command(sink, "replay", "Send records again, under the same event ids", sink_replay);
  CLI::Option* set_aside =
      replay.add_flag("--set-aside", replayed.set_aside, "Those that the receiver would not take");
  replay.add_option("--from", replayed.range.first, "The first seq")
      ->check(CLI::PositiveNumber)
      ->excludes(set_aside);
  replay.add_option("--to", replayed.range.last, "The last seq")
      ->check(CLI::PositiveNumber)
      ->excludes(set_aside);
  add_query_options(replay, replayed.query);
  add_sink_command(sink, "discard", "Give up on the set-aside events, and log a gap", sink_discard);

  const auto [run, running] =
      add_sink_command(sink, "run", "Deliver a log that no `cordon serve` is delivering", sink_run);
  run.add_flag("--once", running.once, "Stop at the end of the log, or at the first failure");
}

}  // namespace cordon::cli
