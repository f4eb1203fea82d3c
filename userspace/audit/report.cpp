#include "userspace/audit/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <future>
#include <map>

#include "base/embedded.hpp"
#include "userspace/audit/summary.hpp"
#include "userspace/audit/timeline.hpp"
#include "userspace/audit/verify.hpp"
#include "userspace/common/text.hpp"

CORDON_EMBEDDED(report_css)

namespace cordon::audit {
namespace {

using std::chrono::seconds;
using std::chrono::sys_seconds;

// Every text from the log reaches the page through here.
std::string html(std::string_view text) {
  std::string escaped;
  for (const char c : printable(shorten(text, 1000)))
    escaped += std::string_view("<>&\"'").find(c) == std::string::npos ? std::string(1, c)
                                                                       : fmt::format("&#{};", int{c});
  return escaped;
}

std::string to_the_second(Time time) { return format_time(time).substr(0, 19).replace(10, 1, " "); }

// Counts over time. Its columns widen as the span grows, so that there are never more than a chart can show.
class Activity {
 public:
  void add(Time time, std::uint64_t count) {
    columns_[column_of(std::chrono::floor<seconds>(time))] += count;
    while (columns_.rbegin()->first - columns_.begin()->first >= kColumns * width_) widen();
  }

  std::string chart(const char* title, const char* tone) const {
    if (columns_.empty()) return {};
    std::uint64_t peak = 0;
    for (const auto& [start, count] : columns_) peak = std::max(peak, count);
    const sys_seconds first = columns_.begin()->first, end = columns_.rbegin()->first + width_;
    std::string bars;
    for (sys_seconds start = first; start < end; start += width_) {
      const std::uint64_t count = columns_.contains(start) ? columns_.at(start) : 0;
      bars += fmt::format(R"(<div style="height:{:.1f}%" title="{}: {}"></div>)",
                          count == 0 ? 0 : std::max(1.5, 100.0 * count / peak), to_the_second(start), count);
    }
    return fmt::format(R"(<section class="{}"><h3>{} per {} (peak {})</h3><div class="columns">{}</div>)"
                       R"(<div class="axis"><span>{}</span><span>{}</span></div></section>)",
                       tone, title, width_text(), peak, bars, to_the_second(first), to_the_second(end));
  }

 private:
  static constexpr int kColumns = 100;

  sys_seconds column_of(sys_seconds time) const { return time - time.time_since_epoch() % width_; }

  void widen() {
    constexpr std::array kWidths = {5, 15, 60, 300, 900, 3600, 6 * 3600, 86400};
    const auto wider = std::ranges::upper_bound(kWidths, width_.count());
    width_ = wider != kWidths.end() ? seconds(*wider) : 2 * width_;
    for (const auto& [start, count] : std::exchange(columns_, {})) columns_[column_of(start)] += count;
  }

  std::string width_text() const {
    for (const auto& [unit, name] : {std::pair{86400, "day"}, {3600, "hour"}, {60, "minute"}, {1, "second"}})
      if (const auto count = width_.count() / unit; count > 0)
        return count == 1 ? name : fmt::format("{} {}s", count, name);
    return {};
  }

  seconds width_{1};
  std::map<sys_seconds, std::uint64_t> columns_;
};

// The latest actions with violations and the latest without.
class RecentActions {
 public:
  explicit RecentActions(std::size_t limit) : limit_(limit) {}

  void add(MergedSearch& search) {
    const auto running = running_.try_emplace(std::string(search.record()[Field::kActionId])).first;
    running->second.add(search, kMaxSteps);
    if (!running->second.status.empty()) retire(running);
    // Ids sort by time, so this is the oldest of those that never ended.
    if (running_.size() > kMaxRunning) retire(running_.begin());
  }

