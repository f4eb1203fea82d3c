#include "vmm/linux/files/open_reports.hpp"

#include <dirent.h>

#include <cstddef>

#include "vmm/linux/files/places.hpp"
#include "vmm/linux/files/private_files.hpp"

namespace cordon::vmm {
namespace {

// Empty for any other file.
std::string path_in_proc(const OpenFile& file) {
  if (!file.traits.is_private || file.traits.metered) return {};
  const Result<Place> place = place_of(file);
  return place && is_within(place->real, "/proc") ? place->real : "";
}

}  // namespace

void refresh_report(Thread& thread, const OpenFile& file) {
  const std::string path = path_in_proc(file);
  if (path.empty()) return;
  synthesise(thread, path);
  if (const Fd fresh{::open(path.c_str() + 1, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)})
    host_call(SYS_dup3, fresh.get(), file.fd(), O_CLOEXEC).ignore_error();
}

Outcome sort_process_listing(const OpenFile& folder, GuestBytes entries, std::size_t size) {
  constexpr std::size_t kName = offsetof(dirent64, d_name);
  if (size == 0 || path_in_proc(folder).empty()) return 0;
  const std::vector<char> bytes = TRY(entries.read(size));
  std::vector<std::string> records;
  for (std::size_t at = 0; at + kName < size; at += records.back().size()) {
    std::uint16_t length = 0;
    std::memcpy(&length, &bytes[at + offsetof(dirent64, d_reclen)], sizeof length);
    // Another thread of the guest may have written there.
    if (length <= kName || length > size - at) return 0;
    records.emplace_back(&bytes[at], length);
  }
  std::ranges::stable_sort(
      records, {}, [](const std::string& record) { return std::strtol(&record[kName], nullptr, 10); });
  std::string sorted;
  for (const std::string& record : records) sorted += record;
  return entries.write(sorted.data(), sorted.size());
}

}  // namespace cordon::vmm
