// A cell's labels and outlets (bpf/labels.h), as the cell and the controller both use them.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "bpf/labels.h"

namespace cordon::vmm {

// The content of Start::labels. Where the cell enforces, a lock on byte N of that file stands for an outlet
// of restriction N, since the kernel keeps a lock exactly as long as any process has the descriptor.
struct SharedLabels {
  // What gave labels. It is written before they are held, so whoever sees them finds it.
  struct Note {
    unsigned labels;
    unsigned operation;
    unsigned size;
    std::array<char, 1012> target;
  };

  cordon_label_state state;
  unsigned notes_taken;
  std::array<Note, 8 * CORDON_MAX_LABELS> notes;
};

// It owns nothing, and any thread may use it.
struct LabelBoard {
  struct Use {
    cordon_verdict verdict;
    unsigned gained = 0;
  };

  unsigned held() const { return static_cast<unsigned>(__atomic_load_n(&state->word, __ATOMIC_SEQ_CST)); }
  // Narrows `verdict` by the restrictions and, if it still allows, gives the labels. Call it after counting
  // an outlet, with `opens_outlet`.
  Use use(cordon_verdict verdict, cordon_marks marks, bool opens_outlet = false) const;
  // The restrictions that have an outlet.
  unsigned open() const;

  cordon_tables tables{};
  cordon_label_state* state = nullptr;
  int locks = -1;  // the file of SharedLabels, if there is one
};

}  // namespace cordon::vmm
