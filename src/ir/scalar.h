// Single values of any element type, and exact conversions between them.
#pragma once

#include <compare>
#include <ostream>
#include <string>

#include "support/dtype_table.h"

namespace tilewright {

std::ostream& operator<<(std::ostream& out, DType dtype);

namespace ir {

constexpr bool is_float(DType t) { return traits(t).kind == DTypeKind::Float; }
constexpr bool is_integer(DType t) { return t != DType::Bool && !is_float(t); }
// The 8- and 16-bit floats, which can be moved and converted but have no arithmetic.
constexpr bool is_storage(DType t) { return is_float(t) && traits(t).bytes < 4; }
// Whether `t` is a float whose every value is a bfloat16.
constexpr bool fits_bfloat16(DType t) {
  const DTypeTraits& most = traits(DType::BFloat16);
  return is_float(t) && traits(t).exponent_bits <= most.exponent_bits &&
         traits(t).mantissa_bits <= most.mantissa_bits;
}

// A value in its type's own encoding, so that copies and bit casts lose nothing.
struct Scalar {
  DType dtype = DType::Bool;
  uint64_t bits = 0;
  friend auto operator<=>(const Scalar&, const Scalar&) = default;
};

// Rounds to nearest even; saturates into integers (NaN gives 0) and floats without an infinity. The 8- and
// 16-bit floats are reached through float32.
Scalar from_double(DType dtype, double value);
// Wraps into a narrower integer.
Scalar from_integer(DType dtype, int64_t value);
double to_double(Scalar value);
int64_t to_integer(Scalar value);  // integers and bool only
Scalar convert(Scalar value, DType dtype);

// The least and greatest values; infinities where the type has them.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);

Scalar load_scalar(DType dtype, const void* address);
void store_scalar(Scalar value, void* address);

// Text that tells any two values of a type apart.
std::string to_string(Scalar value);

}  // namespace ir
}  // namespace tilewright
