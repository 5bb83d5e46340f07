#include "ir/chain.h"

#include <utility>

#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::ir {
namespace {

// For each dimension of a member's result, the corresponding axis of the chain's head.
Alignment result_alignment(std::span<const Op> chain, size_t member) {
  if (member > 0) return align(chain.first(member), chain[member]).value_or(Alignment{});
  Alignment own;
  for (int a = 0; a < length(chain[0].axes); ++a) {
    if (chain[0].axes[a].role == Role::Free) own.push_back(is_unit(chain[0].axes[a]) ? -1 : a);
  }
  return own;
}

std::optional<Alignment> align_by(const Element& element, const Alignment& dimensions, const Op& next) {
  Alignment alignment(next.axes.size(), -1);
  for (size_t d = 0; d < dimensions.size(); ++d) {
    if (dimensions[d] < 0) continue;
    const auto axis = std::ranges::find(next.axes, element.at[d], &Axis::var);
    if (axis == next.axes.end() || axis->extent != element.value->shape[d]) return std::nullopt;
    if (std::exchange(alignment[axis - next.axes.begin()], dimensions[d]) >= 0) return std::nullopt;
  }
  for (size_t a = 0; a < alignment.size(); ++a) {
    if (alignment[a] < 0 && !is_unit(next.axes[a])) return std::nullopt;
  }
  return alignment;
}

}  // namespace

std::span<const Op> chain_at(std::span<const Op> ops, size_t first) {
  size_t end = first + 1;
  while (end < ops.size() && ops[end].chained) ++end;
  return ops.subspan(first, end - first);
}

std::optional<Alignment> align(std::span<const Op> chain, const Op& next) {
  std::optional<Alignment> found;
  const std::vector<const Element*> elements = next.elements();
  for (size_t member = 0; member < chain.size(); ++member) {
    for (const Element* element : elements) {
      if (!contains(chain[member].results, element->value)) continue;
      const auto alignment = align_by(*element, result_alignment(chain, member), next);
      if (!alignment || (found && found != alignment)) return std::nullopt;
      found = alignment;
    }
  }
  return found && next.lane >= 0 && (*found)[next.lane] == chain[0].lane ? found : std::nullopt;
}

bool outlives_chain(const Region& region, size_t position) {
  const Value& result = region.ops[position].results[0];
  const auto later = std::span(region.ops).subspan(position + chain_at(region.ops, position).size());
  return contains(region.yields, result) || std::ranges::any_of(later, [&](const Op& op) {
           return op.regions.empty() ? contains(arrays_read(op), result)
                                     : effects_of(op).reads.contains(result);
         });
}

}  // namespace tilewright::ir
