#include "passes/decoding/reader.h"

#include "ir/access.h"
#include "passes/positions.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

constexpr int64_t kLongestTable = 256;

}  // namespace

int Reader::read(int weight) {
  weight_ = weight;
  Substitution bind;
  bind.set(turns_.depth, turns_.turn * turns_.period + weight);
  const int root = evaluate(turns_.operand, bind);
  if (std::ranges::any_of(steps.facts(root).inputs, [](const Bit& bit) { return bit.source < 0; }))
    throw Undecodable(true);
  return root;
}

int Reader::position(Index index, DType dtype) {
  // In a row of one turn, the remainders that would cancel the turn have been simplified away.
  if (bounds(turns_.turn).high == 0) {
    Substitution only;
    only.set(turns_.turn, 0);
    index = only(index);
  }
  if (index.constant()) return steps.constant(from_integer(dtype, offset(index)));
  const int step = steps.item(Bit::kConstant - 1 - length(positions_), dtype);
  positions_[step] = index;
  return step;
}

std::optional<Index> Reader::as_position(int step) const {
  if (const Scalar* value = steps.value(step); value != nullptr && is_integer(value->dtype))
    return fits({to_integer(*value), to_integer(*value)}, DType::Int32)
               ? std::optional<Index>(to_integer(*value))
               : std::nullopt;
  const auto found = positions_.find(step);
  return found != positions_.end() && fits(bounds(found->second), DType::Int32) ? std::optional(found->second)
                                                                                : std::nullopt;
}

// Arithmetic on positions stays symbolic, since `k % 8` is a constant although k is not.
int Reader::apply(Fn fn, DType dtype, std::vector<int> operands) {
  const std::optional<Index> a = as_position(operands.front());
  const std::optional<Index> b = as_position(operands.back());
  const bool is_symbolic = a && b && !(a->constant() && b->constant()) && is_integer(dtype);
  const std::optional<Index> result = is_symbolic ? on_positions(fn, *a, *b) : std::nullopt;
  return result && fits(bounds(*result), dtype) ? position(*result, dtype)
                                                : steps.apply(fn, dtype, std::move(operands));
}

int Reader::evaluate(const Expr& expr, const Substitution& bind) {
  std::vector<int> values;
  values.reserve(expr.nodes.size());
  for (const Node& node : expr.nodes) {
    values.push_back(std::visit(Match{
                                    [&](const Scalar& x) { return steps.constant(x); },
                                    [&](const Iota& x) {
                                      if (has_lookup(bind(x.index))) throw Undecodable();
                                      return position(bind(x.index), node.dtype);
                                    },
                                    [&](const Element& x) { return element({x.value, bind(x.at)}); },
                                    [&](const Apply& x) {
                                      std::vector<int> operands;
                                      for (const int operand : x.used()) operands.push_back(values[operand]);
                                      return apply(x.fn, node.dtype, std::move(operands));
                                    },
                                },
                                node.what));
  }
  return values.back();
}

int Reader::element(Element element) {
  // A gather by positions, as in `codes[:, k // 2]`, is a view.
  Substitution resolve;
  resolve.on_lookup = [&](const Atom& atom) {
    const std::optional<Index> found =
        is_constant(atom.array) ? as_position(this->element(looked_up(atom))) : std::nullopt;
    return found.value_or(lookup(looked_up(atom), atom.bounds, atom.optional));
  };
  if (has_lookup(element)) element.at = resolve(element.at);
  constexpr size_t kMostElements = 1 << 14;  // of one tensor
  auto& known = known_[element.value];
  if (const auto found = known.find(element.at); found != known.end()) return found->second;
  if (known.size() > kMostElements || !guards(element).empty() || turns_.formulas.is_written(element.value))
    throw Undecodable();
  const std::optional<int> found = looked_up_in_table(element);
  return known[element.at] = found                                   ? *found
                             : element.value->space == Space::Buffer ? stored(element)
                                                                     : computed(element);
}

int Reader::stored(const Element& element) {
  for (const Index& index : element.at) {
    const std::optional<Index> step = slope(index, turns_.turn);
    if (!step || !step->constant()) throw Undecodable(true);
    for_each_lookup(index, [&](const Atom& atom) {
      if (turns_.formulas.is_written(atom.array)) throw Undecodable();
    });
  }
  items.push_back({element, weight_});
  return steps.item(length(items) - 1, element.value->dtype);
}

int Reader::computed(const Element& element) {
  const Op* op = turns_.formulas.maker(element.value);
  if (op == nullptr || !(op->is<Map>() || op->is<Concat>())) throw Undecodable();
  if (op->is<Map>()) return evaluate(op->operands[0], at_point(*op, element.at));
  const auto& [axis, cuts] = *op->as<Concat>();
  const Index& at = element.at[axis];
  for (size_t i = 0; i < op->operands.size(); ++i) {
    if (!provably_at_most(at + 1, cuts[i + 1])) continue;
    if (provably_at_most(cuts[i], at)) return evaluate(op->operands[i], at_point(*op, element.at));
    break;
  }
  throw Undecodable(depends_on(at, turns_.turn));
}

bool Reader::is_constant(const Value& array) {
  if (const auto known = constants_.find(array); known != constants_.end()) return known->second;
  const Op* op = turns_.formulas.maker(array);
  return constants_[array] =
             op != nullptr && (op->is<Map>() || op->is<Concat>()) &&
             std::ranges::all_of(arrays_read(*op), [&](const Value& input) { return is_constant(input); });
}

// An element with one index that is a formula's value, and needs no check. The others are constants.
std::optional<int> Reader::looked_up_in_table(const Element& element) {
  const auto varies = [](const Index& index) { return !index.constant(); };
  if (std::ranges::count_if(element.at, varies) != 1) return std::nullopt;
  const auto axis = std::ranges::find_if(element.at, varies) - element.at.begin();
  const auto all = terms(element.at[axis]);
  const Atom& atom = *all[0].atom;
  const Op* maker = atom.array ? turns_.formulas.maker(atom.array) : nullptr;
  if (all.size() != 1 || all[0].factor != 1 || maker == nullptr || !maker->is<Map>()) return std::nullopt;
  const bool is_stored = element.value->space == Space::Buffer;
  if (!is_stored && !is_constant(element.value)) return std::nullopt;

  const int index = this->element(looked_up(atom));
  const Interval range = steps.facts(index).range;
  const int64_t last = std::min(range.high, atom.bounds.high);
  if (last >= kLongestTable) throw Undecodable();
  Element item = element;
  item.at[axis] = offset(element.at[axis]);
  if (is_stored) {
    auto table = std::ranges::find_if(
        items, [&](const Item& other) { return other.element == item && other.table_axis == axis; });
    if (table == items.end()) table = items.insert(table, {item, weight_, static_cast<int>(axis)});
    table->table_size = std::max(table->table_size, static_cast<int>(last) + 1);
    return steps.look_up(index, static_cast<int>(table - items.begin()), element.value->dtype);
  }
  std::vector<Scalar> values;
  for (int64_t i = 0; i <= last; ++i, item.at[axis] = item.at[axis] + 1) {
    const Scalar* value = steps.value(this->element(item));
    if (value == nullptr) throw Undecodable();
    values.push_back(*value);
  }
  return steps.look_up(index, std::move(values));
}

}  // namespace tilewright::passes
