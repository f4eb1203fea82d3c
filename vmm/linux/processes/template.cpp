#include "vmm/linux/processes/template.hpp"

#include <sys/mman.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "vmm/channel/wire.hpp"
#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/places.hpp"

namespace cordon::vmm {
namespace {

// The start of a template's file. The encoded TemplateImage follows it.
struct TemplateHeader {
  std::uint64_t checksum;  // of each chunk and then the encoded image, each seeded with the last
  std::uint64_t image_size;
};

constexpr std::uint64_t kCopiedFrom = 64 << 10;  // writable bytes in a chunk

off_t chunk_offset(std::size_t index) { return static_cast<off_t>((index + 1) * kHugePage); }

std::uint64_t fold(std::uint64_t checksum, const void* bytes, std::size_t size) {
  return XXH3_64bits_withSeed(bytes, size, checksum);
}

void write_at(int file, std::string_view bytes, off_t offset) {
  check(::lseek(file, offset, SEEK_SET), "write the template");
  write_all(file, bytes, "the template");
}

// Copies out what the regions have in a chunk, and returns how much of that is both writable and not blank.
std::optional<std::uint64_t> read_chunk(GuestAddress chunk, const std::vector<Region>& regions,
                                        std::string& bytes) {
  static const std::string blank(kPage, '\0');
  std::optional<std::uint64_t> writable;
  bytes.assign(kHugePage, '\0');
  for (const Region& region : regions) {
    if (region.protection == PROT_NONE) continue;
    for (GuestAddress page = std::max(region.start, chunk); page < std::min(region.end, chunk + kHugePage);
         page += kPage) {
      char* copy = &bytes[page - chunk];
      if (!GuestMemory::read(page, copy, kPage) || std::string_view(copy, kPage) == blank) continue;
      writable = writable.value_or(0) + (region.protection & PROT_WRITE ? kPage : 0);
    }
  }
  return writable;
}

std::uint64_t save_chunks(TemplateImage& image) {
  std::set<GuestAddress> candidates;
  for (const Region& region : image.regions) {
    if (region.protection == PROT_NONE) continue;
    for (GuestAddress chunk = round_down(region.start, kHugePage); chunk < region.end; chunk += kHugePage) {
      candidates.insert(chunk);
    }
  }
  std::uint64_t checksum = 0;
  std::string bytes;
  for (const GuestAddress chunk : candidates) {
    const std::optional<std::uint64_t> writable = read_chunk(chunk, image.regions, bytes);
    if (!writable) continue;
    write_at(cell.start.template_file(), bytes, chunk_offset(image.chunks.size()));
    checksum = fold(checksum, bytes.data(), bytes.size());
    image.chunks.push_back({chunk, *writable >= kCopiedFrom});
  }
  return checksum;
}

// A pipe or socket cannot be cloned, and a file that clones shared for writing would join their actions.
Result<std::vector<TemplateDescriptor>> save_descriptors(Thread& thread) {
  std::vector<TemplateDescriptor> saved;
  for (const GuestFd fd : thread.state().descriptors.numbers()) {
    if (fd <= GuestFd{STDERR_FILENO}) continue;
    const FileRef file = TRY(thread.file(fd));
    const Result<Place> place = place_of(*file);
    const bool reads = (TRY(host_call(SYS_fcntl, file->fd(), F_GETFL)) & (O_ACCMODE | O_PATH)) == O_RDONLY;
    if (!place || (*place).is_private || !reads) return Errno{EBUSY};
    saved.push_back({static_cast<int>(fd), guest_name(*place),
                     TRY(host_call(SYS_lseek, file->fd(), 0, SEEK_CUR)),
                     TRY(thread.state().descriptors.closes_on_exec(fd))});
  }
  return saved;
}

void open_up(GuestAddress start, std::uint64_t size, int protection) {
  void* host = GuestMemory::for_kernel(start, size);
  check(::mprotect(host, size, protection), "map a template");
  ::madvise(host, size, MADV_HUGEPAGE);
}

}  // namespace

Outcome save_template(Thread& thread) {
  Process& process = thread.process();
  TemplateImage image{.threads = {thread.image()}, .descriptors = TRY(save_descriptors(thread))};
  TRY(process.order_others(thread, [&](Thread& other) {
    image.threads.push_back(other.image());
    other.abandon();
  }));
  process.mailboxes.stop();
  image.zones = process.memory.zones();
  image.regions = process.memory.regions();
  image.actions = process.state.actions;
  image.program = process.program;
  image.roots = cell.start.roots;

  const std::uint64_t checksum = save_chunks(image);
  const std::string encoded = Encoder::encode(image).bytes;
  const TemplateHeader header{fold(checksum, encoded.data(), encoded.size()), encoded.size()};
  if (sizeof header + encoded.size() > kHugePage) return Errno{E2BIG};
  write_at(cell.start.template_file(),
           std::string(reinterpret_cast<const char*>(&header), sizeof header) + encoded, 0);
  cell.send(TemplateSaved{{process.dependencies.begin(), process.dependencies.end()}});
  ::_exit(0);
}

TemplateImage load_template(const Fd& file) {
  const auto require = [](bool holds) {
    if (!holds) throw Error("the saved template is damaged");
  };
  const auto size = static_cast<std::size_t>(check(::lseek(file.get(), 0, SEEK_END), "size the template"));
  require(size > kHugePage && size % kHugePage == 0);
  void* mapped = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapped == MAP_FAILED) throw_errno("read the template");
  const char* const bytes = static_cast<const char*>(mapped);
  const auto& header = *static_cast<const TemplateHeader*>(mapped);
  require(header.image_size <= kHugePage - sizeof header);
  const std::string_view encoded(bytes + sizeof header, header.image_size);

  std::uint64_t checksum = 0;
  for (std::size_t offset = kHugePage; offset < size; offset += kHugePage)
    checksum = fold(checksum, bytes + offset, kHugePage);
  require(fold(checksum, encoded.data(), encoded.size()) == header.checksum);

  auto image = Decoder::decode<TemplateImage>(encoded);
  for (Region& region : image.regions) {
    region.pooled = region.protection & PROT_WRITE;
    if (region.protection != PROT_NONE) {
      open_up(region.start, region.end - region.start, AddressSpace::host_protection(region.protection));
    }
  }
  // A huge page has one protection, so all of a template's content is writable.
  for (std::size_t index = 0; const TemplateChunk& chunk : image.chunks) {
    open_up(chunk.address, kHugePage, PROT_READ | PROT_WRITE);
    if (!chunk.copied) GuestMemory::write(chunk.address, bytes + chunk_offset(index), kHugePage);
    ++index;
  }
  ::munmap(mapped, size);
  return image;
}

void clone_template(Process& process, const TemplateImage& image, const Fd& file) {
  for (std::size_t index = 0; const TemplateChunk& chunk : image.chunks) {
    void* host = GuestMemory::for_kernel(chunk.address, kHugePage);
    if (chunk.copied && ::pread(file.get(), host, kHugePage, chunk_offset(index)) != kHugePage)
      throw_errno("copy the template");
    ++index;
  }
  process.memory.adopt(image.zones, image.regions);
  process.state.actions = image.actions;
  process.program = image.program;
}

}  // namespace cordon::vmm
