#include "passes/tiling/mask_guards.h"

#include <bit>
#include <utility>

#include "ir/access.h"
#include "passes/backend.h"
#include "passes/ranges.h"
#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The Minimum or Maximum of `formula`, which has the reduction's axes, over these spans.
Index extreme_in_tile(TaskBuilder& task, const Op& reduction, const Expr& formula, Fn combine,
                      const Window& spans, const BlockMaker& maker) {
  Op whole{.kind = Map{}, .operands = {formula}, .location = reduction.location, .label = reduction.label};
  Window box;
  for (size_t a = 0; a < spans.size(); ++a) {
    if (!formula.depends_on(reduction.axes[a].var)) continue;
    whole.axes.push_back({reduction.axes[a].var, reduction.axes[a].extent, Role::Reduced});
    box.push_back(spans[a]);
  }
  Op op = maker.on_box(whole, box);
  // A table of blocks has one item for a tile that lies within a block.
  std::erase_if(op.axes, [&](const Axis& axis) { return !op.operands[0].depends_on(axis.var); });
  if (!op.axes.empty()) op.kind = Reduce{combine};
  return lookup({place_nest(task, std::move(op), "extreme")[0], {}}, range_of(formula.dtype()));
}

// What data keep is unknown. But a larger tile more often straddles an edge, and edges tend to lie at
// multiples of a power of two.
double guess_kept(const Op& reduction, const Mask& mask, const Window& spans) {
  constexpr double kLongRun = 768;
  constexpr double kMisaligned = 1.1;
  double share = 0.5;
  for (size_t a = 0; a < spans.size(); ++a) {
    const Axis& axis = reduction.axes[a];
    if (!mask.kept.depends_on(axis.var)) continue;
    const int64_t size = spans[a].capacity.constant().value_or(1);
    const bool is_aligned = std::has_single_bit(static_cast<uint64_t>(size)) || axis.extent == size;
    share *= (1 + static_cast<double>(size) / kLongRun) * (is_aligned ? 1 : kMisaligned);
  }
  return share;
}

}  // namespace

Window guard_block(TaskBuilder& task, ReductionLoop& loop, const Op& reduction, const Mask& mask,
                   const Window& spans, const BlockMaker& maker) {
  const bool reads_masks = traits_of(task.target).reads_masks && mask.saves_product;
  const MaskBounds by_position = bound_mask(mask, reduction, spans, {.looks_up = !reads_masks});
  Window block =
      maker.within(provably_at_most(1, by_position.may_keep)
                       ? 0
                       : loop.only_if(by_position.may_keep, has_lookup(by_position.may_keep) ? 1 : 0));
  if (!reads_masks) return block;

  bool is_guessed = false;
  bool varies = false;  // within a tile, in what has been measured
  const auto guard = [&](const Index& condition) {
    if (provably_at_most(1, condition)) return;
    const bool guesses = varies && !std::exchange(is_guessed, true);
    block = maker.within(loop.only_if(condition, guesses ? guess_kept(reduction, mask, block) : 1));
  };
  const auto measure = [&](const Expr& formula, Fn combine) {
    for (size_t a = 0; a < block.size(); ++a)
      varies = varies || (block[a].extent != 1 && formula.depends_on(reduction.axes[a].var));
    return extreme_in_tile(task, reduction, formula, combine, block, maker);
  };
  bool is_rough = by_position.is_rough;
  if (by_position.needs_data) {
    const MaskBounds by_data = bound_mask(mask, reduction, block, {.looks_up = true, .measure = measure});
    guard(by_data.may_keep);
    is_rough = by_data.is_rough;
  }
  if (is_rough) {
    ExprBuilder builder;
    guard(measure(builder.finish(builder.convert(builder.splice(mask.kept), DType::Int32)), Fn::Maximum));
  }
  return block;
}

}  // namespace tilewright::passes
