// The instructions of a device without threads. Each is an operation of the Tile IR in a particular form.
#pragma once

#include "ir/effects.h"

namespace tilewright::device {

enum class Instruction : uint8_t {
  // The matrix core's.
  Clear,    // sums start anew
  Fetch,    // an operand, from global memory
  Product,  //
  // Between the two kinds of core, by way of global memory.
  Send,
  Receive,
  // A vector core's, on whole tiles.
  Load,
  Save,
  Fill,
  Count,   // numbers with equal steps
  Spread,  // a vector, into each row or each column
  Copy,
  Compute,  // one function
  Select,   // by one comparison
  Reduce,
  Order,  // a TopK or a Sort
  // A loop of its scalar unit, which can do with items in any place, but has few functions.
  Scalar,
};

// The dimensions of a tile or a task's buffer that are not units, the outermost first.
std::vector<int> wide_dimensions(const ir::Array& array);
// The axes of an operation that are not units, with the lanes last.
std::vector<int> wide_axes(const ir::Op& op);

bool is_vector_function(const ir::Expr& expr, const ir::Node& node);
bool is_scalar_function(const ir::Expr& expr, const ir::Node& node);
// Whether that operand of a vector function may be one number for the whole tile.
bool takes_scalar(ir::Fn fn, int position);
// For each node, whether the scalar unit can work it out alone.
std::vector<bool> scalar_nodes(const ir::Expr& expr);
// For each node, the `axes` of `op` that it depends on.
std::vector<std::vector<int>> node_axes(const ir::Expr& expr, const ir::Op& op, const std::vector<int>& axes);

// How far from its start `element` lies in a row-major array.
Index dense_address(const ir::Element& element);

// An operation's view of memory. `local` are the buffers that lie in the task, as tiles do.
struct Accesses {
  const ir::Op& op;
  const ir::Values& local;

  [[nodiscard]] bool is_global(const ir::Value& array) const;
  // Whether the element runs over all of a tile, and has just these axes, in this order.
  [[nodiscard]] bool is_whole(const ir::Element& element, const std::vector<int>& axes) const;
  // Whether it is in global memory, and contiguous along the last of them.
  [[nodiscard]] bool has_rows(const ir::Element& element, const std::vector<int>& axes) const;
  // If it has rows, and they follow each other along a dimension: that one.
  [[nodiscard]] std::optional<int> row_dimension(const ir::Element& element,
                                                 const std::vector<int>& axes) const;
  // Which of a vector core's instructions the operation is.
  [[nodiscard]] Instruction instruction() const;
};

}  // namespace tilewright::device
