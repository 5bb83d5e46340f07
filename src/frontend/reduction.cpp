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

// Integers can neither overflow a float64 sum nor cancel badly in it.
DType mean_type(const Tensor& x) { return ir::is_float(x.dtype()) ? real_type(x) : DType::Float64; }

Tensor count_present(const Reduction& reduction, const ReduceOptions& options) {
  return options.where ? combine(reduction, Fn::Add, 1, DType::Int64) : Tensor(reduction.count());
}

Tensor average(const Reduction& reduction, const Tensor& x, const Tensor& count, DType result) {
  const Tensor total = combine(reduction, Fn::Add, x, mean_type(x));
  return map(reduction.op, {total, count}, [&](Nest& at) {
    const Item item = at.read(total, mean_type(x));
    return (item / at.read(count, mean_type(x))).to(result);
  });
}

// The variance, or its root. The mean is subtracted before squaring, so that a large one cancels no digits.
Tensor dispersion(std::string_view name, const Tensor& x, const ReduceOptions& options, double ddof,
                  bool root) {
  const Reduction reduction(name, x, options);
  const DType dtype = mean_type(x);
  const Tensor count = count_present(reduction, options);
  const Tensor centre = average(reduction, x, count, dtype);
  centre.set_name("mean");
  const Tensor centres = reduction.expand(centre);
  const Tensor squares = reduction.combine(Fn::Add, [&](Nest& at) {
    const Item item = at.read(x, dtype);
    const Item deviation = item - at.read(centres, dtype);
    return deviation * deviation;
  });
  return reduction.finish(map(reduction.op, {squares, count}, [&](Nest& at) {
    const Item freedom = call(Fn::Relu, -ddof + at.read(count, dtype));
    const Item variance = at.read(squares, dtype) / freedom;
    return (root ? call(Fn::Sqrt, variance) : variance).to(real_type(x));
  }));
}

Tensor running(const Operation& op, Fn fn, const Tensor& x, std::optional<int> axis, DType dtype) {
  const Along along(op, x, axis);
  Nest nest(op, dims(along.x), {along.axis}, ir::Role::Ordered);
  return nest.emit(ir::Scan{fn}, {nest.read(along.x, dtype)}, dtype);
}

Tensor running_extreme(std::string_view name, Fn fn, const Tensor& x, std::optional<int> axis) {
  const Operation op(name, {x});
  return convert(op, running(op, fn, x, axis, reduction_type(x.dtype())), arithmetic_type(x.dtype()));
}

// exp(x - shift) and its sum. The shift is the largest item, or 0 where that is infinite, so that a row of
// -inf gives zeros and not NaN.
struct Exponentials {
  Tensor logits;  // x, with -inf for what is absent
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
  return {logits, shift, terms, total};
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
  return reduction.finish(average(reduction, x, count_present(reduction, options), real_type(x)));
}

Tensor variance(const Tensor& x, const ReduceOptions& options, double ddof) {
  return dispersion("var", x, options, ddof, false);
}
Tensor standard_deviation(const Tensor& x, const ReduceOptions& options, double ddof) {
  return dispersion("std", x, options, ddof, true);
}

Tensor prod(const Tensor& x, const ReduceOptions& options) {
  const Reduction reduction("prod", x, options);
  // The factors are reordered, so a partial product may leave float32's range though the whole does not.
  const DType wide = ir::is_float(x.dtype()) ? DType::Float64 : DType::Int64;
  return reduction.finish(convert(reduction.op, combine(reduction, Fn::Mul, x, wide), sum_type(x.dtype())));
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

Tensor log_softmax(const Tensor& x, const Axes& axis, const std::optional<Tensor>& where) {
  const ReduceOptions options{.axis = axis, .where = where};
  const Reduction reduction("log_softmax", x, options);
  const Exponentials parts = exponentials("log_softmax", x, options);
  const Tensor excess = map(reduction.op, {parts.total}, [&](Nest& at) {
    const Item total = at.read(parts.total, real_type(x));
    const Item empty = call(Fn::Equal, total, 0);
    return select(empty, total, call(Fn::Log, total));
  });
  excess.set_name("excess");
  // In this order, since a large shift would swallow the digits of the excess.
  const Tensor shifted = parts.logits - reduction.expand(parts.shift);
  return shifted - reduction.expand(excess);
}

Tensor cumsum(const Tensor& x, std::optional<int> axis) {
  return running(Operation("cumsum", {x}), Fn::Add, x, axis, sum_type(x.dtype()));
}
Tensor cumprod(const Tensor& x, std::optional<int> axis) {
  return running(Operation("cumprod", {x}), Fn::Mul, x, axis, sum_type(x.dtype()));
}
Tensor cummax(const Tensor& x, std::optional<int> axis) {
  return running_extreme("cummax", Fn::Maximum, x, axis);
}
Tensor cummin(const Tensor& x, std::optional<int> axis) {
  return running_extreme("cummin", Fn::Minimum, x, axis);
}

}  // namespace tilewright
