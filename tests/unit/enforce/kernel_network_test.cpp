#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cstring>
#include <thread>

#include "tests/unit/enforce/kernel_fixture.hpp"

namespace cordon::enforce {
namespace {

struct Endpoint {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
    sockaddr_un local;
  };
  socklen_t length;
};

Endpoint internet(const char* address, std::uint16_t port) {
  Endpoint end{.v6 = {AF_INET6, htons(port)}, .length = sizeof(sockaddr_in6)};
  if (::inet_pton(AF_INET, address, &end.v4.sin_addr) == 1) end.any.sa_family = AF_INET;
  ::inet_pton(AF_INET6, address, &end.v6.sin6_addr);
  return end;
}

Endpoint local(const std::string& name) {
  Endpoint end{.local = {AF_UNIX}, .length = static_cast<socklen_t>(sizeof(sa_family_t) + name.size())};
  name.copy(end.local.sun_path, name.size());
  if (name.starts_with('@')) end.local.sun_path[0] = 0;
  return end;
}

Fd listener(const Endpoint& end, int type) {
  Fd socket(::socket(end.any.sa_family, type | SOCK_NONBLOCK, 0));
  EXPECT_EQ(::bind(socket.get(), &end.any, end.length), 0);
  ::listen(socket.get(), 8);
  return socket;
}

auto connecting(const Endpoint& end, int type = SOCK_STREAM) {
  return [=] { return ::connect(::socket(end.any.sa_family, type, 0), &end.any, end.length); };
}

auto sending(const Endpoint& end, int type = SOCK_DGRAM, int flags = 0) {
  const int family = end.any.sa_family == AF_UNSPEC ? AF_INET : end.any.sa_family;
  return [=] { return ::sendto(::socket(family, type, 0), "x", 1, flags, &end.any, end.length); };
}

auto binding(const Endpoint& end, int type = SOCK_STREAM) {
  return [=] { return ::bind(::socket(end.any.sa_family, type, 0), &end.any, end.length); };
}

TEST_F(Kernel, ReachesOnlyGrantedPeers) {
  use_policy("[[network.allow]]\ncidr = '127.0.0.1/32'\nports = [7000]");
  const Fd granted = listener(internet("127.0.0.1", 7000), SOCK_STREAM);
  const Fd stream = listener(internet("::", 7001), SOCK_STREAM);
  const Fd datagrams = listener(internet("::", 7001), SOCK_DGRAM);
  Endpoint other = internet("127.0.0.1", 7001);

  EXPECT_EQ(attempt(connecting(internet("127.0.0.1", 7000))), Outcome{});
  EXPECT_EQ(attempt(connecting(internet("::ffff:127.0.0.1", 7000))), Outcome{});
  EXPECT_EQ(attempt(sending(internet("127.0.0.1", 7000))), Outcome{});
  EXPECT_EQ(attempt(connecting(other)), refusal("connect 127.0.0.1:7001"));
  EXPECT_EQ(attempt(connecting(other, SOCK_DGRAM)), refusal("connect 127.0.0.1:7001"));
  EXPECT_EQ(attempt(connecting(internet("::ffff:127.0.0.1", 7001))), refusal("connect 127.0.0.1:7001"));
  EXPECT_EQ(attempt(connecting(internet("::1", 7001))), refusal("connect [::1]:7001"));
  EXPECT_EQ(attempt(sending(other)), refusal("send 127.0.0.1:7001"));
  EXPECT_EQ(attempt(sending(other, SOCK_STREAM, MSG_FASTOPEN)), refusal("send 127.0.0.1:7001"));
  other.any.sa_family = AF_UNSPEC;
  EXPECT_EQ(attempt(sending(other)), refusal("send 127.0.0.1:7001"));

  char byte = 0;
  EXPECT_LT(::accept(stream.get(), nullptr, nullptr), 0);
  EXPECT_LT(::recv(datagrams.get(), &byte, 1, 0), 0);
}

TEST_F(Kernel, NeverServes) {
  use_policy("");
  EXPECT_EQ(attempt(binding(internet("::1", 0))), Outcome{});
  EXPECT_EQ(attempt(binding(internet("127.0.0.1", 7002))), refusal("bind 127.0.0.1:7002"));
  EXPECT_EQ(attempt(binding(internet("127.0.0.1", 0), SOCK_DGRAM)), refusal("bind 127.0.0.1:0"));
  EXPECT_EQ(attempt([] { return ::listen(::socket(AF_INET, SOCK_STREAM, 0), 1); }),
            refusal("listen 0.0.0.0:0"));
  EXPECT_EQ(attempt([] { return ::listen(::socket(AF_INET6, SOCK_STREAM, 0), 1); }),
            refusal("listen [::]:0"));
}

TEST_F(Kernel, ServesOnlyOnAPrivateLoopback) {
  use_policy("");
  // The namespace has this address too, but it is no loopback address.
  const Endpoint outside = internet("192.0.2.1", 7003);
  Fd server, client, datagrams;
  std::thread([&] {
    ASSERT_EQ(::unshare(CLONE_NEWNET), 0);
    server = Fd(::socket(AF_INET, SOCK_STREAM, 0));
    client = Fd(::socket(AF_INET6, SOCK_STREAM, 0));
    datagrams = Fd(::socket(AF_INET, SOCK_DGRAM, 0));
    ifreq loopback{{"lo"}};
    loopback.ifr_flags = IFF_UP;
    ASSERT_EQ(::ioctl(server.get(), SIOCSIFFLAGS, &loopback), 0);
    ifreq alias{{"lo:1"}};
    alias.ifr_addr = outside.any;
    ASSERT_EQ(::ioctl(server.get(), SIOCSIFADDR, &alias), 0);
  }).join();
  const Endpoint here = internet("127.0.0.1", 7003), mapped = internet("::ffff:127.0.0.1", 7003);

  EXPECT_EQ(attempt([&] { return ::bind(server.get(), &here.any, here.length) | ::listen(server.get(), 1); }),
            Outcome{});
  EXPECT_EQ(attempt([&] { return ::connect(client.get(), &mapped.any, mapped.length); }), Outcome{});
  EXPECT_EQ(attempt([&] { return ::sendto(datagrams.get(), "x", 1, 0, &outside.any, outside.length); }),
            refusal("send 192.0.2.1:7003"));
  EXPECT_EQ(attempt(connecting(here)), refusal("connect 127.0.0.1:7003"));
}

TEST_F(Kernel, CreatesOnlyUnixTcpAndUdpSockets) {
  use_policy("");
  EXPECT_EQ(attempt([] { return ::socket(AF_INET, SOCK_RAW, IPPROTO_ICMP); }), refusal("socket 2/3/1"));
  EXPECT_EQ(attempt([] { return ::socket(AF_INET, SOCK_STREAM, IPPROTO_MPTCP); }), refusal("socket 2/1/262"));
  EXPECT_EQ(attempt([] { return ::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, 0); }),
            refusal("socket 16/3/0"));
}

