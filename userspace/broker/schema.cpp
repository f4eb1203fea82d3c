#include "userspace/broker/schema.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "base/error.hpp"
#include "userspace/broker/canonical_json.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/percent.hpp"
#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

constexpr int kMaxSchemaDepth = 600;
constexpr std::size_t kQuotedBytes = 200;

struct Problem {
  std::string message;
  std::string place;  // built on the way out, so that valid values cost no text
};
using Mismatch = std::optional<Problem>;

Mismatch fails(std::string message) { return Problem{std::move(message), {}}; }

Mismatch within(Mismatch mismatch, std::string_view step) {
  mismatch->place.insert(0, shorten(step, kQuotedBytes));
  return mismatch;
}

std::string cited(const Json& value) { return shorten(dump_json(value), kQuotedBytes); }

const Json* keyword(const Json& schema, std::string_view name) {
  const auto found = schema.find(name);
  return found == schema.end() ? nullptr : &*found;
}

bool has_type(const Json& value, const Json& type) {
  if (type.is_array())
    return std::ranges::any_of(type, [&](const Json& one) { return has_type(value, one); });
  const auto& name = type.get_ref<const std::string&>();
  return name == "integer" ? is_whole(value) : name == value.type_name();
}

bool same_value(const Json& a, const Json& b) {
  if (!a.is_structured() || !b.is_structured()) return a == b;
  return a.size() == b.size() && canonical_json(a) == canonical_json(b);
}

Mismatch check_count(const Json& schema, std::size_t count, const char* least, const char* most,
                     const char* unit) {
  if (const Json* bound = keyword(schema, least); bound != nullptr && count < exact_number(*bound))
    return fails("must have at least " + cited(*bound) + unit);
  if (const Json* bound = keyword(schema, most); bound != nullptr && count > exact_number(*bound))
    return fails("must have at most " + cited(*bound) + unit);
  return {};
}

Mismatch check_number(const Json& schema, long double number) {
  const auto bound = [&](const char* name) {
    const Json* found = keyword(schema, name);
    return found != nullptr && found->is_number() ? found : nullptr;
  };
  if (const Json* limit = bound("minimum"); limit != nullptr && number < exact_number(*limit))
    return fails("must be at least " + cited(*limit));
  if (const Json* limit = bound("maximum"); limit != nullptr && number > exact_number(*limit))
    return fails("must be at most " + cited(*limit));
  if (const Json* limit = bound("exclusiveMinimum"); limit != nullptr && number <= exact_number(*limit))
    return fails("must be more than " + cited(*limit));
  if (const Json* limit = bound("exclusiveMaximum"); limit != nullptr && number >= exact_number(*limit))
    return fails("must be less than " + cited(*limit));
  if (const Json* unit = bound("multipleOf")) {
    // 0.07 is a multiple of 0.01, though their doubles are not.
    const long double slack = is_whole(*unit) ? 0 : std::abs(number) * 1e-15L;
    if (std::abs(std::remainder(number, exact_number(*unit))) > slack)
      return fails("must be a multiple of " + cited(*unit));
  }
  return {};
}

// Schemas hold ECMAScript's patterns, in which \s covers Unicode's spaces and \uXXXX is a character.
std::string in_re2_syntax(std::string_view pattern) {
  constexpr std::string_view kSpaces =
      R"(\t-\r \xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF})";
  constexpr std::string_view kOthers =
      R"(\x00-\x08\x0E-\x1F!-\x9F\xA1-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027}\x{202A}-\x{202E})"
      R"(\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{FEFE}\x{FF00}-\x{10FFFF})";
  std::string translated;
  bool in_class = false;
  while (!pattern.empty()) {
    const std::string_view token = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    pattern.remove_prefix(token.size());
    if (token == "[" || token == "]") in_class = token == "[";
    if (token == "\\s" || token == "\\S") {
      translated.append(in_class ? "" : "[").append(token == "\\s" ? kSpaces : kOthers);
      if (!in_class) translated += ']';
      if (in_class && pattern.starts_with('-')) translated += '\\';  // no range starts at a class
    } else if (token == "\\u" && pattern.size() >= 4 && pattern[0] != '{') {
      translated.append("\\x{").append(pattern.substr(0, 4)).append("}");
      pattern.remove_prefix(4);
    } else {
      translated += token == "\\u" ? "\\x" : token;
    }
  }
  return translated;
}

