#include <utility>

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <boost/asio/io_context.hpp>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "base/error.hpp"
#include "userspace/audit/history.hpp"
#include "userspace/common/json.hpp"
#include "userspace/controller/admission.hpp"
#include "userspace/controller/result.hpp"
#include "userspace/controller/template_cache.hpp"
#include "userspace/controller/violation_ledger.hpp"

namespace cordon::controller {
namespace {

class InFolder : public testing::Test {
 protected:
  InFolder() { EXPECT_NE(::mkdtemp(folder_.data()), nullptr); }
  ~InFolder() override { std::filesystem::remove_all(folder_); }

  std::string folder_ = testing::TempDir() + "cordon-XXXXXX";
};

TEST(Admission, ServesTheCallerWithFewestRunning) {
  Admission admission({.actions = 2});
  for (const char* action : {"a1", "a2", "a3"}) admission.enqueue("a", action);
  EXPECT_EQ(admission.next(), "a1");
  EXPECT_EQ(admission.next(), "a2");
  admission.enqueue("b", "b1");
  EXPECT_EQ(admission.next(), std::nullopt);
  admission.remove("a", "a1");
  EXPECT_EQ(admission.next(), "b1");
}

TEST(Admission, TakesTurnsForASingleSlot) {
  Admission admission({.actions = 1});
  for (const char* action : {"a1", "a2", "a3", "b1", "b2"}) admission.enqueue({action[0]}, action);
  std::string order;
  while (const auto action = admission.next()) {
    order += *action;
    admission.remove(action->substr(0, 1), *action);
  }
  EXPECT_EQ(order, "a1b1a2b2a3");
}

TEST(Admission, AFullQueueTurnsAwayTheGreediestCaller) {
  Admission admission({.actions = 0, .queue = 2});
  admission.enqueue("a", "a1");
  admission.enqueue("a", "a2");
  admission.enqueue("b", "b1");
  EXPECT_EQ(admission.overflow(), "a2");
  EXPECT_EQ(admission.overflow(), std::nullopt);
  admission.enqueue("b", "b2");
  EXPECT_EQ(admission.overflow(), "b2");
}

class Ledger : public InFolder {
 protected:
  static Violation refusal(const std::string& target) {
    return {"file", "read", target, "default-deny", "vmm"};
  }

  std::map<std::string, std::uint64_t> logged() const {
    std::map<std::string, std::uint64_t> counts;
    audit::for_each_record(log_.path(), {"violation"}, [&](const Json& record) {
      counts[record["target"]] += record["count"].get<int>();
    });
    return counts;
  }

  boost::asio::io_context io_;
  audit::Log log_{folder_ + "/log"};
  audit::ActionContext context_{"action"};
  std::string gave_up_;
  ViolationLedger ledger_{io_, log_, context_, [this](const std::string& reason) { gave_up_ = reason; }};
};

TEST_F(Ledger, CountsAreExactInAnyOrder) {
  std::mt19937 random(7);
  std::map<std::string, std::uint64_t> attempted;
  for (int i = 0; i < 5000; ++i) {
    const std::string target = "/" + std::to_string(random() % 20);
    ++attempted[target];
    ledger_.add_before_line(refusal(target));
    if (random() % 3 == 0) ledger_.attach_line(random() % 4);
    if (random() % 500 == 0) ledger_.flush();
  }
  ledger_.flush();
  std::map<std::string, std::uint64_t> listed;
  for (const Violation& violation : ledger_.listed()) listed[violation.target] += violation.count;
  EXPECT_EQ(listed, attempted);
  EXPECT_EQ(logged(), attempted);
}

TEST_F(Ledger, LogsARefusalWhoseLineNeverComes) {
  ledger_.add_before_line(refusal("/secret"));
  io_.run();
  EXPECT_EQ(logged().at("/secret"), 1);
}

TEST_F(Ledger, EndsTheActionSoonerThanHideAViolation) {
  for (std::size_t i = 0; i < ViolationLedger::kMostDistinct; ++i) ledger_.add(refusal(std::to_string(i)));
  EXPECT_EQ(gave_up_, "");
  ledger_.add(refusal("/secret"));
  EXPECT_NE(gave_up_, "");
  EXPECT_EQ(logged().at("/secret"), 1);
  EXPECT_EQ(ledger_.listed().size(), ViolationLedger::kMostListed);
}

class Cache : public InFolder {
 protected:
  void SetUp() override {
    const std::vector<std::string> dependencies = {folder_ + "/present", folder_ + "/absent"};
    std::ofstream(dependencies[0]) << "1";
    ASSERT_TRUE(cache_.store(
        "key", {sealed_memory_file("test", "snapshot"), dependencies, fingerprint(dependencies)}));
  }

