// Includes no header, because it is also compiled for wider instruction sets than the rest of the library.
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
