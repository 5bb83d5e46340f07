// Includes nothing, since code for wider instruction sets than the library's own includes it.
#pragma once

namespace tilewright::cpu {

struct Routine {
  const char* instance;  // as generated code spells it; null after the last
  void (*address)();
};

// Those that cmake/Library.cmake builds are defined.
const Routine* portable_routines();
const Routine* avx2_routines();
const Routine* avx512_routines();

}  // namespace tilewright::cpu
