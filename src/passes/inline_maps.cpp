#include "passes/inline_maps.h"

#include "ir/access.h"
#include "ir/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// These bound the size of a generated loop, the recursion below, and the growth of nested reshapes.
constexpr size_t kMostNodes = 400;
constexpr int kMostAtoms = 200;

// A stage's operand needs a tensor at these indices.
struct Demand {
  int stage;
  int operand;
  std::vector<Index> at;
  friend bool operator==(const Demand&, const Demand&) = default;
};

// Views, constants, positions and widenings cost no more to redo than to store and load.
bool is_free(const Expr& expr) {
  return std::ranges::all_of(expr.nodes, [&](const Node& node) {
    const auto* apply = std::get_if<Apply>(&node.what);
    return apply == nullptr || apply->fn == Fn::Bitcast ||
           (apply->fn == Fn::Convert &&
            item_size(node.dtype) > item_size(expr.nodes[apply->operands[0]].dtype));
  });
}

int count_atoms(const std::vector<Index>& indices) {
  int count = 0;
  for (const Index& index : indices) {
    for (const Term& term : terms(index)) count += 1 + count_atoms(term.atom->operands);
  }
  return count;
}

Substitution bind_axes(const Op& map, const std::vector<Index>& at) {
  Substitution substitution;
  for (size_t a = 0; a < at.size(); ++a) substitution.set(map.axes[a].var, at[a]);
  return substitution;
}

class Inliner {
 public:
  explicit Inliner(Function& function) : ops_(function.body.ops), sizes_(ops_.size()) {}

  // Backwards, so that when a Map is reached it is known which stages will evaluate it, and where.
  void run() {
    std::vector<bool> kept(ops_.size());
    for (int i = length(ops_) - 1; i >= 0; --i) {
      const Op& op = ops_[i];
      const bool needed =
          std::ranges::any_of(op.results, [&](const Value& v) { return demands_.contains(v); });
      if (op.is_primitive() && !op.is<Store>() && !needed) continue;
      kept[i] = !op.is<Map>() || !should_inline(op);
      if (kept[i]) {
        make_stage(i);
      } else {
        pass_demands_on(op);
      }
    }
    std::vector<Op> stages;
    for (size_t i = 0; i < ops_.size(); ++i) {
      if (!kept[i]) continue;
      for (Expr& operand : stages.emplace_back(ops_[i]).operands) operand = expand(operand);
    }
    ops_ = std::move(stages);
  }

 private:
  void demand(const Value& value, Demand wanted) {
    if (value->space == Space::Buffer) return;
    std::vector<Demand>& all = demands_[value];
    if (!contains(all, wanted)) all.push_back(std::move(wanted));
  }

  void make_stage(int position) {
    const Op& op = ops_[position];
    if (const auto* store = op.as<Store>()) next_store_[store->target.value] = position;
    for (int i = 0; i < length(op.operands); ++i) {
      for (const Element* element : op.operands[i].elements())
        demand(element->value, {position, i, element->at});
    }
  }

  void pass_demands_on(const Op& map) {
    inlined_[map.results[0]] = &map;
    for (const Demand& wanted : demands_[map.results[0]]) {
      sizes_[wanted.stage] += map.operands[0].nodes.size();
      const Substitution at = bind_axes(map, wanted.at);
      for (const Element* element : map.elements())
        demand(element->value, {wanted.stage, wanted.operand, at(element->at)});
    }
  }

  // Whether the stage would evaluate the same point of `map` several times.
  [[nodiscard]] bool repeats(const Op& map, const Demand& wanted) const {
    const Op& stage = ops_[wanted.stage];
    Index points = 1;
    for (const Axis& axis : stage.axes) {
      const auto uses_axis = [&](const Index& index) { return depends_on(index, axis.var); };
      const bool is_cut = stage.is<Concat>() && &axis == &stage.axes[stage.as<Concat>()->axis];
      const Index extent =
          is_cut ? stage.as<Concat>()->cuts[wanted.operand + 1] - stage.as<Concat>()->cuts[wanted.operand]
                 : axis.extent;
      if (extent != 1 && std::ranges::none_of(wanted.at, uses_axis)) return true;
      points = points * extent;
    }
    const Index size = product(map.results[0]->shape);
    return points != size && provably_at_most(size, points);
  }

  // Whether the buffers that `map` reads still hold the same when the stage runs. A Store may read the very
  // element that it is about to replace.
  [[nodiscard]] bool can_wait(const Op& map, const Demand& wanted) const {
    return std::ranges::all_of(map.elements(), [&](const Element* element) {
      const auto store = next_store_.find(element->value);
      if (store == next_store_.end() || store->second > wanted.stage) return true;
      return store->second == wanted.stage &&
             bind_axes(map, wanted.at)(element->at) == ops_[wanted.stage].as<Store>()->target.at;
    });
  }

  bool should_inline(const Op& map) {
    const std::vector<Demand>& all = demands_[map.results[0]];
    if (!is_free(map.operands[0]) && (all.size() > 1 || repeats(map, all[0]))) return false;
    return std::ranges::all_of(all, [&](const Demand& wanted) {
      return sizes_[wanted.stage] < kMostNodes && count_atoms(wanted.at) < kMostAtoms &&
             can_wait(map, wanted);
    });
  }

  [[nodiscard]] Expr expand(const Expr& expr) const {
    ExprBuilder builder;
    std::map<int, int> expansions;  // from the node that reads an element to the node that computes it
    const std::function<int(const Element&)> read = [&](const Element& element) {
      const int node = builder.element(element);
      const auto map = inlined_.find(element.value);
      if (map == inlined_.end()) return node;
      if (!expansions.contains(node)) {
        const int expansion =
            builder.splice(map->second->operands[0], bind_axes(*map->second, element.at), read);
        expansions[node] = expansion;
      }
      return expansions[node];
    };
    return builder.finish(builder.splice(expr, {}, read));
  }

  std::vector<Op>& ops_;
  std::vector<size_t> sizes_;  // the nodes moved into each stage
  std::map<Value, std::vector<Demand>> demands_;
  std::map<Value, int> next_store_;  // for each buffer, the first Store after the operation in hand
  std::map<Value, const Op*> inlined_;
};

}  // namespace

void inline_maps(Function& function) { Inliner(function).run(); }

}  // namespace tilewright::passes
