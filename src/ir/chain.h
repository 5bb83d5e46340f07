// Chains: runs of tile operations that share one loop nest.
//
// A chain starts with a Map or a matmul. Each operation after it is marked `chained`, covers the same points
// with the same axis in the lanes, and reads the chain's results only at the current point. Only the last may
// be a Reduce. That is how a matmul gets its epilogue, and how a sum is fused into the loop that computes its
// terms.
#pragma once

#include "ir/access.h"

namespace tilewright::ir {

// The chain that starts at ops[first]; a lone operation is a chain of one.
std::span<const Op> chain_at(std::span<const Op> ops, size_t first);

// For each axis of `next`, the corresponding axis of the chain's head, or -1 if it has a single point.
// Nothing if `next` cannot join the chain.
using Alignment = std::vector<int>;
std::optional<Alignment> align(std::span<const Op> chain, const Op& next);

// Whether anything after the chain that holds ops[position] reads that operation's result.
bool outlives_chain(const Region& region, size_t position);

}  // namespace tilewright::ir
