#include "passes/decoding/operands.h"

#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// How many products the formula of a Map has, if it only converts and multiplies floats; or else -1.
int count_products(const Op& map) {
  int products = 0;
  for (const Node& node : map.operands[0].nodes) {
    const auto* apply = std::get_if<Apply>(&node.what);
    if (apply == nullptr) continue;
    if (apply->fn == Fn::Mul && node.dtype == DType::Float32) {
      ++products;
    } else if (apply->fn != Fn::Convert || item_size(node.dtype) == 1) {
      return -1;
    }
  }
  return products;
}

Expr part_of(const Expr& expr, int node) {
  ExprBuilder builder;
  return builder.finish(builder.splice({{expr.nodes.begin(), expr.nodes.begin() + node + 1}}));
}

void list_factors(const Expr& expr, int node, std::vector<Expr>& factors) {
  const auto* apply = std::get_if<Apply>(&expr.nodes[node].what);
  constexpr size_t kMostFactors = 8;
  if (apply == nullptr || apply->fn != Fn::Mul || factors.size() > kMostFactors)
    return factors.push_back(part_of(expr, node));
  for (const int operand : apply->used()) list_factors(expr, operand, factors);
}

// The Contract whose result `factor` is, as a float32, and the point of it.
std::optional<Op> block_sums(const Formulas& formulas, const Expr& factor) {
  const auto* element = std::get_if<Element>(&factor.nodes[0].what);
  const Op* maker = element != nullptr ? formulas.maker(element->value) : nullptr;
  if (maker == nullptr || !maker->is<Contract>() || !formulas.is_timeless(*maker) ||
      factor.nodes.size() != converted(read(*element), DType::Float32).nodes.size())
    return std::nullopt;
  // Sums of integers must not wrap.
  double largest = 1;
  for (const Axis& axis : maker->axes)
    largest *= axis.role == Role::Reduced ? static_cast<double>(bounds(axis.extent).high) : 1;
  for (const Expr& operand : maker->operands) {
    const auto [low, high] = formulas.ranges.of(operand);
    largest *= std::max(-static_cast<double>(low), static_cast<double>(high));
  }
  const DType dtype = maker->results[0]->dtype;
  if (dtype != DType::Float32 && (is_float(dtype) || largest >= 0x1p31)) return std::nullopt;
  return substitute(*maker, at_point(*maker, element->at));
}

// A sum over blocks of a Contract's results times scales, as one Contract of scaled operands.
std::optional<Op> with_scales_inside(const Formulas& formulas, const Op& sum) {
  if (sum.as<Reduce>()->combine != Fn::Add || sum.results[0]->dtype != DType::Float32) return std::nullopt;
  const Expr term = formulas.expand(sum.operands[0], [](const Op& map) { return count_products(map) >= 0; });
  std::vector<Expr> factors;
  list_factors(term, length(term.nodes) - 1, factors);
  std::optional<Op> inner;
  std::erase_if(factors,
                [&](const Expr& factor) { return !inner && (inner = block_sums(formulas, factor)); });
  if (!inner) return std::nullopt;

  Op whole{.kind = Contract{}, .axes = sum.axes};
  std::ranges::copy_if(inner->axes, std::back_inserter(whole.axes),
                       [](const Axis& axis) { return axis.role == Role::Reduced; });
  for (const Expr& operand : inner->operands) {
    ExprBuilder b;
    int scale = b.constant(from_double(DType::Float32, 1));
    std::erase_if(factors, [&](const Expr& factor) {
      const bool belongs = std::ranges::all_of(sum.axes, [&](const Axis& axis) {
        return !factor.depends_on(axis.var) || operand.depends_on(axis.var);
      });
      if (belongs) scale = b.apply(Fn::Mul, {b.splice(factor), scale});
      return belongs;
    });
    whole.operands.push_back(
        b.finish(b.apply(Fn::Mul, {b.convert(b.splice(operand), DType::Float32), scale})));
  }
  return factors.empty() ? std::optional(whole) : std::nullopt;
}

