#include "passes/drop_checks.h"

#include "ir/effects.h"
#include "passes/ranges.h"

namespace tilewright::passes {

using namespace ir;

bool drop_checks(Function& function) {
  const Ranges ranges(function);
  bool changed = false;
  for_each_region(function.body, [&](Region& region) {
    for (Op& op : region.ops) {
      const auto* check = op.as<Validate>();
      if (check == nullptr) continue;
      const Interval range = ranges.of(op.operands[0]);
      if (range.low < 0 || range.high >= check->size.constant().value_or(0)) continue;
      op.kind = Map{};
      changed = true;
    }
  });
  return changed;
}

}  // namespace tilewright::passes