// Until draft 7, the keywords beside a $ref mean nothing.
bool has_lone_references(const Json& root) {
  const Json* dialect = keyword(root, "$schema");
  return dialect != nullptr && dialect->is_string() &&
         dialect->get_ref<const std::string&>().find("/draft-0") != std::string::npos;
}

// Owns one check: the steps that it has left, and the patterns that it has compiled.
class SchemaChecker {
 public:
  SchemaChecker(const Json& root, std::size_t steps) : root_(root), steps_(steps) {}

  Mismatch check(const Json& schema, const Json& value) {
    spend(1);
    if (schema.is_boolean()) return schema.get<bool>() ? Mismatch() : fails("is not allowed");
    if (!schema.is_object()) throw Error("a subschema is neither an object nor a boolean");
    if (++depth_ > kMaxSchemaDepth) throw Error("its references go round in a circle");
    Mismatch mismatch = check_keywords(schema, value);
    --depth_;
    return mismatch;
  }

 private:
  Mismatch check_keywords(const Json& schema, const Json& value) {
    if (const Json* nullable = value.is_null() ? keyword(schema, "nullable") : nullptr;
        nullable != nullptr && *nullable == true) {
      ++unchecked_;  // OpenAPI's keyword, which a tool may not know
      return {};
    }
    if (const Json* reference = lone_references_ ? keyword(schema, "$ref") : nullptr)
      return check(resolve(*reference), value);
    Mismatch mismatch = check_identity(schema, value);
    if (!mismatch && value.is_number()) mismatch = check_number(schema, exact_number(value));
    if (!mismatch && value.is_string()) mismatch = check_string(schema, value.get_ref<const std::string&>());
    if (!mismatch && value.is_array()) mismatch = check_array(schema, value);
    if (!mismatch && value.is_object()) mismatch = check_object(schema, value);
    if (!mismatch) mismatch = check_combinations(schema, value);
    return mismatch;
  }

  void spend(std::size_t steps) {
    if (steps > steps_) throw Error("checking these arguments against it takes too long");
    steps_ -= steps;
  }

  // Empty for a pattern that RE2, which matches in linear time, cannot express.
  std::optional<bool> matches(const std::string& pattern, const std::string& text) {
    spend(text.size() / 16);
    auto compiled = patterns_.find(pattern);
    if (compiled == patterns_.end())
      compiled = patterns_.try_emplace(pattern, in_re2_syntax(pattern), RE2::Quiet).first;
    if (compiled->second.ok()) return RE2::PartialMatch(text, compiled->second);
    ++unchecked_;
    return {};
  }

  // As check(), and whether the value fits only as far as is checked here. Such a fit must not count against
  // it.
  std::pair<Mismatch, bool> check_or_guess(const Json& schema, const Json& value) {
    const std::size_t before = unchecked_;
    Mismatch mismatch = check(schema, value);
    const bool guessed = !mismatch && unchecked_ != before;
    return {std::move(mismatch), guessed};
  }

  const Json& resolve(const std::string& reference) const {
    if (reference != "#" && !reference.starts_with("#/"))
      throw Error("$ref " + cited(reference) + " is not a pointer into the schema itself");
    // Some generators encode the pointer, as a URI's fragment should be, and some do not.
    const std::string written = reference.substr(1);
    const Json::json_pointer decoded(percent_decode(written).value_or(written));
    return root_.at(root_.contains(decoded) ? decoded : Json::json_pointer(written));
  }

