#include <gtest/gtest.h>

#include "base/error.hpp"
#include "userspace/common/host_port.hpp"
#include "userspace/common/http_client.hpp"
#include "userspace/common/search_path.hpp"

namespace cordon {
namespace {

TEST(HostAndPort, IsSplitAtTheLastColonOutsideBrackets) {
  for (const auto& [text, host, port] : {std::tuple{"a.test:443", "a.test", 443},
                                         {"a.test", "a.test", -1},
                                         {"[::1]", "::1", -1},
                                         {"[::1]:0", "::1", 0}}) {
    const HostAndPort split = split_host_port(text).value();
    EXPECT_EQ(split.host, host);
    EXPECT_EQ(split.port ? *split.port : -1, port);
  }
  for (const char* text : {"a:", "a:65536", "a:-1", "a:+1", "a:1 ", "a:0x1"})
    EXPECT_FALSE(split_host_port(text)) << text;
}

TEST(Url, TheHostIsTheOneThatARequestWouldReach) {
  EXPECT_EQ(parse_url("http://localhost:1@b.test").host, "b.test");
  const Url url = parse_url("tls://[::1]:6514/a?b");
  EXPECT_EQ(url.host, "::1");
  EXPECT_EQ(url.port, 6514);
  EXPECT_EQ(url.target, "/a?b");
  EXPECT_EQ(parse_url("tcp://a.test").target, "/");
  for (const char* text :
       {"http://", "http://a:0", "http://a:65536", "http://a b", "http://a/#b", "http://a\\b"})
    EXPECT_THROW(parse_url(text), Error) << text;
}

TEST(SearchPath, FindsOnlyAFileThatCanRun) {
  EXPECT_EQ(search_path("/absent:/usr/bin", "env"), "/usr/bin/env");
  EXPECT_EQ(search_path("bin", "env", "/usr"), "/usr/bin/env");
  EXPECT_EQ(search_path("/usr", "bin"), std::nullopt);
  EXPECT_EQ(search_path("/etc", "passwd"), std::nullopt);
}

}  // namespace
}  // namespace cordon