  std::vector<Timeline> take() {
    while (!running_.empty()) retire(running_.begin());
    std::vector<Timeline> chosen(flagged_.rbegin(), flagged_.rend());
    chosen.insert(chosen.end(), clean_.rbegin(), clean_.rend());
    chosen.resize(std::min(limit_, chosen.size()));
    return chosen;
  }

 private:
  static constexpr std::size_t kMaxSteps = 50, kMaxRunning = 4096;

  void retire(std::map<std::string, Timeline>::iterator running) {
    std::deque<Timeline>& kept = running->second.violations > 0 ? flagged_ : clean_;
    const auto started = [](const Timeline& timeline) { return timeline.steps.front().time; };
    kept.insert(std::ranges::upper_bound(kept, started(running->second), {}, started),
                std::move(running->second));
    running_.erase(running);
    if (kept.size() > limit_) kept.pop_front();
  }

  std::size_t limit_;
  std::map<std::string, Timeline> running_;
  std::deque<Timeline> flagged_, clean_;
};

std::string chain_banners(std::span<const Store> logs) {
  std::string damaged, intact;
  for (const Store& log : logs) {
    const Verification chain = verify(log);
    const std::string name = logs.size() > 1 ? "<code>" + html(log.log()) + "</code> " : "";
    if (chain.damage)
      damaged += fmt::format(R"(<p class="chain denied">{}<b>The log is damaged:</b> {}.</p>)", name,
                             html(chain.damage->message));
    else
      intact += fmt::format(R"(<p class="chain good">{}<b>The hash chain is intact</b> over {}. )"
                            R"(Its end is unproven without an anchor. Anchor: <code>{}</code></p>)",
                            name, counted(chain.records, "record"), format_anchor(chain.head));
  }
  if (logs.size() == 1 || intact.empty()) return damaged + intact;
  return fmt::format("{}<details><summary>The logs whose chains are intact</summary>{}</details>", damaged,
                     intact);
}

std::string totals(const Summary& summary) {
  const auto total = [](const char* label, std::uint64_t count, const char* tone) {
    return fmt::format(R"(<section class="{}"><b>{}</b>{}</section>)", count > 0 ? tone : "", count, label);
  };
  return total("actions", summary.actions, "") + total("violations", summary.kinds.total(), "denied") +
         total("trial violations", summary.trials.total(), "trial") +
         total("tool calls", summary.tools.total(), "") + total("recorded gaps", summary.gaps, "denied");
}

std::string bar_chart(const Summary::Table& table) {
  if (!table.is_telling || table.rows.empty()) return {};
  const std::uint64_t peak =
      std::max({table.rows.front().second, table.rows.back().second, std::uint64_t{1}});
  std::string rows;
  for (const auto& [name, count] : table.rows)
    rows += fmt::format(
        R"(<tr><td><code>{}</code><td class="number">{}<td class="measure"><div class="bar" style="width:{:.1f}%"></div>)",
        html(name), count, 100.0 * count / peak);
  const std::string_view key = table.key;
  return fmt::format(R"(<section class="{}"><h3>{}</h3><table>{}</table></section>)",
                     key.starts_with("violations") ? "denied"
                     : key.starts_with("trial")    ? "trial"
                                                   : "plain",
                     table.title, rows);
}

std::string timeline_card(const Timeline& timeline, std::string_view code, bool open) {
  const double span = std::max(timeline.milliseconds_to(timeline.steps.back()), 0.001);
  std::string marks, rows;
  for (const Timeline::Step& step : timeline.steps) {
    const char* tone = step.verdict == Verdict::kDenied     ? "denied"
                       : step.verdict == Verdict::kObserved ? "trial"
                                                            : "plain";
    const double at = timeline.milliseconds_to(step);
    marks += fmt::format(R"(<i class="{}" style="left:{:.1f}%"></i>)", tone,
                         std::clamp(100 * at / span, 0.0, 100.0));
    rows += fmt::format(R"(<tr class="{}"><td class="number">{:.1f} ms<td><code>{}</code>)", tone, at,
                        html(step.text));
    if (const std::string_view line = source_line(code, step.line); !line.empty())
      rows += fmt::format(R"(<code class="source">{} | {}</code>)", step.line, html(line));
    for (const std::string& link : step.chain)
      rows += fmt::format(R"(<code class="source">^ {}</code>)", html(link));
  }
  if (timeline.omitted_steps > 0)
    rows += fmt::format("<tr><td><td>and {} more, in <code>cordon audit show</code>", timeline.omitted_steps);
  return fmt::format(
      R"(<details{}><summary><code>{}</code><span>{}</span><span>{}</span><span>{}</span><span class="{}">violations: {}</span>)"
      R"(</summary><div class="track">{}</div><table><tr><td class="number">action<td><code>{}</code>{}{}</table></details>)"
      "\n",
      open ? " open" : "", html(timeline.tool_call_id.empty() ? timeline.action_id : timeline.tool_call_id),
      to_the_second(timeline.steps.front().time), html(timeline.agent),
      timeline.status.empty() ? "no end recorded" : html(timeline.status),
      timeline.violations > 0 ? "denied" : "", timeline.violations, marks, html(timeline.action_id),
      timeline.host.empty() ? "" : " on " + html(timeline.host), rows);
}

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Cordon audit report</title>
<style>{style}</style>
<h1>Cordon audit report</h1>
<p><code>{log}</code> &middot; {span}{filtered}</p>
{chain}
<div class="grid totals">{totals}</div>
<div class="grid">{charts}</div>
<h2>Timelines</h2>
<p>The latest actions, those with violations first: {shown} shown.</p>
{timelines}</html>
)";

}  // namespace

