// Comparisons of positions, which is what a causal mask or a window is.
#pragma once

#include "ir/function.h"

namespace tilewright::passes {

// Whether it is linear, with constants so small that it does not wrap for any real size.
bool is_moderate(const Index& index);
inline constexpr int64_t kLargestModerate = int64_t{1} << 40;

// An integer function of one or two positions, but for wrapping, if an index can express it.
std::optional<Index> on_positions(ir::Fn fn, const Index& a, const Index& b);

// If the node orders two such positions, made of sizes alone: an index that is at most 0 where it holds.
std::optional<Index> position_margin(const ir::Expr& expr, const ir::Node& node);

// `expr` over a tile with these axes, with those comparisons made in 32 bits, as wide as a float.
ir::Expr with_narrow_comparisons(ir::Expr expr, std::span<const ir::Axis> axes);

}  // namespace tilewright::passes
