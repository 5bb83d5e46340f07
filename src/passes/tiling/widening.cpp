#include "passes/tiling/widening.h"

#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

bool holds_exactly(DType wide, DType narrow) {
  if (wide == narrow) return true;
  if (item_size(narrow) > 2 || item_size(wide) <= item_size(narrow)) return false;
  return is_float(wide) ? traits(narrow).exponent_bits <= traits(wide).exponent_bits : !is_float(narrow);
}

const Apply* applying(const Expr& expr, int node, Fn fn) {
  const auto* apply = std::get_if<Apply>(&expr.nodes[node].what);
  return apply != nullptr && apply->fn == fn ? apply : nullptr;
}

std::optional<Element> widened_at(const Expr& expr, int node) {
  if (const auto* element = std::get_if<Element>(&expr.nodes[node].what)) return *element;
  const Apply* conversion = applying(expr, node, Fn::Convert);
  auto source = conversion != nullptr ? widened_at(expr, conversion->operands[0]) : std::nullopt;
  return source && holds_exactly(expr.nodes[node].dtype, source->value->dtype) ? source : std::nullopt;
}

}  // namespace

std::optional<Element> widened_element(const Expr& expr) { return widened_at(expr, length(expr.nodes) - 1); }

std::optional<Scaled> scaled_element(const Expr& expr) {
  int node = length(expr.nodes) - 1;
  for (const Apply* conversion; (conversion = applying(expr, node, Fn::Convert)) != nullptr;) {
    // Rounding to an integer or to eight bits loses too much to be dropped.
    if (!is_float(expr.nodes[node].dtype) || item_size(expr.nodes[node].dtype) == 1) return std::nullopt;
    node = conversion->operands[0];
  }
  const Apply* product = applying(expr, node, Fn::Mul);
  if (product == nullptr || expr.nodes[node].dtype != DType::Float32) return std::nullopt;
  for (const int side : {0, 1}) {
    const std::optional<Element> element = widened_at(expr, product->operands[side]);
    if (!element || item_size(element->value->dtype) != 1) continue;
    ExprBuilder builder;
    const auto end = expr.nodes.begin() + product->operands[1 - side] + 1;
    return Scaled{*element, builder.finish(builder.splice({{expr.nodes.begin(), end}}))};
  }
  return std::nullopt;
}

Expr converted(const Expr& expr, DType dtype) {
  ExprBuilder builder;
  const std::optional<Element> element = widened_element(expr);
  return builder.finish(builder.convert(element ? builder.element(*element) : builder.splice(expr), dtype));
}

}  // namespace tilewright::passes
