// Operators, comparisons, selection and casts.
#include <cmath>

#include "frontend/nest.h"
#include "frontend/scalar.h"
#include "frontend/types.h"

namespace tilewright {

using namespace frontend;

namespace {

// What an arithmetic operation does with bools, as in NumPy.
enum class OnBools : uint8_t { Or, And, AsInt8, Refuse };

Tensor binary(const Operation& op, Fn fn, const Tensor& a, const Tensor& b, DType dtype) {
  if (const auto index = apply_to_indices(op, fn, a, b, dtype)) return *index;
  return map(op, {a, b}, [&](Nest& at) {
    const Item left = at.read(a, dtype);
    return call(fn, left, at.read(b, dtype));
  });
}

DType number_type(const std::vector<Tensor>& operands, OnBools on_bools) {
  const DType dtype = arithmetic_type(common_type(operands));
  if (dtype != DType::Bool) return dtype;
  if (all_weak(operands)) return DType::Int64;
  return on_bools == OnBools::AsInt8 ? DType::Int8 : dtype;
}

Tensor arithmetic(const Operation& op, Fn fn, const Tensor& a, const Tensor& b, OnBools on_bools) {
  const DType dtype = number_type({a, b}, on_bools);
  if (dtype != DType::Bool) return binary(op, fn, a, b, dtype);
  if (on_bools == OnBools::Refuse) op.fail("it is not defined for bool; use ^, or convert with astype");
  return binary(op, on_bools == OnBools::Or ? Fn::BitOr : Fn::BitAnd, a, b, dtype);
}

Tensor arithmetic(std::string_view name, Fn fn, const Tensor& a, const Tensor& b, OnBools on_bools) {
  return arithmetic(Operation(name, {a, b}), fn, a, b, on_bools);
}

void refuse_floats(const Operation& op, const std::vector<Tensor>& operands) {
  for (const Tensor& x : operands) {
    if (ir::is_float(x.dtype())) op.fail("it takes integers or bool, not ", x.dtype(), "; see bitcast");
  }
}

Tensor bitwise(std::string_view name, Fn fn, const Tensor& a, const Tensor& b) {
  const Operation op(name, {a, b});
  refuse_floats(op, {a, b});
  const bool shift = fn == Fn::ShiftLeft || fn == Fn::ShiftRight;
  return binary(op, fn, a, b, shift ? number_type({a, b}, OnBools::AsInt8) : common_type({a, b}));
}

Tensor logical(std::string_view name, Fn fn, const Tensor& a, const Tensor& b) {
  return binary(Operation(name, {a, b}), fn, a, b, DType::Bool);
}

Tensor compare(std::string_view name, Fn fn, const Tensor& a, const Tensor& b, bool swapped = false) {
  const Operation op(name, {a, b});
  DType dtype = number_type({a, b}, OnBools::AsInt8);
  if (may_exceed(a, dtype) || may_exceed(b, dtype)) dtype = DType::Int64;
  if (const auto index = apply_to_indices(op, fn, swapped ? b : a, swapped ? a : b, dtype)) return *index;
  return map(op, {a, b}, [&](Nest& at) {
    const Item left = at.read(a, dtype);
    const Item right = at.read(b, dtype);
    return swapped ? call(fn, right, left) : call(fn, left, right);
  });
}

Item raise(Item base, int exponent) {
  if (exponent < 0) return 1 / raise(base, -exponent);
  if (exponent <= 1) return exponent == 0 ? base.constant(1) : base;
  const Item root = raise(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

// Each multiplication rounds, so larger powers are more exact through Fn::Power.
constexpr int kMaxMultipliedPower = 8;

}  // namespace

Tensor operator+(const Tensor& a, const Tensor& b) { return arithmetic("add", Fn::Add, a, b, OnBools::Or); }
Tensor operator-(const Tensor& a, const Tensor& b) {
  return arithmetic("subtract", Fn::Sub, a, b, OnBools::Refuse);
}
Tensor operator*(const Tensor& a, const Tensor& b) {
  return arithmetic("multiply", Fn::Mul, a, b, OnBools::And);
}
Tensor operator%(const Tensor& a, const Tensor& b) {
  return arithmetic("remainder", Fn::Remainder, a, b, OnBools::AsInt8);
}
Tensor floor_divide(const Tensor& a, const Tensor& b) {
  return arithmetic("floor_divide", Fn::FloorDivide, a, b, OnBools::AsInt8);
}
Tensor maximum(const Tensor& a, const Tensor& b) {
  return arithmetic("maximum", Fn::Maximum, a, b, OnBools::Or);
}
Tensor minimum(const Tensor& a, const Tensor& b) {
  return arithmetic("minimum", Fn::Minimum, a, b, OnBools::And);
}
Tensor operator/(const Tensor& a, const Tensor& b) {
  return binary(Operation("divide", {a, b}), Fn::Divide, a, b, float_type({a, b}));
}

Tensor operator&(const Tensor& a, const Tensor& b) { return bitwise("bitwise_and", Fn::BitAnd, a, b); }
Tensor operator|(const Tensor& a, const Tensor& b) { return bitwise("bitwise_or", Fn::BitOr, a, b); }
Tensor operator^(const Tensor& a, const Tensor& b) { return bitwise("bitwise_xor", Fn::BitXor, a, b); }
Tensor operator<<(const Tensor& a, const Tensor& b) { return bitwise("left_shift", Fn::ShiftLeft, a, b); }
Tensor operator>>(const Tensor& a, const Tensor& b) { return bitwise("right_shift", Fn::ShiftRight, a, b); }

Tensor logical_and(const Tensor& a, const Tensor& b) { return logical("logical_and", Fn::BitAnd, a, b); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return logical("logical_or", Fn::BitOr, a, b); }
Tensor logical_xor(const Tensor& a, const Tensor& b) { return logical("logical_xor", Fn::BitXor, a, b); }

Tensor operator==(const Tensor& a, const Tensor& b) { return compare("equal", Fn::Equal, a, b); }
Tensor operator!=(const Tensor& a, const Tensor& b) { return compare("not_equal", Fn::NotEqual, a, b); }
Tensor operator<(const Tensor& a, const Tensor& b) { return compare("less", Fn::Less, a, b); }
Tensor operator<=(const Tensor& a, const Tensor& b) { return compare("less_equal", Fn::LessEqual, a, b); }
Tensor operator>(const Tensor& a, const Tensor& b) { return compare("greater", Fn::Less, a, b, true); }
Tensor operator>=(const Tensor& a, const Tensor& b) {
  return compare("greater_equal", Fn::LessEqual, a, b, true);
}
Tensor isnan(const Tensor& x) { return compare("isnan", Fn::NotEqual, x, x); }

Tensor operator-(const Tensor& x) {
  const Operation op("negative", {x});
  const DType dtype = number_type({x}, OnBools::Refuse);
  if (dtype == DType::Bool) op.fail("it is not defined for bool; use ~, or convert with astype");
  if (const auto index = apply_to_indices(op, Fn::Sub, 0, x, dtype)) return *index;
  return map(op, {x}, [&](Nest& at) { return -at.read(x, dtype); });
}

Tensor operator~(const Tensor& x) {
  const Operation op("invert", {x});
  refuse_floats(op, {x});
  if (x.dtype() == DType::Bool) return logical_not(x);
  return map(op, {x}, [&](Nest& at) { return call(Fn::BitNot, at.read(x, x.dtype())); });
}

Tensor logical_not(const Tensor& x) {
  const Operation op("logical_not", {x});
  if (const auto index = apply_to_indices(op, Fn::BitXor, x, true, DType::Bool)) return *index;
  return map(op, {x}, [&](Nest& at) { return call(Fn::BitNot, at.read(x, DType::Bool)); });
}

Tensor power(const Tensor& base, const Tensor& exponent) {
  const Operation op("power", {base, exponent});
  DType dtype = number_type({base, exponent}, OnBools::AsInt8);
  if (!handle(exponent).constant) return binary(op, Fn::Power, base, exponent, dtype);

  const double value = ir::to_double(*handle(exponent).constant);
  if (value < 0 && ir::is_integer(dtype)) {
    if (!handle(base).weak) op.fail("an integer cannot be raised to a negative integer power; use a float");
    dtype = DType::Float64;
  }
  return map(op, {base, exponent}, [&](Nest& at) {
    const Item x = at.read(base, dtype);
    if (std::abs(value) == 0.5) return call(value > 0 ? Fn::Sqrt : Fn::Rsqrt, x);
    if (std::abs(value) <= kMaxMultipliedPower && value == std::trunc(value)) {
      return raise(x, static_cast<int>(value));
    }
    return call(Fn::Power, x, at.read(exponent, dtype));
  });
}

Tensor clip(const Tensor& x, const std::optional<Tensor>& low, const std::optional<Tensor>& high) {
  const std::vector<Tensor> operands = {x, low.value_or(x), high.value_or(x)};
  const Operation op("clip", operands);
  const DType dtype = arithmetic_type(common_type(operands));
  // An integer bound beyond the type's range on its own side is no error: it never binds.
  const auto bound = [&](Nest& at, Item item, Fn fn, const Tensor& given) {
    if (dtype == DType::Bool)
      return call(fn == Fn::Maximum ? Fn::BitOr : Fn::BitAnd, item, at.read(given, dtype));
    const auto index = handle(given).as_index();
    if (!index || !may_exceed(given, dtype)) return call(fn, item, at.read(given, dtype));
    const Index within = fn == Fn::Maximum ? max(*index, range(dtype).low) : min(*index, range(dtype).high);
    return call(fn, item, at.read(within, dtype));
  };
  return map(op, operands, [&](Nest& at) {
    Item item = at.read(x, dtype);
    if (low) item = bound(at, item, Fn::Maximum, *low);
    return high ? bound(at, item, Fn::Minimum, *high) : item;
  });
}

Tensor where(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const Operation op("where", {condition, a, b});
  const DType dtype = handle(condition).weak ? common_type({a, b}) : strong_type({a, b});
  return map(op, {condition, a, b}, [&](Nest& at) {
    const Item chosen = at.read(condition, DType::Bool);
    const Item first = at.read(a, dtype);
    return select(chosen, first, at.read(b, dtype));
  });
}

Tensor Tensor::astype(DType dtype) const {
  const Operation op("astype", {*this});
  if (const auto index = convert_index(op, *this, dtype)) return *index;
  Nest nest(op, dims(*this));
  return nest.map(nest.read(*this, dtype));
}

Tensor bitcast(const Tensor& x, DType dtype) {
  const Operation op("bitcast", {x});
  if (x.dtype() == DType::Bool || dtype == DType::Bool)
    op.fail("bool has no bits to reinterpret; use astype");
  if (item_size(x.dtype()) != item_size(dtype)) {
    op.fail(x.dtype(), " has ", 8 * item_size(x.dtype()), " bits but ", dtype, " has ", 8 * item_size(dtype));
  }
  Nest nest(op, dims(x));
  const Item item = nest.read(x, x.dtype());
  return nest.map(dtype == x.dtype() ? item : item.bitcast(dtype));
}

}  // namespace tilewright
