#include "passes/loops/independent_axis.h"

#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// Propagates an axis from arrays to the operations that access them, and from those to their other arrays.
class Tracer {
 public:
  Tracer(const LoopFacts& loop, const Value& buffer, int dimension)
      : loop_(loop), independent_{.size = buffer->shape[dimension], .dimensions = {{buffer, dimension}}} {}

  std::optional<IndependentAxis> run() && {
    for (size_t known = 0; known != independent_.dimensions.size() + independent_.axes.size();) {
      known = independent_.dimensions.size() + independent_.axes.size();
      for (const Op* op : loop_.ops) {
        if (!std::ranges::all_of(accesses(*op), [&](const Element& element) { return follow(*op, element); }))
          return std::nullopt;
      }
    }
    const auto is_divided = [&](const Value& array) { return independent_.dimensions.contains(array); };
    for (const auto& [op, axis] : independent_.axes) {
      if (!std::ranges::all_of(op->results, is_divided)) return std::nullopt;
      if (op->is<Store>() && !is_divided(op->as<Store>()->target.value)) return std::nullopt;
    }
    for (const Value& buffer : loop_.effects.writes) {
      if (!loop_.defined.contains(buffer) && !is_divided(buffer)) return std::nullopt;
    }
    return std::move(independent_);
  }

 private:
  // False if the access mixes points of the independent axis.
  bool follow(const Op& op, const Element& element) {
    const Value& array = element.value;
    if (!loop_.defined.contains(array) && !loop_.effects.writes.contains(array)) return true;
    if (const auto dimension = independent_.dimensions.find(array);
        dimension != independent_.dimensions.end()) {
      const auto axis = std::ranges::find(op.axes, element.at[dimension->second], &Axis::var);
      const int position = static_cast<int>(axis - op.axes.begin());
      return op.is_primitive() && axis != op.axes.end() && axis->role == Role::Free &&
             axis->extent == independent_.size && !(op.is<Concat>() && op.as<Concat>()->axis == position) &&
             independent_.axes.try_emplace(&op, position).first->second == position;
    }
    const auto axis = independent_.axes.find(&op);
    for (int d = 0; axis != independent_.axes.end() && d < array->rank(); ++d) {
      if (element.at[d] == op.axes[axis->second].var && array->shape[d] == independent_.size)
        independent_.dimensions.try_emplace(array, d);
    }
    return true;
  }

  const LoopFacts& loop_;
  IndependentAxis independent_;
};

}  // namespace

LoopFacts::LoopFacts(const Op& loop) : effects(effects_of(loop)) {
  for (const Axis& axis : loop.axes) symbols.insert(symbol_id(axis.var));
  walk(loop.regions[0], [&](const Op& op) {
    ops.push_back(&op);
    defined.insert(op.results.begin(), op.results.end());
    for (const Axis& axis : op.axes) symbols.insert(symbol_id(axis.var));
    if (const auto* let = op.as<Let>()) symbols.insert(symbol_id(let->symbol));
  });
}

bool LoopFacts::is_invariant(const Index& index) const {
  bool varies = has_lookup(index);
  for_each_symbol(index, [&](const Atom& symbol) { varies = varies || symbols.contains(symbol.id); });
  return !varies;
}

std::vector<Element> accesses(const Op& op) {
  std::vector<Element> all;
  for (const Element* element : op.elements()) all.push_back(*element);
  for_each_index(op, [&](const Index& index) {
    for_each_lookup(index, [&](const Atom& atom) { all.push_back(looked_up(atom)); });
  });
  if (const auto* store = op.as<Store>()) all.push_back(store->target);
  if (!op.is_primitive()) return all;
  for (const Value& result : op.results) {
    all.push_back({result, op.result_vars()});
    all.back().at.resize(result->rank());
  }
  return all;
}

void move_accesses(Op& op, Substitution substitution, const std::function<Element(Element)>& move) {
  substitution.on_lookup = [&](const Atom& atom) {
    return lookup(move(looked_up(atom)), atom.bounds, atom.optional);
  };
  if (auto* store = std::get_if<Store>(&op.kind))
    store->target = move({store->target.value, substitution(store->target.at)});
  for (Expr& operand : op.operands) {
    ExprBuilder builder;
    operand = builder.finish(builder.splice(
        operand, substitution, [&](const Element& element) { return builder.element(move(element)); }));
  }
}

std::optional<IndependentAxis> find_independent_axis(const LoopFacts& loop, const Value& buffer,
                                                     int dimension) {
  return Tracer(loop, buffer, dimension).run();
}

void cut_independent_axis(Function& function, Op& loop, const LoopFacts& facts,
                          const IndependentAxis& independent, const Index& origin, int64_t count) {
  std::map<Value, Value> blocks;
  for (const auto& [array, dimension] : independent.dimensions) {
    if (!facts.defined.contains(array)) continue;
    Shape shape = array->shape;
    shape[dimension] = count;
    blocks[array] = array->space == Space::Buffer ? function.new_buffer(array->name, array->dtype, shape)
                                                  : function.new_tensor(array->name, array->dtype, shape);
  }
  const auto into_block = [&](Element element) -> Element {
    if (!blocks.contains(element.value)) return element;
    Index& at = element.at[independent.dimensions.at(element.value)];
    at = at - origin;
    return {blocks.at(element.value), element.at};
  };
  for_each_region(loop.regions[0], [&](Region& region) {
    for (Op& op : region.ops) {
      for (Value& result : op.results) result = blocks.contains(result) ? blocks.at(result) : result;
      if (!independent.axes.contains(&op)) continue;
      Axis& axis = op.axes[independent.axes.at(&op)];
      const Axis part = function.new_axis(as_symbol(axis.var)->name, count);
      Substitution shift;
      shift.set(axis.var, count == 1 ? origin : origin + part.var);
      axis = part;
      move_accesses(op, shift, into_block);
    }
  });
}

}  // namespace tilewright::passes
