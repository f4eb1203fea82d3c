#include "vmm/linux/sockets/abstract_names.hpp"

#include <fmt/core.h>
#include <sys/file.h>

#include <charconv>

#include "vmm/linux/sockets/socket_options.hpp"
#include "vmm/linux/sockets/socket_state.hpp"
#include "vmm/view/file_view.hpp"

namespace cordon::vmm {
namespace {

// From the cell's working directory, which is the root of the private file system.
constexpr const char* kNameFolder = kMemoryFolder + 1;

// A name can be longer than the path of its file may be, so a link beside the file spells it in hexadecimal.
std::string spelling_link(const SocketAddress& file) { return file.path() + ".name"; }

// An abstract name ends with its socket, whereas the file stays.
Result<bool> is_left_over(const SocketAddress& file) {
  const Fd probe = TRY(own(host_call(SYS_socket, AF_UNIX, SOCK_DGRAM, 0)));
  return host_call(SYS_connect, probe.get(), file.get(), file.size).error() == ECONNREFUSED;
}

Outcome bind_name_file(int socket, const SocketAddress& name) {
  const SocketAddress file = abstract_name_file(TRY(type_of(socket)), name);
  std::string spelling = "@";
  for (const unsigned char byte : name.abstract_name()) spelling += fmt::format("{:02x}", byte);
  const Outcome spelled = host_call(SYS_symlink, spelling.c_str(), spelling_link(file).c_str());
  if (!spelled && spelled.error() != EEXIST) return spelled;
  if (TRY(is_left_over(file))) TRY(host_call(SYS_unlink, file.path().c_str()));
  return host_call(SYS_bind, socket, file.get(), file.size);
}

}  // namespace

SocketAddress abstract_name_file(int type, const SocketAddress& name) {
  return SocketAddress::unix_path(
      fmt::format("{}/{}-{:x}", kNameFolder, type, std::hash<std::string>()(name.abstract_name())));
}

std::optional<SocketAddress> abstract_name_of(const SocketAddress& file) {
  if (file.family() != AF_UNIX || !file.path().starts_with(std::string(kNameFolder) + '/')) return {};
  const Result<std::string> spelling = read_link(AT_FDCWD, spelling_link(file));
  if (!spelling) return {};
  std::string name(1, '\0');
  for (std::size_t at = 1; at + 2 <= (*spelling).size(); at += 2) {
    unsigned char byte = 0;
    std::from_chars(&(*spelling)[at], &(*spelling)[at + 2], byte, 16);
    name += static_cast<char>(byte);
  }
  return SocketAddress::unix_path(name);
}

Outcome bind_abstract_name(int socket, const SocketAddress& name) {
  // Two processes must not both take one name for left over.
  const Fd folder = TRY(own(host_call(SYS_openat, AT_FDCWD, kNameFolder, O_RDONLY | O_DIRECTORY)));
  TRY(blocking_host_call(SYS_flock, folder.get(), LOCK_EX));
  if (name.size > sizeof(sa_family_t)) return bind_name_file(socket, name);
  // Linux picks five hexadecimal digits.
  for (unsigned number = 0; number <= 0xfffff; ++number) {
    const Outcome bound =
        bind_name_file(socket, SocketAddress::unix_path('\0' + fmt::format("{:05x}", number)));
    if (bound.error() != EADDRINUSE) return bound;
  }
  return Errno{ENOSPC};
}

Outcome forestall_autobind(OpenFile& socket) {
  if (TRY(family_of(socket.fd())) != AF_UNIX || TRY(type_of(socket.fd())) != SOCK_DGRAM) return 0;
  const SocketAddress name = TRY(SocketAddress::of(socket.fd(), SYS_getsockname));
  if (name.size > sizeof(sa_family_t)) return 0;
  TRY(bind_abstract_name(socket.fd(), name));
  if (socket.traits.socket) socket.traits.socket->name_is_provisional = true;
  return 0;
}

}  // namespace cordon::vmm
