#include "passes/read_tables.h"

#include <utility>

#include "ir/effects.h"
#include "passes/positions.h"
#include "passes/ranges.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The tensors whose items are formulas of their positions.
class PositionTensors {
 public:
  void note(const Op& op) {
    if (!(op.is<Map>() || op.is<Validate>()) || !is_integer(op.results[0]->dtype)) return;
    std::vector<Index> values;
    values.reserve(op.operands[0].nodes.size());
    for (const Node& node : op.operands[0].nodes) {
      const std::optional<Index> value = is_integer(node.dtype) ? value_of(node, values) : std::nullopt;
      if (!value || has_lookup(*value) || is_long(*value) || !is_moderate(*value) || !is_of_sizes(*value) ||
          !fits(bounds(*value), node.dtype))
        return;
      values.push_back(*value);
    }
    Index value = values.back();
    // The check still runs, but no longer before the read.
    if (const auto* check = op.as<Validate>()) {
      if (check->optional || !provably_at_most(0, value)) return;
      value = min(value, check->size - 1);
    }
    known_[op.results[0]] = {op.result_vars(), value};
  }

  [[nodiscard]] std::optional<Index> at(const Element& element) const {
    const auto found = known_.find(element.value);
    if (found == known_.end() || has_lookup(element)) return std::nullopt;
    Substitution point;
    for (size_t d = 0; d < element.at.size(); ++d) point.set(found->second.vars[d], element.at[d]);
    return point(found->second.value);
  }

 private:
  struct Formula {
    std::vector<Index> vars;
    Index value;
  };

  static bool is_of_sizes(const Index& index) {
    bool is_so = true;
    for_each_symbol(index, [&](const Atom& symbol) { is_so = is_so && symbol.bounds.low >= 0; });
    return is_so;
  }

  [[nodiscard]] std::optional<Index> value_of(const Node& node, const std::vector<Index>& earlier) const {
    if (const auto* value = std::get_if<Scalar>(&node.what)) return to_integer(*value);
    if (const auto* iota = std::get_if<Iota>(&node.what)) return iota->index;
    if (const auto* element = std::get_if<Element>(&node.what)) return at(*element);
    const auto& apply = std::get<Apply>(node.what);
    return on_positions(apply.fn, earlier[apply.operands[0]], earlier[apply.used().back()]);
  }

  std::map<Value, Formula> known_;
};

bool has_quotient(const Index& index) {
  return std::ranges::any_of(terms(index), [](const Term& term) {
    return term.atom->kind == Atom::Kind::Div || std::ranges::any_of(term.atom->operands, has_quotient);
  });
}

}  // namespace

bool read_tables(Function& function) {
  PositionTensors positions;
  walk(function.body, [&](const Op& op) { positions.note(op); });
  Values folded;
  bool reads_tensor = false;
  Substitution fold;
  fold.on_lookup = [&](const Atom& atom) {
    const std::optional<Index> position = positions.at(looked_up(atom));
    const bool is_view =
        position && (has_quotient(*position) || (reads_tensor && as_symbol(*position) != nullptr));
    if (!is_view) return lookup(looked_up(atom), atom.bounds, atom.optional);
    folded.insert(atom.array);
    return *position;
  };
  for_each_region(function.body, [&](Region& region) {
    for (Op& op : region.ops) {
      const auto gathers = [](const Element* element) { return has_lookup(*element); };
      if (!op.is<Map>() || std::ranges::none_of(op.elements(), gathers)) continue;
      reads_tensor = op.elements()[0]->value->space == Space::Tensor;
      op = substitute(std::move(op), fold);
    }
  });
  // An empty table has no item to clamp to, so that fails at once.
  for_each_region(function.body, [&](Region& region) {
    for (size_t i = 0; i < region.ops.size(); ++i) {
      const Op& op = region.ops[i];
      const auto* check = op.as<Validate>();
      if (check == nullptr || !folded.contains(op.results[0]) || provably_at_most(1, check->size)) continue;
      const Index count = product(op.result_shape());
      Op guard{.kind = Check{min(1 - check->size, count), check->failure, {0, check->size}},
               .location = op.location};
      region.ops.insert(region.ops.begin() + static_cast<ptrdiff_t>(i++), std::move(guard));
    }
  });
  return !folded.empty();
}

}  // namespace tilewright::passes
