// A packed matmul for a product with several axes of depth, of rows or of columns, as a convolution has. On
// each tile those are merged into one of each. An operand that is then not contiguous is unfolded into a
// tile.
#include <ranges>

#include "backends/cpu/product.h"
#include "ir/access.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/widening.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using namespace passes;

using AxisRun = std::vector<int>;  // axes of a product that become one, the outermost first

AxisRun own_axes(const Op& op, int operand) {
  AxisRun run = free_axes(op);
  std::erase_if(run, [&](int a) {
    return is_unit(op.axes[a]) || !op.operands[operand].depends_on(op.axes[a].var) ||
           op.operands[1 - operand].depends_on(op.axes[a].var);
  });
  return run;
}

// Only the outermost axis of a run may have a tail.
AxisRun without_inner_tails(const Op& op, AxisRun run) {
  for (int i = length(run) - 1; i > 0; --i) {
    if (!op.axes[run[i]].extent.constant()) return {run.begin() + i, run.end()};
  }
  return run;
}

// The reduced axes, in the order in which an operand has them in memory.
AxisRun depth_axes(const Op& op, const Expr& operand) {
  AxisRun run = all_axes(op);
  std::erase_if(run, [&](int a) { return op.axes[a].role != Role::Reduced || is_unit(op.axes[a]); });
  const auto stride = [&](int a) {
    int64_t longest_step = 0;
    for (const Element* element : operand.elements()) {
      const Array& array = *element->value;
      const Shape strides = array.space == Space::Tensor ? row_major_strides(array.shape) : array.strides;
      Index address;
      for (int d = 0; d < array.rank(); ++d) address = address + element->at[d] * strides[d];
      const std::optional<Index> step = slope(address, op.axes[a].var);
      longest_step =
          std::max(longest_step, step && step->constant() ? std::abs(offset(*step)) : Interval{}.high);
    }
    return longest_step;
  };
  std::ranges::stable_sort(run, std::greater{}, stride);
  return run;
}

class Merger {
 public:
  Merger(TaskBuilder& task, const Op& op) : task_(task), op_(op) {}

  // Returns the product with each run as one axis, which stands where the run's first did. It lacks operands.
  Op merge(const std::vector<AxisRun>& runs) {
    Op merged{.kind = op_.kind, .location = op_.location, .label = op_.label};
    for (int a = 0; a < length(op_.axes); ++a) {
      const auto run = std::ranges::find_if(runs, [&](const AxisRun& each) { return contains(each, a); });
      const bool stays = run == runs.end() ? op_.axes[a].role == Role::Free : a == run->front();
      if (!stays) continue;
      const AxisRun parts = run == runs.end() ? AxisRun{a} : *run;
      merged.axes.push_back(parts.size() == 1 ? op_.axes[a] : joined(parts));
      axes_[a] = merged.axes.back();
      parts_.push_back(parts);
    }
    return merged;
  }

  // An operand over the merged axes. It stays where it lies if it is contiguous along one of `wanted`.
  Expr operand(const Expr& given, const AxisRun& own, const AxisRun& depth,
               const std::vector<AxisRun>& wanted) {
    Expr in_place = substituted(given);
    const Element* plain = in_place.as_element();
    const std::optional<Element> element = plain != nullptr ? *plain : widened_element(in_place);
    const auto is_row = [&](const AxisRun& run) { return is_contiguous(*element, axes_.at(run.front())); };
    if (element && guards(*element).empty() && std::ranges::any_of(wanted, is_row)) return in_place;

    std::vector<int> lanes;
    lanes.reserve(wanted.size());
    for (const AxisRun& run : wanted) lanes.push_back(run.back());
    const bool is_deep = best_lane({.kind = Map{}, .axes = op_.axes, .operands = {given}}, task_.target,
                                   lanes) == depth.back();
    AxisRun last = is_deep ? own : depth;
    std::ranges::copy(is_deep ? depth : own, std::back_inserter(last));
    const std::vector<int> order = axes_ending_with(op_, given, last);
    Op map = map_over(task_, op_, given, order);
    map.lane = length(order) - 1;
    return substituted(read({place_nest(task_, std::move(map), "unfolded")[0], vars_of(op_, order)}));
  }

