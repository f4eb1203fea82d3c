// What a policy file may say, and what the layers decide together about everything but paths.
#include <gtest/gtest.h>

#include "userspace/common/table_reader.hpp"
#include "userspace/common/units.hpp"
#include "userspace/policy/layer.hpp"

namespace cordon::policy {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;

std::string errors_in(const std::vector<std::string>& policies,
                      const std::vector<std::string>& ceilings = {}) {
  try {
    load_text(policies, ceilings);
  } catch (const InvalidPolicy& invalid) {
    return invalid.what();
  }
  return "";
}

HostName host(std::string_view name) {
  const auto parsed = HostName::parse(name);
  if (!parsed) throw Error("bad name in a test");
  return *parsed;
}

bool connects(const Policy& policy, std::string_view address, std::uint16_t port) {
  return policy.decide_address(Cidr::parse(address).first, port).allowed;
}

TEST(Format, EveryErrorComesAtOnceWithItsPlaceAndASuggestion) {
  EXPECT_EQ(
      errors_in({"[files]\nraed = ['/a']\ndeny = ['/ok', '.env']\n[limits]\nmemory = 512\n", "[exce]"}),
      "policy1.toml:2:1: unknown key \"raed\" in [files]; did you mean \"read\"?\n"
      "policy1.toml:3:16: bad value \".env\" for files.deny: it is relative; start it with /, or with **/ to "
      "match in any folder\n"
      "policy1.toml:5:10: bad value for limits.memory: it has no unit; write a string such as \"512MiB\"\n"
      "policy2.toml:1:2: unknown key \"exce\"; did you mean \"exec\"?");
}

TEST(Format, BadValuesNameTheirCause) {
  const auto rule = [](const std::string& keys) { return "network.allow = [{" + keys + "}]"; };
  const std::pair<std::string, std::string> cases[] = {
      {"version = 2", "only version 1"},
      {"report_only = true", "only a ceiling"},
      {"files.read = '/a'", "must be a list"},
      {"files.read = [1]", "must be a string"},
      {"files.read = ['']", "empty"},
      {"files.read = ['/a ']", "space"},
      {"files.absent = ['/a']", "unknown key"},
      {"files.deny = ['~ann/.ssh']", "not expanded"},
      {"files.deny = ['/home/$USER']", "not expanded"},
      {"files.deny = ['**/*.{pem,key}']", "only * and **"},
      {"files.deny = ['/a/**.pem']", "whole name"},
      {"files.deny = ['/a/../b']", "\"..\""},
      {"files.deny = [\"/a\\u0000b\"]", "control character"},
      {"limits.memory = '512M'", "ambiguous"},
      {"limits.memory = '1,5GB'", "ambiguous"},
      {"limits.memory = '99999999999999999999GB'", "must be from"},
      {"limits.timeout = '30'", "no unit"},
      {"limits.timeout = '0s'", "must be from"},
      {"limits.processes = -1", "must be from"},
      {"screen.mode = 'blok'", "did you mean \"block\""},
      {"enforcement.require = ['bpf']", "bpf-lsm"},
      {"[network.allow]\ncidr = '::1'", "[[network.allow]]"},
      {rule("cidr = '10.0.0.0/8'"), "ports is missing"},
      {rule("cidr = '10.0.0.1/8', ports = [1]"), "10.0.0.0/8 for the network"},
      {rule("cidr = '10.0.0.0/33', ports = [1]"), "0 to 32"},
      {rule("cidr = '010.0.0.1', ports = [1]"), "not an address"},
      {rule("cidr = '::1', ports = [65536]"), "1 to 65535"},
      {rule("cidr = '::1', ports = [-1]"), "1 to 65535"},
      {rule("cidr = '::1', ports = ['9-1']"), "backwards"},
      {rule("cidr = '::1', ports = [1], methods = ['GET']"), "need a rule with `host`"},
      {rule("ports = [1]"), "either `cidr` or `host`"},
      {rule("host = '*.com', ports = [1]"), "top-level domain"},
      {rule("host = 'https://a.test', ports = [1]"), "no scheme"},
      {rule("host = '127.0.0.1', ports = [1]"), "use `cidr`"},
      {rule("host = 'a.test', ports = [1], methods = ['get']"), "capitals"},
      {rule("host = 'a.test', ports = [1], secret = {header = 'host', file = '/s'}"), "frames the request"},
      {"mounts = [{host = '/a', guest = '/proc/x'}]", "provides /proc"},
      {"mounts = [{host = '/a', guest = '/m'}, {host = '/b', guest = '/m'}]", "already mounts"},
      {"[[a]\n", "policy1.toml:1:"},
      {"[#]", "policy1.toml:1:"},
      {"\xff\xfev\0e\0"s, "UTF-16"},
      {std::string(kMaxFileSize + 1, '#'), "1 MiB"},
  };
  for (const auto& [text, cause] : cases) {
    const std::string errors = errors_in({text});
    EXPECT_NE(errors.find(cause), errors.npos) << text.substr(0, 80) << " gave: " << errors;
  }
}

TEST(Format, DeepKeysAndTooManyRulesAreRefused) {
  std::string key = "a";
  std::string rules = "files.read = [";
  for (int i = 0; i < 100'000; ++i) key += i % 2 ? ".a" : " . 'b.c'";
  for (std::size_t i = 0; i <= kMaxRules; ++i) rules += "'/a',";
  EXPECT_NE(errors_in({key + " = 1"}).find("joined by dots"), std::string::npos);
  EXPECT_NE(errors_in({rules + "]"}).find("more than 10000 rules"), std::string::npos);
}

TEST(Format, QuantitiesMeanWhatTheySay) {
  EXPECT_EQ(parse_quantity("512MB", Unit::kBytes), 512'000'000U);
  EXPECT_EQ(parse_quantity("512 MiB", Unit::kBytes), 512U << 20);
  EXPECT_EQ(parse_quantity("1.5GiB", Unit::kBytes), 3U << 29);
  EXPECT_EQ(parse_quantity("30s", Unit::kMilliseconds), 30'000U);
  EXPECT_EQ(parse_quantity("5m", Unit::kMilliseconds), 300'000U);
  EXPECT_EQ(format_quantity(90'000, Unit::kMilliseconds), "90s");
}

TEST(Format, AByteOrderMarkAndCrlfLeaveTheHashAlone) {
  const std::string hash = load_text({"[files]\nread = ['/a']\n"})->sha256();
  EXPECT_EQ(load_text({"\xef\xbb\xbf[files]\r\nread = ['/a']"})->sha256(), hash);
  EXPECT_NE(load_text({"[files]\nread = ['/b']\n"})->sha256(), hash);
}

TEST(HostNames, OnlyOneSpellingSurvives) {
  EXPECT_EQ(host("API.Example.test.").text(), "api.example.test");
  for (const std::string& bad :
       {""s, "."s, "a..b"s, "a.test.."s, "a\0.test"s, "a\n.test"s, "é.test"s, "u@a.test"s, "a.test:80"s,
        "-a.test"s, "127.1"s, "2130706433"s, "0x7F000001"s, "a.0x1"s, std::string(64, 'a')}) {
    EXPECT_FALSE(HostName::parse(bad)) << bad;
  }
  const HostPattern pattern = HostPattern::parse("*.a.test");
  for (const char* name : {"x.a.test", "y.x.a.test"}) EXPECT_TRUE(pattern.matches(host(name))) << name;
  for (const char* name : {"a.test", "xa.test", "a.test.b.test"})
    EXPECT_FALSE(pattern.matches(host(name))) << name;
}

TEST(Layers, PoliciesRaiseLimitsAndCeilingsLowerThem) {
  const auto policy = load_text({"limits.timeout = '10m'\nlimits.processes = 4", "limits.timeout = '20m'"},
                                {"limits.timeout = '15m'\nlimits.memory = '64MiB'\nlimits.output = '1GiB'",
                                 "report_only = true\nlimits.processes = 1"});
  EXPECT_EQ(policy->limits().timeout, 15min);
  EXPECT_EQ(policy->limits().memory, 64U << 20);
  EXPECT_EQ(policy->limits().output, 8U << 20);
  EXPECT_EQ(policy->limits().processes, 4U);
  EXPECT_EQ(policy->bounded_timeout(1h), 15min);
}

TEST(Layers, APolicyCannotEmptyTheScreenThatACeilingTurnsOn) {
  const std::string team = "screen = {mode = 'off', imports = ['json']}";
  EXPECT_FALSE(load_text({team})->screen().imports.defaults);
  const auto policy = load_text({team}, {"screen.mode = 'block'\nenforcement.require = ['bpf-lsm']"});
  EXPECT_EQ(policy->screen().mode, Screen::Mode::kBlock);
  EXPECT_TRUE(policy->screen().imports.defaults);
  EXPECT_EQ(policy->required_enforcers(), std::vector{"bpf-lsm"s});
}

TEST(Layers, ARequestOnlyNarrows) {
  const auto profile = load_text({"network.allow = [{cidr = '10.0.0.0/8', ports = [80]}]"});
  const auto narrowed = narrow(*profile, "network.allow = [{cidr = '10.1.0.0/16'}, {cidr = '11.0.0.0/8'}]");
  EXPECT_TRUE(connects(*narrowed, "10.1.0.1", 80));
  EXPECT_FALSE(connects(*narrowed, "10.2.0.1", 80));
  EXPECT_FALSE(connects(*narrowed, "11.0.0.1", 80));
  EXPECT_THROW(narrow(*profile, "python.interpreter = '/bin/sh'"), InvalidPolicy);
}

TEST(Tools, DenyBeatsAskBeatsAllow) {
  const auto policy =
      load_text({"[tools]\nallow = ['crm.*']\nask = ['crm.send', 'crm.delete_all']\ndeny = ['crm.delete_*']"},
                {"tools.allow = ['crm.*', 'add']"});
  EXPECT_TRUE(policy->decide_tool("crm.get", false).allowed);
  EXPECT_FALSE(policy->decide_tool("add").allowed);
  EXPECT_TRUE(load_text({}, {"tools.allow = ['add']"})->decide_tool("add").allowed);
  EXPECT_FALSE(load_text({}, {"tools.allow = ['add']"})->decide_tool("add", false).allowed);
  EXPECT_TRUE(policy->decide_tool("crm.send").ask);
  EXPECT_FALSE(policy->decide_tool("crm.send").allowed);
  EXPECT_FALSE(policy->decide_tool("crm.delete_all").ask);
  EXPECT_EQ(policy->decide_tool("crm.delete_all").rule, "policy1.toml:4");
  EXPECT_EQ(policy->decide_tool("mail.send").rule, "ceiling1.toml:1");
  EXPECT_FALSE(load_text({}, {"tools.allow = []"})->decide_tool("add").allowed);
}

TEST(Network, AddressFamiliesStayApart) {
  const auto policy =
      load_text({"network.allow = [{cidr = '::/0', ports = [1]}, {cidr = '0.0.0.0/0', ports = [2]}]\n"
                 "network.deny = [{cidr = '127.0.0.0/8'}]"});
  EXPECT_TRUE(connects(*policy, "2001:db8::1", 1));
  EXPECT_FALSE(connects(*policy, "::ffff:192.0.2.1", 1));
  EXPECT_TRUE(connects(*policy, "::ffff:192.0.2.1", 2));
  EXPECT_FALSE(connects(*policy, "::ffff:127.0.0.1", 2));
  EXPECT_FALSE(connects(*policy, "0.0.0.0", 2));
  EXPECT_EQ(policy->address_denial(Cidr::parse("127.0.0.9").first, 2), "policy1.toml:2");
}

TEST(Network, ACeilingBoundsHostsMethodsAndPathsExactly) {
  const auto policy = load_text(
      {"network.allow = [{host = '*.a.test', ports = [80, 443]},\n"
       "{host = 'api.a.test', ports = [443], paths = ['/v1/**'], secret = {header = 'Key', file = '/k'}}]"},
      {"network.allow = [{host = 'api.a.test', ports = [443], methods = ['GET'], paths = ['/*/orders/**']},\n"
       "{host = '*.cdn.a.test'}]\nnetwork.deny = [{host = 'bad.cdn.a.test'}]"});
  const HostName api = host("api.a.test");
  EXPECT_TRUE(policy->decide_name(api).allowed);
  EXPECT_EQ(policy->decide_name(host("www.a.test")).rule, "ceiling1.toml:1");
  EXPECT_EQ(policy->decide_name(host("bad.cdn.a.test")).rule, "ceiling1.toml:3");
  EXPECT_EQ(policy->decide_name(host("b.test")).rule, kDefaultDeny);
  EXPECT_FALSE(policy->decide_host(api, 80).allowed);
  EXPECT_TRUE(policy->decide_host(api, 443).inspect);
  const HostDecision cdn = policy->decide_host(host("x.cdn.a.test"), 443);
  EXPECT_TRUE(cdn.allowed && !cdn.inspect);
  EXPECT_EQ(policy->decide_request(api, 443, "GET", "/v1/orders/7").secrets,
            (std::vector{Secret{"Key", "/k"}}));
  const RequestDecision other = policy->decide_request(api, 443, "GET", "/v2/orders/7");
  EXPECT_TRUE(other.allowed && other.secrets.empty());
  EXPECT_FALSE(policy->decide_request(api, 443, "PUT", "/v1/orders/7").allowed);
  EXPECT_FALSE(policy->decide_request(api, 443, "GET", "/v1/orders7").allowed);
  EXPECT_FALSE(policy->decide_request(api, 443, "GET", "").allowed);
}

}  // namespace
}  // namespace cordon::policy
