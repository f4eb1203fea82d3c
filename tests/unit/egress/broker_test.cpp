// Plays the cell's part against a real session, with a resolver that records what it is asked.
#include <arpa/inet.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <poll.h>

#include <boost/asio/io_context.hpp>
#include <future>
#include <mutex>
#include <sstream>

#include "userspace/audit/entry.hpp"
#include "userspace/common/json.hpp"
#include "userspace/egress/broker.hpp"
#include "userspace/egress/host_table.hpp"
#include "userspace/policy/policy.hpp"

namespace cordon::egress {
namespace {

using Names = std::vector<std::string>;

struct Listener {
  Fd fd{socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0)};
  std::uint16_t port;

  Listener() {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    check(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
    check(listen(fd.get(), 512), "listen");
    getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size);
    port = ntohs(address.sin_port);
  }
  Fd take() const { return Fd(accept(fd.get(), nullptr, nullptr)); }
};

class EgressBroker : public testing::Test {
 protected:
  // Allows a.test and the loopback address at the listener's port.
  std::unique_ptr<NetworkAccess> open(const std::string& more = "") {
    const auto policy = policy::load_text(
        {fmt::format("version = 1\n[[network.allow]]\ncidr = '127.0.0.1/32'\nports = [{0}]\n"
                     "[[network.allow]]\nhost = 'a.test'\nports = [{0}]\n{1}",
                     server.port, more)});
    return service.open(policy, {[this](Violation violation) { violations.push_back(std::move(violation)); },
                                 [this](const audit::Entry& entry) {
                                   records.push_back(parse_json("{" + entry.members.text().substr(1) + "}"));
                                 }});
  }

  void await(const Fd& fd) {
    for (pollfd ready{fd.get(), POLLIN, 0}; io.restart(), io.poll(), poll(&ready, 1, 2) == 0;) {
    }
  }

  std::string receive(const Fd& fd, std::size_t most = 4096) {
    await(fd);
    std::string bytes(most, 0);
    bytes.resize(std::max<ssize_t>(0, read(fd.get(), bytes.data(), most)));
    return bytes;
  }

  static std::pair<Fd, Fd> stream(int type = SOCK_STREAM) {
    int ends[2];
    check(socketpair(AF_UNIX, type, 0, ends), "make a socket pair");
    return {Fd(ends[0]), Fd(ends[1])};
  }

  // 0 if the name is not found.
  std::uint32_t look_up(NetworkAccess& session, const std::string& name) {
    std::string query("id\1\0\0\1\0\0\0\0\0\0", 12);
    std::istringstream labels(name);
    for (std::string label; std::getline(labels, label, '.');)
      query += static_cast<char>(label.size()) + label;
    auto [guest, cell] = stream(SOCK_DGRAM);
    session.adopt(vmm::NameQuery{query.append("\0\0\1\0\1", 5), std::move(cell)});
    const std::string reply = receive(guest);
    std::uint32_t address = 0;
    if (reply.at(7) == 1) std::memcpy(&address, &reply[reply.size() - 4], 4);
    return ntohl(address);
  }

  Fd begin_connect(NetworkAccess& session, const std::string& name, std::uint16_t port) {
    auto [guest, cell] = stream();
    session.adopt(vmm::Connect{std::move(cell), look_up(session, name), port});
    return std::move(guest);
  }

  int outcome(const Fd& guest) { return static_cast<unsigned char>(receive(guest, 4).at(0)); }

  Names asked() {
    const std::lock_guard lock(resolver->mutex);
    return resolver->asked;
  }

  struct FakeResolver {
    std::mutex mutex;
    Names asked;
    std::promise<void> entered;
    std::promise<void> release;
  };

  // a.test is the listener the first time, and a loopback address that no rule allows ever after.
  Settings settings() const {
    return {.resolver = [fake = resolver](const std::string& name) -> Names {
      if (name == "slow.test") {
        fake->entered.set_value();
        fake->release.get_future().wait();
      }
      const std::lock_guard lock(fake->mutex);
      fake->asked.push_back(name);
      if (name != "a.test") return {};
      return {std::ranges::count(fake->asked, name) == 1 ? "127.0.0.1" : "127.0.0.2"};
    }};
  }

