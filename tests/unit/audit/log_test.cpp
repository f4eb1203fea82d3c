#include "userspace/audit/log.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <random>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/history.hpp"
#include "userspace/audit/kept_code.hpp"
#include "userspace/audit/search.hpp"
#include "userspace/audit/sink_state.hpp"
#include "userspace/audit/unended.hpp"
#include "userspace/audit/verify.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::audit {
namespace {

namespace fs = std::filesystem;
using enum Field;

class LogTest : public testing::Test {
 protected:
  LogTest() { mkdtemp(folder.data()); }
  ~LogTest() override { fs::remove_all(folder); }

  std::string path() const { return folder + "/audit.jsonl"; }
  Store store() const { return Store(path()); }
  void write(int count, LogOptions options = {}) const {
    Log log(path(), options);
    for (int i = 0; i < count; ++i) log.append(action, call);
  }
  void append_bytes(std::string_view bytes) const { std::ofstream(path(), std::ios::app) << bytes; }
  std::vector<Json> records(const std::string& type) const {
    std::vector<Json> found;
    for_each_record(path(), {type}, [&](const Json& record) { found.push_back(record); });
    return found;
  }
  std::string damage() const { return verify(store()).damage.value_or(Damage()).message; }

  static Entry start(std::string_view code, const std::vector<std::string>& argv = {}) {
    ActionStartEntry entry;
    entry.code = code;
    return entry.set(kArgv, argv);
  }
  Fd take_lock() const {
    Fd lock = open_private(store().lock(), O_RDWR);
    flock(lock.get(), LOCK_EX);
    return lock;
  }

