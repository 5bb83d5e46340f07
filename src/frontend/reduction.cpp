// Reductions and scans, and softmax, which is made of them.
#include "frontend/reduction.h"

#include <limits>

#include "frontend/added_masks.h"
#include "frontend/types.h"
#include "frontend/view.h"

namespace tilewright {
namespace frontend {

Reduction::Reduction(std::string_view name, const Tensor& x, const ReduceOptions& options)
    : op(name, x, options.where),
      axes(op.axes(options.axis, x.rank())),
      x_(x),
      where_(options.where),
      keepdims_(options.keepdims) {
  op.require_mask(where_, x);
}

void Reduction::require_items() const {
  if (where_) return;
  for (const int axis : axes) {
    op.require(1 - dims(x_)[axis].size, say("axis ", axis, " of ", x_, " is empty, so there is no result"));
  }
}

Index Reduction::count() const {
  Index count = 1;
  for (const int axis : axes) count = count * dims(x_)[axis].size;
  return count;
}

Tensor Reduction::combine(Fn fn, const std::function<Item(Nest&)>& formula) const {
  Nest nest(op, dims(x_), axes, ir::Role::Reduced);
  const Item item = formula(nest);
  const Item present = nest.mask(where_, item, ir::identity(fn, item.dtype()));
  return axes.empty() ? nest.map(present) : nest.emit(ir::Reduce{fn}, {present}, item.dtype());
}

Tensor Reduction::expand(const Tensor& reduced) const { return with_axes(op, reduced, axes); }

Tensor narrow(const Operation& op, const Tensor& wide, DType dtype) {
  if (ir::is_float(dtype) || dtype == wide.dtype()) return convert(op, wide, dtype);
  return map(op, {wide}, [&](Nest& at) {
    const Item above = call(Fn::Maximum, at.read(wide, wide.dtype()), ir::to_double(ir::lowest(dtype)));
    return call(Fn::Minimum, above, ir::to_double(ir::highest(dtype))).to(dtype);
  });
}

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

DType sum_type(DType dtype) { return ir::is_float(dtype) ? arithmetic_type(dtype) : DType::Int64; }
DType real_type(const Tensor& x) { return promote(x.dtype(), DType::Float32); }

Tensor combine(const Reduction& reduction, Fn fn, const Tensor& x, DType dtype) {
  return reduction.combine(fn, [&](Nest& at) { return at.read(x, dtype); });
}

Tensor extreme(std::string_view name, Fn fn, const Tensor& x, const ReduceOptions& options) {
  const Reduction reduction(name, x, options);
  reduction.require_items();
  const Tensor wide = combine(reduction, fn, x, reduction_type(x.dtype()));
  return reduction.finish(narrow(reduction.op, wide, arithmetic_type(x.dtype())));
}

// exp(x - shift) and its sum. The shift is the largest item, or 0 where that is infinite, so that a row of
// -inf gives zeros and not NaN.
struct Exponentials {
  Tensor shift;
  Tensor terms;
  Tensor total;
};

Exponentials exponentials(std::string_view name, const Tensor& x, const ReduceOptions& options) {
  // The mask is applied once, below: an absent item is the same as -inf.
  const Reduction rows(name, x, {.axis = options.axis});
  const Operation& op = rows.op;
  const DType dtype = real_type(x);
  Tensor logits = with_added_masks(op, x, dtype);
  if (options.where) {
    Nest nest(op, dims(x));
    logits = nest.map(nest.mask(options.where, nest.read(logits, dtype), ir::lowest(dtype)));
  }
  const Tensor peak = combine(rows, Fn::Maximum, logits, dtype);
  peak.set_name("peak");
  const Tensor shift = map(op, {peak}, [&](Nest& at) {
    const Item item = at.read(peak, dtype);
    const Item infinite = call(Fn::Equal, call(Fn::Abs, item), kInfinity);
    return select(infinite, item.constant(0), item);
  });
  shift.set_name("shift");
  const Tensor shifts = rows.expand(shift);
  const Tensor terms = map(op, {logits, shifts}, [&](Nest& at) {
    const Item item = at.read(logits, dtype);
    return call(Fn::Exp, item - at.read(shifts, dtype));
  });
  terms.set_name("terms");
  const Tensor total = combine(rows, Fn::Add, terms, dtype);
  total.set_name("total");
  return {shift, terms, total};
}

}  // namespace
}  // namespace frontend

using namespace frontend;

Tensor sum(const Tensor& x, const ReduceOptions& options) {
  const Reduction reduction("sum", x, options);
  return reduction.finish(combine(reduction, Fn::Add, x, sum_type(x.dtype())));
}

Tensor max(const Tensor& x, const ReduceOptions& options) { return extreme("max", Fn::Maximum, x, options); }
Tensor min(const Tensor& x, const ReduceOptions& options) { return extreme("min", Fn::Minimum, x, options); }

Tensor mean(const Tensor& x, const ReduceOptions& options) {
  const Reduction reduction("mean", x, options);
  // Integers can neither overflow a float64 sum nor cancel badly in it.
  const DType dtype = ir::is_float(x.dtype()) ? real_type(x) : DType::Float64;
  const Tensor total = combine(reduction, Fn::Add, x, dtype);
  const Tensor count =
      options.where ? combine(reduction, Fn::Add, 1, DType::Int64) : Tensor(reduction.count());
  return reduction.finish(map(reduction.op, {total, count}, [&](Nest& at) {
    const Item item = at.read(total, dtype);
    return (item / at.read(count, dtype)).to(real_type(x));
  }));
}

Tensor logsumexp(const Tensor& x, const ReduceOptions& options) {
  const Reduction reduction("logsumexp", x, options);
  const Exponentials parts = exponentials("logsumexp", x, options);
  return reduction.finish(map(reduction.op, {parts.total, parts.shift}, [&](Nest& at) {
    const Item logarithm = call(Fn::Log, at.read(parts.total, real_type(x)));
    return logarithm + at.read(parts.shift, real_type(x));
  }));
}

Tensor softmax(const Tensor& x, const Axes& axis, const std::optional<Tensor>& where) {
  const ReduceOptions options{.axis = axis, .where = where};
  const Reduction reduction("softmax", x, options);
  const Exponentials parts = exponentials("softmax", x, options);
  const Tensor scale = map(reduction.op, {parts.total}, [&](Nest& at) {
    const Item total = at.read(parts.total, real_type(x));
    const Item empty = call(Fn::Equal, total, 0);
    return select(empty, total, 1 / total);
  });
  scale.set_name("scale");
  return parts.terms * reduction.expand(scale);
}

Tensor cumsum(const Tensor& x, std::optional<int> axis) {
  const Operation op("cumsum", {x});
  const Along along(op, x, axis);
  Nest nest(op, dims(along.x), {along.axis}, ir::Role::Ordered);
  return nest.emit(ir::Scan{}, {nest.read(along.x, sum_type(x.dtype()))}, sum_type(x.dtype()));
}

}  // namespace tilewright
