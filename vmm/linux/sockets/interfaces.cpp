#include "vmm/linux/sockets/interfaces.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <bit>

#include "vmm/linux/sockets/socket_options.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/linux/unsupported.hpp"

namespace cordon::vmm {
namespace {

constexpr char kLoopbackName[] = "lo";
constexpr int kLoopbackIndex = 1, kLoopbackMtu = 65536;
constexpr unsigned kLoopbackFlags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING;
constexpr unsigned kLowerLayerUp = 1 << 16;
constexpr std::uint32_t kNetlinkPort = 1;

template <typename Value>
std::string padded_bytes(const Value& value) {
  std::string bytes(reinterpret_cast<const char*>(&value), sizeof value);
  bytes.resize(NLMSG_ALIGN(sizeof value));
  return bytes;
}

template <typename Value>
std::string route_attribute(unsigned short type, const Value& value) {
  return padded_bytes(rtattr{RTA_LENGTH(sizeof value), type}) + padded_bytes(value);
}

std::string describe_link() {
  constexpr char kNoAddress[6] = {};
  return padded_bytes(ifinfomsg{.ifi_type = ARPHRD_LOOPBACK,
                                .ifi_index = kLoopbackIndex,
                                .ifi_flags = kLoopbackFlags | kLowerLayerUp}) +
         route_attribute(IFLA_IFNAME, kLoopbackName) + route_attribute(IFLA_MTU, kLoopbackMtu) +
         route_attribute(IFLA_TXQLEN, 0) + route_attribute(IFLA_ADDRESS, kNoAddress) +
         route_attribute(IFLA_BROADCAST, kNoAddress);
}

std::string describe_address(unsigned char family) {
  const unsigned char prefix = family == AF_INET ? 8 : 128;
  const std::string head =
      padded_bytes(ifaddrmsg{family, prefix, IFA_F_PERMANENT, RT_SCOPE_HOST, kLoopbackIndex});
  if (family == AF_INET6) return head + route_attribute(IFA_ADDRESS, in6addr_loopback);
  const std::uint32_t address = htonl(INADDR_LOOPBACK);
  return head + route_attribute(IFA_ADDRESS, address) + route_attribute(IFA_LOCAL, address) +
         route_attribute(IFA_LABEL, kLoopbackName);
}

// Each request's body begins with an address family.
struct NetlinkRequest {
  nlmsghdr header;
  unsigned char family;
} __attribute__((packed));

std::string netlink_reply(const nlmsghdr request, unsigned char family) {
  const bool is_dump = (request.nlmsg_flags & NLM_F_DUMP) != 0;
  const auto message = [&](std::uint16_t type, const std::string& body) {
    const auto size = static_cast<std::uint32_t>(NLMSG_LENGTH(body.size()));
    const std::uint16_t flags = is_dump ? NLM_F_MULTI : 0;
    return padded_bytes(nlmsghdr{size, type, flags, request.nlmsg_seq, kNetlinkPort}) + body;
  };
  if (!is_dump || request.nlmsg_type % 4 != RTM_GETLINK % 4) {
    const Errno error = unsupported(EOPNOTSUPP, "netlink request", request.nlmsg_type);
    return message(NLMSG_ERROR, padded_bytes(nlmsgerr{-error.value, request}));
  }
  // There are no routes, neighbours or rules to list.
  std::string reply = request.nlmsg_type == RTM_GETLINK ? message(RTM_NEWLINK, describe_link()) : "";
  for (const unsigned char each : {AF_INET, AF_INET6}) {
    if (request.nlmsg_type == RTM_GETADDR && (family == AF_UNSPEC || family == each) &&
        own(host_call(SYS_socket, each, SOCK_DGRAM, 0)))
      reply += message(RTM_NEWADDR, describe_address(each));
  }
  return reply + message(NLMSG_DONE, padded_bytes(0));
}

// glibc's getaddrinfo asks this way which families the machine has, before it has asked for any link. Told of
// a loopback alone, it would find no address for a granted host. With no answer, it assumes both.
bool is_resolvers_probe(const nlmsghdr request, const SocketState& state) {
  return request.nlmsg_type == RTM_GETADDR && request.nlmsg_len == NLMSG_SPACE(sizeof(rtgenmsg)) &&
         !state.has_asked_for_links;
}

SocketAddress netlink_address(std::uint32_t port) {
  const sockaddr_nl address{.nl_family = AF_NETLINK, .nl_pid = port};
  return SocketAddress::holding(address, sizeof address);
}

sockaddr interface_address(std::uint32_t address) {
  return std::bit_cast<sockaddr>(sockaddr_in{AF_INET, 0, {htonl(address)}});
}

Outcome list_interfaces(GuestPtr<ifconf> argument) {
  ifconf list = TRY(argument.read());
  const GuestPtr<ifreq> entries{reinterpret_cast<GuestAddress>(list.ifc_req)};
  const bool has_room = !entries || list.ifc_len >= static_cast<int>(sizeof(ifreq));
  ifreq entry{};
  std::strcpy(entry.ifr_name, kLoopbackName);
  entry.ifr_addr = interface_address(INADDR_LOOPBACK);
  if (has_room) TRY(entries.write_unless_null(entry));
  list.ifc_len = has_room ? sizeof entry : 0;
  return argument.write(list);
}

// False for any other request.
bool fill_interface_request(unsigned request, ifreq& entry) {
  switch (request) {
    case SIOCGIFNAME:
      std::strcpy(entry.ifr_name, kLoopbackName);
      return true;
    case SIOCGIFINDEX:
      entry.ifr_ifindex = kLoopbackIndex;
      return true;
    case SIOCGIFFLAGS:
      entry.ifr_flags = kLoopbackFlags;
      return true;
    case SIOCGIFMTU:
      entry.ifr_mtu = kLoopbackMtu;
      return true;
    case SIOCGIFHWADDR:
      entry.ifr_hwaddr = {ARPHRD_LOOPBACK};
      return true;
    case SIOCGIFADDR:
      entry.ifr_addr = interface_address(INADDR_LOOPBACK);
      return true;
    case SIOCGIFNETMASK:
      entry.ifr_netmask = interface_address(IN_CLASSA_NET);
      return true;
    case SIOCGIFBRDADDR:
      entry.ifr_broadaddr = interface_address(INADDR_ANY);
      return true;
    default:
      return false;
  }
}

}  // namespace

Result<FileRef> open_netlink(int flags) {
  FileRef socket = make_replaceable_socket(TRY(own(host_call(SYS_socket, AF_UNIX, SOCK_DGRAM | flags, 0))));
  socket->traits.socket->is_netlink = true;
  return socket;
}

SocketAddress netlink_name() { return netlink_address(kNetlinkPort); }
SocketAddress netlink_peer() { return netlink_address(0); }

Outcome answer_netlink(Thread& thread, const FileRef& socket, GuestBytes request, std::size_t size) {
  if (size < sizeof(NetlinkRequest)) return Errno{EINVAL};
  const NetlinkRequest asked = TRY(request.as<NetlinkRequest>().read());
  SocketState& state = *socket->traits.socket;
  if (is_resolvers_probe(asked.header, state)) return Errno{EOPNOTSUPP};
  if (asked.header.nlmsg_type == RTM_GETLINK) state.has_asked_for_links = true;

  const std::string reply = netlink_reply(asked.header, asked.family);
  const auto [near, far] = TRY(datagram_pair());
  TRY(host_call(SYS_write, far.get(), reply.data(), reply.size()));
  TRY(replace_socket(thread, socket, near));
  return static_cast<long>(size);
}

bool is_interface_ioctl(unsigned request) {
  ifreq unused{};
  return request == SIOCGIFCONF || fill_interface_request(request, unused);
}

Outcome answer_interface_ioctl(const OpenFile& socket, unsigned request, GuestBytes argument) {
  if (!type_of(socket.fd())) return Errno{ENOTTY};
  if (request == SIOCGIFCONF) return list_interfaces(argument.as<ifconf>());
  ifreq entry = TRY(argument.as<ifreq>().read());
  if (request == SIOCGIFNAME ? entry.ifr_ifindex != kLoopbackIndex
                             : std::strncmp(entry.ifr_name, kLoopbackName, IFNAMSIZ) != 0)
    return Errno{ENODEV};
  fill_interface_request(request, entry);
  return argument.as<ifreq>().write(entry);
}

}  // namespace cordon::vmm
