#include "userspace/policy/label_format.hpp"

#include "userspace/common/table_reader.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

constexpr std::array<std::string_view, 2> kRestrictionEffects = {"deny", "ask"};

template <typename Pattern>
std::string listed(std::string_view heading, const LocatedList<Pattern>& list) {
  std::string text;
  for (const auto& item : list) text.append(text.empty() ? heading : ", ").append(item.value.text());
  return text;
}

LabelRule read_label(TableReader& table) {
  table.require("name", "give the label one, such as \"customer-data\"");
  const auto name = table.string("name", plain_name);
  return {name ? name->value : "", table.strings("files", Glob::parse_rule),
          table.strings("tools", tool_pattern), table.strings("hosts", PeerPattern::parse)};
}

Restriction read_restriction(TableReader& table, const RuleNote& note) {
  Restriction rule{.id = note.id, .reason = note.reason, .owner = note.owner};
  rule.after = table.strings("after", plain_name);
  rule.network = table.flag("network");
  rule.network_except = table.strings("network_except", PeerPattern::parse);
  rule.write = table.strings("write", Glob::parse_rule);
  rule.exec = table.strings("exec", Glob::parse_rule);
  rule.tools = table.strings("tools", tool_pattern);
  const auto effect =
      table.string("effect", [](std::string_view text) { return choose(text, kRestrictionEffects); });
  rule.asks = effect && effect->value == 1;
  table.table("unless", [&](TableReader& unless) { rule.unless = read_argument_tests(unless); });

  const auto fail = [&](const char* message, const char* remedy) {
    table.fail(table.position(), message, remedy);
  };
  if (rule.network_except.is_set() && !rule.network) {
    fail("network_except has nothing to make exceptions to", "add network = true");
  } else if (!rule.network && !table.has("write") && !table.has("exec") && !table.has("tools")) {
    fail("the restriction closes nothing", "give it network, write, exec or tools");
  }
  if (rule.asks && rule.is_in_tables())
    fail("only tools can ask", "put network, write and exec in a restriction of their own");
  if (table.has("unless") && !table.has("tools"))
    fail("`unless` tests the arguments of tools", "list them in `tools`");
  return rule;
}

}  // namespace

PeerPattern PeerPattern::parse(std::string_view text) {
  if (Address::parse(text.substr(0, text.find('/')))) return {.cidr = Cidr::parse(text)};
  return {.host = HostPattern::parse(text)};
}

bool PeerPattern::matches(const Address& address) const { return cidr && cidr->covers(address); }

bool PeerPattern::covers(const PeerPattern& other) const {
  if (other.cidr) return matches(other.cidr->first) && matches(other.cidr->last());
  if (!host || !other.host) return false;
  const auto name = HostName::parse(other.host->name);
  return text() == other.text() || (host->wildcard && name && matches(*name));
}

std::string LabelRule::text() const {
  return name + listed(" from files ", files) + listed(" from tools ", tools) + listed(" from hosts ", hosts);
}

std::string Restriction::text() const {
  std::string text = id.empty() ? "" : id + ": ";
  text += asks ? "ask" : "deny";
  if (network) text += " network";
  text += listed(" except ", network_except) + listed(" write ", write) + listed(" exec ", exec) +
          listed(" tools ", tools);
  for (const auto& label : after)
    text.append(&label == after.data() ? " after " : " and ").append(label.value);
  for (const ArgumentTest& test : unless)
    text.append(&test == unless.data() ? " unless " : " and ").append(test.argument + "." + test.text());
  return text;
}

bool is_label_name(std::string_view name) {
  return is_plain_name(name.substr(name.starts_with(kTrialLabelPrefix) ? kTrialLabelPrefix.size() : 0));
}

void read_labels(TableReader& top, Layer& layer) {
  top.tables("labels", [&](TableReader& table) {
    layer.labels.push_back({read_label(table), table.position()});
    layer.add_note(read_note(table), table.position(), {});
  });
  top.tables("restrict", [&](TableReader& table) {
    RuleNote note = read_note(table);
    layer.restrictions.push_back({read_restriction(table, note), table.position()});
    layer.add_note(std::move(note), table.position(), {});
  });
}

}  // namespace cordon::policy
