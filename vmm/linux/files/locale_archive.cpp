#include "vmm/linux/files/locale_archive.hpp"

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

#include "vmm/linux/access/decision.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/synthetic_files.hpp"

namespace cordon::vmm {
namespace {

constexpr const char* kHostsArchive = "/usr/lib/locale/locale-archive";
constexpr const char* kOwnArchive = "/run/cordon/locale-archive";
// It takes about 360 KiB of the disk limit, which is not to be felt.
constexpr std::uint64_t kLeastDiskForArchive = 64 << 20;

// By glibc's number for each. LC_ALL has no file.
constexpr std::array<std::string_view, 13> kCategories = {"LC_CTYPE",
                                                          "LC_NUMERIC",
                                                          "LC_TIME",
                                                          "LC_COLLATE",
                                                          "LC_MONETARY",
                                                          "LC_MESSAGES/SYS_LC_MESSAGES",
                                                          "",
                                                          "LC_PAPER",
                                                          "LC_NAME",
                                                          "LC_ADDRESS",
                                                          "LC_TELEPHONE",
                                                          "LC_MEASUREMENT",
                                                          "LC_IDENTIFICATION"};

// All that comes before the files, in an archive of one locale. The format is that of glibc's locarchive.h.
struct ArchiveIndex {
  struct Table {
    std::uint32_t offset, used, size;
  };
  struct Name {
    std::uint32_t hash, text_offset, locale_offset;
  };
  struct File {
    std::uint32_t offset, size;
  };

  std::uint32_t magic = 0xde020109, serial = 0;
  Table of_names{offsetof(ArchiveIndex, names), 1, 3};
  Table of_text{offsetof(ArchiveIndex, text), sizeof text, sizeof text};
  Table of_locales{offsetof(ArchiveIndex, references), 1, 1};
  Table of_checksums{};
  Name names[3]{};
  char text[8] = "C.utf8";
  std::uint32_t references = 1;
  File files[kCategories.size()]{};
};

bool place_locale_archive() {
  ArchiveIndex index;
  const std::string name = index.text;
  auto hash = static_cast<std::uint32_t>(name.size());
  for (const unsigned char byte : name) hash = std::rotl(hash, 9) + byte;
  index.names[hash % std::size(index.names)] = {hash, index.of_text.offset, index.of_locales.offset};

  std::string archive(sizeof index, '\0');
  for (std::size_t i = 0; i < kCategories.size(); ++i) {
    if (kCategories[i].empty()) continue;
    const std::string content = granted_content(join_path("/usr/lib/locale/" + name, kCategories[i]));
    if (content.empty()) return false;
    archive.resize(round_up(archive.size(), 16));
    index.files[i] = {static_cast<std::uint32_t>(archive.size()), static_cast<std::uint32_t>(content.size())};
    archive += content;
  }
  std::memcpy(archive.data(), &index, sizeof index);
  put_file(kOwnArchive, archive);
  return is_placed(kOwnArchive);
}

}  // namespace

Location or_locale_archive(Location missing) {
  // A template has to depend on the files themselves.
  if (missing.guest != kHostsArchive || missing.mount >= 0 || cell.start.saves_template() ||
      cell.start.disk_limit < kLeastDiskForArchive || !decide_file(CORDON_OP_READ, missing).allowed() ||
      !(is_placed(kOwnArchive) || place_locale_archive())) {
    return missing;
  }
  return Location::examine(private_place(kOwnArchive), kHostsArchive);
}

}  // namespace cordon::vmm
