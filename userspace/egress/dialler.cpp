#include "userspace/egress/dialler.hpp"

#include <fmt/core.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <future>
#include <thread>

#include "userspace/common/host_port.hpp"
#include "userspace/common/percent.hpp"
#include "userspace/common/text.hpp"
#include "userspace/egress/address_class.hpp"
#include "userspace/egress/http_wire.hpp"

namespace cordon::egress {
namespace {

constexpr std::chrono::seconds kDialTimeout{30};
constexpr std::chrono::seconds kFallbackDelay{3};  // for an address that is not the last

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList look_up(const std::string& name, const char* port, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(name.c_str(), port, &hints, &list) != 0) list = nullptr;
  return {list, freeaddrinfo};
}

Stream connect_to(const policy::Address& address, std::uint16_t port, Interrupts interrupts,
                  Deadline deadline) {
  const auto failure = [&](int code) {
    return NetworkError(code, fmt::format("cannot connect to {}: {}", address.text(), std::strerror(code)));
  };
  const AddressList peer =
      look_up(address.text(), std::to_string(port).c_str(), AI_NUMERICHOST | AI_NUMERICSERV);
  if (!peer) throw failure(EAFNOSUPPORT);
  Fd socket(::socket(peer->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) throw failure(errno);
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(socket.get(), peer->ai_addr, peer->ai_addrlen) < 0 && errno != EINPROGRESS)
    throw failure(errno);
  wait_for({{socket.get(), POLLOUT}}, interrupts, deadline);
  int code = 0;
  socklen_t size = sizeof code;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size);
  if (code != 0) throw failure(code);
  return {std::move(socket), interrupts};
}

// Tries each address in turn; the last one's failure is the caller's.
template <typename Attempt>
auto first_success(const std::vector<policy::Address>& addresses, const Attempt& attempt) {
  for (std::size_t i = 0; i + 1 < addresses.size(); ++i) {
    try {
      return attempt(addresses[i], after(kFallbackDelay));
    } catch (const NetworkError& error) {
      if (error.code == ECANCELED) throw;
    }
  }
  return attempt(addresses.back(), after(kDialTimeout));
}

std::optional<Refusal> address_refusal(const policy::Policy& policy, const Destination& destination,
                                       const policy::Address& address) {
  const std::string resolves = fmt::format("{} resolves to {}", destination.host.text(), address.text());
  if (auto rule = policy.address_denial(address, destination.port))
    return Refusal(resolves, std::move(*rule));
  const AddressClass kind = classify(address);
  if (kind == AddressClass::kPublic) return {};
  if (kind == AddressClass::kLoopback && destination.host.text() == "localhost") return {};
  policy::Decision by_cidr = policy.decide_address(address, destination.port);
  if (by_cidr.allowed) return {};
  return Refusal(fmt::format("{}, a {} address that no cidr rule allows", resolves, describe(kind)),
                 std::move(by_cidr.rule));
}

}  // namespace

std::vector<std::string> resolve_with_system(const std::string& name) {
  std::vector<std::string> addresses;
  const AddressList list = look_up(name, nullptr, 0);
  for (const addrinfo* entry = list.get(); entry; entry = entry->ai_next) {
    char text[NI_MAXHOST];
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text, sizeof text, nullptr, 0, NI_NUMERICHOST) == 0)
      addresses.emplace_back(text);
  }
  return addresses;
}

std::vector<policy::Address> permitted_addresses(const policy::Policy& policy, const Destination& destination,
                                                 std::vector<policy::Address> addresses) {
  std::optional<Refusal> first;
  std::erase_if(addresses, [&](const policy::Address& address) {
    const auto refusal = address_refusal(policy, destination, address);
    if (!first) first = refusal;
    return refusal.has_value();
  });
  if (addresses.empty() && first) throw Refusal(*first);
  return addresses;
}

bool Route::is_loopback() const {
  return !addresses.empty() && std::ranges::all_of(addresses, [](const auto& address) {
    return classify(address) == AddressClass::kLoopback;
  });
}

Dialler::Dialler(const Settings& settings)
    : proxy_resolves_(settings.proxy_resolves), resolver_(settings.resolver) {
  if (!settings.proxy.empty()) proxy_ = parse_proxy(settings.proxy);
  for (const std::string& pattern : settings.no_proxy)
    no_proxy_.push_back(policy::HostPattern::parse(pattern));
  for (const auto& [name, addresses] : settings.hosts) {
    std::string why;
    const auto host = policy::HostName::parse(name, &why);
    if (!host) throw Error(fmt::format("network.hosts: \"{}\" is not a host name: {}", printable(name), why));
    auto& parsed = hosts_[host->text()];
    for (const std::string& text : addresses) {
      const auto address = policy::Address::parse(text);
      if (!address) throw Error(fmt::format("network.hosts: \"{}\" is not an address", printable(text)));
      parsed.push_back(*address);
    }
  }
  hosts_.try_emplace("localhost", std::vector{policy::Address::parse("127.0.0.1").value(),
                                              policy::Address::parse("::1").value()});
}

