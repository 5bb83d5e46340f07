// The functions of tilewright/functions.def that are one primitive, and compositions of them.
#include <limits>
#include <numbers>
#include <tuple>

#include "frontend/nest.h"
#include "frontend/types.h"

namespace tilewright {

using namespace frontend;

namespace {

Tensor real(std::string_view name, const Tensor& x, const std::function<Item(Item)>& formula) {
  return map(Operation(name, {x}), {x}, [&](Nest& at) { return formula(at.read(x, float_type({x}))); });
}

template <class... Operands>
Tensor real_primitive(Fn fn, const Operands&... operands) {
  return map(Operation(ir::info(fn).name, {operands...}), {operands...}, [&](Nest& at) {
    const DType dtype = float_type({operands...});
    const std::array items{at.read(operands, dtype)...};  // in order, as the arguments of a call are not
    return std::apply([&](auto... each) { return call(fn, each...); }, items);
  });
}

Tensor exact_primitive(Fn fn, const Tensor& x) {
  return map(Operation(ir::info(fn).name, {x}), {x}, [&](Nest& at) {
    const DType dtype = arithmetic_type(handle(x).dtype);
    const Item item = at.read(x, dtype);
    return ir::well_typed(fn, std::array{dtype}, dtype) ? call(fn, item) : item;
  });
}

// Compares the magnitude with infinity. An integer is as finite as 0.
Tensor against_infinity(std::string_view name, Fn fn, const Tensor& x) {
  return map(Operation(name, {x}), {x}, [&](Nest& at) {
    const Item item = ir::is_float(x.dtype()) ? at.read(x, float_type({x})) : at.read(0.0, DType::Float32);
    return call(fn, call(Fn::Abs, item), std::numeric_limits<double>::infinity());
  });
}

// x * sigmoid(gate). Below `vanishes` that is 0 in any precision; without the bound, -inf would give NaN.
Item gated(Item x, Item gate, double vanishes) {
  const Item denominator = 1 + call(Fn::Exp, -gate);
  return call(Fn::Maximum, x, vanishes) / denominator;
}

}  // namespace

#define TW_REAL_1(id, name) \
  Tensor name(const Tensor& x) { return real_primitive(Fn::id, x); }
#define TW_REAL_2(id, name) \
  Tensor name(const Tensor& a, const Tensor& b) { return real_primitive(Fn::id, a, b); }
#define TW_REAL(id, name, arity, ...) TW_REAL_##arity(id, name)
#define TW_EXACT(id, name, ...) \
  Tensor name(const Tensor& x) { return exact_primitive(Fn::id, x); }
#include "tilewright/functions.def"

Tensor isinf(const Tensor& x) { return against_infinity("isinf", Fn::Equal, x); }
Tensor isfinite(const Tensor& x) { return against_infinity("isfinite", Fn::Less, x); }

Tensor sign(const Tensor& x) {
  return map(Operation("sign", {x}), {x}, [&](Nest& at) {
    const Item item = at.read(x, arithmetic_type(handle(x).dtype));
    if (item.dtype() == DType::Bool) return item;
    if (!ir::is_float(item.dtype())) return call(Fn::Minimum, call(Fn::Maximum, item, -1), 1);
    const Item zero_or_nan = call(Fn::Abs, item);
    const Item unless_positive = select(call(Fn::Less, item, 0), item.constant(-1), zero_or_nan);
    return select(call(Fn::Less, item.constant(0), item), item.constant(1), unless_positive);
  });
}

Tensor sigmoid(const Tensor& x) {
  return real("sigmoid", x, [](Item v) { return 1 / (1 + call(Fn::Exp, -v)); });
}

Tensor silu(const Tensor& x) {
  return real("silu", x, [](Item v) { return gated(v, v, -1000); });
}

Tensor softplus(const Tensor& x) {
  return real("softplus", x, [](Item v) {
    const Item excess = call(Fn::Log1p, call(Fn::Exp, -call(Fn::Abs, v)));
    return call(Fn::Relu, v) + excess;
  });
}

Tensor gelu(const Tensor& x, std::string_view approximate) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  if (approximate == "tanh") {
    // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    return real("gelu", x, [](Item v) {
      const Item factor = 1 + 0.044715 * (v * v);
      return gated(v, 2 * sqrt2 * inv_sqrtpi * v * factor, -100);
    });
  }
  if (approximate != "none") {
    Operation("gelu", {x}).fail(R"(approximate must be "none" or "tanh", not ")", approximate, '"');
  }
  return real("gelu", x, [](Item v) {
    // The sum is exactly 0 below -10; without the bound, -inf would give NaN.
    const Item twice_cdf = 1 + call(Fn::Erf, sqrt2 / 2 * v);
    return 0.5 * call(Fn::Maximum, v, -10) * twice_cdf;
  });
}

}  // namespace tilewright
