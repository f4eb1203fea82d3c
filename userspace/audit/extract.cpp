#include "userspace/audit/extract.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/error.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::audit {
namespace {

constexpr std::size_t kIdLength = 26;

constexpr std::string_view kBeforeId = R"(,"id":")";
constexpr std::size_t kEndingBytes =
    kBeforeId.size() + kIdLength + sizeof R"(","prev":""})" - 1 + kNoRecord.size();

std::string ending_of_line(std::string_view id, std::string_view prev) {
  return fmt::format(R"({}{:0>26}","prev":"{}"}})", kBeforeId, id, prev);
}

// A line is divided at the first boundary between SHA-256's blocks that lies in its ending. What follows
// holds nothing of the record but some of its id, and at least 44 of the 64 digits of its `prev`.
struct LineDivision {
  explicit LineDivision(std::size_t bytes)
      : hidden((bytes - kEndingBytes + kSha256BlockBytes - 1) / kSha256BlockBytes * kSha256BlockBytes),
        of_ending(hidden - (bytes - kEndingBytes)),
        of_id(std::clamp(of_ending, kBeforeId.size(), kBeforeId.size() + kIdLength) - kBeforeId.size()) {}

  std::size_t hidden, of_ending, of_id;  // how many bytes come before the boundary
};

// Copies one stretch of a log, and checks its chain on the way.
class PartWriter {
 public:
  PartWriter(const Store& log, const Record& first, const std::function<void(std::string_view)>& write)
      : log_(log), cursor_(log), head_{first.seq() - 1, std::string(first[Field::kPrev])}, write_(write) {
    cursor_.seek_near(first.seq());
    write_(fmt::format(R"({}"begin","after":{}}})"
                       "\n",
                       kExtractOpening, dump_json(format_anchor(head_))));
  }

  void leave_out_through(std::uint64_t seq) {
    while (head_.seq < seq) {
      const std::string prev = head_.sha256;
      const std::string_view line = read_next(), id = record_[Field::kId];
      if (id.size() != kIdLength || !line.ends_with(ending_of_line(id, prev))) throw damaged(head_.seq);
      const LineDivision division(line.size());
      write_(fmt::format(R"({}"omit","id_end":{},"bytes":{},"state":"{}"}})"
                         "\n",
                         kExtractOpening, dump_json(id.substr(division.of_id)), line.size(),
                         sha256_state(line.substr(0, division.hidden))));
    }
  }

  void include(std::uint64_t seq) {
    if (seq <= head_.seq) throw damaged(seq);
    leave_out_through(seq - 1);
    write_(read_next());
    write_("\n");
  }

  void finish(const std::vector<Head>& anchors) {
    if (!anchors.empty()) {
      const std::vector<Head> held = verify(log_, anchors, Anchors::kOfAnyLog).anchors_held;
      const auto next = std::ranges::lower_bound(held, head_.seq, {}, &Head::seq);
      if (next == held.end())
        throw Error(fmt::format("{} holds none of the anchors at or after record {}, its last match",
                                log_.log(), head_.seq));
      leave_out_through(next->seq);
    }
    write_(fmt::format(R"({}"end","anchor":"{}"}})"
                       "\n",
                       kExtractOpening, format_anchor(head_)));
  }

 private:
  Error damaged(std::uint64_t seq) const {
    return Error(fmt::format("{} is damaged near record {}; run `cordon audit verify`", log_.log(), seq));
  }

  std::string_view read_next() {
    while (const auto line = cursor_.next()) {
      const bool is_record = record_.parse(*line);
      if (!begun_ && (!is_record || record_.seq() <= head_.seq)) continue;
      begun_ = true;
      if (!is_record || record_.seq() != head_.seq + 1 || record_[Field::kPrev] != head_.sha256) break;
      head_ = {record_.seq(), sha256_hex(*line)};
      return *line;
    }
    throw damaged(head_.seq + 1);
  }

  const Store& log_;
  Cursor cursor_;
  Record record_;
  Head head_;
  bool begun_ = false;
  const std::function<void(std::string_view)>& write_;
};

// Takes an extract's lines in turn. Throws Error, which says what is wrong with the last.
class ExtractChecker {
 public:
  ExtractChecker(ExtractVerification& result, const std::vector<Head>& anchors)
      : result_(result), anchors_(anchors) {}

