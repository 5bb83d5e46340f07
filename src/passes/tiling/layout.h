// Which axis of a tile operation lies in the vector lanes, and how its results are laid out. Layouts flow
// forwards: each operation takes the lanes that suit what it reads, and makes that axis innermost.
#pragma once

#include "passes/tiling/task_builder.h"

namespace tilewright::passes {

// The cycles to load or store one vector of `element` along `var`.
double access_cost(const ir::Element& element, const Index& var, int lanes);

// A dense tile for the results of `op`, with axis `innermost` contiguous (-1: the last with more than one
// point).
ir::Value new_tile(TaskBuilder& task, const ir::Op& op, const std::string& name, DType dtype, int innermost);
// The innermost dimension of a tile, or -1 if it has none.
int innermost_dimension(const ir::Array& tile);

// The cheapest of `candidates`, or of all axes if there are none; -1 for one point at a time.
int best_lane(const ir::Op& op, const Target& target, std::vector<int> candidates = {});

// Places a Map, Concat, Reduce, Scan or Store that lacks only its results and, unless set, its lanes. What it
// would have to gather is transposed first.
std::vector<ir::Value> place_nest(TaskBuilder& task, ir::Op op, const std::string& name);

// An operation over the points of a tile of `producer`, in the tile's own order. It lacks operands and
// results.
ir::Op nest_over(TaskBuilder& task, const ir::Op& producer, const ir::Array& tile, ir::Kind kind);
// A Map of `expr` over those axes of `reader` that are in `order`, with variables of its own.
ir::Op map_over(TaskBuilder& task, const ir::Op& reader, const ir::Expr& expr, const std::vector<int>& order);
bool is_contiguous(const ir::Element& element, const ir::Axis& along);
// Whether `reader` can read `element` in place as a row along this axis.
bool is_row_of(const ir::Op& reader, const ir::Element& element, int axis);
// Returns `expr` as an element that is contiguous along `axis`: in place if it already is, or else copied to
// a new tile. Only a matmul accepts rows that may be absent.
ir::Element contiguous(TaskBuilder& task, const ir::Op& reader, const ir::Expr& expr, int axis);
// The axes of `reader` that `expr` depends on, reordered to end with `last`.
std::vector<int> axes_ending_with(const ir::Op& reader, const ir::Expr& expr, const std::vector<int>& last);
std::vector<int> all_axes(const ir::Op& op);
std::vector<int> free_axes(const ir::Op& op);
std::vector<Index> vars_of(const ir::Op& op, const std::vector<int>& axes);

}  // namespace tilewright::passes
