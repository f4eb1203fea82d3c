// Each test takes only text that every reader understands alike. What is merely unusual fails too.
#include "userspace/policy/argument_test.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <memory>

#include "userspace/common/json.hpp"
#include "userspace/common/table_reader.hpp"
#include "userspace/common/toml_json.hpp"
#include "userspace/policy/label_format.hpp"

namespace cordon::policy {
namespace {

using Accepts = std::function<bool(const Json&)>;

const std::string& setting_text(const Json& setting) {
  if (!setting.is_string()) throw Error("it must be a string; put it in quotes");
  return setting.get_ref<const std::string&>();
}

Accepts for_strings(std::function<bool(const std::string&)> accepts) {
  return [accepts = std::move(accepts)](const Json& value) {
    return value.is_string() && accepts(value.get_ref<const std::string&>());
  };
}

Accepts one_of(const Json& setting) {
  if (setting.is_structured()) throw Error("it must be a string, a number, true or false");
  return [setting](const Json& value) {
    return setting.is_number() ? value.is_number() && exact_number(value) == exact_number(setting)
                               : value == setting;
  };
}

// RFC 5322's dot-atom, less % and !, by which some servers route, and ?, which can start an encoded word.
Accepts email_domain(const Json& setting) {
  return for_strings([wanted = HostPattern::parse(setting_text(setting))](const std::string& text) {
    static const RE2 address(R"([\w#$&'*+=^{}~-]+(?:\.[\w#$&'*+=^{}~-]+)*@([0-9A-Za-z.-]+))");
    std::string domain;
    const auto host = RE2::FullMatch(text, address, &domain) ? HostName::parse(domain) : std::nullopt;
    return host && wanted.matches(*host);
  });
}

// RFC 3986, with no user information and no escape in the host. Readers disagree on those, on backslashes and
// on white space.
Accepts url_host(const Json& setting) {
  return for_strings([wanted = PeerPattern::parse(setting_text(setting))](const std::string& text) {
    static const RE2 url(R"([Hh][Tt][Tt][Pp][Ss]?://(?:([\w.-]+)|\[([0-9A-Fa-f.]*:[0-9A-Fa-f:.]*)\]))"
                         R"((?::\d{1,5})?(?:[/?#][\w\pL\pM\pN.~:/?#\[\]@!$&'()*+,;=%-]*)?)");
    std::string name, ipv6;
    if (!RE2::FullMatch(text, url, &name, &ipv6)) return false;
    if (const auto address = Address::parse(name + ipv6)) return wanted.matches(*address);
    const auto host = HostName::parse(name);
    return host && wanted.matches(*host);
  });
}

// Empty for a path that some tool would take for another: by .., an escape, a variable or a second line.
std::optional<std::string> unambiguous_path(const std::string& text) {
  static const RE2 ambiguous(
      R"([\\\pC\p{Zl}\p{Zp}]|%(?:2[5EeFf]|5[Cc]|[01][[:xdigit:]])|\$[{(A-Z]|/\.[. ]+(?:[/;]|$))");
  if (!text.starts_with('/') || RE2::PartialMatch(text, ambiguous)) return std::nullopt;
  std::string path;
  for (const std::string_view name : split_path(text)) {
    if (name != ".") path.append("/").append(name);
  }
  return path.empty() ? "/" : path;
}

Accepts under(const Json& setting) {
  const auto folder = unambiguous_path(setting_text(setting));
  if (!folder || folder->find('*') != std::string::npos)
    throw Error("it must be a full path, starting with /, with no .., * or variable");
  return for_strings([folder = *folder](const std::string& text) {
    const auto path = unambiguous_path(text);
    return path && is_within(*path, folder);
  });
}

// A line break must not get text past a pattern that is to keep it out.
Accepts matching(const Json& setting, bool wanted) {
  RE2::Options options(RE2::Quiet);
  options.set_dot_nl(!wanted);
  const auto expression = std::make_shared<const RE2>(setting_text(setting), options);
  if (!expression->ok()) throw Error("it is not an RE2 expression: " + expression->error());
  return for_strings(
      [expression, wanted](const std::string& text) { return RE2::FullMatch(text, *expression) == wanted; });
}

Accepts within_bound(const Json& setting, bool is_least) {
  if (!setting.is_number()) throw Error("it must be a number, without quotes");
  return [bound = exact_number(setting), is_least](const Json& value) {
    return value.is_number() && (is_least ? exact_number(value) >= bound : exact_number(value) <= bound);
  };
}

struct TestKind {
  std::string_view name;
  bool takes_list;  // of which a value has to satisfy one
  Accepts (*make)(const Json& setting);
};

constexpr TestKind kTestKinds[] = {
    {"one_of", true, one_of},
    {"email_domain", true, email_domain},
    {"url_host", true, url_host},
    {"under", true, under},
    {"pattern", false, [](const Json& setting) { return matching(setting, true); }},
    {"not_pattern", false, [](const Json& setting) { return matching(setting, false); }},
    {"min", false, [](const Json& setting) { return within_bound(setting, true); }},
    {"max", false, [](const Json& setting) { return within_bound(setting, false); }},
};

ArgumentTest make_test(std::string_view argument, const TestKind& kind, const Json& setting) {
  ArgumentTest test{std::string(argument), std::string(kind.name)};
  std::vector<Accepts> choices;
  for (const Json& one : kind.takes_list&& setting.is_array() ? setting : Json::array({setting})) {
    choices.push_back(kind.make(one));
    test.values.push_back(dump_json(one));
  }
  test.accepts = [choices = std::move(choices)](const Json& value) {
    return std::ranges::any_of(choices, [&](const Accepts& accepts) { return accepts(value); });
  };
  return test;
}

// Some decoders match a key whatever its case, the Kelvin sign and the long s included, and some whatever its
// underscores and hyphens.
std::string folded_key(std::string_view key) {
  std::string folded;
  for (; !key.empty(); key.remove_prefix(1)) {
    if (key.starts_with("\u212a") || key.starts_with("\u017f")) {
      const bool is_kelvin = key.starts_with("\u212a");
      folded += is_kelvin ? 'k' : 's';
      key.remove_prefix(is_kelvin ? 2 : 1);
    } else if (key[0] != '_' && key[0] != '-') {
      folded += key[0] >= 'A' && key[0] <= 'Z' ? static_cast<char>(key[0] - 'A' + 'a') : key[0];
    }
  }
  return folded;
}

// `rest` is what is left of the argument's folded name, with a dot before each part. A key may itself hold
// dots, and so be several parts, or go on beneath the argument.
bool passes_beneath(const Json& value, std::string_view rest, const Accepts& accepts) {
  if (value.is_array())
    return std::ranges::all_of(value, [&](const Json& item) { return passes_beneath(item, rest, accepts); });
  if (rest.empty()) return accepts(value);
  if (!value.is_object()) return false;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    const std::string part = "." + folded_key(key);
    if (part.starts_with(rest) && part.size() > rest.size() && part[rest.size()] == '.') return false;
    if (!rest.starts_with(part) || (rest.size() > part.size() && rest[part.size()] != '.')) continue;
    if (!passes_beneath(member, rest.substr(part.size()), accepts)) return false;
  }
  return true;
}

}  // namespace

