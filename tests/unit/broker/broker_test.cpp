#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <utility>
// Boost 1.74 needs <utility> first.
#include <boost/asio/io_context.hpp>

#include "userspace/broker/approval.hpp"
#include "userspace/broker/arguments.hpp"
#include "userspace/broker/output_files.hpp"
#include "userspace/broker/tool_access.hpp"
#include "userspace/common/sha256.hpp"

namespace cordon::broker {
namespace {

// `echo` answers at once; `wait` answers when the test says so.
struct FakeTools : ToolSource {
  const std::vector<Tool>& tools() const override { return offered; }
  Cancel call(const ToolCall& call, Done done) override {
    if (call.tool == "echo")
      done({true, call.arguments});
    else
      waiting.push_back(std::move(done));
    return [this] { ++cancelled; };
  }

  std::vector<Tool> offered{{"echo"}, {"wait"}};
  std::vector<Done> waiting;
  int cancelled = 0;
};

class ToolBroker : public testing::Test {
 protected:
  void open(ToolAccessOptions options = {}) {
    options.tools = tools_;
    options.decide = [](std::string_view, bool) { return ToolVerdict{ToolVerdict::kAllow}; };
    access_.emplace(io_, std::move(options));
  }

  Fd stream() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    access_->adopt(Fd(ends[0]));
    return Fd(ends[1]);
  }

  static std::string frame(const std::string& request) {
    const auto size = static_cast<std::uint32_t>(request.size());
    return std::string(reinterpret_cast<const char*>(&size), sizeof size) + request;
  }

  // Returns the reply that is then waiting, "" if there is none, or "closed".
  std::string send(const Fd& stream, std::string_view bytes) {
    do {
      const ssize_t sent = ::send(stream.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EAGAIN) return "closed";
      bytes.remove_prefix(std::max<ssize_t>(sent, 0));
      io_.restart();
      io_.poll();
    } while (!bytes.empty());
    std::array<char, 4096> reply{};
    const ssize_t count = read(stream.get(), reply.data(), reply.size());
    if (count > 0) return {reply.data() + sizeof(std::uint32_t), reply.data() + count};
    return count < 0 && errno == EAGAIN ? "" : "closed";
  }

  std::string ask(const Fd& stream, const std::string& request) { return send(stream, frame(request)); }

  boost::asio::io_context io_;
  std::shared_ptr<FakeTools> tools_ = std::make_shared<FakeTools>();
  std::optional<ToolAccess> access_;
};

TEST_F(ToolBroker, TakesARequestOneByteAtATime) {
  open();
  const Fd guest = stream();
  std::string reply;
  for (const char byte : frame("call\n3\necho\n{\"a\":1}")) reply += send(guest, {&byte, 1});
  EXPECT_EQ(reply, "V{\"a\":1}");
  EXPECT_EQ(access_->calls().at(0).line, 3U);
}

TEST_F(ToolBroker, AResultCountsAsDeliveredOnlyOnceTheGuestHasFetchedIt) {
  open();
  const Fd blocked = stream();
  const Fd guest = stream();
  EXPECT_EQ(ask(blocked, "call\n1\nwait\n{}"), "");
  EXPECT_EQ(ask(guest, "start\n9\n4\n1\nwait\n{}"), "P");
  tools_->waiting.at(1)({true, "7"});
  EXPECT_EQ(access_->last_delivered(), std::nullopt);
  EXPECT_EQ(ask(guest, "next\n9\n"), "4\nV7");
  EXPECT_EQ(access_->last_delivered(), (CallReference{2, "wait"}));
}

TEST_F(ToolBroker, ALaneThatClosesOrTalksOutOfTurnCancelsItsCall) {
  open();
  Fd leaving = stream();
  const Fd rude = stream();
  ask(leaving, "call\n1\nwait\n{}");
  ask(rude, "call\n1\nwait\n{}");
  leaving.reset();
  EXPECT_EQ(ask(rude, "list\n"), "closed");
  EXPECT_EQ(tools_->cancelled, 2);
  tools_->waiting.at(0)({true, "1"});
  ASSERT_EQ(access_->calls().size(), 2U);
  EXPECT_EQ(access_->calls()[0].status, "cancelled");
}

TEST_F(ToolBroker, OversizedArgumentsFailTheirCallAndLeaveTheLaneUsable) {
  open({.max_value_bytes = 100});
  const Fd guest = stream();
  EXPECT_EQ(ask(guest, "call\n1\necho\n" + std::string(3'000'000, ' ')),
            "Eecho was not called: its arguments are 3000000 bytes, and the limit is 100");
  EXPECT_EQ(ask(guest, "call\n1\necho\n{}"), "V{}");
}

TEST_F(ToolBroker, OnlyTheFirstRequestCanBeTheScreensReport) {
  open({.screen = ScreenMode::kBlock});
  EXPECT_EQ(ask(stream(), "screen\n[]"), "Vtrue");
  EXPECT_EQ(ask(stream(), "screen\n[[\"import\",\"os\",\"\",1]]").at(0), 'E');
  EXPECT_FALSE(access_->blocked());
}

TEST_F(ToolBroker, EveryCallOfARandomGuestIsRecordedOnce) {
  const std::vector<std::string> requests = {"call\n1\necho\n{}",
                                             "call\n1\nwait\n{}",
                                             "start\n1\n1\n1\nwait\n{}",
                                             "start\n2\n1\n1\necho\n{\"a\":[",
                                             "next\n1\n",
                                             "cancel\n1\n1\n",
                                             "list\nec",
                                             "screen\n[[1]]"};
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::size_t reported = 0;
    open({.screen = ScreenMode::kWarn, .on_call = [&](const CallRecord&) { ++reported; }});
    std::array<Fd, 3> streams{stream(), stream(), stream()};
    for (int step = 0; step < 60; ++step) {
      std::string bytes = frame(requests[random() % requests.size()]);
      if (random() % 4 == 0) bytes[random() % bytes.size()] = static_cast<char>(random());
      if (Fd& guest = streams.at(random() % streams.size()); send(guest, bytes) == "closed") guest = stream();
      if (random() % 4 == 0 && !tools_->waiting.empty())
        tools_->waiting[random() % tools_->waiting.size()]({true, "1"});
    }
    access_->finish();
    ASSERT_EQ(access_->calls().size(), reported) << seed;
    for (std::size_t i = 0; i < reported; ++i) ASSERT_EQ(access_->calls()[i].seq, i + 1) << seed;
  }
}