std::string html_report(std::span<const Store> logs, const Query& query, const ReportOptions& options,
                        Omissions& omissions) {
  constexpr std::size_t kRows = 10, kOpenTimelines = 5;
  auto chain = std::async(std::launch::async, [logs] { return chain_banners(logs); });
  Summary summary;
  Activity actions, violations;
  RecentActions recent(options.timelines);
  for (MergedSearch search(logs, query); search.next();) {
    Record& record = search.record();
    if (options.include_code) attach_private_fields(record, search.store(), search.segment());
    omissions.add(record[Field::kCodeError]);
    summary.add(record);
    // Both charts see every record, which gives them one time axis.
    const bool denial = record.is(Type::kViolation) && !record.has(Field::kTrial);
    actions.add(record.time(), record.is(Type::kActionStart) ? 1 : 0);
    violations.add(record.time(), denial ? record.integer(Field::kCount, 1) : 0);
    if (record.has(Field::kActionId)) recent.add(search);
  }
  summary.recount(logs, query);

  std::string charts = actions.chart("Actions", "plain") + violations.chart("Violations", "denied");
  for (const Summary::Table& table : summary.tables(kRows)) charts += bar_chart(table);
  std::string timelines;
  std::size_t shown = 0;
  for (const Timeline& timeline : recent.take()) {
    const KeptText code = options.include_code ? timeline.code.read(*timeline.store) : KeptText();
    omissions.add(code.error);
    timelines += timeline_card(timeline, code.text, shown++ < kOpenTimelines);
  }
  const std::string span =
      summary.first && summary.last
          ? fmt::format("{} to {} UTC", to_the_second(*summary.first), to_the_second(*summary.last))
          : "no records";
  return fmt::format(
      kPage, fmt::arg("style", report_css()),
      fmt::arg("log", logs.size() == 1 ? html(logs[0].log()) : fmt::format("{} logs", logs.size())),
      fmt::arg("span", span),
      fmt::arg("filtered", query.matches_all() ? "" : " &middot; only the records that were asked for"),
      fmt::arg("chain", chain.get()), fmt::arg("totals", totals(summary)), fmt::arg("charts", charts),
      fmt::arg("shown", shown), fmt::arg("timelines", timelines));
}

}  // namespace cordon::audit