  void take(std::string_view line) {
    if (complete_) throw Error("this line comes after the extract's end");
    if (!line.starts_with(kExtractOpening)) return take_record(line);
    const Json json = parse_json(line, "this line");
    const std::string step = json.at("extract");
    if (step == "omit") return take_omission(json);
    if (in_part_ != (step == "end")) throw Error("this line is out of place");
    if (step == "begin") {
      const Head after = parse_anchor(json.at("after").get<std::string>());
      result_.parts.push_back({.first_seq = after.seq + 1, .head = after});
      in_part_ = true;
    } else if (step == "end") {
      if (json.at("anchor") != format_anchor(part().head)) throw broken_link();
      part().is_proven = std::ranges::count(anchors_, part().head) > 0;
      in_part_ = false;
    } else {
      if (step != "total" || json.at("records") != records_)
        throw Error(fmt::format("the extract was made with other records than the {} that it has", records_));
      complete_ = true;
    }
  }

  bool is_complete() const { return complete_; }

 private:
  ExtractVerification::Part& part() {
    if (!in_part_) throw Error("this line is out of place");
    return result_.parts.back();
  }

  // A record that is left out has no hash of its own to compare, so the fault shows at the next that has.
  Error broken_link() {
    return Error(
        fmt::format("the chain does not reach this line: a line from {} on was altered, moved or removed",
                    last_linked_ == 0 ? "the start" : fmt::format("record {}", last_linked_)));
  }

  void take_record(std::string_view line) {
    if (!record_.parse(line)) throw Error("this line is not a record");
    if (line.ends_with('\r')) throw Error("this line was altered: its line ending is now CRLF");
    if (record_.seq() != part().head.seq + 1 || record_[Field::kPrev] != part().head.sha256)
      throw broken_link();
    if (part().records++ == 0) part().host = record_[Field::kHost];
    ++records_;
    last_linked_ = record_.seq();
    reach(sha256_hex(line));
  }

  void take_omission(const Json& json) {
    const std::string id_end = json.at("id_end");
    const std::size_t bytes = json.at("bytes");
    const LineDivision division(bytes);
    if (bytes < kEndingBytes || bytes > kMaxLineBytes || division.of_id + id_end.size() != kIdLength)
      throw Error("this line stands for no record");
    ++part().left_out;
    reach(sha256_resume(json.at("state").get<std::string>(), division.hidden,
                        ending_of_line(id_end, part().head.sha256).substr(division.of_ending)));
  }

  void reach(std::string sha256) { part().head = {part().head.seq + 1, std::move(sha256)}; }

  ExtractVerification& result_;
  const std::vector<Head>& anchors_;
  Record record_;
  std::uint64_t records_ = 0, last_linked_ = 0;
  bool in_part_ = false, complete_ = false;
};

}  // namespace

void write_extract(std::span<const Store> logs, const Query& query, const std::vector<Head>& anchors,
                   const std::function<void(std::string_view)>& write) {
  std::uint64_t records = 0;
  for (const Store& log : logs) {
    std::optional<PartWriter> part;
    Search search(log, query);
    for (; search.next(); ++records) {
      if (!part) part.emplace(log, search.record(), write);
      part->include(search.record().seq());
    }
    if (search.damaged_lines() > 0)
      throw Error(log.log() + " has lines that are not records; run `cordon audit verify`");
    if (part) part->finish(anchors);
  }
  write(fmt::format(R"({}"total","records":{}}})"
                    "\n",
                    kExtractOpening, records));
}

ExtractVerification verify_extract(const std::string& path, const std::vector<Head>& anchors) {
  std::ifstream file(path);
  if (!file) throw_errno("open " + path);
  ExtractVerification result;
  ExtractChecker checker(result, anchors);
  std::uint64_t number = 0;
  const auto fail = [&](const char* kind, std::string message) {
    result.damage = {kind, result.parts.empty() ? 0 : result.parts.back().head.seq, std::move(message), path,
                     number};
    return result;
  };
  for (std::string buffer(kMaxLineBytes + 1, '\0'); file.getline(buffer.data(), std::ssize(buffer));) {
    const std::string_view line(buffer.data(), file.gcount() - (file.eof() ? 0 : 1));
    if (++number == 1 && line.find(kExtractOpening) == std::string_view::npos) break;
    try {
      checker.take(line);
    } catch (const Error& error) {
      return fail("altered", error.what());
    } catch (const Json::exception&) {
      return fail("altered", "this line is not as an extract has it");
    }
  }
  if (result.parts.empty() && !checker.is_complete())
    throw Error(path + " does not begin as an extract does; `cordon audit extract` makes one");
  if (!file.eof()) return fail("altered", "the next line is too long, or cannot be read");
  return checker.is_complete() ? result : fail("truncated", "the extract is cut short after this line");
}

}  // namespace cordon::audit
