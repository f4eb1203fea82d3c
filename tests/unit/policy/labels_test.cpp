#include "userspace/policy/labels.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <random>

#include "userspace/common/json.hpp"
#include "userspace/policy/review/label_review.hpp"

namespace cordon::policy {
namespace {

using Texts = std::vector<std::string>;

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  unsigned below(unsigned bound) { return engine_() % bound; }
  std::string pick(const Texts& choices) { return choices[below(choices.size())]; }
  Texts some(const Texts& choices) {
    Texts chosen;
    std::ranges::copy_if(choices, std::back_inserter(chosen), [&](const auto&) { return below(3) == 0; });
    return chosen;
  }
  std::string text(const Texts& pieces, unsigned most) {
    std::string text;
    for (unsigned count = below(most + 1); count > 0; --count) text += pick(pieces);
    return text;
  }

 private:
  std::mt19937 engine_;
};

// The reference knows each pattern by the targets that it covers.
const std::map<std::string, Texts> kCovered = {{"/labels/a", {"/labels/a/x", "/labels/a/b/x.key"}},
                                               {"/labels/a/b", {"/labels/a/b/x.key"}},
                                               {"/labels/**/*.key", {"/labels/a/b/x.key", "/labels/y.key"}},
                                               {"10.0.0.0/8", {"10.0.0.1:1", "10.1.0.1:1"}},
                                               {"10.1.0.0/16", {"10.1.0.1:1"}},
                                               {"::/0", {"[fd00::1]:1"}},
                                               {"*.a.test", {"x.a.test:1", "y.a.test:1"}},
                                               {"x.a.test", {"x.a.test:1"}},
                                               {"crm.*", {"crm.get", "crm.put"}},
                                               {"*.put", {"crm.put", "web.put"}}};
const Texts kNames = {"red", "green", "blue"}, kGlobs = {"/labels/a", "/labels/a/b", "/labels/**/*.key"},
            kPeers = {"10.0.0.0/8", "10.1.0.0/16", "::/0", "*.a.test", "x.a.test"},
            kTools = {"crm.*", "*.put"};
constexpr const char* kGrants = R"(files.write = ["/labels"]
exec.allow = ["/labels"]
network.allow = [{cidr = "10.0.0.0/7", ports = [1]}, {cidr = "fd00::/8", ports = [1]}, {host = "*.a.test", ports = [1]}]
)";

std::vector<Question> all_questions() {
  std::vector<Question> questions;
  for (const char* path : {"/labels/a/x", "/labels/a/b/x.key", "/labels/y.key", "/labels/z", "/ungranted"}) {
    for (const Kind kind : {Kind::kRead, Kind::kWrite, Kind::kExec}) questions.push_back({kind, path});
  }
  for (const char* peer :
       {"10.0.0.1:1", "10.1.0.1:1", "11.0.0.1:1", "[fd00::1]:1", "x.a.test:1", "y.a.test:1"})
    questions.push_back({Kind::kConnect, peer});
  for (const char* tool : {"crm.get", "crm.put", "web.put", "web.get"})
    questions.push_back({Kind::kTool, tool});
  return questions;
}

bool lists(const Texts& list, const std::string& item) { return std::ranges::count(list, item) > 0; }

bool covers(const Texts& patterns, const Question& question) {
  return std::ranges::any_of(patterns,
                             [&](const auto& one) { return lists(kCovered.at(one), question.target); });
}

struct PlainLabel {
  PlainLabel(Dice& dice, std::string name)
      : name(std::move(name)), files(dice.some(kGlobs)), tools(dice.some(kTools)), hosts(dice.some(kPeers)) {}
  std::string toml() const {
    return fmt::format("[[labels]]\nname = '{}'\nfiles = {}\ntools = {}\nhosts = {}\n", name,
                       dump_json(files), dump_json(tools), dump_json(hosts));
  }
  std::string name;
  Texts files, tools, hosts;
};

struct PlainRestriction {
  explicit PlainRestriction(Dice& dice)
      : after(dice.some(kNames)),
        network(dice.below(2)),
        except(dice.some(kPeers)),
        write(dice.some(kGlobs)),
        exec(dice.some(kGlobs)),
        tools(dice.some(kTools)) {}
  std::string toml() const {
    return fmt::format("[[restrict]]\nafter = {}\nwrite = {}\nexec = {}\ntools = {}\n", dump_json(after),
                       dump_json(write), dump_json(exec), dump_json(tools)) +
           (network ? "network = true\nnetwork_except = " + dump_json(except) + "\n" : "");
  }
  bool closes(const Question& question) const {
    if (question.kind == Kind::kConnect) return network && !covers(except, question);
    return question.kind != Kind::kRead && covers(question.kind == Kind::kWrite  ? write
                                                  : question.kind == Kind::kExec ? exec
                                                                                 : tools,
                                                  question);
  }
  Texts after;
  bool network;
  Texts except, write, exec, tools;
};

