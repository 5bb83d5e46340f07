#include "passes/online_softmax.h"

#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A result tile covers the whole of each axis that only the other operand has, so static ones must not be too
// wide.
constexpr int64_t kWidestRow = 4096;

// An expression in the axes of one contraction, which can be followed back into the Maps that it reads.
class Terms {
 public:
  explicit Terms(std::span<const Op> operations) : operations_(operations) {}

  ExprBuilder builder;

  [[nodiscard]] const Op* producer(const Value& value) const {
    const auto found =
        std::ranges::find_if(operations_, [&](const Op& op) { return contains(op.results, value); });
    return found == operations_.end() ? nullptr : &*found;
  }

  [[nodiscard]] std::optional<Element> as_element(int node) const {
    const Expr expr = builder.finish(node);
    return expr.as_element() != nullptr ? std::optional(*expr.as_element()) : std::nullopt;
  }

  // The operand of `operation` at the point `at` of its result and, for a Reduce, at `along` on its one
  // reduced axis.
  int operand_of(const Op& operation, const std::vector<Index>& at, const Index& along = 0) {
    Substitution bind;
    auto next = at.begin();
    for (const Axis& axis : operation.axes) bind.set(axis.var, axis.role == Role::Reduced ? along : *next++);
    return builder.splice(operation.operands[0], bind);
  }

  int open(int node) {
    const std::optional<Element> element = as_element(node);
    const Op* operation = element ? producer(element->value) : nullptr;
    return operation != nullptr && operation->is<Map>() ? open(operand_of(*operation, element->at)) : node;
  }

  // The operands of `node`, once opened, if it applies `fn`.
  std::optional<std::array<int, 3>> match(int node, Fn fn) {
    const Expr expr = builder.finish(open(node));
    const auto* apply = std::get_if<Apply>(&expr.nodes.back().what);
    if (apply == nullptr || apply->fn != fn) return std::nullopt;
    std::array<int, 3> operands{};
    for (int i = 0; i < info(fn).arity; ++i) {
      operands[i] = builder.splice({{expr.nodes.begin(), expr.nodes.begin() + apply->operands[i] + 1}});
    }
    return operands;
  }

  [[nodiscard]] bool depends_on(int node, const Axis& axis) const {
    return builder.finish(node).depends_on(axis.var);
  }

 private:
  std::span<const Op> operations_;
};

struct Factor {
  Fn fn;  // Mul or Divide
  int node;
};

// Tries one operand of one contraction. `operations` are those since the last that could change a buffer.
class Rewrite {
 public:
  Rewrite(std::span<const Op> operations, const Op& contract, int side)
      : operations_(operations),
        terms_(operations),
        contract_(contract),
        other_(contract.operands[1 - side]),
        weights_(terms_.builder.splice(contract.operands[side])),
        along_(contract.axes[contract.find(Role::Reduced)]) {}

  bool matches() {
    const DType dtype = other_.dtype();
    if (std::ranges::count(contract_.axes, Role::Reduced, &Axis::role) != 1) return false;
    if (dtype == DType::BFloat16 || dtype == DType::Float16) {
      const auto narrowed = terms_.match(weights_, Fn::Convert);
      if (!narrowed) return false;
      weights_ = (*narrowed)[0];
    }
    return terms_.builder.dtype(weights_) == DType::Float32 && split_factors(weights_) && find_maximum() &&
           order_axes();
  }

  [[nodiscard]] bool has_static_width() const {
    return std::all_of(axes_.begin() + leading_, axes_.end() - 1,
                       [](const Axis& axis) { return axis.extent.constant().has_value(); });
  }