  TemplateCache cache_{folder_ + "/cache"};
};

TEST_F(Cache, FindsWhatItStored) {
  const auto found = cache_.find("key");
  ASSERT_TRUE(found);
  EXPECT_EQ(read_all(found->file.get(), "template"), "snapshot");
  EXPECT_FALSE(found->dependencies_changed());
  EXPECT_FALSE(cache_.find("other"));
}

TEST_F(Cache, NoticesAFileThatAppears) {
  std::ofstream(folder_ + "/absent") << "1";
  EXPECT_TRUE(cache_.find("key")->dependencies_changed());
}

TEST_F(Cache, NoticesAFileThatChanges) {
  std::ofstream(folder_ + "/present") << "22";
  EXPECT_TRUE(cache_.find("key")->dependencies_changed());
}

TEST_F(Cache, DistrustsAFolderThatOthersCanReach) {
  ::chmod(cache_.folder().c_str(), 0777);
  EXPECT_FALSE(cache_.find("key"));
  EXPECT_FALSE(cache_.is_usable());
}

TEST(Template, ExpiresAfterAnHour) {
  EXPECT_FALSE(Template{.built = WallClock::now() - std::chrono::minutes(59)}.is_old());
  EXPECT_TRUE(Template{.built = WallClock::now() - std::chrono::minutes(61)}.is_old());
}

TEST(ResultJson, CarriesAnyBytes) {
  const ActionResult sent{
      .status = Status::kMemory, .out = "\xff\xfe", .files = {{"/output/a", 1, "text/plain", "\x80"}}};
  const auto received = parse_json(dump_json(sent)).get<ActionResult>();
  EXPECT_EQ(received.status, Status::kMemory);
  EXPECT_EQ(received.out, sent.out);
  EXPECT_EQ(received.files.at(0).content, "\x80");
}

TEST(ResultJson, AnotherParserReadsBackEveryField) {
  std::mt19937 random(11);
  const auto some_bytes = [&] {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random() % (random() % 4 ? 128 : 256));
    return bytes;
  };
  for (int i = 0; i < 500; ++i) {
    ActionResult sent{.exit_code = -i,
                      .signal = i % 2,
                      .out = some_bytes(),
                      .errors = some_bytes(),
                      .duration_ms = i / 8.0};
    for (unsigned count = random() % 3; count > 0; --count) {
      sent.unsupported.emplace_back("a\"b");
      sent.tool_calls.push_back({count, "tool\n", "ok"});
      sent.violations.push_back({"file", "read", some_bytes(), "default-deny", "vmm"});
      sent.files.push_back({"/output/a", count, "text/plain", some_bytes()});
    }
    std::string text;
    append_json(text, sent);
    const auto received = Json::parse(text).get<ActionResult>();
    EXPECT_EQ(
        std::tie(received.exit_code, received.signal, received.out, received.errors, received.duration_ms),
        std::tie(sent.exit_code, sent.signal, sent.out, sent.errors, sent.duration_ms));
    std::string again;
    append_json(again, received);
    EXPECT_EQ(again, text);
  }
}

}  // namespace
}  // namespace cordon::controller
