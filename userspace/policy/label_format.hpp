// [[labels]] and [[restrict]], as one file has them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "userspace/common/diagnostic.hpp"
#include "userspace/policy/address.hpp"
#include "userspace/policy/argument_test.hpp"
#include "userspace/policy/glob.hpp"

namespace cordon::policy {

// Host names, or else addresses.
struct PeerPattern {
  // Throws Error.
  static PeerPattern parse(std::string_view text);
  bool matches(const HostName& name) const { return host && host->matches(name); }
  bool matches(const Address& address) const;
  bool covers(const PeerPattern& other) const;
  std::string text() const { return cidr ? cidr->text() : host.value_or(HostPattern()).text(); }

  std::optional<Cidr> cidr;
  std::optional<HostPattern> host;
};

struct LabelRule {
  std::string text() const;

  std::string name;
  LocatedList<Glob> files;
  LocatedList<Wildcard> tools;
  LocatedList<PeerPattern> hosts;
};

struct Restriction {
  // Whether it closes more than tools, so that the cell or the kernel has to know of it.
  bool is_in_tables() const { return network || !write.empty() || !exec.empty(); }
  std::string text() const;

  std::string id;  // may be empty
  std::string reason;
  std::string owner;
  LocatedList<std::string> after;
  bool network = false;
  LocatedList<PeerPattern> network_except;
  LocatedList<Glob> write, exec;
  LocatedList<Wildcard> tools;
  bool asks = false;
  std::vector<ArgumentTest> unless;
};

// Goes before the name of a label that only a report-only ceiling gives, if an enforced layer has that name.
inline constexpr std::string_view kTrialLabelPrefix = "trial:";

// Whether an action can hold a label of this name.
bool is_label_name(std::string_view name);

struct Layer;
void read_labels(TableReader& top, Layer& layer);

}  // namespace cordon::policy
