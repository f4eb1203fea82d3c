#include "userspace/cli/audit_verify.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "userspace/audit/describe.hpp"
#include "userspace/audit/extract.hpp"
#include "userspace/cli/audit_options.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::cli {
namespace {

// What there is to say, in both forms.
struct VerifyOutput {
  void add(const audit::Damage& damage) {
    json["ok"] = false;
    json["damage"] = {{"kind", damage.kind},
                      {"seq", damage.seq},
                      {"message", damage.message},
                      {"file", damage.file},
                      {"line", damage.line}};
    const std::string where = damage.line > 0 ? fmt::format("{}:{}: ", damage.file, damage.line) : "";
    text += fmt::format("damaged: {}\n", printable(where + damage.message));
  }

  int print(bool as_json) const {
    print_text(as_json ? dump_json(json) + '\n' : text);
    return json["ok"] ? 0 : 1;
  }

  Json json = {{"ok", true}};
  std::string text;
};

VerifyOutput verify_output(const audit::Verification& chain) {
  VerifyOutput found;
  found.json.update({{"records", chain.records}, {"first_seq", chain.first_seq}, {"gaps", chain.gaps}});
  if (chain.damage) {
    found.add(*chain.damage);
    return found;
  }
  found.json.update({{"anchor", audit::format_anchor(chain.head)},
                     {"anchored_through", chain.anchored_through()},
                     {"end_proven", chain.end_is_proven()},
                     {"sinks", Json::array()}});
  found.text =
      fmt::format("ok: {}, {}\n", counted(chain.records, "record"), counted(chain.gaps, "recorded gap"));
  if (chain.first_seq > 1)
    found.text += fmt::format("retention has removed the records before {}\n", chain.first_seq);
  for (const auto& [name, delivered] : chain.sinks) {
    found.json["sinks"].push_back({{"name", name}, {"delivered_seq", delivered.seq}});
    found.text += fmt::format("the log reaches record {}, the last that sink {} was sent\n", delivered.seq,
                              audit::one_word(name));
  }
  if (!chain.sinks_error.empty()) {
    found.json["sinks_error"] = chain.sinks_error;
    found.text += fmt::format("the sinks' positions were not checked: {}\n", printable(chain.sinks_error));
  }
  if (chain.anchors_held.empty())
    found.text +=
        "the end is unproven: only an --anchor that was kept elsewhere shows that nothing was cut off\n";
  else
    found.text += fmt::format("an anchor vouches for the records through {}{}\n", chain.anchored_through(),
                              chain.end_is_proven() ? ", the last" : "; after that, the end is unproven");
  found.text += fmt::format("anchor: {}\n", audit::format_anchor(chain.head));
  return found;
}

}  // namespace

int verify_logs(std::span<const audit::Store> logs, const std::vector<audit::Head>& anchors, bool json) {
  if (logs.size() == 1) return verify_output(audit::verify(logs[0], anchors)).print(json);
  VerifyOutput all;
  std::vector<audit::Head> held;
  std::size_t damaged = 0;
  for (const audit::Store& log : logs) {
    const audit::Verification chain = audit::verify(log, anchors, audit::Anchors::kOfAnyLog);
    held.insert(held.end(), chain.anchors_held.begin(), chain.anchors_held.end());
    damaged += chain.damage ? 1 : 0;
    VerifyOutput one = verify_output(chain);
    one.json["log"] = escape_invalid_utf8(log.log());
    all.json["logs"].push_back(std::move(one.json));
    all.text += fmt::format("{}\n{}\n", printable(log.log()), one.text);
  }
  all.json["ok"] = damaged == 0;
  all.text += fmt::format("{} logs, {} damaged\n", logs.size(), damaged);
  for (const audit::Head& anchor : anchors) {
    if (std::ranges::count(held, anchor) > 0) continue;
    all.json["ok"] = false;
    all.json["unmet_anchors"].push_back(audit::format_anchor(anchor));
    all.text += fmt::format(
        "failed: no log holds the anchor {}: its log is missing, cut short or rewritten, or "
        "retention has passed it\n",
        audit::format_anchor(anchor));
  }
  return all.print(json);
}

int verify_extract(const std::string& path, const std::vector<audit::Head>& anchors, bool json) {
  const audit::ExtractVerification extract = audit::verify_extract(path, anchors);
  VerifyOutput found;
  if (extract.damage) {
    found.add(*extract.damage);
    return found.print(json);
  }
  found.json["parts"] = Json::array();
  if (extract.parts.empty()) found.text = "ok: 0 records\n";
  for (const auto& part : extract.parts) {
    const bool ok = part.is_proven || anchors.empty();
    if (!ok) found.json["ok"] = false;
    found.json["parts"].push_back({{"host", part.host},
                                   {"records", part.records},
                                   {"left_out", part.left_out},
                                   {"first_seq", part.first_seq},
                                   {"anchor", audit::format_anchor(part.head)},
                                   {"end_proven", part.is_proven}});
    found.text += fmt::format(
        "{}: {}{}, chained through {} left out\n{}\nanchor: {}\n", ok ? "ok" : "failed",
        counted(part.records, "record"), part.host.empty() ? "" : " of " + audit::one_word(part.host),
        counted(part.left_out, "that is", "that are"),
        part.is_proven ? "an anchor vouches for them all"
        : ok           ? "the end is unproven: compare this anchor with one from the log or a SIEM"
                       : "they end at none of the anchors: they were rewritten, or not made to reach one",
        audit::format_anchor(part.head));
  }
  return found.print(json);
}

}  // namespace cordon::cli
