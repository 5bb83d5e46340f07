// The elementwise functions of the IR: the primitives of tilewright/functions.def.
#pragma once

#include <span>
#include <string_view>

#include "ir/scalar.h"

namespace tilewright::ir {

enum class Fn : uint8_t {
#define TW_PRIMITIVE(id, ...) id,
#include "tilewright/functions.def"
};

// The types that a function takes. Nothing is promoted in the IR: operands have one type, which is the
// result's too, except as noted.
enum class Domain : uint8_t {
  Number,      // integers, float32, float64
  Float,       // float32, float64
  Integer,     //
  Bits,        // integers and bool
  Comparison,  // numbers; gives bool
  Select,      // a bool and two of any type
  Convert,     // any type to another; a storage type only to or from float32
  Bitcast,     // any type but bool to another of its size
};

struct FnInfo {
  std::string_view name;
  int arity;
  Domain domain;
  double cost;  // roughly, cycles for one vector
  double (*on_floats)(double, double);
  int64_t (*on_integers)(int64_t, int64_t);
};

const FnInfo& info(Fn fn);
bool well_typed(Fn fn, std::span<const DType> operands, DType result);
Scalar evaluate(Fn fn, std::span<const Scalar> operands, DType result);

// What a reduction by Add, Mul, Minimum or Maximum starts from.
Scalar identity(Fn combine, DType dtype);

}  // namespace tilewright::ir
