// A packed matmul for a product with several axes of depth, of rows or of columns, as a convolution has. On
// each tile those are merged into one of each. Overlapping rows are streamed from the window that holds them
// all. Any other operand that is then not contiguous is unfolded into a tile.
#include <ranges>

#include "backends/cpu/products/packed.h"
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

// Whether rows of the operand share their items, as sliding windows do.
bool slides_along(const Op& op, const Expr& operand, int reduced) {
  const auto slides = [&](const Index& at) {
    return depends_on(at, op.axes[reduced].var) && std::ranges::any_of(op.axes, [&](const Axis& axis) {
             return axis.role == Role::Free && depends_on(at, axis.var);
           });
  };
  return std::ranges::any_of(
      operand.elements(), [&](const Element* element) { return std::ranges::any_of(element->at, slides); });
}

// Windows can be streamed in any order, so the other operand decides it. But the `group` items that one lane
// takes must lie side by side, so then the innermost axis is one that the windows do not slide along.
AxisRun depth_order(const Op& op, int packed, int group) {
  const auto slides = [&](int a) { return slides_along(op, op.operands[1 - packed], a); };
  AxisRun run = depth_axes(op, op.operands[1 - packed]);
  if (std::ranges::none_of(run, slides)) return run;
  run = depth_axes(op, op.operands[packed]);
  const auto fills_lanes = [&](int a) { return !slides(a) && floor_mod(op.axes[a].extent, group) == 0; };
  const auto last = std::find_if(run.rbegin(), run.rend(), fills_lanes);
  if (group > 1 && last != run.rend()) std::rotate(last.base() - 1, last.base(), run.end());
  return run;
}