  // The sums with the axes that the product was given with.
  Value unmerged(const Op& merged, const Value& sums, const AxisRun& columns, const std::string& name) {
    if (sums->rank() == length(free_axes(op_))) return sums;
    Element sum{sums, {}};
    for (size_t m = 0; m < merged.axes.size(); ++m) {
      if (merged.axes[m].role != Role::Free) continue;
      Index& position = sum.at.emplace_back();
      for (const int a : parts_[m])
        position = position * op_.axes[a].extent + (is_unit(op_.axes[a]) ? 0 : op_.axes[a].var);
    }
    const std::vector<int> order = free_axes(op_);
    Op map = map_over(task_, op_, read(sum), order);
    map.lane = static_cast<int>(std::ranges::find(order, columns.back()) - order.begin());
    return place_nest(task_, std::move(map), name)[0];
  }

 private:
  Axis joined(const AxisRun& run) {
    Span all{0, 1, 1};
    std::string name;
    for (const int a : run) {
      all = {0, all.extent * op_.axes[a].extent, all.capacity * capacity(op_.axes[a])};
      name += as_symbol(op_.axes[a].var)->name;
    }
    const Axis axis = task_.local_axis(name, all, op_.axes[run[0]].role);
    Index rest = axis.var;
    for (auto a = run.rbegin(); a != run.rend(); ++a) {
      const Axis& part = op_.axes[*a];
      split_.set(part.var, *a == run.front() ? rest : floor_mod(rest, part.extent));
      if (*a != run.front()) rest = floor_div(rest, part.extent);
    }
    return axis;
  }

  [[nodiscard]] Expr substituted(const Expr& expr) const {
    ExprBuilder builder;
    return builder.finish(builder.splice(expr, split_));
  }

  TaskBuilder& task_;
  const Op& op_;
  Substitution split_;          // from the given axes to the merged ones
  std::map<int, Axis> axes_;    // the merged ones, by the first of their runs
  std::vector<AxisRun> parts_;  // of each merged axis
};

class Merged : public Form {
 public:
  constexpr Merged(int packed, std::string_view name, std::string_view description)
      : Form(name, description), packed_(packed) {}

  // Also a product whose last two axes are columns, if the last alone would leave lanes idle.
  [[nodiscard]] bool takes(const Op& producer) const override {
    constexpr int64_t kWholeVectors = 16;
    if (!producer.is<Contract>() || decodes(producer)) return false;
    const AxisRun columns = own_axes(producer, packed_);
    if (columns.empty() || own_axes(producer, 1 - packed_).empty()) return false;
    if (std::ranges::count(producer.axes, Role::Reduced, &Axis::role) > 1) return true;
    const int last = free_axes(producer).back();
    return contains(columns, last) && contains(columns, last - 1) &&
           producer.axes[last].extent.constant().value_or(0) % kWholeVectors != 0;
  }

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return dot_type(operand, target);
  }
  [[nodiscard]] bool has_one_depth() const override { return false; }

  // Each run is filled from its innermost axis.
  [[nodiscard]] std::vector<int64_t> first_blocks(const Op& producer) const override {
    constexpr int64_t kRunLength = 256;
    std::vector<int64_t> blocks(producer.axes.size(), 1);
    for (const AxisRun& run : {own_axes(producer, 0), own_axes(producer, 1),
                               depth_axes(producer, producer.operands[1 - packed_])}) {
      int64_t room = kRunLength;
      for (const int a : std::views::reverse(run)) {
        blocks[a] = std::clamp<int64_t>(room, 1, std::max<int64_t>(bounds(producer.axes[a].extent).high, 1));
        room /= blocks[a];
      }
    }
    return blocks;
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& onto) const override {
    const Expr& streamed = op.operands[1 - packed_];
    const AxisRun rows = without_inner_tails(op, own_axes(op, 1 - packed_));
    const AxisRun columns = without_inner_tails(op, own_axes(op, packed_));
    const AxisRun depth = depth_axes(op, streamed);
    if (rows.empty() || columns.empty() || depth.empty())
      throw Unschedulable("a packed product needs both rows and columns");
    if (without_inner_tails(op, depth) != depth) throw Unschedulable("an inner axis of its depth has a tail");

    Merger merger(task, op);
    Op merged = merger.merge({rows, columns, depth});
    merged.operands.resize(2);
    merged.operands[1 - packed_] = merger.operand(streamed, rows, depth, {depth});
    merged.operands[packed_] = merger.operand(op.operands[packed_], columns, depth, {depth, columns});
    return merger.unmerged(merged, packed_product(packed_).place(task, merged, result, onto), columns,
                           result);
  }

 private:
  int packed_;
};

}  // namespace

const Form& merged_product(int packed) {
  static const Merged kLeft(0, "merge_left",
                            "its axes are merged, and the left operand is unfolded and packed");
  static const Merged kRight(1, "merge_right",
                             "its axes are merged, and the right operand is unfolded and packed");
  return packed == 0 ? kLeft : kRight;
}

}  // namespace tilewright::cpu
