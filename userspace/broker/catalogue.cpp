#include "userspace/broker/catalogue.hpp"

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cstring>

#include "userspace/common/edit_distance.hpp"
#include "userspace/common/text.hpp"

namespace cordon::broker {
namespace {

constexpr std::size_t kMaxQueryWords = 32;

int relevance(const Tool& tool, const std::vector<std::string>& words) {
  int score = 0;
  for (const std::string& word : words) {
    if (tool.name == word) score += 10;
    if (strcasestr(tool.name.c_str(), word.c_str()) != nullptr) score += 3;
    if (strcasestr(tool.description.c_str(), word.c_str()) != nullptr) score += 1;
  }
  return score;
}

// Without case and separators, which models often get wrong.
std::string letters_of(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name.substr(name.starts_with("mcp__") ? 5 : 0))
    if (std::isalnum(letter) != 0 || letter > 127) letters += static_cast<char>(std::tolower(letter));
  return letters;
}

}  // namespace

std::string intended_tool(const ToolAccessOptions& options, std::string_view name) {
  if (!options.tools) return "";
  const std::string typed = letters_of(name);
  std::size_t nearest = std::min<std::size_t>(typed.size() / 4, 2) + 1;
  std::string intended;
  for (const Tool& tool : options.tools->tools()) {
    const std::string_view without_server = std::string_view(tool.name).substr(tool.name.rfind('.') + 1);
    for (const std::string& known : {letters_of(tool.name), letters_of(without_server)}) {
      if (std::max(known.size(), typed.size()) - std::min(known.size(), typed.size()) >= nearest) continue;
      const std::size_t distance = edit_distance(typed, known);
      if (distance >= nearest) continue;
      nearest = distance;
      intended = tool.name;
    }
  }
  return intended.empty() || options.decide(intended, true).effect == ToolVerdict::kDeny ? "" : intended;
}

std::string search_tools(const ToolAccessOptions& options, std::string_view query, Notation notation) {
  if (!options.tools) return "[]";
  std::vector<std::string> words;
  boost::split(words, query, boost::is_any_of(" \t\n,*"));
  std::erase(words, "");
  words.resize(std::min(words.size(), kMaxQueryWords));

  std::vector<std::pair<int, const Tool*>> ranked;
  for (const Tool& tool : options.tools->tools())
    if (const int score = relevance(tool, words); score > 0 || words.empty())
      ranked.emplace_back(score, &tool);
  std::ranges::stable_sort(ranked, [](const auto& a, const auto& b) { return a.first > b.first; });

  std::string json = "[";
  for (const auto& [score, tool] : ranked) {
    const ToolVerdict::Effect effect = options.decide(tool->name, true).effect;
    if (effect == ToolVerdict::kDeny) continue;
    append_json_string(json.append(json.size() > 1 ? ",\n" : "").append(R"({"name":)"), tool->name);
    append_json_string(json.append(R"(,"description":)"), tool->description);
    append_json_string(json.append(R"(,"signature":)"), signature(*tool, notation));
    json.append(R"(,"input_schema":)").append(tool->input_schema.empty() ? "{}" : tool->input_schema);
    if (!tool->output_schema.empty()) json.append(R"(,"output_schema":)").append(tool->output_schema);
    json += effect == ToolVerdict::kAsk ? R"(,"needs_approval":true})" : "}";
  }
  return json + "]";
}

}  // namespace cordon::broker
