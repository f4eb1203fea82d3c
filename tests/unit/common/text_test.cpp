#include "userspace/common/text.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "userspace/common/ids.hpp"
#include "userspace/common/json.hpp"
#include "userspace/common/time.hpp"

namespace cordon {
namespace {

TEST(Text, InertEscapesWhatATerminalWouldActOn) {
  EXPECT_EQ(printable("a\n\x1b[2J\xff\u009b\u2028 é\\"), R"(a\n\x1b[2J\xff\u{009b}\u{2028} é\)");
  EXPECT_EQ(printable("\xc0\xaf\xed\xa0\x80\U000e0041"), R"(\xc0\xaf\xed\xa0\x80\u{e0041})");
  EXPECT_EQ(shorten("aéééé", 7), "aé...");
}

TEST(Text, AnyBytesSurviveEachEncoding) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes, json;
    while (random() % 12 != 0)
      bytes += random() % 8 == 0 ? "\U000e0041" : std::string(1, static_cast<char>(random()));
    append_json_string(json, bytes);
    ASSERT_EQ(parse_json(json), escape_invalid_utf8(bytes));
    ASSERT_EQ(printable(json), json);
    ASSERT_EQ(printable(printable(bytes)), printable(bytes));
    ASSERT_EQ(base64_decode(base64_encode(bytes)), bytes);
  }
  for (const char* text : {"a", "a===", "ab=c", "a?cd"}) EXPECT_THROW(base64_decode(text), Error) << text;
}

TEST(Time, ReadsAndWritesRfc3339) {
  EXPECT_EQ(format_time(Time(std::chrono::microseconds(951782400000001))), "2000-02-29T00:00:00.000001Z");
  EXPECT_EQ(parse_time("2027-01-02t01:30:00.1234567+02:30"), parse_time("2027-01-01T23:00:00.123456Z"));
  for (const char* text : {"2027-02-29", "2027-01-02T12:00:00", "2027-01-02T24:00:00Z", "2027-1-2", ""})
    EXPECT_EQ(parse_time(text), std::nullopt) << text;
}

TEST(Ids, BeginWithTheTime) {
  const std::string id = new_id();
  std::int64_t milliseconds = 0;
  for (const char digit : id.substr(0, 10))
    milliseconds = milliseconds * 32 + std::string_view("0123456789ABCDEFGHJKMNPQRSTVWXYZ").find(digit);
  EXPECT_NEAR(milliseconds / 1000.0, time(nullptr), 600);
  EXPECT_EQ(id.size(), 26);
  EXPECT_NE(id, new_id());
}

TEST(Text, NoTwoNamesShareAnEscapedForm) {
  EXPECT_EQ(escape_name("\xff \\xff \\x5c a\\x2db é\\"), R"(\xff \x5cxff \x5cx5c a\x2db é\)");
  std::mt19937 random(1);
  for (int i = 0; i < 20'000; ++i) {
    std::string name;
    while (random() % 10 != 0) name += "\\\\xx5cf\xff\xc3\xa9"[random() % 10];
    ASSERT_TRUE(is_utf8(escape_name(name)));
    ASSERT_EQ(unescape_name(escape_name(name)), name);
  }
}

}  // namespace
}  // namespace cordon
