#include "frontend/added_masks.h"

#include "frontend/nest.h"
#include "ir/exclusion.h"

namespace tilewright::frontend {

Tensor with_added_masks(const Operation& op, const Tensor& scores, DType dtype) {
  if (!handle(scores).storage || !ir::is_float(scores.dtype())) return scores;
  // Past a write or a loop, a formula may no longer give what it gave.
  constexpr int kFurthestBack = 256;
  const std::vector<ir::Op>& ops = op.graph()->scope()->ops;
  const auto maker = [&](const ir::Value& value) -> const ir::Op* {
    bool is_stale = false;
    for (int i = length(ops) - 1; i >= std::max(length(ops) - kFurthestBack, 0); --i) {
      const auto is_buffer = [](const ir::Value& array) { return array->space == ir::Space::Buffer; };
      if (contains(ops[i].results, value))
        return is_stale && ops[i].is<ir::Map>() && std::ranges::any_of(arrays_read(ops[i]), is_buffer)
                   ? nullptr
                   : &ops[i];
      is_stale = is_stale || ops[i].is<ir::Store>() || ops[i].is<ir::Call>() || !ops[i].regions.empty();
    }
    return nullptr;
  };
  Nest nest(op, dims(scores));
  const Item score = nest.read(scores, dtype);
  const auto exclusion = ir::find_exclusion(score.expr(), ir::lowest(dtype), true, maker);
  if (!exclusion || !exclusion->has_sum) return scores;
  return nest.map(select(nest.read(exclusion->formula), score.constant(ir::lowest(dtype)), score));
}

}  // namespace tilewright::frontend
