#include "userspace/audit/verify.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/cursor.hpp"
#include "userspace/audit/describe.hpp"
#include "userspace/audit/search.hpp"
#include "userspace/common/sha256.hpp"
#include "userspace/common/text.hpp"

namespace cordon::audit {
namespace {

// One walk along the chain, and the place that it has reached.
class Verifier {
 public:
  Verifier(const Store& store, std::vector<Head> anchors, Anchors whose)
      : store_(store),
        cursor_(store),
        anchors_(std::move(anchors)),
        own_anchors_(whose == Anchors::kOfThisLog) {
    std::ranges::sort(anchors_, std::greater(), &Head::seq);
  }

  Verification run() {
    // Before the log, which a sink is then never ahead of.
    try {
      result_.sinks = sink_positions(store_);
      std::erase_if(result_.sinks, [](const SinkPosition& sink) { return sink.delivered.seq == 0; });
    } catch (const Error& error) {
      result_.sinks_error = error.what();
    }
    if (!reaches_anchors()) return result_;
    while (const auto line = next_line()) {
      previous_ = here_;
      here_.file = cursor_.file();
      here_.line = cursor_.place().offset == 0 ? 1 : here_.line + 1;
      if (!follow(*line)) return result_;
    }
    const std::uint64_t next = result_.head.seq + 1;
    if (cursor_.ends_torn()) {
      here_ = {.file = cursor_.file(), .line = here_.file == cursor_.file() ? here_.line + 1 : 1};
      fail("torn", next, "is only partly there; the next writer will remove it and record a gap");
    } else if (own_anchors_ && !anchors_.empty()) {
      fail(
          "truncated", next,
          fmt::format("is missing: the log is truncated, since the anchor is at record {}", anchors_[0].seq));
    } else if (const auto sink =
                   std::ranges::max_element(result_.sinks, {}, [](auto& s) { return s.delivered.seq; });
               sink != result_.sinks.end() && sink->delivered.seq >= next) {
      fail("truncated", next,
           fmt::format("is missing: the log is truncated, since sink {} was sent record {}",
                       one_word(sink->name), sink->delivered.seq));
    }
    return result_;
  }

 private:
  // A line that is being written looks torn for a moment.
  std::optional<std::string_view> next_line() {
    if (const auto line = cursor_.next(); line || !cursor_.ends_torn()) return line;
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return cursor_.next();
  }

  bool fail(const char* kind, std::uint64_t seq, std::string_view what) {
    result_.damage = {kind, seq, fmt::format("record {} {}", seq, what), here_.file, here_.line};
    return false;
  }

  std::uint64_t removed_by_retention() const {
    std::uint64_t through = 0;
    for (Search search(store_, {.equal = {{Field::kType, std::string(name_of(Type::kRetention))}}});
         search.next();)
      through = std::max(through, search.record().integer(Field::kRemovedThrough));
    return through;
  }

  bool comes_later(std::uint64_t seq) {
    while (const auto line = cursor_.next())
      if (record_.parse(*line) && record_.seq() == seq) return true;
    return false;
  }

  bool reaches_anchors() {
    for (; !anchors_.empty() && anchors_.back().seq <= result_.head.seq; anchors_.pop_back()) {
      const Head& anchor = anchors_.back();
      if (anchor == result_.head) result_.anchors_held.push_back(anchor);
      if (anchor == result_.head || !own_anchors_) continue;
      if (anchor.seq < result_.head.seq)
        throw Error(fmt::format("cannot check the anchor: retention has removed record {}; use a later one",
                                anchor.seq));
      return fail("altered", anchor.seq,
                  "does not match the anchor: it was altered, or the chain up to it was rewritten");
    }
    return true;
  }

  bool is_what_sinks_were_sent() {
    for (const auto& [name, delivered] : result_.sinks)
      if (delivered.seq == result_.head.seq && delivered.id != record_[Field::kId])
        return fail("truncated", delivered.seq,
                    fmt::format("is not the one that sink {} was sent: the log was cut off, and written on",
                                one_word(name)));
    return true;
  }

  // Takes the word of a file's first record for what came before, if retention has removed that.
  bool resume_after_retention() {
    const std::uint64_t removed = removed_by_retention();
    if (record_.seq() - 1 > removed) {
      result_.head.seq = std::max(result_.head.seq, removed);
      return true;
    }
    result_.head = {record_.seq() - 1, std::string(record_[Field::kPrev])};
    return reaches_anchors();
  }

  bool follow(std::string_view line) {
    if (!record_.parse(line))
      return fail("altered", result_.head.seq + 1,
                  line.starts_with(kExtractOpening)
                      ? "is not there: this is an extract, which --extract checks"
                      : "was altered: the line in its place is not a record");
    if (here_.line == 1 && record_.seq() - 1 > result_.head.seq && !resume_after_retention()) return false;
    const std::uint64_t expected = result_.head.seq + 1, found = record_.seq();
    if (line.ends_with('\r')) return fail("altered", found, "was altered: its line ending is now CRLF");
    const bool linked = record_[Field::kPrev] == result_.head.sha256;
    if (found != expected) {
      if (linked) return fail("altered", expected, fmt::format("was altered: its seq now reads {}", found));
      if (found < expected || comes_later(expected))
        return fail("reordered", expected,
                    fmt::format("is out of order: record {} stands in its place", found));
      return fail("missing", expected, fmt::format("is missing: the log goes on at record {}", found));
    }
    if (!linked && found == 1)
      return fail("altered", 1, "was altered: the first record's prev must be zeros");
    if (!linked) {
      here_ = previous_;
      return fail("altered", found - 1,
                  fmt::format("was altered: it does not match the hash in record {}", found));
    }
    if (result_.records++ == 0) result_.first_seq = found;
    if (record_.is(Type::kGap)) ++result_.gaps;
    result_.head = {found, sha256_hex(line)};
    return reaches_anchors() && is_what_sinks_were_sent();
  }

  const Store& store_;
  Cursor cursor_;
  std::vector<Head> anchors_;  // still ahead; the nearest is last
  bool own_anchors_;
  Record record_;
  struct {
    std::string file;
    std::uint64_t line = 0;
  } here_, previous_;
  Verification result_;
};

}  // namespace

std::string format_anchor(const Head& head) { return fmt::format("{}:{}", head.seq, head.sha256); }

Head parse_anchor(std::string_view text) {
  Head head;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), head.seq);
  const std::string_view rest(end, text.end());
  if (error != std::errc() || !rest.starts_with(':') || !is_sha256(rest.substr(1)))
    throw Error("\"" + printable(text) +
                "\" is not an anchor; write SEQ:SHA256, as `cordon audit verify` prints it");
  head.sha256 = rest.substr(1);
  return head;
}

Verification verify(const Store& store, std::vector<Head> anchors, Anchors whose) {
  return Verifier(store, std::move(anchors), whose).run();
}

}  // namespace cordon::audit
