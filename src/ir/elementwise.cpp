#include "ir/elementwise.h"

#include <array>
#include <cmath>

#include "ir/polynomial.h"
#include "support/support.h"

namespace tilewright::ir {
namespace {

using F = double;
using I = int64_t;

F float_remainder(F a, F b) {
  const F r = std::fmod(a, b);
  if (r == 0) return std::copysign(0.0, b);
  return (r < 0) != (b < 0) ? r + b : r;
}

// floor(a / b) would be wrong where the quotient rounds up to an integer.
F float_floor_divide(F a, F b) {
  if (b == 0) return a / b;
  const F r = std::fmod(a, b);
  const F q = std::round((a - r) / b) - (r != 0 && (r < 0) != (b < 0) ? 1 : 0);
  return q == 0 ? std::copysign(0.0, a / b) : q;
}

I integer_power(I base, I exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  I result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, base = wrapping_mul(base, base)) {
    if ((bits & 1) != 0) result = wrapping_mul(result, base);
  }
  return result;
}

// Narrow types are computed in double or int64, and then rounded or wrapped.
// clang-format off
constexpr std::array kTable{
    FnInfo{Fn::Add, "add", 2, Domain::Number, 0.4, [](F a, F b) { return a + b; }, wrapping_add},
    FnInfo{Fn::Sub, "sub", 2, Domain::Number, 0.4, [](F a, F b) { return a - b; }, [](I a, I b) { return wrapping_add(a, wrapping_mul(b, -1)); }},
    FnInfo{Fn::Mul, "mul", 2, Domain::Number, 0.4, [](F a, F b) { return a * b; }, wrapping_mul},
    FnInfo{Fn::Divide, "divide", 2, Domain::Float, 5, [](F a, F b) { return a / b; }, nullptr},
    FnInfo{Fn::FloorDivide, "floor_divide", 2, Domain::Number, 100, float_floor_divide, floor_quotient},
    FnInfo{Fn::Remainder, "remainder", 2, Domain::Number, 100, float_remainder, floor_remainder},
    FnInfo{Fn::Power, "power", 2, Domain::Number, 300, [](F a, F b) { return std::pow(a, b); }, integer_power},
    FnInfo{Fn::Neg, "neg", 1, Domain::Number, 0.3, [](F a, F) { return -a; }, [](I a, I) { return wrapping_mul(a, -1); }},
    FnInfo{Fn::Abs, "abs", 1, Domain::Number, 0.3, [](F a, F) { return std::abs(a); }, [](I a, I) { return wrapping_mul(a, a < 0 ? -1 : 1); }},
    FnInfo{Fn::Minimum, "minimum", 2, Domain::Number, 1, [](F a, F b) { return a < b || std::isnan(a) ? a : b; }, [](I a, I b) { return std::min(a, b); }},
    FnInfo{Fn::Maximum, "maximum", 2, Domain::Number, 1, [](F a, F b) { return a > b || std::isnan(a) ? a : b; }, [](I a, I b) { return std::max(a, b); }},
    FnInfo{Fn::Relu, "relu", 1, Domain::Number, 0.4, [](F a, F) { return a < 0 ? 0 : a; }, [](I a, I) { return std::max<I>(a, 0); }},
    FnInfo{Fn::BitAnd, "bit_and", 2, Domain::Bits, 0.3, nullptr, [](I a, I b) { return a & b; }},
    FnInfo{Fn::BitOr, "bit_or", 2, Domain::Bits, 0.3, nullptr, [](I a, I b) { return a | b; }},
    FnInfo{Fn::BitXor, "bit_xor", 2, Domain::Bits, 0.3, nullptr, [](I a, I b) { return a ^ b; }},
    FnInfo{Fn::BitNot, "bit_not", 1, Domain::Bits, 0.3, nullptr, [](I a, I) { return ~a; }},
    FnInfo{Fn::ShiftLeft, "shift_left", 2, Domain::Integer, 1, nullptr, [](I a, I b) { return b < 0 || b > 63 ? 0 : a << b; }},
    FnInfo{Fn::ShiftRight, "shift_right", 2, Domain::Integer, 1, nullptr, [](I a, I b) { return a >> (b < 0 || b > 63 ? 63 : b); }},
    FnInfo{Fn::Equal, "equal", 2, Domain::Comparison, 0.5, [](F a, F b) { return F(a == b); }, [](I a, I b) { return I(a == b); }},
    FnInfo{Fn::NotEqual, "not_equal", 2, Domain::Comparison, 0.5, [](F a, F b) { return F(a != b); }, [](I a, I b) { return I(a != b); }},
    FnInfo{Fn::Less, "less", 2, Domain::Comparison, 0.5, [](F a, F b) { return F(a < b); }, [](I a, I b) { return I(a < b); }},
    FnInfo{Fn::LessEqual, "less_equal", 2, Domain::Comparison, 0.5, [](F a, F b) { return F(a <= b); }, [](I a, I b) { return I(a <= b); }},
    FnInfo{Fn::Exp, "exp", 1, Domain::Float, 6, [](F a, F) { return std::exp(a); }, nullptr},
    FnInfo{Fn::Log, "log", 1, Domain::Float, 10, [](F a, F) { return std::log(a); }, nullptr},
    FnInfo{Fn::Log1p, "log1p", 1, Domain::Float, 14, [](F a, F) { return std::log1p(a); }, nullptr},
    FnInfo{Fn::Sqrt, "sqrt", 1, Domain::Float, 7, [](F a, F) { return std::sqrt(a); }, nullptr},
    FnInfo{Fn::Rsqrt, "rsqrt", 1, Domain::Float, 7, [](F a, F) { return 1 / std::sqrt(a); }, nullptr},
    FnInfo{Fn::Tanh, "tanh", 1, Domain::Float, 14, [](F a, F) { return std::tanh(a); }, nullptr},
    FnInfo{Fn::Erf, "erf", 1, Domain::Float, 7, [](F a, F) { return std::erf(a); }, nullptr},
    FnInfo{Fn::Sin, "sin", 1, Domain::Float, 16, [](F a, F) { return std::sin(a); }, nullptr},
    FnInfo{Fn::Cos, "cos", 1, Domain::Float, 16, [](F a, F) { return std::cos(a); }, nullptr},
    FnInfo{Fn::Floor, "floor", 1, Domain::Float, 1, [](F a, F) { return std::floor(a); }, nullptr},
    FnInfo{Fn::Ceil, "ceil", 1, Domain::Float, 1, [](F a, F) { return std::ceil(a); }, nullptr},
    FnInfo{Fn::Round, "round", 1, Domain::Float, 1, [](F a, F) { return std::nearbyint(a); }, nullptr},
    FnInfo{Fn::Where, "where", 3, Domain::Select, 0.4, nullptr, nullptr},
    FnInfo{Fn::Convert, "convert", 1, Domain::Convert, 1, nullptr, nullptr},
    FnInfo{Fn::Bitcast, "bitcast", 1, Domain::Bitcast, 0, nullptr, nullptr},
};
// clang-format on

static_assert([] {
  for (size_t i = 0; i < kTable.size(); ++i) {
    if (static_cast<size_t>(kTable[i].fn) != i) return false;
  }
  return true;
}());

}  // namespace

