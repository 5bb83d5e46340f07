#include "ir/expr.h"

#include <bit>

#include "support/support.h"

namespace tilewright::ir {
namespace {

// Whether converting `from` to `to` and back gives the same value.
bool widens(DType from, DType to) {
  if (from == DType::Bool) return true;
  if (is_float(from) && !is_float(to)) return false;
  return item_size(to) > item_size(from) && !is_storage(to);
}

// The node as an index, if it is a short sum of sizes and so cannot wrap.
std::optional<Index> safe_position(const Node& node) {
  constexpr int64_t kLargest = 1 << 30;
  const auto* iota = std::get_if<Iota>(&node.what);
  const auto* value = std::get_if<Scalar>(&node.what);
  if (iota == nullptr && value == nullptr) return std::nullopt;
  const Index index = iota != nullptr ? iota->index : to_integer(*value);
  const bool is_safe = std::ranges::all_of(terms(index), [](const Term& term) {
    return term.atom->kind == Atom::Kind::Symbol && term.atom->bounds.low >= 0 && term.factor >= -8 &&
           term.factor <= 8;
  });
  return is_safe && offset(index) > -kLargest && offset(index) < kLargest ? std::optional(index)
                                                                          : std::nullopt;
}

// A float64 as the float32 next to it whose last bit is odd, unless it is exact. Rounding that to fewer bits
// gives what rounding the float64 itself would.
int round_to_odd(ExprBuilder& b, int wide) {
  const int nearest = b.convert(wide, DType::Float32);
  const int back = b.convert(nearest, DType::Float64);
  const int is_beyond = b.apply(Fn::Less, {b.apply(Fn::Abs, {wide}), b.apply(Fn::Abs, {back})});
  const int is_inexact = b.apply(Fn::NotEqual, {wide, back});
  const int truncated =
      b.apply(Fn::Sub, {b.bitcast(nearest, DType::Int32), b.convert(is_beyond, DType::Int32)});
  return b.bitcast(b.apply(Fn::BitOr, {truncated, b.convert(is_inexact, DType::Int32)}), DType::Float32);
}

}  // namespace

std::vector<const Element*> Expr::elements() const {
  std::vector<const Element*> all;
  for (const Node& node : nodes) {
    if (const auto* element = std::get_if<Element>(&node.what)) all.push_back(element);
  }
  return all;
}

std::vector<int> Expr::use_counts() const {
  std::vector<int> uses(nodes.size());
  for (const Node& node : nodes) {
    if (const auto* apply = std::get_if<Apply>(&node.what)) {
      for (const int operand : apply->used()) ++uses[operand];
    }
  }
  return uses;
}

void Expr::for_each_index(const std::function<void(const Index&)>& visit) const {
  for (const Node& node : nodes) {
    if (const auto* iota = std::get_if<Iota>(&node.what)) visit(iota->index);
    if (const auto* element = std::get_if<Element>(&node.what)) std::ranges::for_each(element->at, visit);
  }
}

bool Expr::depends_on(const Index& symbol) const {
  bool found = false;
  for_each_index([&](const Index& index) { found = found || ir::depends_on(index, symbol); });
  return found;
}

bool ExprBuilder::NodeLess::operator()(const Node& a, const Node& b) const {
  if (a.dtype != b.dtype) return a.dtype < b.dtype;
  if (a.what.index() != b.what.index()) return a.what.index() < b.what.index();
  return std::visit(Match{
                        [&](const Scalar& x) { return x < std::get<Scalar>(b.what); },
                        [&](const Iota& x) { return IndexLess{}(x.index, std::get<Iota>(b.what).index); },
                        [&](const Element& x) {
                          const auto& y = std::get<Element>(b.what);
                          return x.value != y.value ? x.value->id < y.value->id : IndexLess{}(x.at, y.at);
                        },
                        [&](const Apply& x) {
                          const auto& y = std::get<Apply>(b.what);
                          return std::tie(x.fn, x.operands) < std::tie(y.fn, y.operands);
                        },
                    },
                    a.what);
}

int ExprBuilder::add(Node node) {
  const auto [entry, is_new] = known_.try_emplace(node, length(nodes_));
  if (is_new) nodes_.push_back(std::move(node));
  return entry->second;
}

int ExprBuilder::add(const Apply& apply, DType dtype) {
  const std::optional<int> simpler = simplify(apply, dtype);
  return simpler ? *simpler : add(Node{dtype, apply});
}

// Only rules that keep every value: no reassociation, and x + 0 stays (it turns -0 into 0).
std::optional<int> ExprBuilder::simplify(const Apply& apply, DType dtype) {
  const int arity = info(apply.fn).arity;
  std::array<DType, 3> types{};
  std::array<Scalar, 3> values{};
  int constants = 0;
  for (int i = 0; i < arity; ++i) {
    const Node& operand = nodes_.at(apply.operands[i]);
    types[i] = operand.dtype;
    if (const auto* value = std::get_if<Scalar>(&operand.what)) {
      values[i] = *value;
      ++constants;
    }
  }
  expect(well_typed(apply.fn, std::span(types).first(arity), dtype), info(apply.fn).name, " cannot take ",
         types[arity - 1], " and give ", dtype);
  if (constants == arity) return constant(evaluate(apply.fn, std::span(values).first(arity), dtype));

  const auto& first = nodes_[apply.operands[0]].what;
  if (const auto* known = std::get_if<Scalar>(&first); known != nullptr && apply.fn == Fn::Where) {
    return apply.operands[known->bits != 0 ? 1 : 2];
  }
  if ((apply.fn == Fn::BitAnd || apply.fn == Fn::BitOr) && dtype == DType::Bool) {
    if (apply.operands[0] == apply.operands[1]) return apply.operands[0];
    for (const int side : {0, 1}) {
      if (std::holds_alternative<Scalar>(nodes_[apply.operands[side]].what))
        return apply.operands[(values[side].bits != 0) == (apply.fn == Fn::BitOr) ? side : 1 - side];
    }
  }
  if (const std::optional<int> window = without_abs(apply)) return window;
  if (apply.fn == Fn::Mul && values[1] == from_integer(dtype, 1)) return apply.operands[0];
  // Python's // and % by a power of two are a shift and a mask, for either sign.
  if ((apply.fn == Fn::FloorDivide || apply.fn == Fn::Remainder) && is_integer(dtype) &&
      to_integer(values[1]) > 0 && std::has_single_bit(values[1].bits)) {
    const bool divides = apply.fn == Fn::FloorDivide;
    const int operand =
        constant(from_integer(dtype, divides ? std::countr_zero(values[1].bits) : to_integer(values[1]) - 1));
    return this->apply(divides ? Fn::ShiftRight : Fn::BitAnd, {apply.operands[0], operand});
  }
  if ((apply.fn == Fn::Add || apply.fn == Fn::Sub) && dtype == DType::Int64) {
    const std::optional<Index> a = safe_position(nodes_[apply.operands[0]]);
    const std::optional<Index> b = safe_position(nodes_[apply.operands[1]]);
    if (a && b) return iota(apply.fn == Fn::Add ? *a + *b : *a - *b);
  }
  if (apply.fn != Fn::Convert) return std::nullopt;
  if (const auto* position = std::get_if<Iota>(&first); position != nullptr && dtype == DType::Int64) {
    return iota(Index(position->index), dtype);
  }
  if (const auto* inner = std::get_if<Apply>(&first); inner != nullptr && inner->fn == Fn::Convert) {
    if (nodes_[inner->operands[0]].dtype == dtype && widens(dtype, types[0])) return inner->operands[0];
  }
  return std::nullopt;
}

// A comparison of a distance between positions, as two that are linear.
std::optional<int> ExprBuilder::without_abs(const Apply& comparison) {
  if (comparison.fn != Fn::Less && comparison.fn != Fn::LessEqual) return std::nullopt;
  for (const int side : {0, 1}) {
    const Node& node = nodes_[comparison.operands[side]];
    const auto* distance = std::get_if<Apply>(&node.what);
    if (node.dtype != DType::Int64 || distance == nullptr || distance->fn != Fn::Abs) continue;
    const std::optional<Index> position = safe_position(nodes_[distance->operands[0]]);
    if (!position) continue;
    const auto compared = [&](const Index& value) {
      Apply linear = comparison;
      linear.operands[side] = iota(value);
      return add(linear, DType::Bool);
    };
    const int first = compared(*position);
    return apply(side == 0 ? Fn::BitAnd : Fn::BitOr, {first, compared(-*position)});
  }
  return std::nullopt;
}

int ExprBuilder::constant(Scalar value) { return add(Node{value.dtype, value}); }

int ExprBuilder::iota(const Index& index, DType dtype) {
  return index.constant() ? constant(from_integer(dtype, offset(index))) : add(Node{dtype, Iota{index}});
}

int ExprBuilder::element(const Element& element) { return add(Node{element.value->dtype, element}); }

int ExprBuilder::apply(Fn fn, std::initializer_list<int> operands) {
  expect(length(operands) == info(fn).arity, info(fn).name, " got ", operands.size(), " operands");
  Apply call{fn};
  std::ranges::copy(operands, call.operands.begin());
  return add(call, info(fn).domain == Domain::Comparison ? DType::Bool : dtype(*std::rbegin(operands)));
}

int ExprBuilder::convert(int node, DType to) {
  const DType from = dtype(node);
  if (from == to) return node;
  if ((is_storage(from) || is_storage(to)) && from != DType::Float32 && to != DType::Float32) {
    return convert(from == DType::Float64 ? round_to_odd(*this, node) : convert(node, DType::Float32), to);
  }
  return add(Apply{Fn::Convert, {node, -1, -1}}, to);
}

int ExprBuilder::bitcast(int node, DType to) {
  return dtype(node) == to ? node : add(Apply{Fn::Bitcast, {node, -1, -1}}, to);
}

int ExprBuilder::splice(const Expr& expr, const Substitution& substitution,
                        const std::function<int(const Element&)>& read) {
  std::vector<int> copies;
  copies.reserve(expr.nodes.size());
  for (const Node& node : expr.nodes) {
    copies.push_back(std::visit(Match{
                                    [&](const Scalar& x) { return constant(x); },
                                    [&](const Iota& x) { return iota(substitution(x.index), node.dtype); },
                                    [&](const Element& x) {
                                      const Element moved{x.value, substitution(x.at)};
                                      return read ? read(moved) : element(moved);
                                    },
                                    [&](Apply x) {
                                      for (int& operand : x.operands)
                                        operand = operand < 0 ? -1 : copies[operand];
                                      return add(x, node.dtype);
                                    },
                                },
                                node.what));
  }
  return copies.back();
}

Expr ExprBuilder::finish(int result) const {
  std::vector<bool> live(result + 1);
  live[result] = true;
  for (int i = result; i >= 0; --i) {
    const auto* apply = std::get_if<Apply>(&nodes_[i].what);
    if (!live[i] || apply == nullptr) continue;
    for (const int operand : apply->operands) {
      if (operand >= 0) live[operand] = true;
    }
  }
  Expr expr;
  std::vector<int> position(result + 1);
  for (int i = 0; i <= result; ++i) {
    if (!live[i]) continue;
    position[i] = length(expr.nodes);
    if (auto* apply = std::get_if<Apply>(&expr.nodes.emplace_back(nodes_[i]).what)) {
      for (int& operand : apply->operands) operand = operand < 0 ? -1 : position[operand];
    }
  }
  return expr;
}

Expr read(const Element& element) { return {{Node{element.value->dtype, element}}}; }

Expr fill(Scalar value) { return {{Node{value.dtype, value}}}; }

}  // namespace tilewright::ir
