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

// What a function means for types outside its domain.
[[noreturn]] int none() { throw InternalError("a function was evaluated on a type that it does not take"); }

constexpr std::array kTable{
#define TW_PRIMITIVE(id, name, arity, domain, cost, floats, integers)                       \
  FnInfo{#name,                                                                             \
         arity,                                                                             \
         Domain::domain,                                                                    \
         cost,                                                                              \
         []([[maybe_unused]] F a, [[maybe_unused]] F b) { return static_cast<F>(floats); }, \
         []([[maybe_unused]] I a, [[maybe_unused]] I b) { return static_cast<I>(integers); }},
#include "tilewright/functions.def"
};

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
  if (combine == Fn::Add || combine == Fn::Mul) return from_integer(dtype, combine == Fn::Add ? 0 : 1);
  return combine == Fn::Maximum ? lowest(dtype) : highest(dtype);
}

}  // namespace tilewright::ir
