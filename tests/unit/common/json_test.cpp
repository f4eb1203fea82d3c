#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "userspace/common/json_member.hpp"
#include "userspace/common/text.hpp"

namespace cordon {
namespace {

TEST(Json, KeepsOrderAndRefusesWhatIsPastALimit) {
  EXPECT_EQ(dump_json(parse_json("\xef\xbb\xbf{\"b\":[1,{}],\"a\":1.5,\"b\":null}")),
            R"({"b":null,"a":1.5})");
  EXPECT_THROW(parse_json("[[[]]]", "it", {.depth = 2}), Error);
  EXPECT_THROW(parse_json("[1234]", "it", {.bytes = 5}), Error);
  for (const std::string& text :
       {std::string(), std::string("{} x"), std::string("1\0x", 3), std::string("1e999")})
    EXPECT_THROW(parse_json(text), Error);
  std::string wide = "{";
  for (int i = 0; i < 100; ++i) wide += "\"" + std::to_string(i % 50) + "\":" + std::to_string(i) + ",";
  wide.back() = '}';
  EXPECT_EQ(parse_json(wide).size(), 50);
  EXPECT_EQ(parse_json(wide)["7"], 57);
}

std::string random_json(std::mt19937& random, int depth = 3) {
  static const std::vector<std::string> scalars = {"null",
                                                   "true",
                                                   "-0",
                                                   "17",
                                                   "-9223372036854775808",
                                                   "18446744073709551615",
                                                   "18446744073709551616",
                                                   "0.1",
                                                   "2.0",
                                                   "1E-400",
                                                   "1.7976931348623157e308",
                                                   R"("")",
                                                   R"("a long string, in which \"quotes\" come late\\")",
                                                   R"("é\n\u0000\ud83d\ude00\u202e")",
                                                   "\"0123456789abcdef\x7f 0123456789abcdef\""};
  const unsigned kind = random() % (depth == 0 ? 1 : 3);
  if (kind == 0) return scalars[random() % scalars.size()];
  std::string members;
  for (unsigned left = random() % 4; left > 0; --left) {
    if (kind == 1) members += random() % 2 == 0 ? R"("a":)" : R"( "b" : )";
    members += random_json(random, depth - 1) + (left > 1 ? ",\n" : " ");
  }
  return kind == 1 ? "{" + members + "}" : "[" + members + "]";
}

TEST(Json, ReadsAndWritesWhatTheLibraryDoes) {
  std::mt19937 random(2);
  int refused = 0;
  for (int round = 0; round < 4000; ++round) {
    std::string text = random_json(random);
    if (round % 2 == 0) text[random() % text.size()] = static_cast<char>(1 + random() % 255);
    const Json expected = Json::parse(text, nullptr, false);
    if (expected.is_discarded()) {
      ASSERT_THROW(parse_json(text), Error) << text;
      ++refused;
      continue;
    }
    ASSERT_EQ(parse_json(text).dump(), expected.dump()) << text;
    ASSERT_EQ(Json::parse(dump_json(expected)).dump(), expected.dump()) << text;
    ASSERT_EQ(printable(dump_json(expected)), dump_json(expected));
  }
  EXPECT_GT(refused, 1000);
  EXPECT_EQ(dump_json("\xff|\xe2\x82|\x80"), "\"\ufffd|\ufffd|\ufffd\"");
}

TEST(Json, AMemberIsTakenAsWrittenAndTheRestIsParsed) {
  std::mt19937 random(3);
  int found = 0;
  for (int round = 0; round < 4000; ++round) {
    const std::string text = random_json(random);
    const auto [rest, member] = parse_around(text, {"a", "b"});
    Json expected = parse_json(text);
    const Json::json_pointer path("/a/b");
    ASSERT_EQ(member.empty(), !expected.contains(path)) << text;
    if (!member.empty()) {
      ASSERT_EQ(parse_json(member), std::exchange(expected[path], nullptr)) << text;
    }
    ASSERT_EQ(rest, expected) << text;
    found += member.empty() ? 0 : 1;
  }
  EXPECT_GT(found, 50);
  EXPECT_EQ(parse_around(R"({"a" : 18446744073709551617 })", {"a"}).member, "18446744073709551617");
  for (const char* text : {R"({"a":[1,]})", R"({"a":"\udc00"})", "{\"a\":{\"\xff\":1}}", R"({"a":[[[]]]})"})
    EXPECT_THROW(parse_around(text, {"a"}, "it", {.depth = 3}), Error) << text;
}

TEST(Json, OnlyValuesThatGetATreeCountTowardsTheLimit) {
  EXPECT_EQ(parse_json("[{},[],0]", "it", {.values = 4}).size(), 3);
  EXPECT_THROW(parse_json("[{},[],0]", "it", {.values = 3}), Error);
  EXPECT_EQ(parse_around(R"({"a":[{},[],0]})", {"a"}, "it", {.values = 2}).member, "[{},[],0]");
}

TEST(Json, NoControlCharacterPassesAtAnyPlaceInAString) {
  for (char control = 0; control < ' '; ++control) {
    for (std::size_t at = 0; at < 48; ++at)
      ASSERT_THROW(parse_json('"' + std::string(48, 'x').insert(at, 1, control) + '"'), Error);
  }
}

TEST(Json, AnErrorSaysWhereAndQuotesNothing) {
  try {
    parse_json("{\r\n  \"token\": \"s3cret\",\r\n}", "servers.json");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(
        error.what(),
        "servers.json is not valid JSON at line 3, column 1: A comma comes before this closing bracket.");
  }
}

TEST(MemberText, GivesTheValueAsWritten) {
  for (const std::string value : {"123456789012345678901234567890", "-1", "1.50", "null", "true", R"("a\"}")",
                                  R"({"result": [1, {}]})", "[]"}) {
    EXPECT_EQ(member_text(R"({"a":{"result":0},"result" : )" + value + "}", "result"), value);
    EXPECT_EQ(member_text(R"({"result":)" + value + R"( ,"b":2})", "result"), value);
  }
  EXPECT_EQ(member_text(R"({"a":{"result":0}})", "result"), "");
}

}  // namespace
}  // namespace cordon
