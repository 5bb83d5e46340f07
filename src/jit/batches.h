// Starting the compiler takes as long as a small piece does, so several pieces share a source file.
#pragma once

#include <span>

#include "backends/cpu/module.h"
#include "jit/toolchain.h"

namespace tilewright::jit {

struct KeyedPiece {
  const cpu::Piece* piece;
  std::string key;
};
using Batch = std::vector<KeyedPiece>;

// Divides the pieces into batches of about equal effort, for up to `workers` compilers. Unoptimised pieces
// are batched separately.
std::vector<Batch> make_batches(Batch pieces, int workers);

// It exports each piece's address as `exported_name(key)`.
SourceFile source_of(const Batch& batch);
inline std::string exported_name(const std::string& key) { return "tw_" + key; }

}  // namespace tilewright::jit