bool reads_packed_storage(const Formulas& formulas, const Expr& expr) {
  const auto is_packed = [](const Element* element) {
    const DType dtype = element->value->dtype;
    return element->value->space == Space::Buffer && (is_integer(dtype) || item_size(dtype) == 1);
  };
  const auto reads = [&](const Op* op) { return std::ranges::any_of(op->elements(), is_packed); };
  return std::ranges::any_of(expr.elements(), is_packed) ||
         std::ranges::any_of(formulas.ancestors(expr).value_or(std::vector<const Op*>{}), reads);
}

int longest_own_axis(const Op& op, const Expr& own, const Expr& other) {
  int best = -1;
  const auto size = [&](int a) { return op.axes[a].extent.constant().value_or(16); };
  for (int a = 0; a < length(op.axes); ++a) {
    const Index& var = op.axes[a].var;
    if (op.axes[a].role != Role::Free || !own.depends_on(var) || other.depends_on(var)) continue;
    if (best < 0 || size(a) >= size(best)) best = a;
  }
  return best;
}

// With its reduced axes as one, which comes last.
std::optional<Op> with_one_depth(Function& function, Op op) {
  std::vector<Axis> reduced;
  std::erase_if(op.axes, [&](const Axis& axis) {
    return axis.role == Role::Reduced && (reduced.push_back(axis), true);
  });
  Index count = 1;
  for (const Axis& axis : reduced) count = count * axis.extent;
  if (!count.constant()) return std::nullopt;
  const Axis depth = function.new_axis(as_symbol(reduced.back().var)->name, count, Role::Reduced);
  op.axes.push_back(depth);
  Substitution digits;
  for (const Axis& axis : reduced) {
    count = floor_div(count, axis.extent);
    digits.set(axis.var, floor_mod(floor_div(depth.var, count), axis.extent));
  }
  return substitute(std::move(op), digits);
}

}  // namespace

std::vector<Operands> as_products(Function& function, const Formulas& formulas, const Op& op) {
  std::optional<Op> product;
  if (op.is<Reduce>()) product = with_scales_inside(formulas, op);
  if (op.is<Contract>() && op.results[0]->dtype != DType::Float64) product = op;
  if (!product) return {};
  const std::array is_packed{reads_packed_storage(formulas, product->operands[0]),
                             reads_packed_storage(formulas, product->operands[1])};
  if (contains(is_packed, true)) product = with_one_depth(function, std::move(*product));
  std::vector<Operands> ways;
  for (const int side : {1, 0}) {
    if (!product || !is_packed[side]) continue;
    const Expr& weights = product->operands[side];
    const Expr& x = product->operands[1 - side];
    if (const int rows = longest_own_axis(*product, weights, x); rows >= 0)
      ways.push_back({product->axes, x, weights, rows});
  }
  std::ranges::stable_sort(ways, std::greater(), [](const Operands& way) {
    return way.axes[way.rows].extent.constant().value_or(0);
  });
  return ways;
}

std::optional<Scaled> as_scaled(const Formulas& formulas, const Expr& expr) {
  // One product, and the views and conversions on either side of it.
  const auto is_view = [](const Op& map) { return count_products(map) == 0; };
  Expr whole = formulas.expand(expr, is_view);
  if (const std::optional<Element> element = widened_element(whole);
      element && item_size(element->value->dtype) == 1)
    return Scaled{*element, fill(from_double(DType::Float32, 1))};
  if (const std::vector<const Element*> read = whole.elements(); read.size() == 1) {
    const Op* product = formulas.maker(read[0]->value);
    whole = formulas.expand(
        whole, [&](const Op& map) { return is_view(map) || (&map == product && count_products(map) == 1); });
  }
  return scaled_element(whole);
}

}  // namespace tilewright::passes
