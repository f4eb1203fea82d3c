#include "userspace/broker/catalogue.hpp"

#include <algorithm>
#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cstring>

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

}  // namespace

std::string search_tools(const ToolAccessOptions& options, std::string_view query) {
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
    append_json_string(json.append(json.size() > 1 ? "," : "").append(R"({"name":)"), tool->name);
    append_json_string(json.append(R"(,"description":)"), tool->description);
    json.append(R"(,"input_schema":)").append(tool->input_schema.empty() ? "{}" : tool->input_schema);
    if (!tool->output_schema.empty()) json.append(R"(,"output_schema":)").append(tool->output_schema);
    json += effect == ToolVerdict::kAsk ? R"(,"needs_approval":true})" : "}";
  }
  return json + "]";
}

}  // namespace cordon::broker
