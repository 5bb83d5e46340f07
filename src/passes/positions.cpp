#include "passes/positions.h"

#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

std::optional<Index> as_position(const Node& node) {
  if (node.dtype != DType::Int64) return std::nullopt;
  std::optional<Index> index;
  if (const auto* value = std::get_if<Scalar>(&node.what)) index = to_integer(*value);
  if (const auto* iota = std::get_if<Iota>(&node.what)) index = iota->index;
  if (!index || !is_moderate(*index) || has_lookup(*index)) return std::nullopt;
  bool of_sizes = true;
  for_each_symbol(*index, [&](const Atom& symbol) { of_sizes = of_sizes && symbol.bounds.low >= 0; });
  return of_sizes ? index : std::nullopt;
}

// The margin, with its tile-invariant part clamped to the range in which it affects the comparison.
std::optional<Index> small_margin(const Index& margin, std::span<const Axis> axes) {
  constexpr int64_t kReach = 1 << 28;
  Index local;
  for (const Term& term : terms(margin)) {
    const Index part = from_term(term);
    if (std::ranges::any_of(axes, [&](const Axis& axis) { return depends_on(part, axis.var); }))
      local = local + part;
  }
  if (bounds(local).low <= -kReach || bounds(local).high >= kReach) return std::nullopt;
  return local + min(max(margin - local, -kReach), kReach);
}

}  // namespace

bool is_moderate(const Index& index) {
  constexpr int64_t kLargestFactor = 1 << 16;
  const auto within = [](int64_t x, int64_t limit) { return -limit <= x && x <= limit; };
  return within(offset(index), kLargestModerate) && std::ranges::all_of(terms(index), [&](const Term& term) {
           return within(term.factor, kLargestFactor) && term.atom->kind != Atom::Kind::Product;
         });
}

std::optional<Index> on_positions(Fn fn, const Index& a, const Index& b) {
  if (fn == Fn::Convert) return a;
  if (fn == Fn::Add || fn == Fn::Sub || fn == Fn::Mul)
    return fn == Fn::Add ? a + b : fn == Fn::Sub ? a - b : a * b;
  const int64_t by = b.constant().value_or(-1);
  if (by > 0 && fn == Fn::FloorDivide) return floor_div(a, by);
  if (by > 0 && fn == Fn::Remainder) return floor_mod(a, by);
  if (by >= 0 && fn == Fn::BitAnd && (by & (by + 1)) == 0) return floor_mod(a, by + 1);
  if (by < 0 || by > 30) return std::nullopt;
  if (fn == Fn::ShiftRight) return floor_div(a, int64_t{1} << by);
  return fn == Fn::ShiftLeft ? std::optional(a * (int64_t{1} << by)) : std::nullopt;
}

std::optional<Index> position_margin(const Expr& expr, const Node& node) {
  const auto* apply = std::get_if<Apply>(&node.what);
  if (apply == nullptr || (apply->fn != Fn::Less && apply->fn != Fn::LessEqual)) return std::nullopt;
  const std::optional<Index> a = as_position(expr.nodes[apply->operands[0]]);
  const std::optional<Index> b = as_position(expr.nodes[apply->operands[1]]);
  if (!a || !b) return std::nullopt;
  return *a - *b + (apply->fn == Fn::Less ? 1 : 0);
}

Expr with_narrow_comparisons(Expr expr, std::span<const Axis> axes) {
  for (int n = length(expr.nodes) - 1; n >= 0; --n) {
    const std::optional<Index> wide = position_margin(expr, expr.nodes[n]);
    const std::optional<Index> margin = wide ? small_margin(*wide, axes) : std::nullopt;
    if (!margin) continue;
    // The comparison's two new operands are inserted just before it.
    for (Node& later : std::span(expr.nodes).subspan(n + 1)) {
      auto* apply = std::get_if<Apply>(&later.what);
      for (int i = 0; apply != nullptr && i < 3; ++i) apply->operands[i] += apply->operands[i] >= n ? 2 : 0;
    }
    expr.nodes[n].what = Apply{Fn::LessEqual, {n, n + 1, -1}};
    expr.nodes.insert(expr.nodes.begin() + n,
                      {Node{DType::Int32, Iota{*margin}}, Node{DType::Int32, from_integer(DType::Int32, 0)}});
    ExprBuilder builder;
    return with_narrow_comparisons(builder.finish(builder.splice(expr)), axes);
  }
  return expr;
}

}  // namespace tilewright::passes
