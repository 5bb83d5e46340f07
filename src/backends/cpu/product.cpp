#include "backends/cpu/product.h"

#include "ir/access.h"

namespace tilewright::cpu {

using namespace ir;

double Sizes::of(const Index& index) const {
  return std::max(static_cast<double>(evaluate(index, values)), 0.0);
}

double Sizes::points(const Op& op) const {
  double count = 1;
  for (const Axis& axis : op.axes) count *= of(axis.extent);
  return count;
}

Index work_bytes(const Op& op) {
  if (const Product* form = product_of(op)) return form->work_bytes(op);
  if (!op.is<TopK>() && !op.is<Sort>()) return 0;
  const Index items = capacity(op.axes[op.find(Role::Ordered)]) + (op.is<TopK>() ? op.as<TopK>()->k : 0);
  return (items + 64) * (int64_t{3} * (item_size(op.results[0]->dtype) + 4));
}

// Transposing is slower if a square of vectors does not fit in the registers.
double transpose_cycles(const Target& target) { return target.vector_registers >= 32 ? 3 : 6; }

int64_t longest(const Axis& axis) { return capacity(axis).constant().value_or(passes::kLongAxis); }

int own_axis(const Op& op, const Expr& operand, const Expr& other, int64_t unit, int64_t enough) {
  int best = -1;
  double most = 0;
  for (int a = 0; a < length(op.axes); ++a) {
    const Axis& axis = op.axes[a];
    if (axis.role != Role::Free || !operand.depends_on(axis.var) || other.depends_on(axis.var)) continue;
    const int64_t size = longest(axis);
    const double filled =
        static_cast<double>(std::min(size, enough) * size) / static_cast<double>(round_up(size, unit));
    if (filled >= most) std::tie(best, most) = std::pair(a, filled);
  }
  return best;
}

}  // namespace tilewright::cpu
