#pragma once

#include <string_view>

// Defines `std::string_view symbol()`: the bytes of a file linked in by cordon_embed() in CMake.
#define CORDON_EMBEDDED(symbol)                                             \
  extern "C" const char cordon_##symbol##_begin[], cordon_##symbol##_end[]; \
  inline std::string_view symbol() { return {cordon_##symbol##_begin, cordon_##symbol##_end}; }
