#include "backends/device/share_operands.h"

#include <bit>

#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

// Whether the Map `part` gives the first items along each axis of what `whole` gives, and needs no padding.
bool is_start_of(const Op& part, const Op& whole) {
  constexpr int64_t kLeastRows = 16;
  constexpr int64_t kLeastRow = 128;  // so that both products want the same layout
  if (part.axes.size() != whole.axes.size()) return false;
  Substitution same;
  for (size_t a = 0; a < part.axes.size(); ++a) {
    const Axis& own = part.axes[a];
    const Axis& other = whole.axes[a];
    const int64_t side = offset(capacity(own));
    if (side < (a + 1 == part.axes.size() ? kLeastRow : kLeastRows) ||
        !std::has_single_bit(static_cast<uint64_t>(side)))
      return false;
    const bool is_shorter = own.extent.constant() && other.extent.constant() && side < offset(other.extent);
    if (own.extent != other.extent && !(is_shorter && a + 1 == part.axes.size())) return false;
    same.set(own.var, other.var);
  }
  ExprBuilder builder;
  return builder.splice(part.operands[0], same) == builder.splice(whole.operands[0]);
}

}  // namespace

void share_operands(Region& task) {
  for_each_region(task, [](Region& region) {
    std::map<Value, const Op*> maps;  // since memory last changed
    std::vector<const Op*> staged;
    for (Op& op : region.ops) {
      if (op.is<Store>() || !op.regions.empty()) maps.clear(), staged.clear();
      if (op.is<Map>()) maps[op.results[0]] = &op;
      if (!op.is<Contract>()) continue;
      const Element right = *op.operands[1].as_element();
      const auto own = maps.find(right.value);
      if (own == maps.end()) continue;
      const auto earlier =
          std::ranges::find_if(staged, [&](const Op* x) { return is_start_of(*own->second, *x); });
      if (earlier == staged.end()) {
        staged.push_back(own->second);
      } else {
        op.operands[1] = read({(*earlier)->results[0], right.at});
      }
    }
  });
}

}  // namespace tilewright::device
