#include "passes/tiling/group.h"

#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

std::vector<const Op*> Group::members() const {
  std::vector<const Op*> all = stores;
  all.insert(all.end(), producers.begin(), producers.end());
  return all;
}

const Op* Group::producer(const Value& value) const {
  const auto found =
      std::ranges::find_if(producers, [&](const Op* op) { return contains(op->results, value); });
  return found == producers.end() ? nullptr : *found;
}

Substitution lookups_from_memory(const std::map<Value, Value>& workspaces) {
  Substitution substitution;
  substitution.on_lookup = [&workspaces](const Atom& atom) {
    const Value& array = atom.array->space == Space::Buffer ? atom.array : workspaces.at(atom.array);
    return lookup({array, atom.operands}, atom.bounds, atom.optional);
  };
  return substitution;
}

AxisClasses::AxisClasses(const Group& group) : group_(group) {
  const auto link = [&](const Op& reader, const Element& element, const Op& producer) {
    size_t d = 0;
    for (const Axis& made : producer.axes) {
      if (made.role == Role::Reduced || d == element.at.size()) continue;
      const Index& at = element.at[d++];
      if (made.role == Role::Ordered && producer.is<TopK>()) continue;  // the result has another axis there
      for (const Axis& axis : reader.axes) {
        if ((at - axis.var).constant() && of(axis) != of(made)) parent_[of(axis)] = of(made);
      }
    }
  };
  for (const auto* ops : {&group.stores, &group.producers}) {
    for (const Op* reader : *ops) {
      for (const Element* element : reader->elements()) {
        if (const Op* producer = group.producer(element->value)) link(*reader, *element, *producer);
      }
    }
  }
}

int AxisClasses::of(const Axis& axis) const {
  int id = symbol_id(axis.var);
  for (auto up = parent_.find(id); up != parent_.end(); up = parent_.find(id)) id = up->second;
  return id;
}

int AxisClasses::partner(const Axis& axis, const Op& store) const {
  const auto alike = [&](const Axis& other) { return of(other) == of(axis) && other.extent == axis.extent; };
  const std::vector<Axis>& first = group_.stores[0]->axes;
  if (&store == group_.stores[0]) return static_cast<int>(&axis - first.data());
  if (std::ranges::count_if(first, alike) != 1 || std::ranges::count_if(store.axes, alike) != 1) return -1;
  return static_cast<int>(std::ranges::find_if(store.axes, alike) - store.axes.begin());
}

std::vector<const Axis*> looped_axes(const Op& op) {
  std::vector<const Axis*> axes;
  for (const Axis& axis : op.axes) {
    if (op.is<Store>() || axis.role == Role::Reduced || (axis.role == Role::Ordered && op.is<TopK>())) {
      axes.push_back(&axis);
    }
  }
  return axes;
}

}  // namespace tilewright::passes
