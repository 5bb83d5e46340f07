// The one IR structure. Tensor IR and Tile IR differ in where their arrays live and in which kinds of
// operation they use; docs/ir.md describes both.
#pragma once

#include <map>
#include <variant>

#include "ir/expr.h"

namespace tilewright::ir {

inline constexpr int kMaxRank = 6;

struct Location {
  std::string file;
  int line = 0;
};

enum class Role : uint8_t {
  Free,     // an axis of the result, whose points are independent
  Reduced,  // absent from the result
  Ordered,  // an axis of the result that is scanned, sorted or selected from; at most one per operation
};

struct Axis {
  Index var;  // a symbol that runs over [0, extent), and belongs to this operation alone
  Index extent;
  Role role = Role::Free;
};

// ---- Primitives. Each evaluates its operands at every point of its axes. The result has the axes that are
// not Reduced, in order. Views, broadcasts, iotas and fills are Maps.

struct Map {};

// Operand i supplies the points whose `axis` lies in [cuts[i], cuts[i + 1]), and is evaluated only there.
struct Concat {
  int axis;
  std::vector<Index> cuts;
};

// Of int32, int64, float32 or float64. No items give the identity.
struct Reduce {
  Fn combine;  // Add, Minimum or Maximum
};

// How a tile's contraction runs: operand 0 is streamed, `rows` at a time along `row_axis`, against the packed
// operand 1.
struct RegisterTile {
  int row_axis;
  int rows;
  int vectors;
};

// The sum over the Reduced axes of the product of two operands of one type. The result is float32 for
// float32 and the storage types, int32 for integers up to int32, and otherwise the operands' type.
struct Contract {
  std::optional<RegisterTile> tile;  // Tile IR only
};

// The running sum along the Ordered axis. Types as for Reduce.
struct Scan {};

// TopK and Sort take and give (values, int32 indices), with values of a type as for Reduce. An item whose
// index is -1 is absent, and comes out last, as (lowest value, -1). NaN comes after every number, and ties
// keep their order.

// The k largest along the Ordered axis, in their original order; the results have size k there. Indices must
// ascend. In Tile IR the inputs are the k items kept so far, which come before the operands' items.
struct TopK {
  int64_t k;
};

struct Sort {
  bool descending;
};

// Writes the operand to `target`, an element of a buffer that differs at every point. The operand may read
// that buffer only at `target`. No result.
struct Store {
  Element target;
};

// ---- Memory and control.

// The result is a new buffer, with no defined contents. It is one of the function's results, or workspace.
struct Alloc {};

// Names an index.
struct Let {
  Index symbol;
  Index value;
};

// Runs its region for each point of its one axis, in order. The region's parameters start as the inputs, and
// then are what it last yielded; so are the results.
struct Loop {};

// Runs the first region if `condition` is positive, otherwise the second. The results are what that yields.
struct If {
  Index condition;
};

// Runs its region once for each point of its axes, as independent tasks.
struct Launch {
  Index cycles;   // an estimate for all its tasks
  Index scratch;  // bytes for each worker
  Index work;     // where in the scratch TopK and Sort have their working space
};

// Counts this task in at `counter`, an int32 that starts at 0. All but the last of `count` tasks end here;
// the last goes on and sees what the others stored.
struct Join {
  Element counter;
  Index count;
};

using Kind =
    std::variant<Map, Concat, Reduce, Contract, Scan, TopK, Sort, Store, Alloc, Let, Loop, If, Launch, Join>;

struct Op;

struct Region {
  std::vector<Value> parameters;
  std::vector<Op> ops;
  std::vector<Value> yields;
};

struct Op {
  Kind kind;
  std::vector<Axis> axes;
  std::vector<Expr> operands;
  std::vector<Value> inputs;  // whole arrays
  std::vector<Value> results;
  std::vector<Region> regions;
  int lane = -1;  // Tile IR: the axis that lies in the vector lanes, if there is an axis
  Location location;
  std::string label;  // from tw.label
  // Tile IR: this operation runs inside the loops of the one before it, and takes that one's results while
  // they are still in registers. It changes no meaning. See chain.h.
  bool chained = false;

  template <class K>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<K>(kind);
  }
  template <class K>
  [[nodiscard]] const K* as() const {
    return std::get_if<K>(&kind);
  }
  [[nodiscard]] bool is_primitive() const { return !operands.empty(); }
  // The position of the first axis with this role, or -1.
  [[nodiscard]] int find(Role role) const;
  // Every element that the operands read.
  [[nodiscard]] std::vector<const Element*> elements() const;
  // The variables and the extents of the axes that the result has.
  [[nodiscard]] std::vector<Index> result_vars() const;
  [[nodiscard]] Shape result_shape() const;
};

// A fact about sizes that the body relies on, and that each call checks before anything runs.
struct Requirement {
  Index at_most_zero;
  std::vector<std::variant<std::string, Index>> message;  // said with the indices' values filled in
  Location location;
};

// A wish for the tile size along one axis of an argument.
struct TileHint {
  Value argument;
  int axis;
  int64_t size;
};

struct Function {
  std::string name;
  // A call passes the addresses of `arguments` and then of `results`, and the values of `integers`.
  std::vector<Value> arguments;
  std::vector<Value> results;    // row-major; each is defined by an Alloc at the top level of the body
  std::vector<Index> integers;   // symbols: dynamic sizes, strides and integer arguments
  std::optional<Index> workers;  // Tile IR: a symbol for the number of workers in this call
  std::vector<Requirement> requirements;
  std::vector<TileHint> hints;
  Region body;
  std::vector<std::vector<Value>>
      workspace;    // Tile IR: slots, each shared by buffers whose lives do not meet
  int next_id = 0;  // symbols and arrays are numbered together

  Index new_symbol(std::string hint, Interval bounds = {}, std::optional<Index> limit = std::nullopt);
  Axis new_axis(std::string hint, const Index& extent, Role role = Role::Free);
  Value new_tensor(std::string hint, DType dtype, Shape shape);
  Value new_buffer(std::string hint, DType dtype, Shape shape);  // row-major
};

std::string_view name(const Kind& kind);
DType accumulator_type(DType operand);      // of a Contract
Expr contraction_term(const Op& contract);  // the product that it sums

// A primitive with the indices of its operands and its target substituted.
Op substitute(Op op, const Substitution& substitution);

// Visits the operations of a region and of the regions within, each before its own.
void walk(const Region& region, const std::function<void(const Op&)>& visit);
// The arrays that an operation itself reads, and the indices that it itself uses.
std::vector<Value> arrays_read(const Op& op);
void for_each_index(const Op& op, const std::function<void(const Index&)>& visit);

}  // namespace tilewright::ir
