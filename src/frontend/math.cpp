// Functions of one real number.
#include <numbers>

#include "frontend/nest.h"
#include "frontend/types.h"

namespace tilewright {

using namespace frontend;

namespace {

Tensor real(std::string_view name, const Tensor& x, const std::function<Item(Item)>& formula) {
  return map(Operation(name, {x}), {x}, [&](Nest& at) { return formula(at.read(x, float_type({x}))); });
}

Tensor real(Fn fn, const Tensor& x) {
  return real(ir::info(fn).name, x, [&](Item item) { return call(fn, item); });
}

// A function that keeps the type, and leaves every value of a type before `first_changed` as it is.
Tensor keeping_type(Fn fn, const Tensor& x, DType first_changed) {
  return map(Operation(ir::info(fn).name, {x}), {x}, [&](Nest& at) {
    const Item item = at.read(x, arithmetic_type(handle(x).dtype));
    return item.dtype() < first_changed ? item : call(fn, item);
  });
}

// x * sigmoid(gate). Below `vanishes` that is 0 in any precision; without the bound, -inf would give NaN.
Item gated(Item x, Item gate, double vanishes) {
  const Item denominator = 1 + call(Fn::Exp, -gate);
  return call(Fn::Maximum, x, vanishes) / denominator;
}

}  // namespace

Tensor abs(const Tensor& x) { return keeping_type(Fn::Abs, x, DType::Int8); }
Tensor relu(const Tensor& x) { return keeping_type(Fn::Relu, x, DType::Int8); }
Tensor floor(const Tensor& x) { return keeping_type(Fn::Floor, x, DType::Float32); }
Tensor ceil(const Tensor& x) { return keeping_type(Fn::Ceil, x, DType::Float32); }
Tensor round(const Tensor& x) { return keeping_type(Fn::Round, x, DType::Float32); }

Tensor exp(const Tensor& x) { return real(Fn::Exp, x); }
Tensor log(const Tensor& x) { return real(Fn::Log, x); }
Tensor log1p(const Tensor& x) { return real(Fn::Log1p, x); }
Tensor sqrt(const Tensor& x) { return real(Fn::Sqrt, x); }
Tensor rsqrt(const Tensor& x) { return real(Fn::Rsqrt, x); }
Tensor tanh(const Tensor& x) { return real(Fn::Tanh, x); }
Tensor erf(const Tensor& x) { return real(Fn::Erf, x); }
Tensor sin(const Tensor& x) { return real(Fn::Sin, x); }
Tensor cos(const Tensor& x) { return real(Fn::Cos, x); }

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