  // What takes the place of `operations` and the contraction. Nothing if an operand needs the maximum itself.
  std::optional<std::vector<Op>> apply(Function& function) {
    Op fused = fuse(function);
    Values late;  // the fused operation's results, and all that depends on them
    std::vector<Op> before;
    std::vector<Op> after;
    for (const Op& operation : operations_) {
      const int statistic = &operation == maximum_ ? 1 : is_total(operation) ? 2 : 0;
      std::optional<Op> view = statistic > 0 ? as_view(operation, fused, statistic) : std::nullopt;
      const bool moves = view || intersect(effects_of(operation).reads, late);
      if (moves && !operation.is_primitive()) return std::nullopt;
      if (moves) late.insert(operation.results.begin(), operation.results.end());
      (moves ? after : before).push_back(view.value_or(operation));
    }
    if (intersect(effects_of(fused).reads, late)) return std::nullopt;
    after.push_back(scale(fused));
    before.push_back(std::move(fused));
    std::ranges::move(after, std::back_inserter(before));
    return before;
  }

 private:
  // Whether `node` is one exponential times factors that can move: to the result, or to the other operand.
  bool split_factors(int node) {
    if (const auto exponent = terms_.match(node, Fn::Exp)) {
      exponential_ = terms_.open(node);
      exponent_ = (*exponent)[0];
      return true;
    }
    for (const Fn fn : {Fn::Mul, Fn::Divide}) {
      const auto operands = terms_.match(node, fn);
      for (int side = 0; operands && side < (fn == Fn::Mul ? 2 : 1); ++side) {
        const int factor = (*operands)[1 - side];
        const bool inside = terms_.depends_on(factor, along_);
        const auto is_foreign = [&](const Axis& a) {
          return terms_.depends_on(factor, a) && !other_.depends_on(a.var);
        };
        // Scaled values would soon overflow float16.
        if (inside && (other_.dtype() == DType::Float16 || std::ranges::any_of(contract_.axes, is_foreign)))
          continue;
        if (!split_factors((*operands)[side])) continue;
        (inside ? inner_ : outer_).push_back({fn, factor});
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] bool reduces_along(const Op& operation, Fn combine) const {
    return operation.is<Reduce>() && operation.as<Reduce>()->combine == combine &&
           std::ranges::count(operation.axes, Role::Reduced, &Axis::role) == 1 &&
           operation.axes[operation.find(Role::Reduced)].extent == along_.extent;
  }

  bool find_maximum() {
    const auto difference = terms_.match(exponent_, Fn::Sub);
    if (!difference) return false;
    scores_ = (*difference)[0];
    int peak = terms_.open((*difference)[1]);
    if (const auto guarded = terms_.match(peak, Fn::Where)) {
      if (softmax_shift(terms_.builder, (*guarded)[2]) != peak) return false;
      peak = (*guarded)[2];
      is_guarded_ = true;
    }
    if (terms_.depends_on(peak, along_)) return false;
    if (is_own_maximum(peak)) return true;

    // The shift covers more than these scores. The sums are taken at their own maximum, and then scaled down.
    const std::optional<int> own = own_maximum_within(peak, 0);
    if (!own) return false;
    ExprBuilder& builder = terms_.builder;
    rebase_ = builder.apply(Fn::Exp, {builder.apply(Fn::Sub, {*own, (*difference)[1]})});
    outer_.insert(outer_.begin(), {Fn::Mul, *rebase_});
    is_guarded_ = true;
    return true;
  }

  bool is_own_maximum(int node) {
    const std::optional<Element> element = terms_.as_element(node);
    maximum_ = element ? terms_.producer(element->value) : nullptr;
    if (maximum_ == nullptr || !reduces_along(*maximum_, Fn::Maximum)) return false;
    row_ = element->at;
    return terms_.operand_of(*maximum_, row_, along_.var) == scores_;
  }

  // Looks among the terms of which `node` is the greatest.
  std::optional<int> own_maximum_within(int node, int depth) {
    constexpr int kDeepest = 4;
    node = terms_.open(node);
    if (is_own_maximum(node)) return node;
    const auto both = depth < kDeepest ? terms_.match(node, Fn::Maximum) : std::nullopt;
    if (!both) return std::nullopt;
    const std::optional<int> first = own_maximum_within((*both)[0], depth + 1);
    return first ? first : own_maximum_within((*both)[1], depth + 1);
  }

  bool is_total(const Op& operation) {
    return reduces_along(operation, Fn::Add) && operation.results[0]->shape == maximum_->results[0]->shape &&
           terms_.open(terms_.operand_of(operation, row_, along_.var)) == exponential_;
  }

  bool order_axes() {
    std::ranges::copy_if(contract_.axes, std::back_inserter(axes_),
                         [](const Axis& a) { return a.role == Role::Free; });
    const auto rest =
        std::ranges::stable_partition(axes_, [&](const Axis& a) { return terms_.depends_on(scores_, a); });
    leading_ = static_cast<size_t>(rest.begin() - axes_.begin());
    int64_t width = 1;
    for (const Axis& axis : rest) width *= axis.extent.constant().value_or(1);
    axes_.push_back(along_);
    return width <= kWidestRow;
  }

  int with_factors(int node, const std::vector<Factor>& factors) {
    for (const Factor& factor : factors) node = terms_.builder.apply(factor.fn, {node, factor.node});
    return node;
  }

  Op fuse(Function& function) {
    ExprBuilder& builder = terms_.builder;
    int values = builder.splice(other_);
    if (!inner_.empty())
      values = builder.convert(with_factors(builder.convert(values, DType::Float32), inner_), other_.dtype());
    Op op{.kind = ExpContract{},
          .operands = {builder.finish(scores_), builder.finish(values)},
          .location = contract_.location,
          .label = contract_.label,
          .inlined = contract_.inlined};
    op.absorb(*maximum_);
    Substitution rename;
    for (const Axis& axis : axes_) {
      rename.set(
          axis.var,
          op.axes.emplace_back(function.new_axis(as_symbol(axis.var)->name, axis.extent, axis.role)).var);
    }
    Shape shape = op.result_shape();
    op.results.push_back(function.new_tensor("weighted", DType::Float32, shape));
    shape.resize(leading_);
    for (const char* name : {"peak", "total"})
      op.results.push_back(function.new_tensor(name, DType::Float32, shape));
    return substitute(std::move(op), rename);
  }

  // Reads a sum from the fused operation. Unless the program guards against it, an infinite maximum makes the
  // sum NaN.
  int read_sum(ExprBuilder& builder, const Op& fused, const Element& sum) const {
    if (is_guarded_) return builder.element(sum);
    const int peak =
        builder.element({fused.results[1], {sum.at.begin(), sum.at.begin() + fused.results[1]->rank()}});
    return builder.apply(Fn::Add, {builder.element(sum), builder.apply(Fn::Sub, {peak, peak})});
  }

  // A sum of no terms is 0, even if a factor that moved out of it is not finite.
  int unless_empty(ExprBuilder& builder, int sum) const {
    if (provably_at_most(1, along_.extent)) return sum;
    const int has_terms = builder.apply(Fn::Less, {builder.iota(0), builder.iota(along_.extent)});
    return builder.apply(Fn::Where, {has_terms, sum, builder.constant(from_integer(builder.dtype(sum), 0))});
  }

  // A Map that replaces the maximum or the total, if its rows match the fused operation's one to one.
  [[nodiscard]] std::optional<Op> as_view(const Op& operation, const Op& fused, int statistic) const {
    Op view{.kind = Map{},
            .results = operation.results,
            .location = operation.location,
            .label = operation.label};
    std::ranges::copy_if(operation.axes, std::back_inserter(view.axes),
                         [](const Axis& a) { return a.role == Role::Free; });
    Element element{fused.results[statistic], {}};
    Substitution row;
    for (const Axis& axis : std::span(axes_).first(leading_)) {
      const size_t d = std::ranges::find(row_, axis.var) - row_.begin();
      if (d == row_.size() || view.axes[d].extent != axis.extent) return std::nullopt;
      element.at.push_back(view.axes[d].var);
      row.set(axis.var, view.axes[d].var);
    }
    if (view.axes.size() - std::ranges::count_if(view.axes, is_unit) != leading_) return std::nullopt;
    ExprBuilder builder;
    int value = statistic == 1 ? builder.element(element) : read_sum(builder, fused, element);
    if (statistic == 2 && rebase_)
      value = builder.apply(Fn::Mul, {value, builder.splice(terms_.builder.finish(*rebase_), row)});
    view.operands = {builder.finish(statistic == 2 ? unless_empty(builder, value) : value)};
    return view;
  }

  Op scale(const Op& fused) {
    Op map{.kind = Map{},
           .axes = contract_.axes,
           .results = contract_.results,
           .location = contract_.location,
           .label = contract_.label};
    std::erase_if(map.axes, [](const Axis& axis) { return axis.role == Role::Reduced; });
    Element sum{fused.results[0], {}};
    for (const Axis& axis : std::span(axes_).first(axes_.size() - 1))
      sum.at.push_back(is_unit(axis) ? 0 : axis.var);
    const int value = with_factors(read_sum(terms_.builder, fused, sum), outer_);
    map.operands = {terms_.builder.finish(unless_empty(terms_.builder, value))};
    return map;
  }

  std::span<const Op> operations_;
  Terms terms_;
  const Op& contract_;
  const Expr& other_;
  int weights_;
  Axis along_;

  std::vector<Factor> outer_;  // constant along the reduced axis
  std::vector<Factor> inner_;
  int exponential_ = -1;
  int exponent_ = -1;
  int scores_ = -1;
  bool is_guarded_ = false;    // the program itself shifts by 0 where the maximum is infinite
  std::optional<int> rebase_;  // from the scores' own maximum to the program's shift, if those differ
  const Op* maximum_ = nullptr;
  std::vector<Index> row_;  // where the maximum is read
  std::vector<Axis> axes_;  // those of the scores, then the other free ones, then the reduced one
  size_t leading_ = 0;
};

// `op` as a contraction. A long sum of exponentials that nothing else reads counts as a contraction with
// ones.
std::optional<Op> as_contraction(const Op& op) {
  constexpr int64_t kShortSum = 4096;
  if (op.is<Contract>() && !decodes(op)) return op;
  if (!op.is<Reduce>() || op.as<Reduce>()->combine != Fn::Add) return std::nullopt;
  const auto* last = std::get_if<Apply>(&op.operands[0].nodes.back().what);
  if (last == nullptr || last->fn != Fn::Exp ||
      provably_at_most(op.axes[op.find(Role::Reduced)].extent, kShortSum))
    return std::nullopt;
  Op contract = op;
  contract.operands.push_back(fill(from_integer(op.operands[0].dtype(), 1)));
  return contract;
}

bool rewrite_region(Function& function, std::vector<Op>& ops, bool has_dynamic_tiles) {
  constexpr ptrdiff_t kFurthestBack = 64;
  bool changed = false;
  ptrdiff_t quiet = 0;  // nothing from here on writes a buffer
  for (ptrdiff_t i = 0; i < length(ops); ++i) {
    if (ops[i].is<Store>() || is_control(ops[i])) quiet = i + 1;
    const std::optional<Op> contract = as_contraction(ops[i]);
    for (int side = 0; contract && side < 2; ++side) {
      const ptrdiff_t first = std::max(quiet, i - kFurthestBack);
      Rewrite rewrite({ops.begin() + first, ops.begin() + i}, *contract, side);
      if (!rewrite.matches() || !(has_dynamic_tiles || rewrite.has_static_width())) continue;
      const auto replacement = rewrite.apply(function);
      if (!replacement) continue;
      ops.insert(ops.erase(ops.begin() + first, ops.begin() + i + 1), replacement->begin(),
                 replacement->end());
      i = first + length(*replacement) - 1;
      changed = true;
      break;
    }
  }
  return changed;
}

}  // namespace

bool online_softmax(Function& function, bool has_dynamic_tiles) {
  bool changed = false;
  for_each_region(function.body, [&](Region& region) {
    changed |= rewrite_region(function, region.ops, has_dynamic_tiles);
  });
  return changed;
}

}  // namespace tilewright::passes
