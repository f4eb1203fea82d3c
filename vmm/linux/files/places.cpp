#include "vmm/linux/files/places.hpp"

#include "vmm/linux/cell.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

constexpr std::string_view kScratchFolders[] = {"/tmp", "/output", "/dev/shm", kGuestHome};
constexpr std::string_view kSyntheticFolders[] = {"/proc",       "/sys",        "/input",
                                                  "/run/cordon", "/dev/fd",     "/dev/tty",
                                                  "/dev/stdin",  "/dev/stdout", "/dev/stderr"};

unsigned host_state(std::string_view path) {
  return cordon_walk(&cell.tables, cordon_start(&cell.tables, 0), path);
}
unsigned host_rights(std::string_view path) {
  return cordon_row(&cell.tables, host_state(path), CORDON_ROW_RIGHTS);
}

bool exists(int folder, const char* path) {
  return static_cast<bool>(host_call(SYS_faccessat2, folder, path, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS));
}

// What the policy names under the host's /tmp shows through the private one. The first name beneath /tmp
// decides.
bool shows_through(const std::string& guest) {
  const std::string top = guest.substr(0, guest.find('/', std::size("/tmp")));
  const unsigned rights = host_rights(top);
  if (rights & CORDON_MAY_WRITE) return true;
  if (top == "/tmp") return false;
  if (rights & (CORDON_MAY_READ | CORDON_LEADS_TO_GRANT)) {
    return exists(AT_FDCWD, top.c_str()) && !exists(cell.private_root.get(), top.c_str() + 1);
  }
  const auto deciding_rule = [](std::string_view path) {
    return cordon_row(&cell.tables, host_state(path), CORDON_ROW_READ_RULE);
  };
  return deciding_rule(top) != deciding_rule("/tmp") && deciding_rule(top) != CORDON_RULE_DEFAULT_DENY;
}

// A folder such as /home, on the way to a private folder or a mount, that the host would not let the guest
// pass.
bool is_stepping_stone(const std::string& guest) {
  const auto beneath = [&](std::string_view inner) { return is_within(inner, guest); };
  const bool leads_inward = beneath(kGuestHome) || beneath("/run/cordon") ||
                            std::ranges::any_of(cell.start.mounts, beneath, &Mount::guest);
  if (!leads_inward || guest == "/") return false;
  return !(host_rights(guest) & (CORDON_MAY_READ | CORDON_LEADS_TO_GRANT)) ||
         !exists(AT_FDCWD, guest.c_str());
}

Place private_place(const std::string& path) {
  const auto scratch =
      std::ranges::find_if(kScratchFolders, [&](auto folder) { return is_within(path, folder); });
  const bool writable = scratch != std::end(kScratchFolders);
  return {
      .real = path, .is_private = true, .read_only = !writable, .is_anchor = writable && path == *scratch};
}

std::string rebase(const std::string& path, std::string_view from, std::string_view to) {
  return path == from ? std::string(to)
                      : join_path(to, std::string_view(path).substr(from == "/" ? 1 : from.size() + 1));
}

}  // namespace

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

std::string join_path(std::string_view folder, std::string_view name) {
  return std::string(folder).append(folder == "/" ? "" : "/").append(name);
}

Place place_of(const std::string& guest) {
  const std::vector<Mount>& mounts = cell.start.mounts;
  const Mount* deepest = nullptr;
  for (const Mount& mount : mounts) {
    if (is_within(guest, mount.guest) && (!deepest || mount.guest.size() > deepest->guest.size()))
      deepest = &mount;
  }
  if (deepest) {
    return {.real = rebase(guest, deepest->guest, deepest->host),
            .is_anchor = guest == deepest->guest,
            .mount = static_cast<int>(deepest - mounts.data())};
  }
  if (is_within(guest, "/tmp") && shows_through(guest)) return {.real = guest};
  for (const std::string_view self : {"/proc/self", "/proc/thread-self"}) {
    if (is_within(guest, self))
      return private_place(rebase(guest, self, "/proc/" + std::to_string(::getpid())));
  }
  const auto holds_it = [&](std::string_view folder) { return is_within(guest, folder); };
  if (std::ranges::any_of(kScratchFolders, holds_it) || std::ranges::any_of(kSyntheticFolders, holds_it) ||
      guest == "/dev" || is_stepping_stone(guest)) {
    return private_place(guest);
  }
  return {.real = guest};
}

Result<Place> place_of(const OpenFile& file) {
  std::string real = TRY(read_link(process.descriptor_links.get(), std::to_string(file.fd())));
  if (real.find('/') != 0) return Errno{ENOTDIR};
  constexpr std::string_view kDeleted = " (deleted)";
  struct stat status {};
  if (real.ends_with(kDeleted) && host_call(SYS_fstat, file.fd(), &status) && status.st_nlink == 0) {
    real.resize(real.size() - kDeleted.size());
  }
  if (file.traits.is_private) return private_place(real);
  return Place{.real = std::move(real), .mount = file.traits.mount};
}

std::string guest_name(const Place& place) {
  if (place.mount < 0) return place.real;
  const Mount& mount = cell.start.mounts[place.mount];
  return is_within(place.real, mount.host) ? rebase(place.real, mount.host, mount.guest) : place.real;
}

}  // namespace cordon::vmm