struct PlainPolicy {
  explicit PlainPolicy(Dice& dice) {
    for (const std::string& name : kNames) labels.emplace_back(dice, name);
    for (unsigned count = dice.below(4); count > 0; --count) restrictions.emplace_back(dice);
  }
  // The rules go to a policy and a ceiling by turns.
  std::shared_ptr<const Policy> load() const {
    std::array<std::string, 2> texts{kGrants, "version = 1\n"};
    unsigned turn = 0;
    for (const PlainLabel& label : labels) texts[++turn % 2] += label.toml();
    for (const PlainRestriction& restriction : restrictions) texts[++turn % 2] += restriction.toml();
    return load_text({texts[0]}, {texts[1]});
  }
  // A tool is judged before it gives its labels. A file or socket stays open, so it is judged after.
  bool allows(const Question& question, Texts held) const {
    for (const PlainLabel& label : labels) {
      if (covers(label.files, question) || covers(label.hosts, question)) held.push_back(label.name);
    }
    return question.target != "/ungranted" &&
           std::ranges::none_of(restrictions, [&](const PlainRestriction& one) {
             return one.closes(question) &&
                    std::ranges::all_of(one.after, [&](const auto& name) { return lists(held, name); });
           });
  }
  std::vector<PlainLabel> labels;
  std::vector<PlainRestriction> restrictions;
};

TEST(Labels, TablesAgreeWithTheReferenceAndMoreRulesNeverAllowMore) {
  std::array<unsigned, 2> verdicts{};
  for (unsigned seed = 0; seed < 25; ++seed) {
    Dice dice(seed);
    PlainPolicy plain(dice), stricter = plain;
    stricter.labels.emplace_back(dice, dice.pick(kNames));
    stricter.restrictions.emplace_back(dice);
    const Explainer one(plain.load(), {}, Purpose::kTest), other(stricter.load(), {}, Purpose::kTest);
    for (const Change& change : label_changes(one.policy(), other.policy()))
      EXPECT_FALSE(change.widens) << seed;
    const bool is_wider_back =
        std::ranges::any_of(label_changes(other.policy(), one.policy()), &Change::widens);
    for (const Question& question : all_questions()) {
      const Texts held = dice.some(kNames);
      Texts more = held;
      more.push_back(dice.pick(kNames));
      const auto allows = [&](const Explainer& explainer, const Texts& labels) {
        return explain_in(explainer, question, {labels}).verdict == Verdict::kAllow;
      };
      SCOPED_TRACE(fmt::format("seed {}: {}", seed, question.text()));
      ASSERT_EQ(allows(one, held), plain.allows(question, held));
      ASSERT_LE(allows(one, more), allows(one, held));
      ASSERT_LE(allows(other, held), allows(one, held));
      ASSERT_TRUE(is_wider_back || allows(other, held) == allows(one, held));
      ++verdicts[allows(one, held)];
    }
  }
  EXPECT_GT(std::min(verdicts[0], verdicts[1]), 100U);
}

class Unless {
 public:
  explicit Unless(const std::string& tests)
      : policy_(load_text({"[[restrict]]\ntools = ['t']\nunless." + tests})) {}
  bool passes_call(const Json& arguments) const {
    return policy_->labels().test_arguments("t", arguments).empty();
  }
  bool passes(const Json& value) const { return passes_call(Json::object({{"a", value}})); }

 private:
  std::shared_ptr<const Policy> policy_;
};

// Returns how many of the texts passed. Each that does must satisfy `is_safe`.
unsigned count_passing(const Unless& unless, const std::function<std::string(Dice&)>& make,
                       const std::function<bool(const std::string&)>& is_safe) {
  Dice dice(1);
  unsigned passed = 0;
  for (int i = 0; i < 5000; ++i) {
    const std::string text = make(dice);
    if (!unless.passes(text)) continue;
    ++passed;
    EXPECT_TRUE(is_safe(text)) << text;
  }
  return passed;
}

TEST(Unless, AnEmailAddressIsOneMailboxAtTheDomain) {
  const Unless unless("a = { email_domain = ['ok.test', '*.sub.test'] }");
  for (const char* good : {"ann@ok.test", "Ann.O'Neil+x@OK.test", "a@b.sub.test"})
    EXPECT_TRUE(unless.passes(good)) << good;
  for (const char* bad : {"", "a@sub.test", "a@xok.test", "a@ok.test\n", "Ann <a@ok.test>",
                          "e%evil.test@ok.test", "a@o\u212a.test"})
    EXPECT_FALSE(unless.passes(bad)) << bad;
  const Texts pieces = {"a", "a", ".",  "@", "evil.test", ",", ";",  " ",  "\n",
                        "<", ">", "\"", "(", "%",         "!", "=?", "\\", ":"};
  EXPECT_GT(count_passing(
                unless, [&](Dice& dice) { return dice.text(pieces, 4) + "@ok.test" + dice.text(pieces, 1); },
                [](const std::string& text) {
                  return text.find_first_of("@,; \n<>\"(%!?\\:") == text.rfind("@ok.test") &&
                         (text.ends_with("@ok.test") || text.ends_with("@ok.test."));
                }),
            50U);
}

