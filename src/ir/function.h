// The one IR structure. Tensor IR and Tile IR differ in where their arrays live and in which kinds of
// operation they use; docs/ir.md describes both.
#pragma once

#include <map>
#include <variant>

#include "ir/expr.h"

namespace tilewright::passes {
class Form;
}

namespace tilewright::ir {

inline constexpr int kMaxRank = 10;         // enough for the windows of a grouped 3-D convolution
inline constexpr int kMaxArgumentRank = 6;  // and a result's

struct Decoding;

struct Location {
  std::string file;
  int line = 0;
  friend bool operator==(const Location&, const Location&) = default;
};

// An operation as the user wrote it.
struct Origin {
  std::string name;  // of its result, or of the buffer that it writes
  std::string_view kind;
  Location location;
  std::string label;
  friend bool operator==(const Origin&, const Origin&) = default;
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
  Fn combine;  // Add, Mul, Minimum or Maximum
};

// How a tile's contraction runs: operand 0 is streamed, `rows` at a time along `row_axis`, past operand 1.
// If the lanes are the columns, that operand is packed, and a register tile is `vectors` of them wide. If the
// lanes are the depth, both lie as they are. Operand 0 is an element, and may widen it.
struct RegisterTile {
  int row_axis;
  int column_axis;  // -1 if there is only one column
  int rows;
  int vectors;
  std::vector<int> outer_rows;  // more axes, the outermost first, which number the rows with `row_axis`

  [[nodiscard]] std::vector<int> row_axes() const;
};

// The sum over the Reduced axes of the product of two operands of one type. The result is float32 for
// float32 and the storage types, int32 for integers up to int32, and otherwise the operands' type. In Tile IR
// it may have an input, which the sum starts from.
//
// With a Decoding it has one Reduced axis, of whole turns, and gives float32. It sums the product of its
// first two operands and the decoded weight: an int8 and its float32 scale, or a float and 1. Each further
// operand is the first item of a source, in the turn that the point is in. Nothing writes those.
struct Contract {
  static constexpr int kFirstSource = 2;

  std::optional<RegisterTile> tile;  // Tile IR only
  std::shared_ptr<const Decoding> decoding;
};

// The running reduction along the Ordered axis. Types and functions as for Reduce.
struct Scan {
  Fn combine;
};

// TopK and Sort take and give (values, int32 indices), with values of a type as for Reduce. An item whose
// index is -1 is absent, and comes out last, as (lowest value, -1). NaN comes after every number, and ties
// keep their order.

// The k largest along the Ordered axis, in their original order; the results have size k there. Indices must
// ascend. In Tile IR the inputs are the k items kept so far, which come before the operands' items.
struct TopK {
  int64_t k;
  int64_t enough = 0;  // Tile IR: if not 0, a shortlist: only this many of the largest are sure to be kept
};

struct Sort {
  bool descending;
};

// The sum over the one Reduced axis of exp(x - shift) * v, where x is operand 0, a float32, and v is operand
// 1; the exponential may be rounded to v's type, a float of 16 or 32 bits. `shift` is the maximum of x along
// that axis, or 0 if that is infinite. The results, all float32, are that sum, the maximum, and the sum of
// the exponentials alone. The last two have only the leading axes; x does not depend on the other Free ones.
// Only the online-softmax pass makes it.
struct ExpContract {};

// Passes on its operand, an int32 or int64, after checking that it lies in [0, size) or, if `optional`, is
// -1. The failure's values are the offending index and the size.
struct Validate {
  Index size;
  bool optional;
  int failure;
};

// Writes the operand to `target`, an element of a buffer. The operand may read that buffer only at `target`.
// Targets are distinct, except through lookups: then the points take effect one by one, in row-major order.
// No result.
struct Store {
  Element target;
};

// ---- Memory and control. In Tensor IR a region has no parameters and yields nothing: what a loop carries or
// a branch defines goes through a buffer.

// The result is a new buffer, with no defined contents. It is one of the function's results, or workspace
// that lasts to the end of its region.
struct Alloc {
  Value reuses;                 // Tile IR: an earlier buffer, no longer needed, whose memory it takes
  std::optional<Index> offset;  // in a task: where in the scratch it lies
  // If set, `reuses` is an argument, and the buffer is that argument in the calls in which this is 0.
  std::optional<Index> unless;
};

// Names an index. Lookups in it read their arrays now, which is how data becomes a size or a condition. No
// other operation has a lookup in an extent, a condition or a shape.
struct Let {
  Index symbol;
  Index value;
};

// Ends the call with a failure unless `at_most_zero` <= 0.
struct Check {
  Index at_most_zero;
  int failure;
  std::vector<Index> values;
};

// Runs its region for each point of its one axis, in order, or without end if it has no axis. The region's
// parameters start as the inputs, and then are what it last yielded; so are the results.
struct Loop {
  bool parallel = false;  // Tensor IR: the iterations are independent
  // Tile IR: a loop over bands of rows, with at least one iteration. Its launches join the enclosing graph,
  // which is run before each band but the first. So a call with one band has no barrier here.
  bool banded = false;
  // Tile IR: it has one iteration or none, as a mask decides. For the cost model alone, this is the share of
  // the blocks that is guessed to run, or 0 if that follows from their positions.
  std::optional<double> kept;
};

// Leaves the innermost Loop, which is not parallel, if `condition` is positive.
struct Break {
  Index condition;
};

// Runs the first region if `condition` is positive, otherwise the second. The results are what that yields.
struct If {
  Index condition;
};

// What the tasks of a launch wait for: those of an earlier launch of the same graph, numbered in row-major
// order, that lie in [first, last). These may depend on the waiting launch's axes.
struct Wait {
  int launch;                                    // its position in the graph
  std::optional<std::pair<Index, Index>> tasks;  // none: all
};

// Adds a family of tasks to the pending graph: its region, once for each point of its axes. The region holds
// either tile operations, under any loops and branches, or, if it `nests`, what a function's body can.
struct Launch {
  Index cycles;   // an estimate for all its tasks
  Index scratch;  // bytes for each worker
  Index work;     // where in the scratch operations have their working space
  bool nests = false;
  int stage = 0;  // its number among the function's launches, from 1
  std::vector<Wait> waits;
  std::vector<Value> residents;  // if it is only part of a task: the buffers of that task which it touches
};

// Runs the graph of the launches since the last Run of this region, to its end. Until then, no operation
// between them may touch what they write, or write what they touch.
struct Run {};

// Atomically increments `counter`, an int32 that starts at 0. All but the last of `count` tasks end here; the
// last continues, and sees what the others stored.
struct Join {
  Element counter;
  Index count;
  Index share;  // how many blocks of a split reduction each takes; for a pass that wants fewer tasks
};

// ---- Calls. Tensor IR only; see calls.h.

// A nested function, named by `symbol`. Its region has buffers as parameters, yields tensors, and may use the
// symbols that are defined before it.
struct Define {
  Index symbol;
  std::vector<Index> integers;  // more parameters
};

// Calls a Define. Each argument is a view of an array, indexed by as many of this operation's axes as its
// parameter has, in order. An argument that the callee writes is a buffer, which no other argument views.
struct Call {
  Index callee;
  std::vector<Element> arguments;
  std::vector<Index> integers;
};

using Kind = std::variant<Map, Concat, Reduce, Contract, Scan, TopK, Sort, ExpContract, Validate, Store,
                          Alloc, Let, Check, Loop, Break, If, Launch, Run, Join, Define, Call>;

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
  // Tile IR: the form of product that this is part of, if only that form can price and emit it.
  const passes::Form* form = nullptr;
  Location location;
  std::string label;  // from tw.label
  // Tile IR: this operation runs inside the loops of the one before it, and takes that one's results while
  // they are still in registers. It changes no meaning. See chain.h.
  bool chained = false;
  // Tile IR: part of an online softmax. A maximum may pass over NaN, and an exponential needs only a small
  // absolute error.
  bool relaxed = false;
  // Used only by `explain`.
  std::vector<Origin> inlined;  // Tensor IR: the operations that have been moved into this one
  int group = -1;               // Tile IR: the fused group that it, and all within it, came from