  Listener server;
  std::shared_ptr<FakeResolver> resolver = std::make_shared<FakeResolver>();
  std::vector<Violation> violations;
  std::vector<Json> records;
  boost::asio::io_context io;
  Broker service{io, settings()};
};

TEST_F(EgressBroker, ARefusedNameIsOneViolationAndNoLookUp) {
  const auto session = open();
  EXPECT_EQ(outcome(begin_connect(*session, "B.test.", 443)), EACCES);
  EXPECT_EQ(outcome(begin_connect(*session, "a.test", 1)), EACCES);
  look_up(*session, "only-looked-up.test");
  EXPECT_EQ(look_up(*session, std::string("a.test\0.b.test", 14)), 0);
  EXPECT_EQ(look_up(*session, "localhost"), INADDR_LOOPBACK);
  EXPECT_EQ(look_up(*session, "cordon"), INADDR_LOOPBACK);
  session->finish();

  Names targets;
  for (const Violation& violation : violations) targets.push_back(violation.target);
  EXPECT_EQ(targets, (Names{"b.test:443", "a.test:1", "a.test\\000.b.test", "only-looked-up.test"}));
  EXPECT_EQ(asked(), Names{});
}

TEST_F(EgressBroker, ARefusedRequestCausesNoLookUpAndNoConnection) {
  const auto session = open("methods = ['GET']");
  const Fd guest = begin_connect(*session, "a.test", server.port);
  ASSERT_EQ(outcome(guest), 0);
  write_all(guest.get(), "DELETE / HTTP/1.1\r\nHost: a.test\r\n\r\n", "guest");
  EXPECT_TRUE(receive(guest).starts_with("HTTP/1.1 403"));
  session->finish();
  EXPECT_EQ(violations.at(0).reason, "DELETE / is not allowed");
  EXPECT_EQ(asked(), Names{});
  EXPECT_FALSE(server.take());
}

TEST_F(EgressBroker, EachConnectionDialsTheOneAnswerThatItChecked) {
  const auto session = open();
  const Fd first = begin_connect(*session, "a.test", server.port);
  EXPECT_EQ(outcome(first), 0);
  EXPECT_EQ(asked().size(), 1);
  EXPECT_TRUE(server.take());
  EXPECT_EQ(outcome(begin_connect(*session, "a.test", server.port)), EACCES);
  session->finish();
  EXPECT_EQ(violations.at(0).reason,
            "a.test resolves to 127.0.0.2, a loopback address that no cidr rule allows");
  ASSERT_EQ(records.size(), 1);
  EXPECT_EQ(records[0]["address"], "127.0.0.1");
}

TEST_F(EgressBroker, FinishingRecordsAndClosesAnOpenConnection) {
  const auto session = open();
  const Fd guest = begin_connect(*session, "a.test", server.port);
  ASSERT_EQ(outcome(guest), 0);
  const Fd far = server.take();
  write_all(far.get(), "hello", "server");
  EXPECT_EQ(receive(guest), "hello");
  write_all(guest.get(), "hi", "guest");
  EXPECT_EQ(receive(far), "hi");
  session->finish();
  ASSERT_EQ(records.size(), 1);
  EXPECT_EQ(records[0]["bytes_sent"], 2);
  EXPECT_EQ(records[0]["bytes_received"], 5);
  EXPECT_EQ(receive(far), "");
  EXPECT_EQ(records.size(), 1);
}

TEST_F(EgressBroker, ADeadResolverHoldsUpOnlyItsOwnConnection) {
  const auto stuck = open("[[network.allow]]\nhost = 'slow.test'\nports = [1]"), other = open();
  const Fd waiting = begin_connect(*stuck, "slow.test", 1);
  EXPECT_EQ(outcome(begin_connect(*other, "a.test", server.port)), 0);
  resolver->entered.get_future().wait();
  stuck->finish();
  EXPECT_EQ(outcome(waiting), ECANCELED);
  resolver->release.set_value();
}

TEST_F(EgressBroker, ConnectionsAndNamesAreBounded) {
  const auto session = open("methods = ['GET']");
  std::vector<Fd> guests;
  do {
    guests.push_back(begin_connect(*session, "a.test", server.port));
  } while (outcome(guests.back()) == 0 && guests.size() < 300);
  EXPECT_EQ(guests.size(), 257);

  HostTable table;
  const auto name = [](std::size_t n) { return policy::HostName::parse(fmt::format("n{}.test", n)).value(); };
  for (std::size_t n = 0; n < HostTable::kMaxNames; ++n)
    ASSERT_EQ(table.find(table.assign(name(n)).value()), name(n));
  EXPECT_FALSE(table.assign(name(HostTable::kMaxNames)));
}

TEST_F(EgressBroker, BadSettingsNameTheKeyAndKeepThePasswordOut) {
  const auto message = [&](const Settings& settings) -> std::string {
    try {
      service.reconfigure(settings);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(message({.proxy = "http://me:hunter2@proxy.test"}),
            "network.proxy must have the form http://[user:password@]host:port");
  EXPECT_EQ(message({.proxy = "http://[::1]:3128/"}), "");
  EXPECT_EQ(message({.hosts = {{"a.test", {"b.test"}}}}), "network.hosts: \"b.test\" is not an address");
  EXPECT_EQ(message({.ca_files = {"/dev/null"}}),
            "network.ca_files: /dev/null is not a list of PEM certificates");
}

}  // namespace
}  // namespace cordon::egress
