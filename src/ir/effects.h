// What an operation does to arrays, with all that is nested in it.
#pragma once

#include <set>

#include <map>
#include "ir/function.h"

namespace tilewright::ir {

using Values = std::set<Value, ValueLess>;

struct Effects {
  Values reads;   // tensors, tiles and buffers
  Values writes;  // buffers
};

Effects effects_of(const Op& op);
bool intersect(const Values& a, const Values& b);

// Whether `op` affects control flow: it may skip the next operation, or repeat.
inline bool is_control(const Op& op) { return op.is<Loop>() || op.is<If>() || op.is<Break>(); }

inline bool is_banded(const Op& op) { return op.is<Loop>() && op.as<Loop>()->banded; }

// For each buffer that some operations access, the leading indices that are the same constants in all those
// accesses. `cache[3, i]` and `cache[4, i]` are then the same code, on different memory.
class FixedIndices {
 public:
  void add(const Op& op);  // with all that is nested in it
  [[nodiscard]] std::span<const Index> of(const Value& array) const;

 private:
  std::map<Value, std::vector<Index>, ValueLess> indices_;
};

// Visits a region and each region within it, the inner ones first.
void for_each_region(Region& region, const std::function<void(Region&)>& visit);

}  // namespace tilewright::ir