Dialler::Proxy Dialler::parse_proxy(std::string_view url) {
  // The URL may hold a password, so the message does not quote it.
  const Error malformed("network.proxy must have the form http://[user:password@]host:port");
  constexpr std::string_view kScheme = "http://";
  if (!url.starts_with(kScheme)) throw Error(malformed);
  url.remove_prefix(kScheme.size());
  if (url.ends_with('/')) url.remove_suffix(1);
  std::string authorization;
  if (const std::size_t at = url.rfind('@'); at != url.npos) {
    const auto credentials = percent_decode(url.substr(0, at));
    if (!credentials) throw Error(malformed);
    authorization = "Basic " + base64_encode(*credentials);
    url.remove_prefix(at + 1);
  }
  const auto authority = split_host_port(url);
  if (!authority || !authority->port || authority->port == 0) throw Error(malformed);
  if (!policy::Address::parse(authority->host) && !policy::HostName::parse(authority->host))
    throw Error(malformed);
  return {std::string(authority->host), *authority->port, authorization};
}

std::vector<policy::Address> Dialler::resolve(const std::string& name, Interrupts interrupts) const {
  std::vector<policy::Address> addresses;
  if (const auto entry = hosts_.find(name); entry != hosts_.end()) {
    addresses = entry->second;
  } else if (const auto literal = policy::Address::parse(name)) {
    addresses = {*literal};
  } else {
    // A look-up cannot be interrupted, so it has a thread that may be left behind.
    const auto done = std::make_shared<Fd>(check(eventfd(0, EFD_CLOEXEC), "make an event descriptor"));
    std::packaged_task task(resolver_);
    auto answer = task.get_future();
    std::thread([task = std::move(task), name, done]() mutable {
      task(name);
      eventfd_write(done->get(), 1);
    }).detach();
    wait_for({{done->get(), POLLIN}}, {.ended = interrupts.ended});
    for (const std::string& text : answer.get()) {
      if (const auto address = policy::Address::parse(text)) addresses.push_back(*address);
    }
  }
  if (addresses.empty()) throw NetworkError(EHOSTUNREACH, "cannot resolve " + name);
  return addresses;
}

Route Dialler::route(const policy::Policy& policy, const Destination& destination,
                     Interrupts interrupts) const {
  const std::string& name = destination.host.text();
  Route route;
  route.proxied = proxy_ && name != "localhost" && std::ranges::none_of(no_proxy_, [&](const auto& pattern) {
                    return pattern.matches(destination.host);
                  });
  if (!route.proxied || !proxy_resolves_ || hosts_.contains(name))
    route.addresses = permitted_addresses(policy, destination, resolve(name, interrupts));
  // To a proxy, a loopback address would mean the proxy's own machine.
  if (route.proxied && !route.addresses.empty()) {
    route.proxied = !route.is_loopback();
    if (route.proxied)
      std::erase_if(route.addresses,
                    [](const auto& address) { return classify(address) == AddressClass::kLoopback; });
  }
  return route;
}

Stream Dialler::tunnel_to(const std::string& authority, Interrupts interrupts) const {
  const Proxy& proxy = proxy_.value();
  Stream stream = first_success(resolve(proxy.host, interrupts), [&](const auto& address, Deadline deadline) {
    return connect_to(address, proxy.port, interrupts, deadline);
  });
  Head request{.method = "CONNECT", .target = authority, .headers = {{"Host", authority}}};
  if (!proxy.authorization.empty()) request.headers.emplace_back("Proxy-Authorization", proxy.authorization);
  stream.set_deadline(after(kDialTimeout));
  stream.write(serialise(request));
  const unsigned status = MessageReader(stream, MessageReader::kBodilessResponse).head().status;
  if (status / 100 != 2) throw NetworkError(ECONNREFUSED, fmt::format("the proxy answered {}", status));
  stream.set_deadline({});
  return stream;
}

Upstream Dialler::dial(const Route& route, const Destination& destination, Interrupts interrupts) const {
  if (route.addresses.empty()) return {tunnel_to(destination.text(), interrupts), ""};
  return first_success(route.addresses, [&](const policy::Address& address, Deadline deadline) -> Upstream {
    const std::string text = address.text();
    if (!route.proxied) return {connect_to(address, destination.port, interrupts, deadline), text};
    const std::string host = address.is_ipv4() ? text : '[' + text + ']';
    return {tunnel_to(fmt::format("{}:{}", host, destination.port), interrupts), text};
  });
}

}  // namespace cordon::egress
