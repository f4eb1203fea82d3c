#include "vmm/linux/files/etc_files.hpp"

#include <fmt/core.h>

#include "base/path.hpp"
#include "vmm/guest/places.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/synthetic_files.hpp"

namespace cordon::vmm {
namespace {

constexpr const char* kProvidedHosts = "/run/cordon/hosts";
constexpr const char* kNotTheHosts = "# Cordon wrote this file for the action. The host has another.\n";

// `nobody` stands for any id that the action's user namespace does not map.
std::string etc_file_text(const std::string& path) {
  if (path == "/etc/passwd") {
    return fmt::format("{0}:x:{1}:{2}:{0}:{3}:/bin/sh\n", kGuestUser, ::getuid(), ::getgid(), kGuestHome) +
           "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/sh\n" +
           granted_content(path);
  }
  if (path == "/etc/group")
    return fmt::format("{}:x:{}:\nroot:x:0:\nnobody:x:65534:\n", kGuestUser, ::getgid()) +
           granted_content(path);
  if (path == "/etc/hosts") return fmt::format("{}127.0.0.1 localhost {}\n", kNotTheHosts, kGuestUser);
  // Ubuntu hooks its crash reporter into every Python. It would examine the host at each uncaught exception.
  if (path == "/etc/default/apport") return fmt::format("{}enabled=0\n", kNotTheHosts);
  // Without `files` for hosts, and with these options, glibc makes far fewer system calls for a look-up. The
  // long timeout keeps a busy controller from looking like a missing host.
  if (path == "/etc/nsswitch.conf")
    return fmt::format("{}passwd: files\ngroup: files\nhosts: dns\nnetworks: files\n", kNotTheHosts);
  return fmt::format("{}nameserver {}.{}.{}.{}\noptions no-aaaa no-reload timeout:30\n", kNotTheHosts,
                     kNameServer >> 24, kNameServer >> 16 & 0xff, kNameServer >> 8 & 0xff,
                     kNameServer & 0xff);
}

}  // namespace

void synthesise_etc_file(const std::string& path) {
  if (is_placed(path)) return;
  make_folders(parent_of(path));
  if (path == "/etc/hosts" && is_placed(kProvidedHosts)) return put_link(path, std::string(kProvidedHosts));
  put_file(path, etc_file_text(path));
}

}  // namespace cordon::vmm