TEST(Unless, AUrlHasTheSameHostForEveryReader) {
  const Unless unless("a = { url_host = ['ok.test', '10.0.0.0/8', '::1'] }");
  for (const char* good :
       {"https://ok.test", "HTTP://OK.test:80/a@b?c=\u00e9#d", "http://10.1.2.3/", "http://[::1]:1/"})
    EXPECT_TRUE(unless.passes(good)) << good;
  for (const char* bad :
       {"ok.test", "//ok.test", "file://ok.test/", "https://u@ok.test/", "http://010.1.2.3/",
        "http://[10.1.2.3]/", "https://ok.test/ https://evil.test/", "https://%6fk.test/"})
    EXPECT_FALSE(unless.passes(bad)) << bad;
  const Texts pieces = {"evil.test", "@", ":",  "80", "/",   "/", "\\", "?",
                        "#",         ".", "\t", " ",  "%2f", "[", ";"};
  EXPECT_GT(
      count_passing(
          unless,
          [&](Dice& dice) { return "https://" + dice.text(pieces, 1) + "ok.test" + dice.text(pieces, 4); },
          [](const std::string& text) {
            const std::string authority = text.substr(8, text.find_first_of("/?#", 8) - 8);
            const std::string host = authority.substr(0, authority.find(':'));
            return (host == "ok.test" || host == "ok.test.") && authority.find('@') == text.npos &&
                   text.find_first_of("\\\t ") == text.npos;
          }),
      50U);
}

TEST(Unless, APathStaysUnderItsFolder) {
  const Unless unless("a = { under = '/srv/ok/' }");
  for (const char* good : {"/srv/ok", "/srv//ok/./a b/..c", "/srv/ok/100%.txt"})
    EXPECT_TRUE(unless.passes(good)) << good;
  for (const char* bad : {"srv/ok", "/srv/okay", "/srv/ok/a/../b", "/srv/ok/$HOME", "/srv/ok/..;/x"})
    EXPECT_FALSE(unless.passes(bad)) << bad;
  const Texts pieces = {"/", "/", ".", "..", "a", "\\", "%2e", "%2F", "\n", std::string(1, '\0')};
  EXPECT_GT(count_passing(
                unless, [&](Dice& dice) { return "/srv/ok" + dice.text(pieces, 6); },
                [](const std::string& text) {
                  return is_within(std::filesystem::path(text).lexically_normal().native(), "/srv/ok") &&
                         text.find_first_of(std::string("\\%\n\0", 4)) == text.npos;
                }),
            50U);
}

TEST(Unless, PatternsAreAboutTheWholeValue) {
  const Unless wanted("a = { pattern = 'a.*' }"), unwanted("a = { not_pattern = '.*b.*' }");
  Dice dice(1);
  for (int i = 0; i < 1000; ++i) {
    const std::string text = dice.text({"a", "b", "c", "\n"}, 5);
    EXPECT_EQ(wanted.passes(text), text.starts_with('a') && text.find('\n') == text.npos) << text;
    EXPECT_EQ(unwanted.passes(text), text.find('b') == text.npos) << text;
  }
  EXPECT_FALSE(unwanted.passes(1));
}

TEST(Unless, NumbersAndChoicesAreComparedExactly) {
  const Unless bounded("a = { min = -3, max = 2.5 }"), chosen("a = { one_of = [-1, 2, '1', true] }");
  for (int halves = -20; halves <= 20; ++halves) {
    EXPECT_EQ(bounded.passes(halves / 2.0), halves >= -6 && halves <= 5);
    EXPECT_EQ(bounded.passes(halves), halves >= -3 && halves <= 2);
    EXPECT_EQ(chosen.passes(halves / 2.0), halves == -2 || halves == 4);
  }
  for (const Json& other : {Json("0"), Json(false), Json(), Json::object(), Json(UINT64_MAX)})
    EXPECT_FALSE(bounded.passes(other) || chosen.passes(other)) << other;
  EXPECT_FALSE(Unless("a = { max = 9007199254740992 }").passes(9007199254740993));
}

TEST(Unless, EverythingThatAToolMayTakeForTheArgumentIsTested) {
  const Unless unless("'ask.to_id' = { one_of = [1] }");
  for (const char* good :
       {"{}", R"({"ask": {}})", R"({"ask": [{"to_id": [1, [1]]}], "asks": 2})", R"({"to_id": 2})"})
    EXPECT_TRUE(unless.passes_call(parse_json(good))) << good;
  for (const char* bad :
       {R"({"ask": {"to_id": [1, 2]}})", R"({"ask": [{}, {"to_id": 2}]})", R"({"ask": "{\"to_id\": 2}"})",
        R"({"ask.to_id": 2})", R"({"ask": {"to_id": 1, "toId": 2}})", R"({"a\u017f\u212a": {"TO_ID": 2}})",
        R"({"ask": {"to_id.0": 2}})"})
    EXPECT_FALSE(unless.passes_call(parse_json(bad))) << bad;
}

}  // namespace
}  // namespace cordon::policy
