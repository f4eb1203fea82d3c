#include "userspace/audit/log.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/history.hpp"
#include "userspace/audit/kept_code.hpp"
#include "userspace/audit/search.hpp"
#include "userspace/audit/sink_state.hpp"
#include "userspace/audit/verify.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::audit {
namespace {

namespace fs = std::filesystem;

class LogTest : public testing::Test {
 protected:
  LogTest() { mkdtemp(folder.data()); }
  ~LogTest() override { fs::remove_all(folder); }

  std::string path() const { return folder + "/audit.jsonl"; }
  Store store() const { return Store(path()); }
  void write(int count, LogOptions options = {}) const {
    Log log(path(), options);
    for (int i = 0; i < count; ++i) log.append("tool_call", action, {{"tool", "add"}});
  }
  void append_bytes(std::string_view bytes) const { std::ofstream(path(), std::ios::app) << bytes; }
  std::vector<Json> records(const std::string& type) const {
    std::vector<Json> found;
    for_each_record(path(), {type}, [&](const Json& record) { found.push_back(record); });
    return found;
  }
  std::string damage() const { return verify(store()).damage.value_or(Damage()).message; }

  std::string folder = fs::temp_directory_path() / "cordon-audit-XXXXXX";
  const ActionContext action{.action_id = "A", .tool_call_id = "T", .uid = 7, .agent = "me"};
};

TEST_F(LogTest, FieldsCannotPassForTheLogsOwn) {
  Log(path()).append("tool_call", action,
                     {{"seq", 9}, {"uid", 0}, {"none", Json::array()}, {"list", {1, "a"}}});
  const Json record = records("tool_call").at(0);
  EXPECT_EQ(record["seq"], 1);
  EXPECT_EQ(record["call_seq"], 9);
  EXPECT_EQ(record["uid"], 7);
  EXPECT_EQ(dump_json({record["claimed"], record["none"], record["list"]}), R"([{"agent":"me"},[],[1,"a"]])");
}

TEST_F(LogTest, AnyBytesInATargetComeBackExactly) {
  std::mt19937 random(1);
  std::vector<std::string> targets(300);
  Log log(path());
  for (std::string& target : targets) {
    while (random() % 20 != 0) target += static_cast<char>(random());
    log.violation(action, {.kind = "file", .target = target});
  }
  const std::vector<Json> found = records("violation");
  ASSERT_EQ(found.size(), targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) EXPECT_EQ(found[i].get<Violation>().target, targets[i]);
}

TEST_F(LogTest, AHugeRecordIsShortenedAndStillChained) {
  Log(path()).start_action(action, "", {{"argv", std::vector(20, std::string(100'000, '\x01'))}});
  write(1);
  EXPECT_EQ(records("action_start").at(0)["shortened"], true);
  EXPECT_EQ(verify(store()).records, 2);
}

TEST_F(LogTest, ProcessesShareOneChainAcrossRotationsWhileAReaderFollows) {
  constexpr int kWriters = 4, kActions = 300;
  for (int writer = 0; writer < kWriters; ++writer) {
    if (fork() != 0) continue;
    Log log(path(), {.rotate_bytes = 8192});
    for (int i = 0; i < kActions; ++i)
      log.start_action(action, "print(" + std::to_string(i % 7 * writer) + ")", {});
    _exit(0);
  }
  Search search(store(), {});
  std::uint64_t seen = 0;
  for (bool writing = true; writing;) {
    writing = waitpid(-1, nullptr, WNOHANG) >= 0;
    while (search.next()) {
      ASSERT_EQ(search.record().seq(), ++seen);
      ASSERT_TRUE(CodeReference(search.record(), search.cursor().place().segment).read(store())) << seen;
    }
    std::this_thread::yield();
  }
  EXPECT_EQ(seen, kWriters * kActions);
  EXPECT_GT(store().rotated_segments().size(), 20);
  EXPECT_EQ(damage(), "");
}

TEST_F(LogTest, RecoversFromACutAtAnyByte) {
  write(2);
  const std::string whole = read_file(path());
  const std::size_t first_end = whole.find('\n');
  for (std::size_t size = 0; size <= whole.size(); ++size) {
    fs::remove(path());
    append_bytes(whole.substr(0, size));
    write(1);
    ASSERT_EQ(damage(), "") << size;
    const std::size_t survivors = (size >= first_end ? 1 : 0) + (size >= whole.size() - 1 ? 1 : 0);
    const bool between = size == 0 || whole[size - 1] == '\n' || whole[size] == '\n';
    ASSERT_EQ(records("tool_call").size(), survivors + 1) << size;
    ASSERT_EQ(records("gap").size(), between ? 0 : 1) << size;
  }
}

TEST_F(LogTest, WritesOnPastADamagedLineWhichStaysEvidence) {
  write(2);
  append_bytes("rubbish\n");
  write(1);
  EXPECT_EQ(records("gap").at(0)["reason"], "damaged lines");
  EXPECT_EQ(verify(store()).damage.value().line, 3);
}

TEST_F(LogTest, LeavesAFileThatIsNoLogAlone) {
  for (const char* text : {"my notes", "my notes\n", "{\"a\":1}\n{\"v\":"}) {
    std::ofstream(path()) << text;
    EXPECT_THROW(Log{path()}, Error);
    EXPECT_EQ(read_file(path()), text);
  }
}

TEST_F(LogTest, ALogThatVanishesUnderItsWriterShowsAsDamaged) {
  Log log(path());
  for (const auto& vanish :
       std::vector<std::function<void()>>{[&] { fs::resize_file(path(), 0); }, [&] { fs::remove(path()); },
                                          [&] { fs::remove_all(folder); }}) {
    log.start_action(action, "pass", {});
    vanish();
    log.start_action(action, "pass", {});
    EXPECT_EQ(records("gap").size(), 1);
    EXPECT_EQ(records("action_start").size(), 1);
    EXPECT_EQ(verify(store()).damage.value().kind, "missing");
  }
}

TEST_F(LogTest, ACrashInMidRotationKeepsTheChain) {
  write(3);
  fs::rename(path(), store().segment(1));
  write(1);
  EXPECT_EQ(verify(store()).records, 4);
  EXPECT_EQ(damage(), "");
}

TEST_F(LogTest, VerifyTellsRetentionFromDeletion) {
  write(200, {.rotate_bytes = 4096, .keep_bytes = 16384});
  const std::vector<std::uint64_t> segments = store().rotated_segments();
  EXPECT_EQ(segments.size(), 3);
  EXPECT_EQ(damage(), "");
  EXPECT_EQ(verify(store()).first_seq, segments[0]);
  fs::remove(store().segment(segments[0]));
  EXPECT_EQ(verify(store()).damage.value().seq, segments[0]);
}

TEST_F(LogTest, AgeRemovesOnlyWhatEverySinkHasDelivered) {
  write(100, {.rotate_bytes = 4096});
  const std::vector<std::uint64_t> segments = store().rotated_segments();
  for (const std::uint64_t segment : segments)
    fs::last_write_time(store().segment(segment), fs::file_time_type::clock::now() - std::chrono::hours(2));
  SinkFiles(store(), "siem").save({.delivered = {.seq = segments[2] - 1}});
  write(0, {.keep_for = std::chrono::hours(1), .sync_interval = std::chrono::seconds(1)});
  EXPECT_EQ(store().rotated_segments().front(), segments[2]);
  EXPECT_EQ(damage(), "");
}

TEST_F(LogTest, KeepsPoliciesByHashAndCodeOnlyIfAsked) {
  Log log(path(), {.keep_code = false});
  EXPECT_TRUE(log.keep_policy(sha256_hex("text"), "text"));
  EXPECT_FALSE(log.keep_policy(sha256_hex("text"), "text"));
  EXPECT_EQ(kept_policy(path(), sha256_hex("text")), "text");
  EXPECT_EQ(kept_policy(path(), "../audit.jsonl"), std::nullopt);
  log.start_action(action, "secret", {});
  EXPECT_EQ(records("action_start").at(0)["code_sha256"], sha256_hex("secret"));
  EXPECT_FALSE(fs::exists(store().code(1)));
}

TEST_F(LogTest, ReadsOnPastALineThatIsTooLongOrTooDeep) {
  write(1);
  const std::string record = read_file(path());
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += "{\"a\":";
  append_bytes(std::string(kMaxLineBytes + 10, 'x') + "\n" + deep + "\n" + record);
  EXPECT_EQ(records("tool_call").size(), 2);
}

}  // namespace
}  // namespace cordon::audit