  Mismatch check_identity(const Json& schema, const Json& value) {
    if (const Json* type = keyword(schema, "type"); type != nullptr && !has_type(value, *type))
      return fails("must be of type " + cited(*type) + ", not " + value.type_name());
    if (const Json* only = keyword(schema, "const"); only != nullptr && !same_value(*only, value))
      return fails("must be " + cited(*only));
    if (const Json* choices = keyword(schema, "enum")) {
      spend(choices->size() / 64);
      if (std::ranges::none_of(*choices, [&](const Json& choice) { return same_value(choice, value); }))
        return fails("must be one of " + cited(*choices));
    }
    return {};
  }

  Mismatch check_string(const Json& schema, const std::string& text) {
    if (schema.contains("format")) ++unchecked_;
    if (schema.contains("minLength") || schema.contains("maxLength")) {
      spend(text.size() / 64);
      const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
      if (auto mismatch = check_count(schema, length, "minLength", "maxLength", " characters"))
        return mismatch;
    }
    if (const Json* pattern = keyword(schema, "pattern");
        pattern != nullptr && matches(*pattern, text) == false)
      return fails("must match " + cited(*pattern));
    return {};
  }

  Mismatch check_array(const Json& schema, const Json& array) {
    if (auto mismatch = check_count(schema, array.size(), "minItems", "maxItems", " items")) return mismatch;
    if (schema.contains("unevaluatedItems")) ++unchecked_;
    const Json* leading = keyword(schema, "prefixItems");
    const Json* rest = keyword(schema, "items");
    if (rest != nullptr && rest->is_array())
      leading = std::exchange(rest, keyword(schema, "additionalItems"));
    for (std::size_t i = 0; i < array.size(); ++i) {
      const Json* item = leading != nullptr && i < leading->size() ? &leading->at(i) : rest;
      if (item == nullptr) break;
      if (auto mismatch = check(*item, array[i])) return within(mismatch, "[" + std::to_string(i) + "]");
    }
    if (schema.value("uniqueItems", false)) {
      std::unordered_set<std::string> seen;
      for (const Json& item : array) {
        const auto [text, fresh] = seen.insert(canonical_json(item));
        if (!fresh) return fails("must not repeat " + cited(item));
        spend(1 + text->size() / 64);
      }
    }
    const Json* wanted = keyword(schema, "contains");
    if (wanted == nullptr) return {};
    const auto count = std::ranges::count_if(array, [&](const Json& item) { return !check(*wanted, item); });
    if (count == 0 && !schema.contains("minContains"))
      return fails("must hold an item like " + cited(*wanted));
    return check_count(schema, count, "minContains", "maxContains", " matching items");
  }

  static Mismatch check_required(const Json& names, const Json& object) {
    for (const Json& name : names)
      if (!object.contains(name.get_ref<const std::string&>())) return fails("must have " + cited(name));
    return {};
  }

  Mismatch check_member(const Json& schema, const std::string& name, const Json& value) {
    const Json* properties = keyword(schema, "properties");
    const Json* own = properties == nullptr ? nullptr : keyword(*properties, name);
    if (own != nullptr)
      if (auto mismatch = check(*own, value)) return mismatch;
    bool described = own != nullptr;
    if (const Json* patterns = keyword(schema, "patternProperties")) {
      for (const auto& [pattern, subschema] : patterns->get_ref<const Json::object_t&>()) {
        const std::optional<bool> match = matches(pattern, name);
        described = described || match != false;
        if (match == true)
          if (auto mismatch = check(subschema, value)) return mismatch;
      }
    }
    if (const Json* names = keyword(schema, "propertyNames"))
      if (auto mismatch = check(*names, Json(name))) return fails("has a name that " + mismatch->message);
    const Json* others = keyword(schema, "additionalProperties");
    return described || others == nullptr ? Mismatch() : check(*others, value);
  }

