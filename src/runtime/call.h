#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tilelib/abi.h"

namespace tilewright::runtime {

// What a kernel passed to `fail`.
struct Failure {
  int64_t number;
  std::vector<int64_t> values;
};

class Trace;

// For the tools.
struct Instruments {
  Trace* trace = nullptr;
  bool poison = false;  // workspace and scratch start with every bit set
};

struct Callable {
  Callable(tl::Entry entry, const void* pieces = nullptr) : entry(entry), pieces(pieces) {}

  tl::Entry entry;
  const void* pieces;  // see tl::Runtime
};

// Runs a kernel to its end, or to its first failure. Throws OutOfMemory if its workspace or scratch cannot be
// had, and Interrupted. Any number of threads may call at once.
[[nodiscard]] std::optional<Failure> call(Callable kernel, void* const* data, const int64_t* integers,
                                          Instruments instruments = {});

}  // namespace tilewright::runtime
