#include "ir/effects.h"

#include <algorithm>

namespace tilewright::ir {

Effects effects_of(const Op& op) {
  Effects effects;
  const auto add = [&](const Op& each) {
    for (const Value& value : arrays_read(each)) effects.reads.insert(value);
    if (const auto* store = each.as<Store>()) effects.writes.insert(store->target.value);
    if (const auto* join = each.as<Join>()) effects.writes.insert(join->counter.value);
    for (const Region& region : each.regions)
      effects.reads.insert(region.yields.begin(), region.yields.end());
  };
  add(op);
  for (const Region& region : op.regions) walk(region, add);
  return effects;
}

bool intersect(const Values& a, const Values& b) {
  return std::ranges::any_of(a, [&](const Value& value) { return b.contains(value); });
}

void FixedIndices::add(const Op& op) {
  for_each_access(op, [&](const Element& element) {
    if (element.value->space != Space::Buffer) return;
    std::vector<Index>& fixed = indices_.try_emplace(element.value, element.at).first->second;
    size_t count = 0;
    while (count < fixed.size() && fixed[count].constant() && fixed[count] == element.at[count]) ++count;
    fixed.resize(count);
  });
  for (const Region& region : op.regions) {
    for (const Op& inner : region.ops) add(inner);
  }
}

std::span<const Index> FixedIndices::of(const Value& array) const {
  const auto found = indices_.find(array);
  return found == indices_.end() ? std::span<const Index>() : found->second;
}

void for_each_region(Region& region, const std::function<void(Region&)>& visit) {
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) for_each_region(inner, visit);
  }
  visit(region);
}

}  // namespace tilewright::ir
