#include "passes/tiling/mask.h"

#include "ir/exclusion.h"
#include "ir/names.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

bool needs_product(const Group& group, const Expr& expr) {
  Values seen;
  const std::function<bool(const Value&)> visit = [&](const Value& value) {
    const Op* producer = group.producer(value);
    return producer != nullptr && seen.insert(value).second &&
           (producer->is<Contract>() || producer->is<ExpContract>() ||
            std::ranges::any_of(arrays_read(*producer), visit));
  };
  return std::ranges::any_of(arrays_read({.kind = Map{}, .operands = {expr}}), visit);
}

// Rewrites a condition so that it can be tested before the products that it is to save.
class Condition {
 public:
  explicit Condition(const Group& group) : group_(group) {}

  // What is true wherever `formula` is false.
  Expr opposite_of(const Expr& formula) {
    const std::function<int(const Element&)> read = [&](const Element& element) {
      const Op* map = has_lookup(element) ? nullptr : group_.producer(element.value);
      if (map == nullptr || !map->is<Map>() || --steps_ < 0) return b_.element(element);
      Substitution at;
      for (size_t a = 0; a < map->axes.size(); ++a) at.set(map->axes[a].var, element.at[a]);
      return b_.splice(map->operands[0], at, read);
    };
    return b_.finish(may_be(b_.splice(formula, {}, read), false));
  }

 private:
  int may_be(int node, bool truth) {
    const Node own = b_[node];
    const auto* apply = --steps_ < 0 ? nullptr : std::get_if<Apply>(&own.what);
    if (apply != nullptr && apply->fn == Fn::BitNot) return may_be(apply->operands[0], !truth);
    if (apply != nullptr && (apply->fn == Fn::BitAnd || apply->fn == Fn::BitOr)) {
      const int first = may_be(apply->operands[0], truth);
      return b_.apply((apply->fn == Fn::BitAnd) == truth ? Fn::BitAnd : Fn::BitOr,
                      {first, may_be(apply->operands[1], truth)});
    }
    if (needs_product(group_, b_.finish(node))) return b_.constant(from_integer(DType::Bool, 1));
    return truth ? node : b_.apply(Fn::BitNot, {node});
  }

  const Group& group_;
  ExprBuilder b_;
  int steps_ = 200;  // formulas share nodes, and this walks them as trees
};

std::optional<Exclusion> exclusion_of(const Group& group, const Op& op) {
  const auto find = [&](const Expr& operand, Scalar nothing) {
    return find_exclusion(operand, nothing, op.is<ExpContract>(),
                          [&](const Value& value) { return group.producer(value); });
  };
  const Expr& items = op.operands[0];
  if (op.is<TopK>()) return find(op.operands[1], from_integer(DType::Int32, -1));
  if (op.is<ExpContract>()) return find(items, lowest(DType::Float32));
  if (op.is<Reduce>()) return find(items, identity(op.as<Reduce>()->combine, items.dtype()));
  if (!op.is<Contract>() || decodes(op)) return std::nullopt;
  // As in attention without a softmax. Zeros that no product went into are multiplied, as any number is.
  for (const Expr& operand : op.operands) {
    if (!needs_product(group, operand)) continue;
    if (auto found = find(operand, from_integer(operand.dtype(), 0))) return found;
  }
  return std::nullopt;
}

std::string_view operator_of(Fn fn) {
  switch (fn) {
    case Fn::Add: return "+";
    case Fn::Sub: return "-";
    case Fn::Mul: return "*";
    case Fn::Divide: return "/";
    case Fn::FloorDivide: return "//";
    case Fn::Remainder: return "%";
    case Fn::BitAnd: return "&";
    case Fn::BitOr: return "|";
    case Fn::BitXor: return "^";
    case Fn::ShiftLeft: return "<<";
    case Fn::ShiftRight: return ">>";
    case Fn::Equal: return "==";
    case Fn::NotEqual: return "!=";
    case Fn::Less: return "<";
    case Fn::LessEqual: return "<=";
    default: return "";
  }
}

}  // namespace

Masks find_masks(const Group& group) {
  Masks masks;
  for (const Op* op : group.producers) {
    const std::optional<Exclusion> exclusion = exclusion_of(group, *op);
    if (!exclusion) continue;
    Expr kept = Condition(group).opposite_of(exclusion->formula);
    if (std::holds_alternative<Scalar>(kept.nodes.back().what)) continue;
    const bool multiplies =
        op->is<Contract>() || (op->is<ExpContract>() && !op->operands[1].elements().empty());
    masks[op] = {std::move(kept), multiplies || needs_product(group, op->operands[0])};
  }
  return masks;
}

std::string describe(const Mask& mask, const Op& reduction) {
  constexpr size_t kLongest = 200;
  Names names;
  for (const Axis& axis : reduction.axes) names.of(*as_symbol(axis.var));
  std::function<std::string(const Element&)> element;
  const auto index = [&](const Index& x) {
    return format(x, Syntax::Python,
                  [&](const Atom& atom) { return atom.array ? element(looked_up(atom)) : names.of(atom); });
  };
  element = [&](const Element& x) {
    return x.at.empty() ? names.of(x.value) : text(names.of(x.value), "[", join(x.at, ", ", index), "]");
  };
  struct Part {
    std::string text;
    bool is_whole;  // it needs no parentheses
  };
  std::vector<Part> parts;
  parts.reserve(mask.kept.nodes.size());
  const auto closed = [&](int i) { return parts[i].is_whole ? parts[i].text : "(" + parts[i].text + ")"; };
  const auto apply = [&](const Apply& x) -> Part {
    const auto [a, b, c] = x.operands;
    if (x.fn == Fn::Convert) return parts[a];
    if (x.fn == Fn::BitNot) return {"~" + closed(a), true};
    if (!operator_of(x.fn).empty()) return {text(closed(a), " ", operator_of(x.fn), " ", closed(b)), false};
    return {text(info(x.fn).name, "(", join(x.used(), ", ", [&](int i) { return parts[i].text; }), ")"),
            true};
  };
  for (const Node& node : mask.kept.nodes) {
    Part part =
        std::visit(Match{
                       [&](const Scalar& x) { return Part{to_string(x), true}; },
                       [&](const Iota& x) { return Part{index(x.index), as_symbol(x.index) != nullptr}; },
                       [&](const Element& x) { return Part{element(x), true}; },
                       apply,
                   },
                   node.what);
    if (part.text.size() > kLongest) part = {"...", true};
    parts.push_back(std::move(part));
  }
  return parts.back().text;
}

}  // namespace tilewright::passes
