#include <gtest/gtest.h>

#include <random>

#include "userspace/egress/address_class.hpp"
#include "userspace/egress/dialler.hpp"
#include "userspace/egress/http_wire.hpp"
#include "userspace/egress/request_path.hpp"
#include "userspace/egress/secret.hpp"

namespace cordon::egress {
namespace {

policy::Address address(const char* text) { return policy::Address::parse(text).value(); }

TEST(AddressClass, CoversEachSpelling) {
  const std::map<std::string_view, std::vector<const char*>> cases = {
      {"public",
       {"8.8.8.8", "::ffff:8.8.8.8", "172.32.0.1", "100.128.0.1", "223.255.255.255", "2606:4700::1",
        "64:ff9b::808:808", "2002:808:808::1"}},
      {"loopback", {"127.0.0.1", "127.255.0.3", "::1", "::ffff:127.0.0.1"}},
      {"private",
       {"10.0.0.1", "172.16.0.1", "172.31.255.255", "192.168.1.1", "100.64.0.1", "fd00::1",
        "::ffff:10.1.2.3"}},
      {"link-local", {"169.254.0.7", "::ffff:169.254.0.7", "fe80::1"}},
      {"reserved",
       {"0.0.0.0", "::", "224.0.0.1", "240.0.0.1", "255.255.255.255", "ff02::1", "::127.0.0.1",
        "64:ff9b::7f00:1", "64:ff9b:1::1", "2002:a00:1::1", "2001::1", "fec0::1", "::ffff:0:10.0.0.1"}},
  };
  for (const auto& [kind, addresses] : cases) {
    for (const char* text : addresses) EXPECT_EQ(describe(classify(address(text))), kind) << text;
  }
}

TEST(PermittedAddresses, AnInternalAddressNeedsACidrRuleForThatPort) {
  const auto policy = policy::load_text({R"(version = 1
      [[network.allow]]
      cidr = "10.1.0.0/16"
      ports = [443]
      [[network.deny]]
      cidr = "9.9.9.0/24")"});
  const auto permitted = [&](const char* host, std::uint16_t port, std::vector<policy::Address> addresses) {
    return permitted_addresses(*policy, {policy::HostName::parse(host).value(), port}, std::move(addresses));
  };
  EXPECT_EQ(permitted("a.test", 443, {address("10.2.0.1"), address("8.8.8.8"), address("10.1.0.1")}),
            (std::vector{address("8.8.8.8"), address("10.1.0.1")}));
  EXPECT_THROW(permitted("a.test", 80, {address("10.1.0.1")}), Refusal);
  EXPECT_THROW(permitted("a.test", 443, {address("9.9.9.9")}), Refusal);
  EXPECT_THROW(permitted("a.test", 443, {address("127.0.0.1")}), Refusal);
  EXPECT_EQ(permitted("localhost", 80, {address("127.0.0.1"), address("10.2.0.1")}),
            std::vector{address("127.0.0.1")});
}

TEST(RequestPath, ResolvesDotsAndEscapes) {
  for (const auto& [target, decoded, sent] : std::vector<std::array<const char*, 3>>{
           {"/", "/", "/"},
           {"/a/b/", "/a/b/", "/a/b/"},
           {"/a/./b/../c?x=/../%2f", "/a/c", "/a/c?x=/../%2f"},
           {"/a/b/..", "/a/", "/a/"},
           {"/a/..", "/", "/"},
           {"/%61dmin/caf%C3%A9%20x", "/admin/café x", "/%61dmin/caf%C3%A9%20x"},
           {"/@a%2Fb/c", "/@a/b/c", "/@a%2Fb/c"},
           {"/100%25", "/100%", "/100%25"},
       }) {
    const RequestPath path = normalise_path(target);
    EXPECT_EQ(path.decoded, decoded) << path.ambiguity;
    EXPECT_EQ(path.target, sent);
  }
}

TEST(RequestPath, NamesEachAmbiguity) {
  for (const auto& [target, cause] : std::vector<std::pair<const char*, const char*>>{
           {"*", "no slash"},           {"/a//b", "empty segment"}, {"/a%2F..%2fb", "encoded slash"},
           {"/a%2F", "encoded slash"},  {"/%2fa", "encoded slash"}, {"/a%2f%2e%2e", "encoded slash"},
           {"/a%252fb", "double"},      {"/a\\b", "backslash"},     {"/a/%2e%2e/b", "disguised"},
           {"/a/..%20/b", "disguised"}, {"/a/..;/b", "semicolon"},  {"/a%00", "control"},
           {"/%c0%ae", "UTF-8"},        {"/%252e%252e", "double"},  {"/%252e%252e%25", "double"},
           {"/a%2", "malformed"},       {"/a%u002e", "malformed"},  {"/../a", "leaves the root"},
           {"/a#/../b", "fragment"},
       }) {
    const RequestPath path = normalise_path(target);
    EXPECT_NE(path.ambiguity.find(cause), std::string::npos) << target << ": " << path.ambiguity;
    EXPECT_EQ(path.decoded, "");
  }
}

TEST(RequestPath, WhatIsSentIsAlreadyNormal) {
  const std::array pieces = {"/", "/", ".", "..", "a", "%2e", "%41", "%", "?", "%25", "%2f"};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string target = "/";
    for (auto n = random() % 8; n > 0; --n) target += pieces[random() % pieces.size()];
    const RequestPath path = normalise_path(target);
    if (!path.ambiguity.empty()) continue;
    ++accepted;
    const RequestPath again = normalise_path(path.target);
    ASSERT_EQ(again.target, path.target) << target;
    ASSERT_EQ(again.decoded, path.decoded) << target;
    ASSERT_EQ((path.decoded + '/').find("/../"), std::string::npos) << target;
    ASSERT_EQ(path.decoded.find("//"), std::string::npos) << target;
  }
  EXPECT_GT(accepted, 1000);
}

TEST(SecretMask, HidesASecretHoweverTheBodyIsCut) {
  const std::string body = "x s3cret-token,s3cret-token s3cret-tok";
  for (std::size_t step = 1; step <= body.size(); ++step) {
    SecretMask mask;
    mask.add("Bearer s3cret-token");
    std::string seen;
    for (std::size_t at = 0; at < body.size(); at += step) seen += mask.filter(body.substr(at, step), false);
    seen += mask.filter("", true);
    EXPECT_EQ(seen, "x ************,************ s3cret-tok");
  }
}

TEST(SecretMask, HoldsBackAWrongGuessLikeARightOneAndNeverAWholeLine) {
  for (const char* guess : {"s3c", "abc"}) {
    SecretMask mask;
    mask.add("s3cret-token");
    EXPECT_EQ(mask.filter(std::string("data: ") + guess, false), "data: ");
    EXPECT_EQ(mask.filter("\n", false), std::string(guess) + '\n');
  }
}

TEST(LooksLikeHttp, WaitsOnlyForWhatMayBeARequest) {
  EXPECT_EQ(looks_like_http("\r\nPURGE /a HTTP/1.1\r\n"), true);
  EXPECT_EQ(looks_like_http("GE"), std::nullopt);
  EXPECT_EQ(looks_like_http("GET /long"), std::nullopt);
  EXPECT_EQ(looks_like_http("GET key\r\n"), false);
  EXPECT_EQ(looks_like_http("ping"), false);
}

}  // namespace
}  // namespace cordon::egress