// The operand, read from a copy of the box around its items, if that is no larger than its unfolded rows.
// The copy is contiguous along `innermost`, unless that is -1.
std::optional<Expr> from_window(TaskBuilder& task, const Op& op, const Expr& operand, int innermost) {
  const Element* plain = operand.as_element();
  const std::optional<Element> element = plain != nullptr ? *plain : widened_element(operand);
  if (!element || has_lookup(*element)) return std::nullopt;
  Op copy{.kind = Map{}, .location = op.location, .label = op.label};
  Element source{element->value, {}};
  std::vector<Index> within;
  Index room = 1;
  for (int d = 0; d < length(element->at); ++d) {
    const Index& at = element->at[d];
    const std::optional<Span> span = span_of(at, element->value->shape[d], op.axes);
    if (!span) return std::nullopt;
    const Axis& axis = copy.axes.emplace_back(task.local_axis("i", *span, Role::Free));
    source.at.push_back(is_unit(axis) ? span->origin : span->origin + axis.var);
    within.push_back(at - span->origin);
    room = room * span->capacity;
    if (innermost >= 0 && slope(at, op.axes[innermost].var) == Index(1)) copy.lane = d;
  }
  Index unfolded = 1;
  for (const int a : axes_ending_with(op, operand, {})) unfolded = unfolded * capacity(op.axes[a]);
  if (!provably_at_most(room, unfolded) || (innermost >= 0 && copy.lane < 0)) return std::nullopt;
  copy.operands = {converted(read(source), operand.dtype())};
  return read({place_nest(task, std::move(copy), "window")[0], within});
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

  // The streamed operand over the merged axes.
  Expr streamed(const Expr& given, const AxisRun& rows, const AxisRun& depth) {
    const Expr widened = converted(given, dot_type(given.dtype(), task_.target));
    const auto is_listed = [&](const Expr& expr) {
      return expr.as_element() != nullptr && has_offsets(*expr.as_element(), axes_.at(depth.front()));
    };
    if (Expr in_place = substituted(widened); is_listed(in_place)) return in_place;
    if (std::optional<Expr> contiguous = as_rows(given, {depth})) return *contiguous;
    const int group = dot_group(widened.dtype());
    const auto slides = [&](int a) { return slides_along(op_, given, a); };
    if (group == 1 || (std::ranges::any_of(depth, slides) && !slides(depth.back()) &&
                       floor_mod(op_.axes[depth.back()].extent, group) == 0)) {
      if (const auto window = from_window(task_, op_, widened, group == 1 ? -1 : depth.back()))
        return substituted(*window);
    }
    return operand(given, rows, depth, {depth});
  }

  // The columns over the merged axes, in a tile in which they lie side by side along `lane`.
  Expr shifted(const Expr& given, int lane, const AxisRun& depth) {
    const auto suits = [&](const Expr& expr) {
      const Element* element = expr.as_element();
      return element != nullptr && is_contiguous(*element, op_.axes[lane]) &&
             has_offsets(*element, axes_.at(depth.front()));
    };
    const Expr widened = converted(given, dot_type(given.dtype(), task_.target));
    if (dot_group(widened.dtype()) == 1 && op_.axes[lane].extent.constant()) {
      if (Expr in_place = substituted(widened); suits(in_place)) return in_place;
      const std::optional<Expr> window = from_window(task_, op_, widened, lane);
      if (window && suits(substituted(*window))) return substituted(*window);
    }
    throw Unschedulable("its columns do not lie side by side in a window");
  }

  // An operand over the merged axes. It stays where it lies if it is contiguous along one of `wanted`.
  Expr operand(const Expr& given, const AxisRun& own, const AxisRun& depth,
               const std::vector<AxisRun>& wanted) {
    if (std::optional<Expr> contiguous = as_rows(given, wanted)) return *contiguous;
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
  [[nodiscard]] std::optional<Expr> as_rows(const Expr& given, const std::vector<AxisRun>& wanted) const {
    Expr in_place = substituted(given);
    const Element* plain = in_place.as_element();
    const std::optional<Element> element = plain != nullptr ? *plain : widened_element(in_place);
    const auto is_row = [&](const AxisRun& run) { return is_contiguous(*element, axes_.at(run.front())); };
    const bool suits = element && guards(*element).empty() && std::ranges::any_of(wanted, is_row);
    return suits ? std::optional(std::move(in_place)) : std::nullopt;
  }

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

// Where axes that were not merged have gone.
AxisRun positions_in(const Op& merged, const Op& given, AxisRun run) {
  for (int& a : run)
    a = static_cast<int>(std::ranges::find(merged.axes, given.axes[a].var, &Axis::var) - merged.axes.begin());
  return run;
}

// Each run is filled from its innermost axis.
std::vector<int64_t> filled_runs(const Op& producer, int packed) {
  constexpr int64_t kRunLength = 256;
  std::vector<int64_t> blocks(producer.axes.size(), 1);
  for (const AxisRun& run :
       {own_axes(producer, 0), own_axes(producer, 1), depth_order(producer, packed, 1)}) {
    int64_t room = kRunLength;
    for (const int a : std::views::reverse(run)) {
      blocks[a] = std::clamp<int64_t>(room, 1, std::max<int64_t>(bounds(producer.axes[a].extent).high, 1));
      room /= blocks[a];
    }
  }
  return blocks;
}

class Merged : public Form {
 public:
  constexpr Merged(int packed, std::string_view name, std::string_view description)
      : Form(name, description), packed_(packed) {}

  // Also a product with several axes of rows or columns, if the last alone would leave registers idle.
  [[nodiscard]] bool takes(const Op& producer) const override {
    constexpr int64_t kWholeVectors = 16;
    if (!producer.is<Contract>() || decodes(producer)) return false;
    const std::array runs{own_axes(producer, 0), own_axes(producer, 1)};
    if (runs[0].empty() || runs[1].empty()) return false;
    if (std::ranges::count(producer.axes, Role::Reduced, &Axis::role) > 1) return true;
    return std::ranges::any_of(runs, [&](const AxisRun& run) {
      return run.size() > 1 && producer.axes[run.back()].extent.constant().value_or(0) % kWholeVectors != 0;
    });
  }

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return dot_type(operand, target);
  }
  [[nodiscard]] bool has_one_depth() const override { return false; }

  [[nodiscard]] std::vector<int64_t> first_blocks(const Op& producer) const override {
    return filled_runs(producer, packed_);
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const override {
    const Expr& streamed = op.operands[1 - packed_];
    const AxisRun rows = without_inner_tails(op, own_axes(op, 1 - packed_));
    const AxisRun columns = without_inner_tails(op, own_axes(op, packed_));
    const AxisRun depth = depth_order(op, packed_, dot_group(dot_type(streamed.dtype(), task.target)));
    if (rows.empty() || columns.empty() || depth.empty())
      throw Unschedulable("a packed product needs both rows and columns");
    if (without_inner_tails(op, depth) != depth) throw Unschedulable("an inner axis of its depth has a tail");

    Merger merger(task, op);
    Op merged = merger.merge({columns, depth});
    merged.operands.resize(2);
    merged.operands[1 - packed_] = merger.streamed(streamed, rows, depth);
    merged.operands[packed_] = merger.operand(op.operands[packed_], columns, depth, {depth, columns});
    return merger.unmerged(
        merged, place_packed(task, merged, packed_, positions_in(merged, op, rows), result), columns, result);
  }

 private:
  int packed_;
};

// The windows are the columns, and nothing is packed.
class Shifted : public Form {
 public:
  constexpr Shifted() : Form("shifted", "neighbouring windows fill the lanes, and nothing is packed") {}

  [[nodiscard]] bool takes(const Op& producer) const override {
    return producer.is<Contract>() && !decodes(producer) && windows_of(producer) >= 0;
  }
  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return dot_type(operand, target);
  }
  [[nodiscard]] bool has_one_depth() const override { return false; }
  [[nodiscard]] std::vector<int64_t> first_blocks(const Op& producer) const override {
    return filled_runs(producer, windows_of(producer));
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const override {
    const int side = windows_of(op);
    if (side < 0) throw Unschedulable("a tile has no overlapping windows");
    const AxisRun rows = without_inner_tails(op, own_axes(op, 1 - side));
    const AxisRun depth = depth_axes(op, op.operands[1 - side]);
    if (without_inner_tails(op, depth) != depth) throw Unschedulable("an inner axis of its depth has a tail");
    const int lane = own_axes(op, side).back();

    Merger merger(task, op);
    Op merged = merger.merge({depth});
    merged.operands.resize(2);
    merged.operands[side] = merger.shifted(op.operands[side], lane, depth);
    const Expr& streamed = op.operands[1 - side];
    merged.operands[1 - side] =
        merger.streamed(converted(streamed, merged.operands[side].dtype()), rows, depth);
    return place_packed(task, merged, side, positions_in(merged, op, rows), result,
                        positions_in(merged, op, {lane})[0]);
  }

 private:
  // The operand that slides, or -1.
  static int windows_of(const Op& op) {
    if (own_axes(op, 0).empty() || own_axes(op, 1).empty()) return -1;
    for (const int side : {1, 0}) {
      const auto slides = [&](int a) { return slides_along(op, op.operands[side], a); };
      if (std::ranges::any_of(depth_axes(op, op.operands[side]), slides)) return side;
    }
    return -1;
  }
};

}  // namespace

const Form& shifted_product() {
  static const Shifted kShifted;
  return kShifted;
}

const Form& merged_product(int packed) {
  static const Merged kLeft(0, "merge_left", "its axes are merged, and the left operand is packed");
  static const Merged kRight(1, "merge_right", "its axes are merged, and the right operand is packed");
  return packed == 0 ? kLeft : kRight;
}

}  // namespace tilewright::cpu
