// A form of product on a CPU. Each is one file of products/, which says when it applies and which layouts it
// wants (`place`), what it costs (`price`), and what it emits (`emit`). backend.cpp lists them.
#pragma once

#include "backends/cpu/instructions.h"
#include "passes/tiling/form.h"

namespace tilewright::cpu {

// The sizes for which an operation is priced.
struct Sizes {
  std::span<const int64_t> values;  // by the id of a symbol
  const Target& target;

  [[nodiscard]] double of(const Index& index) const;
  [[nodiscard]] double points(const ir::Op& op) const;
};

// For one run of an operation.
struct Price {
  double cycles = 0;
  double reread_bytes = 0;  // of scratch, on which it stalls if they have left the cache
  double reread_size = 0;   // of what those come from, if it may not be a tile
};

// Rows in memory that a product reads by itself, and that an earlier product should fetch for it.
struct Fetch {
  std::optional<int64_t> first_rows;   // only this many
  std::optional<int64_t> longest_row;  // only if they are no longer
};

// These take the operations that `place` has marked with this form.
class Product : public passes::Form {
 public:
  using Form::Form;

  [[nodiscard]] virtual Price price(const ir::Op& op, const Sizes& sizes) const = 0;
  // The working space that it needs in scratch.
  [[nodiscard]] virtual Index work_bytes(const ir::Op& /*op*/) const { return 0; }
  // Whether elementwise work and reductions can be chained to its Contract.
  [[nodiscard]] virtual bool takes_epilogue() const = 0;
  // Whether its arithmetic takes long enough to hide the fetching of the next operands.
  [[nodiscard]] virtual bool hides_memory() const = 0;
  // Whether it takes less time than the copy that it has made of an operand, which then prefetches for it.
  [[nodiscard]] virtual bool is_brief(const ir::Op& /*product*/) const { return false; }
  // Nothing if it reads only what is in cache already.
  [[nodiscard]] virtual std::optional<Fetch> wants_fetched(const ir::Op& op) const = 0;
  virtual void emit(Source& out, std::span<const ir::Op> chain, const Task& task,
                    const Target& target) const = 0;
};

inline const Product* product_of(const ir::Op& op) { return static_cast<const Product*>(op.form); }

// Operand `packed` is packed into the vector lanes, and the other is streamed past it.
const Product& packed_product(int packed);
// The same, after merging the axes that a convolution has several of.
const passes::Form& merged_product(int packed);
// The same, with sliding windows as the columns, which are read where they lie.
const passes::Form& shifted_product();
const Product& dot_products();
const Product& scaled_rows();
const Product& decoded_product();

// ---- What the forms share.

// Of any operation.
Index work_bytes(const ir::Op& op);

// The cycles before a product is at full speed: nothing has prefetched its first rows.
inline constexpr double kStartCycles = 400;
inline constexpr double kL2Rate = 48;           // bytes for one core in one cycle
double transpose_cycles(const Target& target);  // for one vector

// The most points that an axis has in any tile.
int64_t longest(const ir::Axis& axis);

// Of the axes that only `operand` has, the one that best fills units of `unit`, up to `enough`; or -1.
int own_axis(const ir::Op& op, const ir::Expr& operand, const ir::Expr& other, int64_t unit, int64_t enough);

}  // namespace tilewright::cpu
