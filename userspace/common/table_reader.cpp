#include "userspace/common/table_reader.hpp"

#include <algorithm>
#include <utility>

#include "userspace/common/edit_distance.hpp"
#include "userspace/common/text.hpp"

namespace cordon {
namespace {

std::string suggest(std::string_view word, std::span<const std::string_view> choices) {
  const auto distance = [&](std::string_view choice) { return edit_distance(word.substr(0, 64), choice); };
  const std::string_view nearest = *std::ranges::min_element(choices, {}, distance);
  if (distance(nearest) <= 2) return "did you mean \"" + std::string(nearest) + "\"?";
  std::string all = "use one of";
  for (const std::string_view& choice : choices)
    all.append(&choice == choices.data() ? " " : ", ").append(choice);
  return all;
}

std::string excerpt(std::string_view text) { return '"' + shorten(text, 80) + '"'; }

}  // namespace

std::vector<Diagnostic> TableReader::read(const std::string& file, std::string_view text,
                                          const Visitor& visit) {
  Shared shared{file};
  try {
    const toml::table top = parse_toml(text);
    TableReader(top, "", shared).visit_all(visit);
  } catch (const toml::parse_error& error) {
    return {{file, error.source().begin.line, error.source().begin.column, std::string(error.description())}};
  }
  std::ranges::stable_sort(shared.errors, {},
                           [](const Diagnostic& error) { return std::pair(error.line, error.column); });
  return std::move(shared.errors);
}

SourcePosition TableReader::position_of(const toml::node& node) {
  return {std::max(node.source().begin.line, 1U), std::max(node.source().begin.column, 1U)};
}

void TableReader::fail(SourcePosition at, std::string message, std::string suggestion) {
  shared_.errors.push_back({shared_.file, at.line, at.column, std::move(message), std::move(suggestion)});
}

std::vector<std::string_view> TableReader::keys() const {
  std::vector<std::string_view> names;
  for (const auto& [key, value] : table_) names.push_back(key.str());
  return names;
}

void TableReader::require(std::string_view key, std::string suggestion) {
  if (!has(key)) fail(position(), full_name(key) + " is missing", std::move(suggestion));
}

void TableReader::table(std::string_view key, const Visitor& visit) {
  const toml::node* node = find(key);
  if (!node) return;
  if (!node->is_table()) return fail(position_of(*node), full_name(key) + " must be a table");
  inner(key, *node->as_table(), visit);
}

void TableReader::inner(std::string_view key, const toml::table& table, const Visitor& visit) {
  TableReader(table, full_name(key), shared_).visit_all(visit);
}

SourcePosition TableReader::tables(std::string_view key, const Visitor& visit) {
  const std::string advice = "start each entry with [[" + full_name(key) + "]]";
  if (const toml::node* node = find(key); node && !node->is_array()) {
    fail(position_of(*node), full_name(key) + " must be a list of tables", advice);
    return {};
  }
  return elements(key, [&](const toml::node& node) {
    if (!node.is_table()) throw Error("it must be a table; " + advice);
    inner(key, *node.as_table(), visit);
  });
}

SourcePosition TableReader::elements(std::string_view key,
                                     const std::function<void(const toml::node&)>& visit) {
  const toml::node* node = find(key);
  if (!node) return {};
  if (!node->is_array()) {
    fail(position_of(*node), full_name(key) + " must be a list", "put the value in [ ]");
    return {};
  }
  for (const toml::node& element : *node->as_array()) {
    if (++shared_.elements == kMaxRules + 1) {
      fail(position_of(element), "the file has more than " + std::to_string(kMaxRules) + " rules",
           "grant folders or patterns in place of single files");
    }
    if (shared_.elements > kMaxRules) break;
    attempt(key, element, [&] { visit(element); });
  }
  return position_of(*node);
}

bool TableReader::flag(std::string_view key) {
  const auto found = value(key, [](const toml::node& node) {
    if (!node.is_boolean()) throw Error("it must be true or false");
    return node.as_boolean()->get();
  });
  return found && found->value;
}

std::string_view TableReader::text_of(const toml::node& node) {
  if (!node.is_string()) throw Error("it must be a string; put it in quotes");
  return node.as_string()->get();
}

const toml::node* TableReader::find(std::string_view key) {
  if (std::ranges::find(known_keys_, key) == known_keys_.end()) known_keys_.push_back(key);
  return table_.get(key);
}

std::string TableReader::full_name(std::string_view key) const {
  return name_.empty() ? std::string(key) : name_ + "." + std::string(key);
}

void TableReader::attempt(std::string_view key, const toml::node& node, const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    const std::string_view what = error.what();
    const std::size_t split = what.find("; ");
    const std::string shown = node.is_string() ? " " + excerpt(text_of(node)) : "";
    fail(position_of(node),
         "bad value" + shown + " for " + full_name(key) + ": " + std::string(what.substr(0, split)),
         split == what.npos ? "" : std::string(what.substr(split + 2)));
  }
}

void TableReader::visit_all(const Visitor& visit) {
  visit(*this);
  for (const auto& [key, node] : table_) {
    if (std::ranges::find(known_keys_, key.str()) != known_keys_.end()) continue;
    fail({key.source().begin.line, key.source().begin.column},
         "unknown key " + excerpt(key.str()) + (name_.empty() ? "" : " in [" + name_ + "]"),
         suggest(key.str(), known_keys_));
  }
}

std::size_t choose(std::string_view word, std::span<const std::string_view> choices) {
  const auto found = std::ranges::find(choices, word);
  if (found == choices.end()) throw Error("it is not a known word; " + suggest(word, choices));
  return found - choices.begin();
}

}  // namespace cordon
