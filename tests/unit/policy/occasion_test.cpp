// Expiry, ~ and ${user}, against the same policies written out in full.
#include <gtest/gtest.h>

#include "tests/unit/policy/reference.hpp"
#include "userspace/policy/review/diff.hpp"

namespace cordon::policy {
namespace {

Time day_of_2030(unsigned day) { return std::chrono::sys_days(std::chrono::year(2030) / 1 / day); }

// A file whose path rules each get a date, and what is left of it on `today`.
std::string with_dates(reference::File& file, std::mt19937& random, unsigned today) {
  reference::File rest = file;
  std::string text;
  const auto add = [&](const char* key, reference::Rules<std::string> reference::File::*list, bool allows) {
    if (!(file.*list)) return;
    std::vector<std::string> left;
    text.append(key).append(" = [");
    for (const std::string& glob : (file.*list).value_or(left)) {
      const unsigned day = 1 + random() % 9;
      text += "{ path = '" + glob + "', expires = 2030-01-0" + std::to_string(day) + " }, ";
      if (!allows || day > today) left.push_back(glob);
    }
    text += "]\n";
    file.*list = left;
    (rest.*list).reset();
  };
  add("files.read", &reference::File::read, true);
  add("files.write", &reference::File::write, true);
  add("exec.allow", &reference::File::exec, true);
  add("files.deny", &reference::File::deny, false);
  add("files.deny_write", &reference::File::deny_write, false);
  add("exec.deny", &reference::File::exec_deny, false);
  return text + to_toml(rest);
}

TEST(Occasion, AnExpiryTakesAwayItsGrantAndNeverWidens) {
  std::array<unsigned, 2> kept{};
  for (unsigned seed = 0; seed < 20; ++seed) {
    reference::Generator generator(seed);
    std::mt19937 random(seed);
    reference::Layers layers = generator.layers();
    const unsigned today = 1 + seed % 9;
    std::vector<std::string> policies, ceilings;
    for (auto& file : layers.policies) policies.push_back(with_dates(file, random, today));
    for (auto& file : layers.ceilings) ceilings.push_back(with_dates(file, random, today));
    const auto before =
        compile(load_text(policies, ceilings, {.time = day_of_2030(today) - Time::duration(1)}));
    const auto after = compile(before->policy->on({.time = day_of_2030(today)}));
    const bool keeps = keeps_access(*before, after->policy);
    ++kept[keeps];
    for (int i = 0; i < 100; ++i) {
      const std::string path = generator.path();
      for (const Access access : kAccesses) {
        const bool was = decide_path(*before, path, access).allowed;
        const bool is = decide_path(*after, path, access).allowed;
        ASSERT_EQ(is, layers.allows(operation_for(access), path)) << "seed " << seed << " " << path;
        ASSERT_TRUE(keeps ? was == is : was >= is) << "seed " << seed << " " << path;
      }
    }
  }
  EXPECT_TRUE(kept[false] && kept[true]);
}

TEST(Occasion, ADateIsInUtcAndAnOffsetCounts) {
  const auto end = [](const std::string& written) {
    const auto policy =
        load_text({"tools.allow = [{ name = 'a', expires = " + written + " }]"}, {}, {.time = Time()});
    return expiry_text(policy->next_expiry().value_or(Time()));
  };
  EXPECT_EQ(end("2030-01-02"), "2030-01-02");
  EXPECT_EQ(end("'2030-01-02'"), "2030-01-02");
  EXPECT_EQ(end("2030-01-02T00:30:00+01:00"), "2030-01-01T23:30:00Z");
  EXPECT_EQ(end("2030-01-02 00:30:00-02:30"), "2030-01-02T03:00:00Z");
}

TEST(Occasion, ExpiredToolRulesAllowNothingAndStillRestrict) {
  const std::string ended = " = [{ name = 'a', expires = 2020-01-01 }]\n";
  for (const std::string& text :
       {"tools.allow" + ended, "tools.deny" + ended, "tools.allow = []\ntools.ask" + ended}) {
    for (const auto& policy : {load_text({text}), load_text({}, {text})}) {
      const ToolDecision decision = policy->decide_tool("a");
      EXPECT_FALSE(decision.allowed || decision.ask) << text;
    }
  }
  EXPECT_TRUE(load_text({"tools.allow = ['*']\ntools.ask" + ended})->decide_tool("a").ask);
  EXPECT_TRUE(load_text({}, {"tools.ask" + ended})->decide_tool("a").ask);
}

TEST(Occasion, ANameOrAHomeIsNeverAPattern) {
  std::mt19937 random(1);
  const std::array<std::string, 10> parts{"*", "**", "?", "[a]", "\\", "${user}", "~", "\xff", " ", "a"};
  for (int round = 0; round < 20; ++round) {
    const std::string name = parts[random() % parts.size()] + parts[random() % parts.size()];
    const auto compiled =
        compile(load_text({"files.read = ['~/w', '/nowhere/u/${user}', '/nowhere/v/*-${user}']"}, {},
                          {.account = Account{name, "/nowhere/h/" + name}}));
    for (const std::string& other : {name, std::string("other")}) {
      for (const std::string& path :
           {"/nowhere/h/" + other + "/w", "/nowhere/u/" + other, "/nowhere/v/x-" + other})
        EXPECT_EQ(decide_path(*compiled, path, Access::kRead).allowed, other == name) << path;
    }
  }
}

TEST(Occasion, AnUnknownCallerGainsNothing) {
  const auto compiled = compile(load_text({"files.read = ['~', '/nowhere/${user}', '/open']\nfiles.deny = "
                                           "['~/.ssh', '/open/*${user}${user}.key']"},
                                          {}, {.account = Account()}));
  for (const char* path : {"/a", "/nowhere/a", "/nowhere", "/open/ann/.ssh", "/open/ann.key"})
    EXPECT_FALSE(decide_path(*compiled, path, Access::kRead).allowed) << path;
  EXPECT_TRUE(decide_path(*compiled, "/open/ann", Access::kRead).allowed);
}

}  // namespace
}  // namespace cordon::policy
