// Indices, conditions and scalar expressions as text.
#pragma once

#include "backends/device/tilelang/python.h"
#include "backends/device/tilelang/ranges.h"

namespace tilewright::tilelang {

using Spell = std::function<std::string(const Index&)>;

// That `index` is positive, as comparisons joined by `and` and `or`.
std::string positive(const Index& index, const Spell& spell);

// A constant. Unless it must be `typed`, an int32 or a float32 is a plain number.
std::string literal(ir::Scalar value, bool typed = false);
std::string type_name(DType dtype);  // quoted

// Text, and how tightly its outermost operator binds.
struct Code {
  enum class Binds : uint8_t { Choice, Logic, Comparison, Bits, Sum, Product, Sign, Atom };
  std::string text;
  Binds binds = Binds::Atom;

  [[nodiscard]] std::string within(Binds least) const { return binds < least ? "(" + text + ")" : text; }
};

// `value` where all the conditions hold, and else `otherwise`.
Code only_where(const std::vector<std::string>& conditions, const Code& value, ir::Scalar otherwise,
                ir::Syntax syntax = ir::Syntax::TileLang);

// A bool that is to be stored or converted.
Code alone(const Code& condition, ir::Syntax syntax = ir::Syntax::TileLang);

// The ways in which an expression may depart from NumPy's bits.
struct Latitude {
  bool relaxed = false;    // see Op::relaxed
  bool contracts = false;  // a * b + c may be one instruction
};

// A node of `expr` that applies a function, given the code of the nodes before it. `is_bounded`: it is an
// integer that is known not to wrap.
Code applied(const ir::Expr& expr, const ir::Node& node, std::span<const Code> earlier, Latitude latitude,
             bool is_bounded, ir::Syntax syntax);

}  // namespace tilewright::tilelang