  [[nodiscard]] Origin origin() const;
  // Records that `earlier`, and all that was inlined into it, is now inlined here.
  void absorb(const Op& earlier);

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
  std::vector<std::variant<std::string, Index>> message;  // reported with the indices' values filled in
  Location location;
  bool is_overflow = false;  // it guards the user's integer arithmetic
};

// What a Check or a Validate can end a call with.
struct Failure {
  bool is_index_error = false;                          // or else a ValueError
  std::vector<std::variant<std::string, int>> message;  // text, and positions in the reported values
  Location location;
  bool is_overflow = false;  // as a Requirement's
};

// A hint for the tile size along one axis of an argument.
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
  std::vector<Failure> failures;
  std::vector<TileHint> hints;
  Region body;
  int next_id = 0;  // symbols and arrays are numbered together

  Index new_symbol(std::string hint, Interval bounds = {}, std::optional<Index> limit = std::nullopt);
  Axis new_axis(std::string hint, const Index& extent, Role role = Role::Free);
  Value new_tensor(std::string hint, DType dtype, Shape shape);
  Value new_buffer(std::string hint, DType dtype, Shape shape);  // row-major
};

// Text that was made from a function, and the operations that each of its lines came from.
struct Listing {
  std::string text;
  std::vector<std::span<const Op>> lines;
};

std::string_view name(const Kind& kind);
DType accumulator_type(DType operand);      // of a Contract
Expr contraction_term(const Op& contract);  // the product that it sums

inline bool decodes(const Op& op) { return op.is<Contract>() && op.as<Contract>()->decoding != nullptr; }

// A primitive with the indices of its operands and its target substituted.
Op substitute(Op op, const Substitution& substitution);

// Visits the operations of a region and of its nested regions, in pre-order.
void walk(const Region& region, const std::function<void(const Op&)>& visit);
// The arrays that an operation itself reads, lookups included, and the indices that it itself uses.
std::vector<Value> arrays_read(const Op& op);
void for_each_index(const Op& op, const std::function<void(const Index&)>& visit);
// Each element that it reads or writes, lookups included.
void for_each_access(const Op& op, const std::function<void(const Element&)>& visit);

}  // namespace tilewright::ir
