#include "passes/tiling/notes.h"

#include "ir/access.h"
#include "ir/decoding.h"
#include "support/support.h"

namespace tilewright::passes {

using namespace ir;

namespace {

// The type that an operand had before it was converted for the product.
DType given_type(const Expr& operand) {
  const auto* last = std::get_if<Apply>(&operand.nodes.back().what);
  return last != nullptr && last->fn == Fn::Convert ? operand.nodes[last->operands[0]].dtype
                                                    : operand.dtype();
}

// The exponentials of an online softmax are float32, whatever its scores were made of.
bool is_mixed(const Op& product) {
  const std::array given{product.is<Contract>() ? given_type(product.operands[0]) : DType::Float32,
                         given_type(product.operands[1])};
  return product.operands[1].dtype() == DType::Float32 && contains(given, DType::Float32) &&
         contains(given, DType::BFloat16);
}

}  // namespace

std::vector<TileNote> describe_tiles(const ScheduleSpace& space, const Schedule& schedule) {
  std::vector<TileNote> tiles;
  std::set<size_t> described;
  for (const auto* ops : {&space.group.stores, &space.group.producers}) {
    for (const Op* op : *ops) {
      for (const Axis* axis : looped_axes(*op)) {
        if (is_unit(*axis) || !described.insert(space.knob_of(*axis)).second) continue;
        const int id = symbol_id(axis->var);
        const int64_t size = schedule.blocks.at(id);
        const bool is_whole = axis->extent.constant() && offset(axis->extent) <= size;
        const char* role = is_whole                         ? "whole"
                           : schedule.parallel.contains(id) ? "tasks"
                           : op == schedule.split           ? "split"
                                                            : "loop";
        tiles.push_back({as_symbol(axis->var)->name, to_string(axis->extent),
                         is_whole ? offset(axis->extent) : size, role});
      }
    }
  }
  return tiles;
}

std::vector<std::string> describe_masks(const ScheduleSpace& space, const Schedule& schedule) {
  const Masks masks = find_masks(space.group);
  std::vector<std::string> conditions;
  for (const Op* op : space.group.producers) {
    const auto is_cut = [&](const Axis* axis) {
      return !provably_at_most(axis->extent, schedule.blocks.at(symbol_id(axis->var)));
    };
    if (!masks.contains(op) || std::ranges::none_of(looped_axes(*op), is_cut)) continue;
    const Mask& mask = masks.at(op);
    if (mask.saves_product || mask.kept.elements().empty()) conditions.push_back(describe(mask, *op));
  }
  return conditions;
}

std::vector<std::string> describe_products(const ScheduleSpace& space, const Schedule& schedule) {
  std::vector<std::string> products;
  for (const Op* op : space.contractions) {
    const std::string extents =
        join(op->axes, " x ", [](const Axis& axis) { return to_string(axis.extent); });
    if (decodes(*op)) {
      products.push_back(text(extents, ", ", op->operands[0].dtype(), " by ",
                              op->as<Contract>()->decoding->summary(), ": ",
                              schedule.forms.at(op)->description));
      continue;
    }
    products.push_back(text(op->is<ExpContract>() ? "online softmax, " : "", extents, ", ",
                            op->operands[1].dtype(), ": ", schedule.forms.at(op)->description));
    if (is_mixed(*op)) {
      products.back() +=
          ". A mixed product: its bfloat16 operand is widened. For a bfloat16 product, round the float32 "
          "operand with .astype(tw.bfloat16)";
    }
  }
  return products;
}

}  // namespace tilewright::passes