  Mismatch check_object(const Json& schema, const Json& object) {
    spend(object.size());
    if (schema.contains("unevaluatedProperties")) ++unchecked_;
    if (auto mismatch = check_count(schema, object.size(), "minProperties", "maxProperties", " members"))
      return mismatch;
    if (const Json* required = keyword(schema, "required"))
      if (auto mismatch = check_required(*required, object)) return mismatch;
    for (const auto& [name, value] : object.get_ref<const Json::object_t&>())
      if (auto mismatch = check_member(schema, name, value)) return within(mismatch, "." + name);
    for (const char* kind : {"dependentRequired", "dependentSchemas", "dependencies"}) {
      const Json* dependencies = keyword(schema, kind);
      if (dependencies == nullptr) continue;
      for (const auto& [name, needs] : dependencies->get_ref<const Json::object_t&>())
        if (object.contains(name))
          if (auto mismatch = needs.is_array() ? check_required(needs, object) : check(needs, object))
            return mismatch;
    }
    return {};
  }

  Mismatch check_choice(const Json& choices, const Json& value, bool exactly_one) {
    int fitting = 0;
    bool may_fit = false;
    std::string reasons;
    for (const Json& choice : choices) {
      if (const auto [mismatch, guessed] = check_or_guess(choice, value); mismatch)
        reasons += (reasons.empty() ? "" : "; or ") + (mismatch->place.empty() ? "it" : mismatch->place) +
                   " " + mismatch->message;
      else if (guessed && exactly_one)
        may_fit = true;
      else if (++fitting == 1 && !exactly_one)
        break;
    }
    if (fitting == 0 && !may_fit)
      return fails("fits no alternative (" + shorten(reasons, 3 * kQuotedBytes) + ")");
    return fitting <= 1 ? Mismatch() : fails("fits more than one alternative of oneOf");
  }

  Mismatch check_combinations(const Json& schema, const Json& value) {
    if (const Json* reference = keyword(schema, "$ref"))
      if (auto mismatch = check(resolve(*reference), value)) return mismatch;
    if (const Json* all = keyword(schema, "allOf"))
      for (const Json& part : *all)
        if (auto mismatch = check(part, value)) return mismatch;
    if (const Json* any = keyword(schema, "anyOf"))
      if (auto mismatch = check_choice(*any, value, false)) return mismatch;
    if (const Json* one = keyword(schema, "oneOf"))
      if (auto mismatch = check_choice(*one, value, true)) return mismatch;
    if (const Json* forbidden = keyword(schema, "not"))
      if (const auto [mismatch, guessed] = check_or_guess(*forbidden, value); !mismatch && !guessed)
        return fails("must not be like " + cited(*forbidden));
    if (const Json* condition = keyword(schema, "if")) {
      const auto [mismatch, guessed] = check_or_guess(*condition, value);
      const auto check_branch = [&](const char* name) {
        const Json* branch = keyword(schema, name);
        return branch == nullptr ? Mismatch() : check(*branch, value);
      };
      Mismatch first = check_branch(mismatch ? "else" : "then");
      if (first && (!guessed || check_branch("else"))) return first;
    }
    return {};
  }

  const Json& root_;
  const bool lone_references_ = has_lone_references(root_);
  std::size_t steps_;
  int depth_ = 0;
  std::size_t unchecked_ = 0;  // how often a keyword was left to the tool
  std::map<std::string, RE2> patterns_;
};

}  // namespace

std::optional<std::string> schema_problem(const Json& schema, const Json& value, std::size_t steps) {
  try {
    const Mismatch mismatch = SchemaChecker(schema, steps).check(schema, value);
    if (!mismatch) return {};
    return "arguments" + mismatch->place + " " + mismatch->message;
  } catch (const Json::exception& error) {
    throw Error(std::string("it is malformed: ") + error.what());
  }
}

}  // namespace cordon::broker