TEST(Arguments, NothingButOneUnambiguousObjectPasses) {
  for (const char* text :
       {"", "[]", "{} {}", R"({"a":1,"a":2})", R"({"x":{"a":1,"\u0061":2}})", "{\"a\":\"\xff\"}"})
    EXPECT_NE(check_arguments(text, "").problem, std::nullopt) << text;
  EXPECT_NE(check_arguments("{\"a\":" + std::string(100'000, '['), "").problem.value().find("nested"),
            std::string::npos);
  EXPECT_EQ(check_arguments("{\"a:\\\"\":\n1}", "").text, "{\"a:\\\"\": 1}");
  EXPECT_EQ(check_arguments(R"({"b":1.0, "a":2})", "").sha256,
            check_arguments(R"({"a":2,"b":1})", "").sha256);
}

TEST(Arguments, TheHashIsOfOneFixedSpelling) {
  EXPECT_EQ(check_arguments(R"({"é": "\u202e\u000c\/\"", "b": [1e2, 0.5], "": "a"})", "").sha256,
            sha256_hex("{\"\":\"a\",\"b\":[100,0.5],\"é\":\"\xe2\x80\xae\\f/\\\"\"}"));
}

TEST(Arguments, ASchemaThatCannotBeCheckedRefusesTheCall) {
  std::string nested = "1";
  for (int level = 0; level < 60; ++level) nested = "{\"a\":" + nested + "}";
  const char* exponential =
      R"({"allOf":[{"properties":{"a":{"$ref":"#"}}},{"properties":{"a":{"$ref":"#"}}}]})";
  for (const char* schema :
       {R"({"$ref":"#"})", R"({"$ref":"other.json"})", R"({"$ref":"#/none"})", R"({"type":1})", exponential})
    EXPECT_TRUE(
        check_arguments(nested, schema).problem.value().starts_with("the tool's schema cannot be used"))
        << schema;
}

TEST(Arguments, APatternCannotBacktrack) {
  const std::string text = R"({"a":")" + std::string(1 << 20, 'a') + "!\"}";
  EXPECT_EQ(check_arguments(text, R"({"properties":{"a":{"pattern":"^(a+)+$"}}})").problem,
            "arguments.a must match \"^(a+)+$\"");
}

TEST(Arguments, AFitThatIsLeftToTheToolRefusesNoCall) {
  const auto problem = [](const std::string& schema) {
    return check_arguments(R"({"a":"x"})", R"({"properties":{"a":)" + schema + "}}").problem;
  };
  for (const char* schema :
       {R"j({"not":{"pattern":"^(?!x)"}})j", R"({"oneOf":[{"format":"date"},{"format":"uri"}]})",
        R"({"if":{"format":"date"},"then":false})"})
    EXPECT_EQ(problem(schema), std::nullopt) << schema;
  for (const char* schema : {R"({"not":{"pattern":"^x"}})", R"({"oneOf":[{"format":"date"},true,true]})",
                             R"({"if":{"format":"date"},"then":false,"else":false})"})
    EXPECT_NE(problem(schema), std::nullopt) << schema;
}

TEST(Arguments, DecimalMultiplesAreNotLostToRounding) {
  const char* cents = R"({"properties":{"a":{"multipleOf":0.01}}})";
  EXPECT_EQ(check_arguments(R"({"a":0.07})", cents).problem, std::nullopt);
  EXPECT_NE(check_arguments(R"({"a":0.075})", cents).problem, std::nullopt);
}

TEST(OutputFiles, LimitsAreObeyedAndReported) {
  std::string root = testing::TempDir() + "outputXXXXXX";
  const Fd folder(open(mkdtemp(root.data()), O_RDONLY | O_DIRECTORY));
  for (const char* name : {"/a.PNG", "/b", "/c"}) std::ofstream(root + name) << "1234";

  EXPECT_FALSE(collect_output(folder.get(), {.content_bytes = 12, .files = 3}).truncated);
  const OutputFiles few = collect_output(folder.get(), {.files = 2});
  EXPECT_TRUE(few.truncated);
  ASSERT_EQ(few.files.size(), 2U);
  EXPECT_EQ(few.files[0].media_type, "image/png");
  const OutputFiles little = collect_output(folder.get(), {.content_bytes = 7});
  EXPECT_TRUE(little.truncated);
  EXPECT_EQ(little.files.at(0).content, "1234");
  EXPECT_EQ(little.files.at(1).content, std::nullopt);
  std::filesystem::remove_all(root);
}

TEST(Arguments, HugeIntegersStayExactInTheHashAndTheQuestion) {
  const std::string one = R"({"to":[1180591620717411303424]})", next = R"({"to":[1180591620717411303425]})";
  EXPECT_NE(check_arguments(one, "").sha256, check_arguments(next, "").sha256);
  EXPECT_TRUE(approval_question({.tool = "pay", .arguments = next}, "rule")
                  .ends_with("to = [1180591620717411303425]"));
}

}  // namespace
}  // namespace cordon::broker
