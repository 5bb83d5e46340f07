#include "frontend/scalar.h"

#include "frontend/nest.h"
#include "frontend/overflow.h"
#include "frontend/types.h"
#include "frontend/view.h"
#include "tilewright/control.h"

namespace tilewright {
namespace frontend {
namespace {

// Sums of a few numbers within this cannot overflow.
constexpr int64_t kModerate = int64_t{1} << 61;

Index clamp(const Index& x, const Index& low, const Index& high) { return min(max(x, low), high); }

// 1 if a < b, and otherwise 0. Where b - a might overflow, it is not formed.
Index less(const Index& a, const Index& b) {
  if (ir::provably_at_most(b, a)) return 0;
  const auto is_moderate = [](const Index& x) {
    return x.constant() && ir::offset(x) > -kModerate && ir::offset(x) < kModerate;
  };
  if (is_moderate(a)) return clamp(b, a, a + 1) - a;
  if (is_moderate(b)) return b - clamp(a, b - 1, b);
  const auto is_tame = [](const Index& x) { return !x.constant() && ir::bounds(x).low > -kModerate; };
  if (is_tame(a) && is_tame(b)) return clamp(b - a, 0, 1);
  const Index halves = clamp(floor_div(b, 2) - floor_div(a, 2), -1, 1);
  return clamp(2 * halves + floor_mod(b, 2) - floor_mod(a, 2), 0, 1);
}

Index differs(const Index& a, const Index& b) { return max(less(a, b), less(b, a)); }

std::optional<Index> compute(Fn fn, const Index& a, const Index& b, DType dtype) {
  switch (fn) {
    case Fn::Add: return a + b;
    case Fn::Sub: return a - b;
    case Fn::Mul: return a * b;
    case Fn::FloorDivide: return floor_div(a, b);
    case Fn::Remainder: return floor_mod(a, b);
    case Fn::Minimum: return min(a, b);
    case Fn::Maximum: return max(a, b);
    case Fn::Less: return less(a, b);
    case Fn::LessEqual: return 1 - less(b, a);
    case Fn::NotEqual: return differs(a, b);
    case Fn::Equal: return 1 - differs(a, b);
    default: break;
  }
  if (dtype != DType::Bool) return std::nullopt;
  if (fn == Fn::BitAnd) return min(a, b);
  if (fn == Fn::BitOr) return max(a, b);
  return b == 1 ? 1 - a : max(a - b, b - a);
}

// The result of arithmetic as a scalar. One of a fixed type wraps round, as an element of a tensor would.
Tensor settle(const Operation& op, Index value, DType dtype, bool weak) {
  const auto [low, high] = range(dtype);
  const ir::Interval bounds = ir::bounds(value);
  const bool wide = dtype == DType::Int64;
  if (dtype == DType::Bool) {
    if (!is_polynomial(value) || bounds.low < 0 || bounds.high > 1)
      value = op.let("condition", value, {0, 1});
  } else if (!wide && (bounds.low < low || bounds.high > high)) {
    value = op.let(std::string(name(dtype)), floor_mod(value - low, high - low + 1) + low, {low, high});
  } else if (!weak && wide && ir::as_symbol(value) == nullptr && (bounds.low == low || bounds.high == high)) {
    // The simplifier takes it that nothing overflows, so it must not see inside.
    value = op.let(std::string(name(dtype)), value, {});
  }
  return index_scalar(op, value, dtype, weak);
}

Index index_as(const Operation& op, const Tensor& x, DType dtype) {
  require_fit(op, x, dtype);
  const Index value = *handle(x).as_index();
  return dtype == DType::Bool && x.dtype() != dtype ? differs(value, 0) : value;
}

Index read_now(const Operation& op, const ir::Element& element, bool may_change) {
  const ir::Interval bounds = range(element.value->dtype);
  const std::string& array = element.value->name;
  return op.let(array.empty() ? "item" : array + "_item", ir::lookup(element, bounds), bounds, may_change);
}

}  // namespace

Tensor index_scalar(const Operation& op, const Index& index, DType dtype, bool weak) {
  Handle result{.graph = op.graph(), .dtype = dtype, .weak = weak};
  if (const auto constant = index.constant()) {
    result.constant = ir::from_integer(dtype, *constant);
  } else {
    result.symbolic = op.graph() ? op.shortened(index) : index;
  }
  return TensorAccess::wrap(std::move(result));
}

Tensor snapshot(const Operation& op, const Tensor& x) {
  const Handle& source = handle(x);
  if (source.access == Access::Scalar) return x;
  const auto copy = [&] {
    Nest nest(op, {});
    return nest.map(nest.read(x, x.dtype()));
  };
  if (ir::is_float(x.dtype())) return copy();
  const ir::Element element = source.element({});
  if (source.storage->parameter >= 0) return index_scalar(op, read_now(op, element, true), x.dtype(), false);

  // An unchanged element gives the same scalar again, and so the same symbol if it is used as an Index.
  const Index key = ir::lookup(element, {});
  if (const auto known = op.graph()->recall(key, true)) {
    Tensor same = op.wrap(ir::terms(*known)[0].atom->array, {});
    handle(same).access = Access::Scalar;
    return same;
  }
  Tensor scalar = copy();
  op.graph()->scope()->known[key] = ir::lookup(handle(scalar).element({}), {});
  return scalar;
}

Index index_of(const Operation& op, const Tensor& x) {
  if (x.rank() > 0) op.fail("it needs a scalar, not ", x);
  if (ir::is_float(x.dtype())) op.fail("it needs an integer, not ", x.dtype(), "; convert with astype");
  const Tensor scalar = snapshot(op, x);
  if (const auto index = handle(scalar).as_index()) return *index;
  return read_now(op, handle(scalar).element({}), false);
}

Index truth(const Operation& op, const Tensor& condition) {
  if (!std::ranges::all_of(dims(condition), &Dimension::is_one)) {
    op.fail("the truth of ", condition, " is ambiguous; reduce it to a scalar, or use where");
  }
  const Tensor scalar = snapshot(op, condition.rank() > 0 ? rearrange(op, condition, {}) : condition);
  return index_of(op,
                  scalar.dtype() == DType::Bool ? scalar : scalar != index_scalar(op, 0, DType::Int64, true));
}

std::optional<Tensor> apply_to_indices(const Operation& op, Fn fn, const Tensor& a, const Tensor& b,
                                       DType dtype) {
  if (ir::is_float(dtype) || !handle(a).as_index() || !handle(b).as_index()) return std::nullopt;
  if (handle(a).constant && handle(b).constant && all_weak({a, b})) return std::nullopt;
  const Index left = index_as(op, a, dtype);
  const Index right = index_as(op, b, dtype);
  if (ir::info(fn).domain == ir::Domain::Comparison) {
    const Index first = as_compared(op, left);
    return settle(op, *compute(fn, first, as_compared(op, right), dtype), DType::Bool, all_weak({a, b}));
  }
  auto result = compute(fn, left, right, dtype);
  if (!result) return std::nullopt;
  if (all_weak({a, b})) result = guard_overflow(op, fn, left, right, *result);
  return settle(op, *result, dtype, all_weak({a, b}));
}

std::optional<Tensor> convert_index(const Operation& op, const Tensor& x, DType dtype) {
  if (ir::is_float(dtype) || !handle(x).symbolic) return std::nullopt;
  return settle(op, index_as(op, x, dtype), dtype, false);
}

void require_fit(const Operation& op, const Tensor& x, DType dtype) {
  const auto value = handle(x).as_index();
  if (!value || !may_exceed(x, dtype)) return;
  const Message otherwise = say("the integer ", *value, " does not fit in ", dtype, "; use a wider type");
  // Clamped first, so that the differences cannot overflow.
  const auto [low, high] = range(dtype);
  op.require(max(*value, high) - high, otherwise);
  op.require(low - clamp(*value, low - 1, low), otherwise);
}

Index range_length(const Operation& op, const Index& start, const Index& stop, int64_t step) {
  if (step == 0) op.fail("the step cannot be 0");
  for (const Index& bound : {start, stop, Index(step)}) {
    op.check(bound);
    if (ir::as_symbol(bound) != nullptr && ir::bounds(bound).low == 0 && op.graph()->ceiling(bound))
      continue;  // a size
    const Message otherwise = say(bound, " is beyond the limit of 2**61");
    op.require(max(bound, 0) - kModerate, otherwise);
    op.require(-kModerate - min(bound, 0), otherwise);
  }
  return step > 0 ? ceil_div(stop - start, step) : ceil_div(start - stop, -step);
}

}  // namespace frontend

Index to_index(const Tensor& scalar) {
  if (const auto index = frontend::handle(scalar).as_index()) return *index;
  if (frontend::handle(scalar).constant) throw CompileError("index: it needs an integer, not a float");
  return index_of(frontend::Operation("index", {scalar}), scalar);
}

}  // namespace tilewright
