#include "passes/tiling/mask.h"

#include "passes/positions.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A node of a producer's operand, with that producer's axes bound to indices of the reduction.
struct Cursor {
  const Expr* expr;
  int node;
  Substitution at;

  [[nodiscard]] const Node& get() const { return expr->nodes[node]; }
  [[nodiscard]] const Apply* apply() const { return std::get_if<Apply>(&get().what); }
  [[nodiscard]] Cursor operand(int i) const { return {expr, apply()->operands[i], at}; }
};

// All its answers are indices that are positive for "maybe".
class MaskAnalysis {
 public:
  MaskAnalysis(const Group& group, const Op& producer, const Window& spans) : group_(group) {
    for (size_t a = 0; a < spans.size(); ++a) {
      ranges_.push_back({producer.axes[a].var, spans[a].origin, spans[a].origin + spans[a].extent - 1});
      if (spans[a].extent == 1) fixed_.set(producer.axes[a].var, spans[a].origin);
    }
  }

  Index may_differ(const Expr& expr, Scalar nothing) {
    return may_differ({&expr, length(expr.nodes) - 1, fixed_}, nothing);
  }

 private:
  // Looks through the Maps of the group.
  Cursor open(Cursor cursor) {
    const auto* element = std::get_if<Element>(&cursor.get().what);
    const Op* producer =
        element != nullptr && !has_lookup(*element) ? group_.producer(element->value) : nullptr;
    if (producer == nullptr || !producer->is<Map>()) return cursor;
    Substitution at;
    for (size_t a = 0; a < producer->axes.size(); ++a)
      at.set(producer->axes[a].var, cursor.at(element->at[a]));
    return open({producer->operands.data(), length(producer->operands[0].nodes) - 1, at});
  }

  // Whether the value may be other than `nothing` somewhere in the tile.
  Index may_differ(const Cursor& start, Scalar nothing) {
    const Cursor cursor = open(start);
    if (const auto* value = std::get_if<Scalar>(&cursor.get().what)) return *value == nothing ? 0 : 1;
    if (cursor.apply() == nullptr || cursor.apply()->fn != Fn::Where || --steps_ < 0) return 1;
    const auto side = [&](bool truth) {
      const Index differs = may_differ(cursor.operand(truth ? 1 : 2), nothing);
      return differs == 0 ? differs : min(may_be(cursor.operand(0), truth), differs);
    };
    return max(side(true), side(false));
  }

  // Whether a condition may have the value `truth` somewhere in the tile.
  Index may_be(const Cursor& start, bool truth) {
    const Cursor cursor = open(start);
    if (cursor.apply() == nullptr || --steps_ < 0) return 1;
    const Fn fn = cursor.apply()->fn;
    if (fn == Fn::BitNot) return may_be(cursor.operand(0), !truth);
    if (fn == Fn::BitAnd || fn == Fn::BitOr) {
      const Index a = may_be(cursor.operand(0), truth);
      const Index b = may_be(cursor.operand(1), truth);
      return (fn == Fn::BitAnd) == truth ? min(a, b) : max(a, b);
    }
    if (fn != Fn::Less && fn != Fn::LessEqual) return 1;
    const auto a = as_index(cursor.operand(0));
    const auto b = as_index(cursor.operand(1));
    if (!a || !b || !is_moderate(*a) || !is_moderate(*b)) return 1;
    const Index margin = *b - *a + (fn == Fn::LessEqual ? 1 : 0);  // positive where it holds
    Index answer = greatest(truth ? margin : 1 - margin, ranges_).value_or(1);
    // An integer argument may be so large that the margin wraps.
    for_each_symbol(margin, [&](const Atom& atom) {
      if (atom.bounds.low >= -kLargestModerate &&
          (atom.bounds.high <= kLargestModerate || atom.bounds.low >= 0))
        return;
      const Index symbol = from_term({std::make_shared<Atom>(atom), 1});
      answer = max(answer, max(max(symbol, 0) - kLargestModerate, -kLargestModerate - min(symbol, 0)));
    });
    return answer;
  }

  // Equal to the value, but for wrapping at 64 bits. Narrower arithmetic wraps sooner, and does not count.
  std::optional<Index> as_index(const Cursor& start) {
    const Cursor cursor = open(start);
    const Node& node = cursor.get();
    if (!is_integer(node.dtype) || --steps_ < 0) return std::nullopt;
    if (const auto* value = std::get_if<Scalar>(&node.what)) return to_integer(*value);
    if (const auto* iota = std::get_if<Iota>(&node.what)) {
      return has_lookup(iota->index) ? std::nullopt : std::optional(cursor.at(iota->index));
    }
    if (const auto* element = std::get_if<Element>(&node.what)) {
      if (element->value->space != Space::Buffer || has_lookup(*element) || node.dtype == DType::Int64)
        return std::nullopt;
      return lookup({element->value, cursor.at(element->at)},
                    {});  // a length; `greatest` checks that it is constant over the tile
    }
    const Fn fn = cursor.apply()->fn;
    if (node.dtype != DType::Int64) return std::nullopt;
    if (fn == Fn::Convert) return as_index(cursor.operand(0));
    if (fn != Fn::Add && fn != Fn::Sub && fn != Fn::Mul) return std::nullopt;
    const auto a = as_index(cursor.operand(0));
    const auto b = as_index(cursor.operand(1));
    if (!a || !b) return std::nullopt;
    return fn == Fn::Add ? *a + *b : fn == Fn::Sub ? *a - *b : *a * *b;
  }

  const Group& group_;
  std::vector<SymbolRange> ranges_;
  Substitution fixed_;
  int steps_ = 200;  // expressions share nodes, and this walks them as trees
};

}  // namespace

Index may_contribute(const Group& group, const Op& producer, const Window& spans) {
  MaskAnalysis analysis(group, producer, spans);
  const Expr& items = producer.operands[0];
  if (producer.is<TopK>()) return analysis.may_differ(producer.operands[1], from_integer(DType::Int32, -1));
  if (producer.is<ExpContract>()) return analysis.may_differ(items, lowest(DType::Float32));
  if (producer.is<Reduce>())
    return analysis.may_differ(items, identity(producer.as<Reduce>()->combine, items.dtype()));
  return 1;
}

std::optional<Index> count_in_view(const Index& in_view, const Index& number) {
  if (const auto step = slope(in_view, number); step && step->constant().value_or(0) < 0)
    return ceil_div(in_view - number * *step, -*step);
  // A clamp does not affect the sign if its other operand is always positive (minimum) or never positive
  // (maximum).
  const std::span<const Term> parts = terms(in_view);
  if (parts.size() != 1 || parts[0].factor != 1) return std::nullopt;
  const Atom& clamp = *parts[0].atom;
  for (size_t side = 0; side < 2 && (clamp.kind == Atom::Kind::Min || clamp.kind == Atom::Kind::Max);
       ++side) {
    const Index other = clamp.operands[side] + offset(in_view);
    if (clamp.kind == Atom::Kind::Min ? provably_at_most(1, other) : provably_at_most(other, 0))
      return count_in_view(clamp.operands[1 - side] + offset(in_view), number);
  }
  return std::nullopt;
}

}  // namespace tilewright::passes
