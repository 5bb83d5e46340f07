#include "passes/loops/local_copy.h"

#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

struct Box {
  std::vector<Index> origin;
  Shape shape;
  friend bool operator==(const Box&, const Box&) = default;
};

// The box of an array that `op` accesses, if it has a constant size and is the same in every iteration.
std::optional<Box> box_of(const Op& op, const Element& element, const LoopFacts& facts) {
  Box box;
  std::vector<Axis> unused = op.axes;
  for (const Index& at : element.at) {
    const auto axis = std::ranges::find_if(unused, [&](const Axis& a) { return depends_on(at, a.var); });
    box.origin.push_back(axis == unused.end() ? at : at - axis->var);
    box.shape.push_back(axis == unused.end() ? 1 : axis->extent);
    if (!facts.is_invariant(box.origin.back()) || !box.shape.back().constant()) return std::nullopt;
    if (axis != unused.end()) unused.erase(axis);
  }
  return box;
}

std::optional<Box> written_box(const Op& loop, const LoopFacts& facts, const Value& buffer) {
  for (const Op& op : loop.regions[0].ops) {
    const auto* store = op.as<Store>();
    if (store != nullptr && store->target.value == buffer) return box_of(op, store->target, facts);
  }
  return std::nullopt;
}

Op copy(Function& function, const Value& buffer, const Box& box, const Value& local, bool inwards) {
  Op store;
  Element inside{local, {}};
  Element outside{buffer, {}};
  for (size_t d = 0; d < box.shape.size(); ++d) {
    store.axes.push_back(function.new_axis("i", box.shape[d]));
    inside.at.push_back(box.shape[d] == 1 ? 0 : store.axes.back().var);
    outside.at.push_back(box.origin[d] + inside.at.back());
  }
  store.kind = Store{inwards ? inside : outside};
  store.operands = {read(inwards ? outside : inside)};
  return store;
}

}  // namespace

bool can_copy_locally(const Op& loop, const LoopFacts& facts, const Value& buffer) {
  const std::optional<Box> box = written_box(loop, facts, buffer);
  return box && std::ranges::all_of(facts.ops, [&](const Op* op) {
           // A Break could come before the write, and an invariant Check could be what makes the box safe to
           // read.
           if (op->is<Break>() || (op->is<Check>() && facts.is_invariant(op->as<Check>()->at_most_zero)))
             return false;
           return std::ranges::all_of(accesses(*op), [&](const Element& element) {
             return element.value != buffer || (op->is_primitive() && box_of(*op, element, facts) == box);
           });
         });
}

Op with_local_copies(Function& function, Op loop, const std::vector<Value>& buffers) {
  const LoopFacts facts(loop);
  Op guard{.kind = If{loop.axes[0].extent}, .regions = {{}, {}}, .location = loop.location};
  std::vector<Op>& ops = guard.regions[0].ops;
  std::vector<Op> after;
  for (const Value& buffer : buffers) {
    const Box box = written_box(loop, facts, buffer).value_or(Box{});
    const Value local = function.new_buffer(buffer->name + "_strip", buffer->dtype, box.shape);
    ops.push_back({.kind = Alloc{}, .results = {local}});
    ops.push_back(copy(function, buffer, box, local, true));
    after.push_back(copy(function, buffer, box, local, false));
    for_each_region(loop.regions[0], [&](Region& region) {
      for (Op& op : region.ops) {
        move_accesses(op, {}, [&](Element element) -> Element {
          if (element.value != buffer) return element;
          for (size_t d = 0; d < element.at.size(); ++d) element.at[d] = element.at[d] - box.origin[d];
          return {local, element.at};
        });
      }
    });
  }
  ops.push_back(std::move(loop));
  std::ranges::move(after, std::back_inserter(ops));
  return guard;
}

}  // namespace tilewright::passes
