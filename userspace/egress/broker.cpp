#include "userspace/egress/broker.hpp"

#include <fmt/core.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <future>
#include <list>

#include "base/error.hpp"
#include "base/socket_tables.hpp"
#include "userspace/common/text.hpp"
#include "userspace/egress/connection.hpp"
#include "userspace/egress/guest_setup.hpp"
#include "userspace/egress/host_table.hpp"
#include "userspace/egress/name_service.hpp"
#include "userspace/egress/send_gate.hpp"

namespace cordon::egress {
namespace {

namespace asio = boost::asio;

constexpr std::size_t kMaxConnections = 256;
// How long a refused look-up waits for the connect that gives its port.
constexpr std::chrono::seconds kPortWait{1};

// A future from std::async joins its thread when it goes.
using Threads = std::list<std::future<void>>;

void join_finished(Threads& threads) {
  threads.remove_if([](const auto& thread) {
    return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
}

// A cell could send any descriptor, and reading some kinds blocks whatever their flags say.
bool is_unix_socket(const Fd& fd, int type) {
  const auto option = [&](int name) {
    int value = -1;
    socklen_t size = sizeof value;
    getsockopt(fd.get(), SOL_SOCKET, name, &value, &size);
    return value;
  };
  return option(SO_DOMAIN) == AF_UNIX && option(SO_TYPE) == type;
}

// As at 127.0.0.1, a program that waits for its own server at `localhost` commits no violation.
bool is_vacant_local_port(const vmm::Connect& request) try {
  if (request.address != HostTable::kLocalhost) return false;
  const SocketTables tables;
  const in6_addr ipv4_loopback{.__in6_u = {.__u6_addr32 = {0, 0, htonl(0xffff), htonl(INADDR_LOOPBACK)}}};
  return !tables.has_listener(SOCK_STREAM, ipv4_loopback, request.port) &&
         !tables.has_listener(SOCK_STREAM, in6addr_loopback, request.port);
} catch (const Error&) {
  return false;
}

// What every action shares.
struct Shared {
  asio::io_context& io;
  std::shared_ptr<Network> network;
  std::shared_ptr<Authority> made_authority;
  Threads ending;  // of finished actions

  const std::shared_ptr<Authority>& authority() {
    if (!made_authority) made_authority = std::make_shared<Authority>();
    return made_authority;
  }
};

class ActionAccess final : public NetworkAccess {
 public:
  ActionAccess(Shared& shared, std::shared_ptr<const policy::Policy> policy, Observer observer,
               std::shared_ptr<HostTable> names)
      : shared_(shared),
        network_(shared.network),
        policy_(std::move(policy)),
        observer_(std::move(observer)),
        directory_{[this](std::string_view name) { return address_of(name); },
                   [this](std::uint32_t address) { return name_of(address); }},
        hosts_(names ? std::move(names) : std::make_shared<HostTable>()) {}

  ~ActionAccess() override { end(); }

  // As on a network, a guest that lets replies pile up loses some.
  void adopt(vmm::NameQuery request) override {
    if (!alive_ || !is_unix_socket(request.reply_to, SOCK_DGRAM)) return;
    if (const auto reply = answer_name_query(request.query, directory_))
      send(request.reply_to.get(), reply->data(), reply->size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  }

  void adopt(vmm::Connect request) override {
    if (!alive_ || !is_unix_socket(request.stream, SOCK_STREAM)) return;
    const auto host = hosts_->find(request.address);
    if (!host) {
      const auto target = fmt::format("{}:{}", HostTable::text(request.address), request.port);
      observer_.violation(network_violation("connect", target, std::string(policy::kDefaultDeny)));
      return answer_connect(request.stream.get(), EACCES);
    }
    const Destination destination{*host, request.port};
    const policy::HostDecision decision = policy_->decide_host(*host, request.port);
    if (!decision.allowed && is_vacant_local_port(request))
      return answer_connect(request.stream.get(), ECONNREFUSED);
    if (!decision.allowed || !decision.trial_rule.empty()) {
      refused_names_.erase(*host);
      Violation violation = network_violation("connect", destination.text(),
                                              decision.allowed ? decision.trial_rule : decision.rule);
      violation.trial = decision.allowed;
      observer_.violation(std::move(violation));
    }
    if (!decision.allowed) return answer_connect(request.stream.get(), EACCES);
    if (observer_.before_connect) {
      const Restricted restricted = observer_.before_connect(*host, destination.text());
      if (!restricted.rule.empty())
        observer_.violation(restricted_violation("connect", destination.text(), restricted));
      if (!restricted.rule.empty() && !restricted.trial) return answer_connect(request.stream.get(), EACCES);
    }
    if (!decision.blind_trial_rule.empty()) {
      Violation unseen =
          network_violation("connect", destination.text(), decision.blind_trial_rule,
                            "the rule bounds methods or paths, and this connection is not inspected");
      unseen.trial = true;
      observer_.violation(std::move(unseen));
    }
    join_finished(threads_);
    if (threads_.size() >= kMaxConnections) return answer_connect(request.stream.get(), EMFILE);
    try {
      start(std::move(request.stream), destination, decision);
    } catch (const std::exception&) {
      // The host is out of threads or descriptors. The guest finds its connection closed.
    }
  }

  bool has_connections() override {
    join_finished(threads_);
    return !threads_.empty();
  }

  void finish() override {
    end();
    catch_up();
  }

  void catch_up() override {
    report_refused_names();
    if (outbox_) outbox_->deliver(observer_, *policy_);
  }

 private:
  // The handler does nothing once the action has ended.
  template <typename Handler>
  auto while_alive(Handler handler) {
    return [alive = std::weak_ptr(alive_), handler](auto&&...) {
      if (!alive.expired()) handler();
    };
  }

  void end() {
    if (!std::exchange(alive_, nullptr)) return;
    port_wait_.reset();
    if (outbox_) outbox_->close();
    shared_.ending.splice(shared_.ending.end(), threads_);
    join_finished(shared_.ending);
  }

  // Nothing is resolved here. A refused name gets an address too, so that the program's connect can fail with
  // EACCES and the violation can show the port.
  std::optional<std::uint32_t> address_of(std::string_view name) {
    std::string why;
    const auto host = policy::HostName::parse(name, &why);
    if (!host) {
      observer_.violation(
          network_violation("resolve", std::string(name), std::string(policy::kDefaultDeny), why));
      return {};
    }
    policy::Decision decision = policy_->decide_name(*host);
    if (!decision.allowed && (host->text() == "localhost" || host->text() == vmm::kGuestUser))
      return INADDR_LOOPBACK;
    const auto address = hosts_->assign(*host);
    if (!address) {
      observer_.violation(
          network_violation("resolve", host->text(), std::string(policy::kDefaultDeny),
                            fmt::format("an action may look up {} names", HostTable::kMaxNames)));
    } else if (!decision.allowed) {
      await_port(*host, std::move(decision.rule));
    }
    return address;
  }

  std::optional<std::string> name_of(std::uint32_t address) const {
    const auto host = hosts_->find(address == INADDR_LOOPBACK ? HostTable::kLocalhost : address);
    return host ? std::optional(host->text()) : std::nullopt;
  }

  void await_port(const policy::HostName& host, std::string rule) {
    refused_names_.try_emplace(host,
                               RefusedName{std::move(rule), std::chrono::steady_clock::now() + kPortWait});
    if (!port_wait_) wait_for_ports();
  }

  void wait_for_ports() {
    port_wait_.emplace(shared_.io, kPortWait).async_wait(while_alive([this] {
      port_wait_.reset();
      report_refused_names(std::chrono::steady_clock::now());
      if (!refused_names_.empty()) wait_for_ports();
    }));
  }

  void report_refused_names(
      std::chrono::steady_clock::time_point due = std::chrono::steady_clock::time_point::max()) {
    std::erase_if(refused_names_, [&](const auto& entry) {
      if (entry.second.due > due) return false;
      observer_.violation(network_violation("resolve", entry.first.text(), entry.second.rule));
      return true;
    });
  }

  void start(Fd guest, const Destination& destination, const policy::HostDecision& decision) {
    if (!outbox_) {
      outbox_ = std::make_shared<Outbox>([&io = shared_.io, deliver = while_alive([this] {
                                                              outbox_->deliver(observer_, *policy_);
                                                            })] { asio::post(io, deliver); });
    }
    GuestConnection connection{.policy = policy_,
                               .network = network_,
                               .authority = decision.inspect ? shared_.authority() : nullptr,
                               .outbox = outbox_,
                               .destination = destination,
                               .decision = decision,
                               .guest = Stream(std::move(guest), {.ended = outbox_->ended()})};
    if (observer_.gate_for) watch_sends(connection, observer_.gate_for(destination.host));
    threads_.push_back(std::async(std::launch::async, serve, std::move(connection)));
  }

  struct RefusedName {
    std::string rule;
    std::chrono::steady_clock::time_point due;
  };

  Shared& shared_;
  std::shared_ptr<Network> network_;
  std::shared_ptr<const policy::Policy> policy_;
  Observer observer_;
  Directory directory_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
  std::shared_ptr<HostTable> hosts_;
  std::map<policy::HostName, RefusedName> refused_names_;
  std::optional<asio::steady_timer> port_wait_;
  std::shared_ptr<Outbox> outbox_;
  Threads threads_;
};

}  // namespace

struct Broker::State {
  Shared shared;
};

Broker::Broker(asio::io_context& controller, const Settings& settings)
    : state_(new State{{controller, std::make_shared<Network>(settings)}}) {}

Broker::~Broker() = default;

void Broker::reconfigure(const Settings& settings) {
  state_->shared.network = std::make_shared<Network>(settings);
}

std::vector<std::string> Broker::environment(const policy::Policy& policy) {
  return guest_environment(policy);
}

std::vector<vmm::ProvidedFile> Broker::files(const policy::Policy& policy) {
  if (!policy.has_host_rules()) return {};
  Shared& shared = state_->shared;
  const std::string own = inspects_any_host(policy) ? shared.authority()->certificate_pem() : "";
  // Clients are slow to load the system's authorities, which are no use to one that meets no real server.
  if (inspects_everything(policy)) return guest_files(policy, TrustFiles(own));
  return guest_files(policy, shared.network->trust.bundle(own));
}

std::unique_ptr<NetworkAccess> Broker::open(std::shared_ptr<const policy::Policy> policy, Observer observer,
                                            std::shared_ptr<HostTable> names) {
  return std::make_unique<ActionAccess>(state_->shared, std::move(policy), std::move(observer),
                                        std::move(names));
}

}  // namespace cordon::egress
