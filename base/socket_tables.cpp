#include "base/socket_tables.hpp"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <cstdio>
#include <functional>

#include "base/error.hpp"

namespace cordon {
namespace {

// A socket's own structures, and the slack in its last buffer.
constexpr std::uint64_t kBytesPerConnection = 4096;

Fd open_table(const std::string& process, const std::string& name) {
  const std::string path = "/proc/" + process + "/net/" + name;
  Fd table(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const bool lacks_ipv6 = errno == ENOENT && name.ends_with('6');
  if (!table && !lacks_ipv6) throw_errno("open " + path);
  return table;
}

// Goes on for as long as `visit` returns true.
void scan_lines(const Fd& table, const std::function<bool(const std::string&)>& visit) {
  if (!table) return;
  check(::lseek(table.get(), 0, SEEK_SET), "rewind a table of sockets");
  std::string line;
  char block[4096];
  while (const ssize_t size = check(::read(table.get(), block, sizeof block), "read a table of sockets")) {
    for (const char byte : std::string_view(block, size)) {
      if (byte != '\n') {
        line += byte;
      } else if (!visit(std::exchange(line, {}))) {
        return;
      }
    }
  }
}

struct SocketRow {
  in6_addr address{};
  unsigned port = 0, state = 0, unsent = 0, unread = 0;
  unsigned long inode = 0;
};

void scan_rows(const Fd& table, const std::function<bool(const SocketRow&)>& visit) {
  scan_lines(table, [&](const std::string& line) {
    SocketRow row;
    char address[33];
    if (std::sscanf(line.c_str(), "%*u: %32[0-9A-F]:%x %*s %x %x:%x %*s %*s %*s %*s %lu", address, &row.port,
                    &row.state, &row.unsent, &row.unread, &row.inode) != 6)
      return true;
    // Each word is printed as it lies in memory.
    std::uint32_t* words = row.address.s6_addr32;
    if (std::sscanf(address, "%8x%8x%8x%8x", words, words + 1, words + 2, words + 3) == 1) {
      words[3] = std::exchange(words[0], 0);
      words[2] = htonl(0xffff);
    }
    return visit(row);
  });
}

bool takes_traffic_to(const in6_addr& bound, const in6_addr& address) {
  // The table does not say whether a socket on `::` takes IPv4 too. Most do.
  return IN6_ARE_ADDR_EQUAL(&bound, &address) || IN6_IS_ADDR_UNSPECIFIED(&bound) ||
         (IN6_IS_ADDR_V4MAPPED(&bound) && IN6_IS_ADDR_V4MAPPED(&address) && bound.s6_addr32[3] == 0);
}

}  // namespace

SocketTables::SocketTables(const std::string& process)
    : tcp_{open_table(process, "tcp"), open_table(process, "tcp6")},
      udp_{open_table(process, "udp"), open_table(process, "udp6")},
      unix_(open_table(process, "unix")) {}

bool SocketTables::has_listener(int type, in6_addr address, std::uint16_t port) const {
  // As a destination, the unspecified address means the loopback.
  if (IN6_IS_ADDR_UNSPECIFIED(&address)) address = in6addr_loopback;
  if (IN6_IS_ADDR_V4MAPPED(&address) && !address.s6_addr32[3]) address.s6_addr32[3] = htonl(INADDR_LOOPBACK);
  return std::ranges::any_of(type == SOCK_STREAM ? tcp_ : udp_, [&](const Fd& table) {
    bool found = false;
    scan_rows(table, [&](const SocketRow& row) {
      // Listeners come first, and a busy host has a great many connections after them.
      if (type == SOCK_STREAM && row.state != TCP_LISTEN) return false;
      found = row.port == port && takes_traffic_to(row.address, address);
      return !found;
    });
    return found;
  });
}

bool SocketTables::has_abstract_name(std::string name) const {
  std::ranges::replace(name, '\0', '@');
  name.insert(0, " @");
  bool found = false;
  scan_lines(unix_, [&](const std::string& line) {
    found = line.ends_with(name);
    return !found;
  });
  return found;
}

std::uint64_t SocketTables::unowned_bytes() const {
  std::uint64_t total = 0;
  for (const Fd& table : tcp_) {
    scan_rows(table, [&](const SocketRow& row) {
      if (!row.inode && row.state != TCP_TIME_WAIT) total += kBytesPerConnection + row.unsent + row.unread;
      return true;
    });
  }
  return total;
}

}  // namespace cordon