const FnInfo& info(Fn fn) { return kTable.at(static_cast<size_t>(fn)); }

bool well_typed(Fn fn, std::span<const DType> operands, DType result) {
  const FnInfo& row = info(fn);
  if (length(operands) != row.arity) return false;
  const DType type = operands.back();
  const bool number = type != DType::Bool && !is_storage(type);
  const bool uniform = operands.front() == type && result == type;
  switch (row.domain) {
    case Domain::Number: return uniform && number;
    case Domain::Float: return uniform && number && is_float(type);
    case Domain::Integer: return uniform && is_integer(type);
    case Domain::Bits: return uniform && !is_float(type);
    case Domain::Comparison: return number && operands.front() == type && result == DType::Bool;
    case Domain::Select: return operands[0] == DType::Bool && operands[1] == type && result == type;
    case Domain::Convert:
      return type != result && (!is_storage(type) || result == DType::Float32) &&
             (!is_storage(result) || type == DType::Float32);
    case Domain::Bitcast:
      return type != DType::Bool && result != DType::Bool && item_size(type) == item_size(result);
  }
  return false;
}

Scalar evaluate(Fn fn, std::span<const Scalar> operands, DType result) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (fn == Fn::Where) return a.bits != 0 ? operands[1] : b;
  if (fn == Fn::Convert) return convert(a, result);
  if (fn == Fn::Bitcast) return {result, a.bits};
  if (is_float(a.dtype)) return from_double(result, info(fn).on_floats(to_double(a), to_double(b)));
  const I value = info(fn).on_integers(to_integer(a), to_integer(b));
  return from_integer(result, result == DType::Bool ? value & 1 : value);
}

Scalar identity(Fn combine, DType dtype) {
  if (combine == Fn::Add) return from_integer(dtype, 0);
  return combine == Fn::Maximum ? lowest(dtype) : highest(dtype);
}

}  // namespace tilewright::ir
