#include "vmm/linux/files/places.hpp"

#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/process_folders.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/terminals/job_control.hpp"

namespace cordon::vmm {
namespace {

bool exists(int folder, const char* path) {
  return static_cast<bool>(host_call(SYS_faccessat2, folder, path, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS));
}

}  // namespace

FileView file_view() {
  return {.tables = cell.tables,
          .mounts = cell.start.mounts,
          .host_has = [](const std::string& path) { return exists(AT_FDCWD, path.c_str()); },
          .private_has =
              [](const std::string& path) { return exists(cell.private_root.get(), path.c_str() + 1); }};
}

Place place_of(const std::string& guest) {
  if (std::optional<Place> place = place_in_proc(guest)) return std::move(*place);
  if (const auto terminal = guest == "/dev/tty" ? controlling_terminal() : std::nullopt)
    return {.real = "/dev/pts/" + std::to_string(*terminal)};
  return file_view().place_of(guest);
}

Result<Place> place_of(const OpenFile& file, bool* is_removed) {
  std::string real = TRY(read_link(process.descriptor_links.get(), std::to_string(file.fd())));
  if (real.find('/') != 0) return Errno{ENOTDIR};
  constexpr std::string_view kDeleted = " (deleted)";
  struct stat status {};
  if (real.ends_with(kDeleted) && host_call(SYS_fstat, file.fd(), &status) && status.st_nlink == 0) {
    real.resize(real.size() - kDeleted.size());
    if (is_removed) *is_removed = true;
  }
  if (file.traits.is_private) return private_place(real);
  return Place{.real = std::move(real), .mount = file.traits.mount};
}

std::string guest_name(const Place& place) { return file_view().guest_name(place); }

}  // namespace cordon::vmm
