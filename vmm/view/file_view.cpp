#include "vmm/view/file_view.hpp"

#include <algorithm>

#include "base/path.hpp"

namespace cordon::vmm {
namespace {

constexpr std::string_view kScratchFolders[] = {"/tmp", "/output", "/dev/shm", kGuestHome};
constexpr std::string_view kSyntheticFolders[] = {"/proc", "/sys", "/input", "/run/cordon", "/dev/tty"};
constexpr std::string_view kOwnEtcFiles[] = {"/etc/passwd",        "/etc/group",       "/etc/hosts",
                                             "/etc/nsswitch.conf", "/etc/resolv.conf", "/etc/default/apport"};

bool is_synthetic(std::string_view guest) {
  const auto holds_it = [&](std::string_view folder) { return is_within(guest, folder); };
  return guest == "/dev" || is_own_etc_file(guest) || std::ranges::any_of(kSyntheticFolders, holds_it) ||
         std::ranges::any_of(kDescriptorLinks, holds_it, &FixedLink::path);
}

unsigned host_row(const FileView& view, std::string_view path, cordon_row_word word) {
  return cordon_row(&view.tables, cordon_walk(&view.tables, cordon_start(&view.tables, 0), path), word);
}

// What the policy names under the host's /tmp shows through the private one. The first name beneath /tmp
// decides.
bool shows_through(const FileView& view, const std::string& guest) {
  const std::string top = guest.substr(0, guest.find('/', std::size("/tmp")));
  const unsigned rights = host_row(view, top, CORDON_ROW_RIGHTS);
  if (rights & CORDON_MAY_WRITE) return true;
  if (top == "/tmp") return false;
  if (rights & (CORDON_MAY_READ | CORDON_LEADS_TO_GRANT)) return view.host_has(top) && !view.private_has(top);
  const unsigned rule = host_row(view, top, CORDON_ROW_READ_RULE);
  return rule != host_row(view, "/tmp", CORDON_ROW_READ_RULE) && rule != CORDON_RULE_DEFAULT_DENY;
}

bool leads_inward(const FileView& view, std::string_view guest) {
  const auto beneath = [&](std::string_view inner) { return is_within(inner, guest); };
  return beneath(kGuestHome) || beneath("/run/cordon") ||
         std::ranges::any_of(view.mounts, beneath, &Mount::guest);
}

// A folder such as /home, on the way to a private folder or a mount, that the host would not let the guest
// pass.
bool is_stepping_stone(const FileView& view, const std::string& guest) {
  if (!leads_inward(view, guest) || guest == "/") return false;
  return !(host_row(view, guest, CORDON_ROW_RIGHTS) & (CORDON_MAY_READ | CORDON_LEADS_TO_GRANT)) ||
         !view.host_has(guest);
}

}  // namespace

bool is_scratch(std::string_view path) {
  return std::ranges::any_of(kScratchFolders,
                             [&](std::string_view folder) { return is_within(path, folder); });
}

bool is_always_private(std::string_view path) { return is_scratch(path) && !is_within(path, "/tmp"); }

bool is_own_etc_file(std::string_view path) {
  return std::ranges::find(kOwnEtcFiles, path) != std::end(kOwnEtcFiles);
}

bool is_always_own(std::string_view path) { return is_always_private(path) || is_synthetic(path); }

Place private_place(std::string path) {
  const bool writable = is_scratch(path) || is_within(path, kMemoryFolder);
  const bool is_anchor = std::ranges::find(kScratchFolders, path) != std::end(kScratchFolders);
  return {.real = std::move(path), .is_private = true, .read_only = !writable, .is_anchor = is_anchor};
}

int mount_at(std::span<const Mount> mounts, std::string_view guest) {
  int deepest = -1;
  for (int i = 0; i < std::ssize(mounts); ++i) {
    if (is_within(guest, mounts[i].guest) &&
        (deepest < 0 || mounts[i].guest.size() > mounts[deepest].guest.size()))
      deepest = i;
  }
  return deepest;
}

Place FileView::place_of(const std::string& guest) const {
  if (const int index = mount_at(mounts, guest); index >= 0) {
    const Mount& mount = mounts[index];
    return {
        .real = rebase(guest, mount.guest, mount.host), .is_anchor = guest == mount.guest, .mount = index};
  }
  if (is_within(guest, "/tmp") && shows_through(*this, guest)) return {.real = guest};
  if (is_scratch(guest) || is_synthetic(guest) || is_stepping_stone(*this, guest))
    return private_place(guest);
  return {.real = guest};
}

std::string FileView::guest_name(const Place& place) const {
  if (place.mount < 0) return place.real;
  const Mount& mount = mounts[place.mount];
  return is_within(place.real, mount.host) ? rebase(place.real, mount.host, mount.guest) : place.real;
}

unsigned FileView::state_of(const Place& place) const {
  return cordon_walk(&tables, cordon_start(&tables, place.is_private), place.real);
}

cordon_verdict FileView::decide_status(const Place& place, bool is_folder) const {
  const std::string_view path = place.real;
  const std::size_t slash = path.rfind('/');
  const unsigned folder =
      cordon_walk(&tables, cordon_start(&tables, place.is_private), path.substr(0, slash));
  return cordon_decide_status(&tables, folder, cordon_walk(&tables, folder, path.substr(slash)), is_folder);
}

bool FileView::is_plainly_missing(const Place& place) const {
  const auto rights = [&](unsigned state) { return cordon_row(&tables, state, CORDON_ROW_RIGHTS); };
  const std::string_view path = place.real;
  unsigned folder = cordon_start(&tables, place.is_private);
  // Finds the first name that cannot be passed. Whatever lies beneath it must make no difference.
  std::size_t end = 0;
  for (std::size_t slash = 0; (end = path.find('/', slash + 1)) != path.npos; slash = end) {
    const unsigned inner = cordon_walk(&tables, folder, path.substr(slash, end - slash));
    const bool is_on_the_way =
        (rights(inner) & (CORDON_MAY_READ | CORDON_LEADS_TO_GRANT)) ||
        (!place.is_private && place.mount < 0 && leads_inward(*this, path.substr(0, end)));
    if (!is_on_the_way) break;
    folder = inner;
  }
  if ((rights(state_of(place)) & CORDON_DENIES_READ) && !(rights(folder) & CORDON_MAY_READ)) return false;
  return !(place.is_private ? private_has : host_has)(std::string(path.substr(0, end)));
}

}  // namespace cordon::vmm
