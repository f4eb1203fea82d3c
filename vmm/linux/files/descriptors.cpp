#include "vmm/linux/files/descriptors.hpp"

#include <sys/stat.h>

#include "vmm/linux/processes/process.hpp"
#include "vmm/linux/sessions/attribution.hpp"
#include "vmm/linux/sockets/socket_state.hpp"

namespace cordon::vmm {

mode_t OpenFile::type() const {
  struct stat status {};
  if (!known_mode && host_call(SYS_fstat, fd(), &status)) known_mode = status.st_mode;
  return known_mode & S_IFMT;
}

Result<FileRef> DescriptorTable::get(GuestFd fd) const {
  const ProcessLock lock;
  const auto index = static_cast<unsigned>(fd);
  if (index >= slots_.size() || !slots_[index].file) return Errno{EBADF};
  if (slots_[index].file->traits.socket) TRY(follow_replacement(*slots_[index].file));
  const int stream = slots_[index].file->traits.standard_stream;
  if (stream >= 0 && Thread::current() && Thread::current()->is_server()) {
    call_needs_its_own_thread = true;
    return Errno{kRestart};
  }
  return stream >= 0 && current_turn ? current_turn->stream(stream) : slots_[index].file;
}

Outcome DescriptorTable::add(FileRef file, bool close_on_exec, unsigned lowest) {
  const ProcessLock lock;
  unsigned index = lowest;
  while (index < slots_.size() && slots_[index].file) ++index;
  if (index >= process.limit(RLIMIT_NOFILE)) return Errno{EMFILE};
  return put(static_cast<GuestFd>(index), std::move(file), close_on_exec);
}

Outcome DescriptorTable::add_pair(Fd first, Fd second, bool close_on_exec, GuestPtr<int> numbers) {
  const ProcessLock lock;
  const long one = TRY(add(make_file(std::move(first)), close_on_exec));
  const Outcome other = add(make_file(std::move(second)), close_on_exec);
  const int both[] = {static_cast<int>(one), other ? static_cast<int>(*other) : -1};
  const Outcome told = other ? numbers.write(both, 2) : other;
  if (told) return 0;
  for (const int number : both) close(GuestFd{number}).ignore_error();
  return told;
}

Outcome DescriptorTable::put(GuestFd fd, FileRef file, bool close_on_exec) {
  const ProcessLock lock;
  const auto index = static_cast<unsigned>(fd);
  if (index >= process.limit(RLIMIT_NOFILE)) return Errno{EBADF};
  if (index >= slots_.size()) slots_.resize(index + 1);
  // The file that this displaces closes after the lock is released, since closing can block.
  slots_[index].file.swap(file);
  slots_[index].close_on_exec = close_on_exec;
  return index;
}

Outcome DescriptorTable::close(GuestFd fd) {
  const FileRef closes_after_unlocking = TRY(get(fd));
  const ProcessLock lock;
  slots_[static_cast<unsigned>(fd)] = {};
  return 0;
}

Result<bool> DescriptorTable::closes_on_exec(GuestFd fd) const {
  const ProcessLock lock;
  TRY(get(fd));
  return slots_[static_cast<unsigned>(fd)].close_on_exec;
}

Outcome DescriptorTable::set_close_on_exec(GuestFd fd, bool close_on_exec) {
  const ProcessLock lock;
  TRY(get(fd));
  slots_[static_cast<unsigned>(fd)].close_on_exec = close_on_exec;
  return 0;
}

std::vector<GuestFd> DescriptorTable::numbers() const {
  const ProcessLock lock;
  std::vector<GuestFd> open;
  for (unsigned index = 0; index < slots_.size(); ++index) {
    if (slots_[index].file) open.push_back(static_cast<GuestFd>(index));
  }
  return open;
}

void DescriptorTable::close_for_exec() {
  for (Slot& slot : slots_) {
    if (slot.close_on_exec) slot = {};
  }
}

void DescriptorTable::take_over(std::vector<int>& kept) {
  for (Slot& slot : slots_) {
    if (!slot.file) continue;
    FileRef owner = make_file(std::move(slot.file->host), slot.file->traits, std::move(slot.file->outlet));
    kept.push_back(owner->outlet.token.get());
    owner->brokered_peer = slot.file->brokered_peer.load();
    slot.file = std::move(owner);
    kept.push_back(slot.file->fd());
    if (const auto& socket = slot.file->traits.socket) {
      for (const Fd* end : {&socket->replacements_in, &socket->replacements_out, &socket->name_servers_end})
        kept.push_back(end->get());
    }
  }
}

}  // namespace cordon::vmm
