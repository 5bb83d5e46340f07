#include "passes/tiling/workspace_layout.h"

#include "ir/access.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// Sets of the free axes that stand for one thing throughout a function, such as an image's width.
class AxisSets {
 public:
  [[nodiscard]] int of(const Index& var) const {
    int id = symbol_id(var);
    for (auto up = parents_.find(id); up != parents_.end(); up = parents_.find(id)) id = up->second;
    return id;
  }
  // The later set joins the earlier, which keeps the paths short.
  void join(const Index& a, const Index& b) {
    const auto [first, second] = std::minmax({of(a), of(b)});
    if (first != second) parents_[second] = first;
  }

 private:
  std::map<int, int> parents_;
};

bool moves_along(const Index& at, const Axis& axis) { return slope(at, axis.var).value_or(0) != 0; }

class LayoutChooser {
 public:
  LayoutChooser(const Function& function, const Target& target) : target_(target) {
    walk(function.body, [&](const Op& op) {
      if (op.is_primitive()) note(op);
    });
  }

  [[nodiscard]] std::map<Value, int, ValueLess> choose() const {
    std::set<int> sliding;
    for (const Index& var : sliding_) sliding.insert(related_.of(var));
    const auto slides = [&](const Index& var) { return sliding.contains(related_.of(var)); };
    std::set<int> columns;
    for (const Op* product : products_) {
      if (const Axis* axis = columns_of(*product, slides)) columns.insert(same_.of(axis->var));
    }
    std::map<Value, int, ValueLess> innermost;
    for (const auto& [tensor, vars] : dimensions_) {
      for (int d = 0; d + 1 < length(vars); ++d) {
        if (columns.contains(same_.of(vars[d])) && std::any_of(vars.begin() + d + 1, vars.end(), slides))
          innermost[tensor] = d;
      }
    }
    return innermost;
  }

 private:
  void note(const Op& op) {
    for (const Element* element : op.elements()) {
      const auto made = dimensions_.find(element->value);
      for (size_t d = 0; d < element->at.size(); ++d) {
        const Index& at = element->at[d];
        const bool is_window = std::ranges::any_of(
            op.axes, [&](const Axis& axis) { return axis.role == Role::Reduced && moves_along(at, axis); });
        for (const Axis& axis : op.axes) {
          if (axis.role != Role::Free || !moves_along(at, axis)) continue;
          if (is_window && overlaps(op, at, axis)) sliding_.push_back(axis.var);
          if (made == dimensions_.end()) continue;
          related_.join(axis.var, made->second[d]);
          if ((at - axis.var).constant()) same_.join(axis.var, made->second[d]);
        }
      }
    }
    if (op.is<Contract>() && !decodes(op)) products_.push_back(&op);
    if (op.is<Map>() || op.is<Concat>() || op.is<Reduce>() || op.is<Contract>())
      dimensions_[op.results[0]] = op.result_vars();
  }

  // Whether neighbours along `axis` read some of the same items. If not, `at` is only a reshape.
  static bool overlaps(const Op& op, const Index& at, const Axis& axis) {
    Index width = 1;
    for (const Axis& tap : op.axes) {
      if (tap.role == Role::Reduced)
        width = width + (tap.extent - 1) * std::abs(slope(at, tap.var).value_or(0).constant().value_or(0));
    }
    return !provably_at_most(width, std::abs(slope(at, axis.var).value_or(0).constant().value_or(0)));
  }

  // The one axis of the operand that lacks the sliding ones, if it fills a vector.
  template <class Slides>
  [[nodiscard]] const Axis* columns_of(const Op& product, const Slides& slides) const {
    for (const int side : {0, 1}) {
      const Axis* columns = nullptr;
      bool has_sliding_rows = false;
      for (const Axis& axis : product.axes) {
        if (axis.role != Role::Free || is_unit(axis)) continue;
        if (!product.operands[side].depends_on(axis.var)) {
          has_sliding_rows = has_sliding_rows || slides(axis.var);
        } else if (!product.operands[1 - side].depends_on(axis.var) && !slides(axis.var) &&
                   provably_at_most(target_.vector_bytes / item_size(product.results[0]->dtype),
                                    axis.extent)) {
          columns = &axis;
        }
      }
      if (has_sliding_rows && columns != nullptr) return columns;
    }
    return nullptr;
  }

  const Target& target_;
  std::map<Value, std::vector<Index>, ValueLess> dimensions_;  // the axes that made them
  AxisSets same_;                                              // but for a shift
  AxisSets related_;                                           // by any linear index
  std::vector<Index> sliding_;
  std::vector<const Op*> products_;
};

}  // namespace

std::map<Value, int, ValueLess> choose_innermost(const Function& function, const Target& target) {
  return LayoutChooser(function, target).choose();
}

}  // namespace tilewright::passes
