// How an operation of the Tile IR walks through memory. The cost model and the back ends both ask here, so
// that what is priced is what is emitted.
#pragma once

#include "ir/function.h"
#include "ir/target.h"

namespace tilewright::ir {

// A bound on an axis of a tile: a constant, or else its extent.
Index capacity(const Axis& axis);
inline bool is_unit(const Axis& axis) { return axis.extent == 1; }

// The distance in elements between neighbours along `var`, if that is the same everywhere.
std::optional<Index> stride_along(const Element& element, const Index& var);
// Like stride_along, but only within each aligned run of `lanes` points. After a reshape this is often
// constant when the overall stride is not.
std::optional<Index> stride_in_vector(const Element& element, const Index& var, int lanes);

// The optional lookups that must not be -1 for an index or an element to touch memory, inner ones first.
std::vector<Index> guards(const Index& index);
std::vector<Index> guards(const Element& element);
// Whether `axis` of a Store indexes its target through a lookup. If so, its points must run in order.
bool scatters_along(const Op& op, const Axis& axis);

// What an ExpContract subtracts: `peak`, or 0 where that is infinite.
int softmax_shift(ExprBuilder& builder, int peak);

// The element that a Map or a Store writes.
Element destination(const Op& op);
// If `op` only copies, and its source is contiguous along another axis than the lanes: that axis.
std::optional<int> transposed_axis(const Op& op);
// How many lanes a loop over this operation has: as many as a register holds of its widest type, counting
// no type as narrower than 32 bits.
int lane_count(const Op& op, const Target& target);

// The bytes that a tile, or a buffer in scratch, takes.
Index tile_bytes(const Array& tile);

// The cycles that the functions of an expression take for one vector.
double arithmetic_cost(const Expr& expr);

}  // namespace tilewright::ir
