#include "userspace/audit/history.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/path.hpp"
#include "userspace/audit/cursor.hpp"
#include "userspace/audit/kept_code.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

// A fold counts its operations only as a whole, so the first file gets any that are left over.
void visit_each_file(Json& one, const Record& fold, const std::function<void(const Json&)>& visit) {
  using enum Field;
  const std::vector<std::string_view> files = fold.items(kFiles), new_files = fold.items(kNewFiles);
  const std::uint64_t count = std::max<std::uint64_t>(fold.integer(kCount), files.size());
  for (const char* key : {"files", "new_files", "target_base64"}) one.erase(key);
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::string target = join_path(fold[kTarget], files[i]), exact = unescape_name(target);
    one["target"] = target;
    one["count"] = count / files.size() + (i == 0 ? count % files.size() : 0);
    if (i < new_files.size()) one["new_target"] = join_path(fold[kNewTarget], new_files[i]);
    if (exact != target) one["target_base64"] = base64_encode(exact);
    visit(one);
    one.erase("target_base64");
  }
}

}  // namespace

Json record_json(std::string_view line, const Record& record, std::string_view kept) {
  using enum Field;
  const auto name = [](Field field) { return std::string(spec_of(field).name); };
  Json json = parse_json(line, "a record");
  if (!kept.empty()) json.update(parse_json(kept, "a record's private fields"));
  json.erase("salt");
  for (const Field field : kPrivateFields)
    if (!record.has(field)) json.erase(name(field));
  if (!record.has(kReason)) json.erase(name(kReason));
  for (const Field field : {kProgram, kCode, kCodeError})
    if (record.has(field)) json[name(field)] = escape_invalid_utf8(record[field]);
  return json;
}

std::size_t for_each_record(const std::string& log_path, const std::vector<std::string>& types,
                            const std::function<void(const Json&)>& visit, const Query& query) {
  std::size_t undecodable = 0;
  const Store store = existing_store(log_path);
  Search search(store, query);
  while (search.next()) {
    Record& record = search.record();
    if (!types.empty() && std::ranges::find(types, record.type()) == types.end()) continue;
    Json parsed;
    try {
      const bool request = record[Field::kOperation] == "request";
      const std::string kept =
          request ? attach_private_fields(record, store, search.cursor().place().segment) : "";
      parsed = record_json(search.line(), record, kept);
    } catch (const Error&) {  // only this parser checks the encoding
      ++undecodable;
      continue;
    }
    record.is(Type::kAccess) && record.has(Field::kFiles) ? visit_each_file(parsed, record, visit)
                                                          : visit(parsed);
  }
  return search.damaged_lines() + undecodable;
}

std::optional<std::string> kept_policy(const std::string& log_path, std::string_view sha256) {
  if (!is_sha256(sha256)) return {};
  const std::string path = Store(log_path).policy(sha256);
  const Fd file = open_if_present(path);
  if (!file) return {};
  return read_all(file.get(), path);
}

}  // namespace cordon::audit
