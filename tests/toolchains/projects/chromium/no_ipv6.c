/* Chromium asks for a route to a public address to learn whether IPv6 works, and no flag stops it. Preloaded,
 * this shows it a host without IPv6, where it does not ask. */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int socket(int family, int type, int protocol) {
  if (family != AF_INET6) return (int)syscall(SYS_socket, family, type, protocol);
  errno = EAFNOSUPPORT;
  return -1;
}
