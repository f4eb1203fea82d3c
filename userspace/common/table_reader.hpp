// Reads a TOML table strictly, and collects every error instead of stopping at the first.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "userspace/common/diagnostic.hpp"
#include "userspace/common/toml.hpp"

namespace cordon {

inline constexpr std::size_t kMaxRules = 10'000;  // list entries in one file

// A view of one table, which remembers the keys that were asked for.
class TableReader {
 public:
  using Visitor = std::function<void(TableReader&)>;

  // Shows the top table to `visit`. A key that no visitor asks for is an error.
  static std::vector<Diagnostic> read(const std::string& file, std::string_view text, const Visitor& visit);

  SourcePosition position() const { return position_of(table_); }
  static SourcePosition position_of(const toml::node& node);
  // Throws Error unless it is a string.
  static std::string_view text_of(const toml::node& node);
  void fail(SourcePosition at, std::string message, std::string suggestion = {});
  bool has(std::string_view key) const { return table_.contains(key); }
  bool has_list(std::string_view key) const { return table_[key].is_array(); }
  std::vector<std::string_view> keys() const;
  void require(std::string_view key, std::string suggestion);

  void table(std::string_view key, const Visitor& visit);
  // For a table among the elements of the list `key`.
  void inner(std::string_view key, const toml::table& table, const Visitor& visit);
  // These two return where the key is, or line 0 if it is not there.
  SourcePosition tables(std::string_view key, const Visitor& visit);
  SourcePosition elements(std::string_view key, const std::function<void(const toml::node&)>& visit);

  // `convert` takes the node and throws Error for a bad value.
  template <typename Convert>
  auto value(std::string_view key, Convert convert) {
    std::optional<Located<std::invoke_result_t<Convert, const toml::node&>>> result;
    if (const toml::node* node = find(key)) {
      attempt(key, *node, [&] { result = {convert(*node), position_of(*node)}; });
    }
    return result;
  }

  // Here `parse` takes the text of a string.
  template <typename Parse>
  auto string(std::string_view key, Parse parse) {
    return value(key, [&](const toml::node& node) { return parse(text_of(node)); });
  }

  template <typename Parse>
  auto strings(std::string_view key, Parse parse) {
    LocatedList<std::invoke_result_t<Parse, std::string_view>> list;
    list.at = elements(key, [&](const toml::node& node) {
      list.push_back({parse(text_of(node)), position_of(node)});
    });
    return list;
  }

  bool flag(std::string_view key);

 private:
  struct Shared {
    const std::string& file;
    std::vector<Diagnostic> errors;
    std::size_t elements = 0;
  };

  TableReader(const toml::table& table, std::string name, Shared& shared)
      : table_(table), name_(std::move(name)), shared_(shared) {}
  const toml::node* find(std::string_view key);
  std::string full_name(std::string_view key) const;
  void attempt(std::string_view key, const toml::node& node, const std::function<void()>& step);
  void visit_all(const Visitor& visit);

  const toml::table& table_;
  std::string name_;
  Shared& shared_;
  std::vector<std::string_view> known_keys_;
};

// The index of `word` among `choices`. Throws Error, with a suggestion.
std::size_t choose(std::string_view word, std::span<const std::string_view> choices);

}  // namespace cordon
