#include "vmm/channel/journal.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace cordon::vmm {

Fd Journal::create() {
  Fd file(check(::memfd_create("cordon-journal", MFD_CLOEXEC | MFD_ALLOW_SEALING), "create a journal"));
  check(::ftruncate(file.get(), sizeof(Journal)), "size a journal");
  check(::fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK), "seal a journal");
  pthread_mutexattr_t shared;
  ::pthread_mutexattr_init(&shared);
  ::pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_t unlocked;
  ::pthread_mutex_init(&unlocked, &shared);
  check(::pwrite(file.get(), &unlocked, sizeof unlocked, offsetof(Journal, writing_)), "set up a journal");
  return file;
}

Journal* Journal::map(const Fd& file) {
  void* memory = ::mmap(nullptr, sizeof(Journal), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) throw_errno("map a journal");
  return static_cast<Journal*>(memory);
}

void Journal::unmap(Journal* journal) { ::munmap(journal, sizeof(Journal)); }

// The holder may have been stopped. One that was killed has left nothing half done, since written_ moves
// last.
bool Journal::lock() {
  constexpr int kTries = 500;
  for (int i = 0; i < kTries; ++i) {
    const int error = ::pthread_mutex_trylock(&writing_);
    if (error == EOWNERDEAD) ::pthread_mutex_consistent(&writing_);
    if (error != EBUSY) return error == 0 || error == EOWNERDEAD;
  }
  return false;
}

void Journal::copy_in(std::uint64_t& position, std::string_view bytes) {
  const std::size_t first = bytes.copy(&ring_[position % kCapacity], kCapacity - position % kCapacity);
  bytes.copy(ring_.data(), bytes.size(), first);
  position += bytes.size();
}

void Journal::copy_out(std::uint64_t position, void* to, std::size_t size) const {
  const std::size_t first = std::min<std::size_t>(size, kCapacity - position % kCapacity);
  std::memcpy(to, &ring_[position % kCapacity], first);
  std::memcpy(static_cast<char*>(to) + first, ring_.data(), size - first);
}

bool Journal::append(JournalHeader header, std::initializer_list<std::string_view> text) {
  header.text_size = 0;
  for (const std::string_view piece : text) header.text_size += piece.size();
  if (!lock()) return false;
  std::uint64_t position = written_;
  const bool fits = position - read_ + sizeof header + header.text_size <= kCapacity;
  if (fits) {
    header.time = std::chrono::steady_clock::now();
    copy_in(position, {reinterpret_cast<const char*>(&header), sizeof header});
    for (const std::string_view piece : text) copy_in(position, piece);
    written_ = position;
  }
  ::pthread_mutex_unlock(&writing_);
  return fits;
}

bool Journal::should_wake_reader() {
  if (is_resting_ && is_resting_.exchange(false)) return true;
  const std::uint64_t taken = std::max<std::uint64_t>(read_, woke_at_), written = written_;
  if (written - taken < kCapacity / 2) return false;
  woke_at_ = written;
  return true;
}

bool Journal::take(std::chrono::steady_clock::time_point until, JournalHeader& header, std::string& text) {
  const std::uint64_t position = read_, waiting = written_ - position;
  if (waiting == 0) return false;
  copy_out(position, &header, sizeof header);
  if (waiting > kCapacity || sizeof header + header.text_size > waiting)
    throw Error("a cell's journal is malformed");
  if (header.time > until) return false;
  text.resize(header.text_size);
  copy_out(position + sizeof header, text.data(), text.size());
  read_.store(position + sizeof header + text.size(), std::memory_order_release);
  return true;
}

}  // namespace cordon::vmm