bool ArgumentTest::passes(const Json& arguments) const {
  return passes_beneath(arguments, "." + folded_key(argument), accepts);
}

bool ArgumentTest::implies(const ArgumentTest& other) const {
  if (argument != other.argument || kind != other.kind) return false;
  const bool values_are_examples = kind == "min" || kind == "max" || kind == "under";
  return std::ranges::all_of(values, [&](const std::string& value) {
    return values_are_examples ? other.accepts(parse_json(value))
                               : std::ranges::count(other.values, value) > 0;
  });
}

std::string ArgumentTest::text() const {
  const bool is_list = std::ranges::find(kTestKinds, kind, &TestKind::name)->takes_list;
  return fmt::format("{} = {}{}{}", kind, is_list ? "[" : "", fmt::join(values, ", "), is_list ? "]" : "");
}

std::vector<ArgumentTest> read_argument_tests(TableReader& unless) {
  std::vector<ArgumentTest> tests;
  if (unless.keys().empty())
    unless.fail(unless.position(), "`unless` is empty, so every call would escape", "test an argument");
  for (const std::string_view argument : unless.keys()) {
    unless.table(argument, [&](TableReader& table) {
      if (("." + std::string(argument) + ".").find("..") != std::string::npos)
        table.fail(table.position(), "an argument's name is empty");
      if (table.keys().empty())
        table.fail(table.position(), "the argument has no test", "give one, as in { one_of = [\"a\"] }");
      for (const TestKind& kind : kTestKinds) {
        auto test = table.value(
            kind.name, [&](const toml::node& node) { return make_test(argument, kind, json_of(node)); });
        if (test) tests.push_back(std::move(test->value));
      }
    });
  }
  return tests;
}

}  // namespace cordon::policy