  const Entry call = ToolCallEntry().set(kTool, "add");
  std::string folder = fs::temp_directory_path() / "cordon-audit-XXXXXX";
  const ActionContext action{.action_id = "A", .tool_call_id = "T", .uid = 7, .agent = "me"};
};

TEST_F(LogTest, OnlyOptionalFieldsAreLeftOutWhenBlank) {
  Log(path()).append(action, ToolCallEntry()
                                 .set(kRule, "")
                                 .set(kApproval, "")
                                 .set(kLine, 0)
                                 .set(kDurationMs, 2.0)
                                 .set_after_call(CallReference{1, "add"})
                                 .set(kResultBytes, 0));
  const std::string_view members =
      R"("uid":7,"policy_sha256":"","claimed":{"agent":"me"},"rule":"",)"
      R"("duration_ms":2.0,"after_call":{"seq":1,"tool":"add"},"result_bytes":0,"id":)";
  EXPECT_NE(read_file(path()).find(members), std::string::npos) << read_file(path());
}

TEST_F(LogTest, RecordsWaitInOrderForAnotherProcessesLock) {
  Log log(path(), {.lock_patience = std::chrono::minutes(1)});
  Fd lock = take_lock();
  for (int i = 1; i < 500; ++i) EXPECT_FALSE(log.append(action, ToolCallEntry().set(kCallSeq, i)));
  std::promise<std::size_t> written;
  log.append(action, start(std::string("code")),
             [&](const auto& error) { written.set_value(error ? 0 : records("action_start").size()); });
  EXPECT_EQ(read_file(path()), "");
  lock.reset();
  EXPECT_EQ(written.get_future().get(), 1);
  for (const Json& record : records("tool_call")) EXPECT_EQ(record["call_seq"], record["seq"]);
  EXPECT_EQ(verify(store()).records, 500);
  EXPECT_EQ(read_file(store().code(1)), "code");
}

TEST_F(LogTest, ALockThatIsKeptHoldsNobodyUpAndLosesNothing) {
  {
    Log log(path(), {.lock_patience = std::chrono::milliseconds(20)});
    Fd lock = take_lock();
    std::promise<bool> started;
    EXPECT_FALSE(log.append(action, start("pass"), [&](const auto& error) { started.set_value(!error); }));
    EXPECT_TRUE(started.get_future().get());
    EXPECT_TRUE(log.append(action, ActionEndEntry()));
    EXPECT_EQ(read_file(path()), "");
    lock.reset();
  }
  Log(path()).enroll();
  EXPECT_TRUE(records("action_start").at(0).contains("occurred"));
  EXPECT_EQ(records("action_end").size(), 1);
  EXPECT_EQ(verify(store()).records, 2);
  EXPECT_EQ(read_file(store().code(1)), "pass");
}

TEST_F(LogTest, ASpoolThatIsCutAtAnyByteGivesItsWholeRecords) {
  const std::string file = folder + "/spool";
  Spool spool(file);
  spool.add({Type::kActionStart, call.members, "{}", "a\n\xff", "one"});
  const std::size_t first = fs::file_size(file);
  spool.add({Type::kActionEnd, {}, "", "", "two"});
  EXPECT_EQ(read_spool(file).at(1).id, "two");
  for (std::size_t size = fs::file_size(file); size-- > 0;) {
    fs::resize_file(file, size);
    const std::vector<Unchained> found = read_spool(file);
    ASSERT_EQ(found.size(), size >= first ? 1 : 0) << size;
    if (found.empty()) continue;
    EXPECT_EQ(found[0].code + found[0].private_text + found[0].members.text(),
              "a\n\xff{}" + call.members.text());
  }
}

// Writers are killed at random moments: writing, waiting, spooling, or settling one another.
TEST_F(LogTest, EveryActionThatBeganEndsExactlyOnceHoweverItsWritersDie) {
  std::mt19937 random(1);
  write(1);
  for (int round = 0; round < 25; ++round) {
    std::array<pid_t, 3> writers{};
    for (pid_t& writer : writers) {
      writer = fork();
      if (writer != 0) continue;
      Log log(path(), {.rotate_bytes = 64 << 10, .lock_patience = std::chrono::milliseconds(1)});
      log.enroll();
      for (int i = 0;; ++i, usleep(200)) {
        const ActionContext own{.action_id = fmt::format("{}-{}", getpid(), i)};
        log.append(own, start("pass"));
        if (i % 5 != 0) log.append(own, ActionEndEntry().set(kStatus, "ok"));
      }
    }
    usleep(random() % 10'000);
    Fd lock = round % 2 == 0 ? open_private(store().lock(), O_RDWR) : Fd();
    if (lock) flock(lock.get(), LOCK_EX);
    usleep(random() % 10'000);
    lock.reset();
    for (const pid_t writer : writers) {
      usleep(random() % 3'000);
      kill(writer, SIGKILL);
    }
    while (wait(nullptr) > 0) {
    }
  }
  Log(path()).enroll();
  std::map<std::string, std::string> seen;
  for (Search search(store(), {}); search.next();)
    if (search.record().type().starts_with("action_"))
      seen[std::string(search.record()[kActionId])] += search.record().type();
  EXPECT_FALSE(seen.empty());
  for (const auto& [id, types] : seen) ASSERT_EQ(types, "action_startaction_end") << id;
  EXPECT_EQ(damage(), "");
  for (const auto& entry : fs::directory_iterator(store().folder()))
    EXPECT_NE(entry.path().extension(), ".spool");
}

TEST_F(LogTest, TheHashOfPrivateFieldsCannotBeGuessed) {
  for (int i = 0; i < 2; ++i) Log(path()).append(action, start("", {"login", "1234"}));
  const std::vector<Json> found = records("action_start");
  EXPECT_NE(found.at(0).at("private_sha256"), found.at(1).at("private_sha256"));
}

TEST_F(LogTest, AnyBytesInATargetComeBackExactly) {
  std::mt19937 random(1);
  std::vector<std::string> targets(300);
  Log log(path());
  for (std::string& target : targets) {
    while (random() % 20 != 0) target += static_cast<char>(random());
    log.append(action, violation_entry({.kind = "file", .target = target}));
  }
  const std::vector<Json> found = records("violation");
  ASSERT_EQ(found.size(), targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) EXPECT_EQ(found[i].get<Violation>().target, targets[i]);
}

TEST_F(LogTest, AHugeRecordIsShortenedAndStillChained) {
  Log(path()).append(action,
                     ActionStartEntry().set(kEnforcers, std::vector(20, std::string(100'000, '\x01'))));
  write(1);
  EXPECT_EQ(records("action_start").at(0)["shortened"], true);
  EXPECT_EQ(verify(store()).records, 2);
}

TEST_F(LogTest, ProcessesShareOneChainAcrossRotationsWhileAReaderFollows) {
  constexpr int kWriters = 4, kActions = 300;
  for (int writer = 0; writer < kWriters; ++writer) {
    if (fork() != 0) continue;
    {
      Log log(path(), {.rotate_bytes = 8192});
      for (int i = 0; i < kActions; ++i)
        log.append(action, start("print(" + std::to_string(i % 7 * writer) + ")"));
    }
    _exit(0);
  }
  Search search(store(), {});
  std::uint64_t seen = 0;
  for (bool writing = true; writing;) {
    writing = waitpid(-1, nullptr, WNOHANG) >= 0;
    while (search.next()) {
      ASSERT_EQ(search.record().seq(), ++seen);
      attach_kept_code(search.record(), store(), search.cursor().place().segment);
      ASSERT_TRUE(search.record()[kCode].starts_with("print(")) << seen;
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
    log.append(action, start("pass"));
    vanish();
    log.append(action, start("pass"));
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
  log.append(action, start("secret", {"-c", "secret"}));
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
