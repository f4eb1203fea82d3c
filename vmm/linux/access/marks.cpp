#include "vmm/linux/access/marks.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <bit>

#include "vmm/linux/cell.hpp"
#include "vmm/linux/files/location.hpp"
#include "vmm/linux/host_call.hpp"
#include "vmm/view/label_board.hpp"

namespace cordon::vmm {
namespace {

// Null for a cell that can hold no label. Most actions never touch anything with a mark, so it waits for one.
SharedLabels* shared_labels() {
  static std::atomic<SharedLabels*> mapped;
  if (!mapped && cell.start.labels) {
    void* memory =
        ::mmap(nullptr, sizeof(SharedLabels), PROT_READ | PROT_WRITE, MAP_SHARED, cell.start.labels.get(), 0);
    if (memory == MAP_FAILED) throw_errno("map the action's labels");
    mapped = static_cast<SharedLabels*>(memory);
  }
  return mapped;
}

// Without a token, or if it takes no lock, the outlet counts as open from now on.
void count_outlet(SharedLabels& shared, const Fd& token, unsigned restrictions) {
  for (; restrictions; restrictions &= restrictions - 1) {
    const int index = std::countr_zero(restrictions);
    struct flock lock {};
    lock.l_type = F_RDLCK;
    lock.l_start = index;
    lock.l_len = 1;
    if (!token || !host_call(SYS_fcntl, token.get(), F_OFD_SETLK, &lock))
      __atomic_store_n(&shared.state.outlets[index], 1, __ATOMIC_SEQ_CST);
  }
}

// Null once all are taken. The controller then logs the label without its source.
SharedLabels::Note* leave_note(SharedLabels& shared, const Decision& decision) {
  const unsigned place = __atomic_fetch_add(&shared.notes_taken, 1, __ATOMIC_SEQ_CST);
  if (place >= shared.notes.size()) return nullptr;
  SharedLabels::Note& note = shared.notes[place];
  note.operation = decision.operation;
  note.size = decision.target.copy(note.target.data(), note.target.size());
  __atomic_store_n(&note.labels, decision.marks.labels, __ATOMIC_SEQ_CST);
  return &note;
}

}  // namespace

cordon_verdict heed_marks(const Decision& decision) {
  const cordon_marks marks = decision.marks;
  SharedLabels* shared = shared_labels();
  if (!shared) {
    return marks.labels ? cordon_verdict{CORDON_RULE_SAFEGUARD, 0, 0}
                        : cordon_restrict(&cell.tables, decision.verdict, 0, 0, marks);
  }
  const LabelBoard board{cell.tables, &shared->state, cell.start.labels.get()};
  const bool gives_labels = marks.labels & ~board.held();
  const cordon_verdict at_first_sight =
      cordon_restrict(&cell.tables, decision.verdict, board.held(), gives_labels ? board.open() : 0, marks);
  if (!at_first_sight.allowed) return at_first_sight;

  const unsigned outlets = decision.outlet ? cordon_outlet_restrictions(&cell.tables, marks) : 0;
  if (outlets) count_outlet(*shared, decision.outlet->token, outlets);
  SharedLabels::Note* note = gives_labels ? leave_note(*shared, decision) : nullptr;
  auto [verdict, gained] = board.use(decision.verdict, marks, outlets != 0);
  if (note && !verdict.allowed) note->labels = 0;
  // The report of the call is the controller's cue to log the label.
  verdict.watched |= gained != 0;
  return verdict;
}

Outlet new_outlet(unsigned restrictions) {
  if (!restrictions || !cell.started || !cell.start.labels) return {};
  // Opening the file again gives a description of its own, which is what a lock belongs to.
  Result<Fd> token =
      own(host_call(SYS_openat, AT_FDCWD, pinned_path(cell.start.labels.get()).c_str(), O_RDONLY));
  return {token ? std::move(*token) : Fd(), cordon_outlet_restrictions(&cell.tables, {0, restrictions})};
}

// A socket needs its token from the start, since a fork may share it before it is connected.
Outlet new_socket_outlet() {
  if (!cell.started || !cordon_word(&cell.tables, CORDON_RANGE_COUNT)) return {};
  return new_outlet(cordon_label_word(&cell.tables, CORDON_LABELS_NETWORK));
}

void keep_outlet_for_ever(const OpenFile& file) {
  if (file.outlet.restrictions) count_outlet(*shared_labels(), Fd(), file.outlet.restrictions);
}

}  // namespace cordon::vmm