TEST_F(Kernel, UnixSocketsStayInThePrivateFileSystem) {
  const std::string host = new_folder();
  const std::string own = new_folder("ext4");
  use_policy("[files]\nwrite = ['" + host + "']");
  struct stat status {};
  ASSERT_EQ(::stat(own.c_str(), &status), 0);
  private_device_ = status.st_dev;
  const Fd listeners[] = {
      listener(local(host + "/stream"), SOCK_STREAM), listener(local(host + "/datagram"), SOCK_DGRAM),
      listener(local("@name"), SOCK_STREAM), listener(local(own + "/stream"), SOCK_STREAM)};

  EXPECT_EQ(attempt(connecting(local(own + "/stream"))), Outcome{});
  EXPECT_EQ(attempt(binding(local(own + "/new"))), Outcome{});
  int pair[2];
  EXPECT_EQ(attempt([&] { return ::socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) | ::send(pair[0], "x", 1, 0); }),
            Outcome{});
  EXPECT_EQ(attempt(connecting(local(host + "/stream"))), refusal("connect " + host + "/stream"));
  EXPECT_EQ(attempt(connecting(local(host + "/datagram"), SOCK_DGRAM)),
            refusal("connect " + host + "/datagram"));
  EXPECT_EQ(attempt(sending(local(host + "/datagram"))), refusal("send " + host + "/datagram"));
  EXPECT_EQ(attempt(binding(local(host + "/new"))), refusal("bind " + host + "/new"));
  EXPECT_EQ(attempt(connecting(local("@name"))), refusal("connect @name"));
  EXPECT_EQ(attempt(binding(local("@new"))), refusal("bind @new"));
  EXPECT_EQ(attempt(binding(local(""))), refusal("bind @"));
  const Fd named(::socket(AF_UNIX, SOCK_STREAM, 0));
  const Endpoint any_name = local("");
  ASSERT_EQ(::bind(named.get(), &any_name.any, any_name.length), 0);
  EXPECT_EQ(attempt([&] { return ::listen(named.get(), 1); }), refusal("listen @"));
}

}  // namespace
}  // namespace cordon::enforce
