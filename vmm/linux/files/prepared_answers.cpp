#include "vmm/linux/files/prepared_answers.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include "vmm/linux/processes/process.hpp"

namespace cordon::vmm {
namespace {

// For a larger read, the extra copy costs more than the exit.
constexpr std::size_t kLargestReadServed = 64 << 10;

// A write here fails only if the guest has unmapped its own system area.
template <typename T>
GuestPtr<T> answers_field(std::size_t offset) {
  return {process.memory.zones().system_area + CORDON_ANSWERS + offset};
}
GuestPtr<std::uint64_t> shared_state() {
  return answers_field<std::uint64_t>(offsetof(cordon_answers, state));
}
GuestPtr<SignalSet> untouched_signals() {
  return answers_field<SignalSet>(offsetof(cordon_answers, untouched_signals));
}
GuestPtr<std::uint64_t> known_process_id() {
  return answers_field<std::uint64_t>(offsetof(cordon_answers, process_id));
}
void* offered_bytes(std::size_t from) {
  return answers_field<char>(offsetof(cordon_answers, bytes) + from).for_kernel();
}

// The bytes stay in the socket until they are taken, so that poll and the like need no help.
cordon_offer peek_at_socket(const OpenFile& socket, std::uint32_t wanted) {
  cordon_offer terms{.kinds = CORDON_ANSWER_RECEIVE};
  // A peek at an empty socket would use up its pending error.
  int waiting = 0;
  if (wanted == 0 || !host_call(SYS_ioctl, socket.fd(), FIONREAD, &waiting) || waiting == 0) return terms;
  const Outcome count = host_call(SYS_recvfrom, socket.fd(), offered_bytes(0), wanted,
                                  MSG_PEEK | MSG_DONTWAIT, nullptr, nullptr);
  terms.size = count ? *count : 0;
  return terms;
}

cordon_offer peek_at_file(const OpenFile& file, off_t position, std::uint32_t wanted) {
  cordon_offer terms{.kinds = CORDON_ANSWER_CLOSE};
  while (terms.size < wanted) {
    const Outcome count = host_call(SYS_pread64, file.fd(), offered_bytes(terms.size), wanted - terms.size,
                                    position + terms.size);
    if (count && *count == 0) terms.kinds |= CORDON_ANSWER_END;
    if (!count || *count == 0) break;
    terms.size += *count;
  }
  return terms;
}

}  // namespace

PreparedAnswers::Pause::Pause() { ++process.answers.pauses_; }

PreparedAnswers::Pause::~Pause() { --process.answers.pauses_; }

void PreparedAnswers::after_open(GuestFd fd, const FileRef& file, const struct stat& status) {
  const ProcessLock lock;
  if (!may_offer(fd, file)) return;
  withdraw();
  cordon_offer terms{};
  if (S_ISREG(status.st_mode)) {
    const bool likely_read = !file->traits.metered && status.st_size > 0 &&
                             static_cast<std::size_t>(status.st_size) < kLargestReadServed;
    terms = peek_at_file(*file, 0, likely_read ? kLargestReadServed : 0);
    terms.kinds |= CORDON_ANSWER_POSITION;
  }
  terms.kinds |= CORDON_ANSWER_STATUS;
  terms.status = status;
  publish(fd, file, terms);
}

void PreparedAnswers::after_read(GuestFd fd, const FileRef& file, std::size_t wanted, std::size_t count) {
  const ProcessLock lock;
  if (!file->may_read_ahead || !may_offer(fd, file)) return;
  // The amount doubles for as long as the program does nothing else, so little is ever read in vain.
  const bool in_a_row = ended_file_ == file.get() && wanted <= kLargestReadServed;
  const std::size_t ahead =
      in_a_row ? std::min<std::size_t>(2 * (ended_taken_ + count), CORDON_ANSWERS_CAPACITY) : 0;
  withdraw();
  if (file->brokered_peer) return publish(fd, file, peek_at_socket(*file, ahead));
  if (const Outcome position = host_call(SYS_lseek, file->fd(), 0, SEEK_CUR))
    publish(fd, file, peek_at_file(*file, *position, std::max(ahead, count < wanted ? kPage : 0)));
}

void PreparedAnswers::after_write(GuestFd fd, const FileRef& file) {
  const ProcessLock lock;
  // A download that is being saved is worth more than one close.
  if (file->traits.metered && !offer_ && may_offer(fd, file))
    publish(fd, file, {.kinds = CORDON_ANSWER_CLOSE});
}

void PreparedAnswers::after_exit() {
  // The file closes after the lock is released, since closing can block.
  FileRef last_holder;
  const ProcessLock lock;
  ended_file_ = nullptr;
  if (!offer_) return;
  last_holder = offer_->file;
  if (!offer_->is_socket()) return withdraw();
  if (const Result<std::uint64_t> state = shared_state().read()) apply(*offer_, *state);
}

void PreparedAnswers::before_entry() {
  const ProcessLock lock;
  if (offer_ && !offer_->is_socket() && offer_->maker != Thread::current()) withdraw();
}

void PreparedAnswers::before_use(const OpenFile* file) {
  if (offer_ && offer_->file.get() == file) withdraw();
}

void PreparedAnswers::withdraw() {
  const ProcessLock lock;
  if (!offer_) return;
  Offer offer = *std::exchange(offer_, {});
  std::uint64_t state = 0;
  GuestMemory::exchange(shared_state().address, state);
  apply(offer, state);
  ended_file_ = offer.file.get();
  ended_taken_ = offer.applied;
  if ((state & CORDON_ANSWERS_CLOSED) && (offer.terms.kinds & CORDON_ANSWER_CLOSE))
    process.state.descriptors.close(GuestFd{offer.terms.fd}).ignore_error();
}

void PreparedAnswers::after_getpid(pid_t id) {
  const ProcessLock lock;
  if (pauses_ == 0) known_process_id().write(id).ignore_error();
}

void PreparedAnswers::before_cloning() {
  withdraw();
  known_process_id().write(0).ignore_error();
}

void PreparedAnswers::tell_untouched_signals(const SignalActions& actions) {
  SignalSet untouched = 0;
  for (int signal = 1; signal < kKickSignal; ++signal) {
    if (actions[signal].handler == 0) untouched |= signal_bit(signal);
  }
  untouched_signals().write(untouched).ignore_error();
}

void PreparedAnswers::touch_signal(int signal) {
  const ProcessLock lock;
  if (const Result<SignalSet> untouched = untouched_signals().read())
    untouched_signals().write(*untouched & ~signal_bit(signal)).ignore_error();
}

void PreparedAnswers::before_exec() {
  withdraw();
  shares_memory_ = false;
}

// The table and the caller each hold the file. A further holder is another thread, in a call on it.
bool PreparedAnswers::may_offer(GuestFd fd, const FileRef& file) const {
  if (pauses_ > 0 || fd <= GuestFd{STDERR_FILENO} || file.use_count() != 2) return false;
  const Result<FileRef> named = process.state.descriptors.watch(fd);
  return named && *named == file && (file->brokered_peer || !shares_memory_);
}

// No other offer stands.
void PreparedAnswers::publish(GuestFd fd, const FileRef& file, cordon_offer terms) {
  terms.fd = static_cast<int>(fd);
  offer_ = {file, terms, Thread::current()};
  answers_field<cordon_offer>(offsetof(cordon_answers, offer)).write(terms).ignore_error();
  std::uint64_t state = std::uint64_t{++offers_made_} << 32;
  GuestMemory::exchange(shared_state().address, state);
}

void PreparedAnswers::apply(Offer& offer, std::uint64_t state) {
  const std::uint32_t taken = std::min<std::uint32_t>(state & CORDON_ANSWERS_TAKEN, offer.terms.size);
  if (taken <= offer.applied) return;
  const std::uint32_t from = std::exchange(offer.applied, taken);
  if (offer.is_socket()) {
    // A Unix socket cannot skip bytes, so they are read once more, over themselves.
    host_call(SYS_recvfrom, offer.file->fd(), offered_bytes(from), taken - from, MSG_DONTWAIT, nullptr,
              nullptr)
        .ignore_error();
  } else {
    host_call(SYS_lseek, offer.file->fd(), taken - from, SEEK_CUR).ignore_error();
  }
}

}  // namespace cordon::vmm
