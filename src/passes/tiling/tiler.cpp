#include "passes/tiling/tiler.h"

#include <numeric>
#include <utility>

#include "ir/access.h"
#include "passes/backend.h"
#include "passes/positions.h"
#include "passes/tiling/exp_contract.h"
#include "passes/tiling/form.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/mask_guards.h"
#include "passes/tiling/reduction_loop.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A window of a producer's results, in scratch.
struct Tile {
  const Op* producer;
  Window window;
  std::vector<Value> values;
};

std::string name_of(const Axis& axis) { return as_symbol(axis.var)->name; }

bool takes_long_rows(const Op* op) {
  const auto is_long = [](const Axis& axis) { return axis.role == Role::Ordered && !axis.extent.constant(); };
  return (op->is<Scan>() || op->is<Sort>()) && std::ranges::any_of(op->axes, is_long);
}

class Tiler {
 public:
  Tiler(Function& function, const Group& group, const GroupFacts& facts, const Schedule& schedule,
        const Target& target)
      : task_(function, target), group_(group), facts_(facts), schedule_(schedule) {}

  std::vector<Op> run() && {
    std::vector<std::pair<const Axis*, Span>> grid;
    for (const int position : order(*group_.stores[0])) {
      const Axis& axis = group_.stores[0]->axes[position];
      const Stretch points = stretch(*group_.stores[0], position, block(axis));
      if (!schedule_.parallel.contains(symbol_id(axis.var)) || is_whole(points.axis, points.block)) continue;
      grid.emplace_back(&axis, span(points, task_.add_grid_axis(name_of(axis) + "_block", points.blocks())));
    }
    for (const Op* store : group_.stores) {
      std::vector<std::optional<Span>> given(store->axes.size());
      for (const auto& [axis, span] : grid) given.at(facts_.classes.partner(*axis, *store)) = span;
      place_store(*store, given);
    }
    std::vector<Op> ops = std::move(task_).finish(*group_.stores[0]);
    backend().finish_task(task_.function, ops.back(), group_, schedule_, task_.target);
    return ops;
  }

 private:
  [[nodiscard]] const Backend& backend() const { return *task_.target.backend; }

  [[nodiscard]] int64_t block(const Axis& axis) const { return schedule_.blocks.at(symbol_id(axis.var)); }
  static bool is_whole(const Axis& axis, int64_t block) {
    return axis.extent.constant() && offset(axis.extent) <= block;
  }

  // The points along an axis of a Store that this launch covers: all, or those of its band.
  struct Stretch {
    Index first;
    Axis axis;  // with their number as its extent
    int64_t block;

    [[nodiscard]] Index blocks() const { return ceil_div(axis.extent, block); }
  };

  [[nodiscard]] Stretch stretch(const Op& store, int position, int64_t block) const {
    const Band* band = group_.band;
    if (band == nullptr || band->axes.at(&store) != position) return {0, store.axes[position], block};
    return {band->first, {store.axes[position].var, band->count}, std::min(block, band->rows)};
  }

  Span span(const Stretch& points, const Index& number) {
    Span part = task_.block(points.axis, points.block, number);
    part.origin = points.first + part.origin;
    return part;
  }

  [[nodiscard]] Element in_band(Element element) const {
    if (group_.band == nullptr) return element;
    const auto held = group_.band->buffers.find(element.value);
    if (held == group_.band->buffers.end()) return element;
    Index& row = element.at[held->second];
    if (slope(row, group_.band->first) != Index(1)) throw Unschedulable("a tile reaches beyond its band");
    row = row - group_.band->first;
    return element;
  }

  [[nodiscard]] std::vector<int> order(const Op& store) const {
    if (&store == group_.stores[0] && !schedule_.order.empty()) return schedule_.order;
    std::vector<int> natural(store.axes.size());
    std::iota(natural.begin(), natural.end(), 0);
    return natural;
  }

  // Such a loop keeps a product's other operand at hand. Where cores are many, it is shared among tasks too.
  Index open_blocks(const Op& store, const Axis& axis, const Index& blocks, bool is_outermost) {
    const std::string name = name_of(axis) + "_block";
    const int64_t most = backend().traits.most_blocks_in_task;
    if (most == 0 || !is_outermost || schedule_.forms.empty() || group_.serial || group_.stores.size() > 1 ||
        scatters_along(store, axis) || provably_at_most(blocks, most))
      return task_.open_loop(name, blocks);
    const Index first = most * task_.add_grid_axis(name_of(axis) + "_part", ceil_div(blocks, most));
    return first + task_.open_loop(name, task_.let("count", min(blocks - first, most), {1, most}));
  }

  void place_store(const Op& store, const std::vector<std::optional<Span>>& given) {
    // A scatter's points keep their order only if no tile spans two of the axes that it scatters along.
    auto ordered =
        std::ranges::count_if(store.axes, [&](const Axis& axis) { return scatters_along(store, axis); });
    Window spans(store.axes.size());
    int loops = 0;
    for (const int position : order(store)) {
      const Axis& axis = store.axes[position];
      const int64_t size = scatters_along(store, axis) && --ordered > 0 ? 1 : block(axis);
      const Stretch points = stretch(store, position, size);
      if (const std::optional<Span>& known = given[position]) {
        spans[position] = *known;
      } else if (is_whole(points.axis, points.block)) {
        spans[position] = {points.first, points.axis.extent, points.axis.extent};
      } else {
        spans[position] = span(points, open_blocks(store, axis, points.blocks(), loops == 0));
        ++loops;
      }
    }
    place_nest(task_, on_box(store, spans), "");
    while (loops-- > 0) task_.close_loop();
    may_split_ = false;  // every split of a reduction would repeat this Store
  }

  // `op` on a box of its iteration space, reading tiles and buffers. It lacks results.
  Op on_box(const Op& op, const Window& spans) {
    Op local{.kind = op.kind, .location = op.location, .label = op.label};
    Substitution shift;
    shift.on_lookup = [this](const Atom& atom) {
      const Value& array =
          atom.array->space == Space::Buffer ? atom.array : group_.workspaces->at(atom.array);
      return lookup(in_band({array, atom.operands}), atom.bounds, atom.optional);
    };
    for (size_t a = 0; a < spans.size(); ++a) {
      const Axis& axis =
          local.axes.emplace_back(task_.local_axis(name_of(op.axes[a]), spans[a], op.axes[a].role));
      shift.set(op.axes[a].var, is_unit(axis) ? spans[a].origin : spans[a].origin + axis.var);
    }
    if (auto* store = std::get_if<Store>(&local.kind))
      store->target = in_band({store->target.value, shift(store->target.at)});
    if (op.is<Concat>()) {
      cut_pieces(op, spans[op.as<Concat>()->axis].origin, shift, local);
    } else {
      for (const Expr& operand : op.operands) local.operands.push_back(localise(operand, shift, &local.axes));
    }
    return local;
  }

  void cut_pieces(const Op& op, const Index& origin, Substitution shift, Op& local) {
    const auto& [axis, cuts] = *op.as<Concat>();
    const Axis& along = local.axes[axis];
    std::vector<Index>& kept = std::get<Concat>(local.kind).cuts = {0};
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Index begin = kept.back();
      const Index end =
          i + 1 == op.operands.size() ? along.extent : min(max(cuts[i + 1] - origin, 0), along.extent);
      const Index size = end - begin;
      if (size == 0) continue;
      kept.push_back(end);
      if (!size.constant()) {
        // This piece may be empty, but a window must not be, so it can read only from memory.
        shift.set(op.axes[axis].var, origin + along.var);
        local.operands.push_back(localise(op.operands[i], shift, nullptr));
        continue;
      }
      std::vector<Axis> axes = local.axes;
      axes[axis] = task_.local_axis(name_of(along), whole(size), Role::Free);
      shift.set(op.axes[axis].var, origin + begin + (size == 1 ? 0 : axes[axis].var));
      Substitution back;
      back.set(axes[axis].var, along.var - begin);
      ExprBuilder builder;
      local.operands.push_back(builder.finish(builder.splice(localise(op.operands[i], shift, &axes), back)));
    }
  }

  Expr localise(const Expr& expr, const Substitution& shift, const std::vector<Axis>* axes) {
    ExprBuilder builder;
    Expr local = builder.finish(builder.splice(
        expr, shift, [&](const Element& element) { return builder.element(locate(element, axes)); }));
    return axes != nullptr ? with_narrow_comparisons(std::move(local), *axes) : local;
  }

  // Resolves an element for a tile with these axes: to memory, or to a producer's tile, which is computed if
  // need be.
  Element locate(const Element& element, const std::vector<Axis>* axes) {
    if (element.value->space == Space::Buffer) return element;
    const Op* producer = group_.producer(element.value);
    if (producer == nullptr) return in_band({group_.workspaces->at(element.value), element.at});
    if (axes == nullptr) throw Unschedulable("a piece of a concatenation that may be empty reads it");

    Window window;
    const Shape& shape = producer->results[0]->shape;
    for (const Axis& axis : producer->axes) {
      if (axis.role == Role::Reduced) continue;
      const size_t d = window.size();
      // All the results share a window, so it is whole along the axes that some of them lack.
      const bool is_cut = axis.role == Role::Free && d < producer->results.back()->shape.size();
      const auto span = is_cut ? span_of(element.at[d], shape[d], *axes) : whole(shape[d]);
      if (!span) throw Unschedulable("its reader's tiles do not each need one window of it");
      window.push_back(*span);
    }
    const Tile tile = find_or_make(*producer, window);
    Element local{
        tile.values[std::ranges::find(producer->results, element.value) - producer->results.begin()],
        element.at};
    for (size_t d = 0; d < local.at.size(); ++d) local.at[d] = local.at[d] - tile.window[d].origin;
    return local;
  }

  Tile find_or_make(const Op& producer, const Window& window) {
    for (const Tile& tile : tiles_) {
      if (tile.producer != &producer || task_.depth(tile.values[0]) < 0) continue;
      bool covers = true;
      for (size_t d = 0; d < window.size() && covers; ++d) {
        covers = tile.window[d] == window[d] || tile.window[d] == whole(producer.results[0]->shape[d]);
      }
      if (covers) return tile;
    }
    // A chain of producers that each read the previous one at several windows would otherwise take
    // exponential time.
    if (++made_ > 4 * group_.producers.size() + 8)
      throw Unschedulable("a tile of its reader needs too many different windows");
    std::vector<Value> values = make(producer, window);
    return tiles_.emplace_back(Tile{&producer, window, std::move(values)});
  }

  std::vector<Value> make(const Op& producer, const Window& window) {
    Window spans;
    auto next = window.begin();
    for (const Axis& axis : producer.axes) {
      spans.push_back(axis.role == Role::Free ? *next : whole(axis.extent));
      if (axis.role != Role::Reduced) ++next;
    }
    if (!looped_axes(producer).empty()) return make_reduction(producer, spans);
    Op op = on_box(producer, spans);
    if (op.is<Scan>()) op.lane = producer.lane;
    if (op.is<Scan>() && backend().traits.scans_rows) make_rows_contiguous(op);
    if (!op.is<Sort>()) return place_nest(task_, std::move(op), producer.results[0]->name);
    make_rows_contiguous(op);
    for (const Value& result : producer.results) {
      op.results.push_back(
          new_tile(task_, op, result->name.empty() ? "sorted" : result->name, result->dtype, op.lane));
    }
    return task_.place(std::move(op));
  }

  void make_rows_contiguous(Op& op) {
    op.lane = op.find(Role::Ordered);
    for (Expr& operand : op.operands) operand = read(backend().row(task_, op, operand));
  }

  // The results of a Reduce, a Contract or an ExpContract over one block of its reduced axes.
  State reduce_block(const Op& producer, const Window& spans) {
    if (producer.is<Reduce>()) return place_nest(task_, on_box(producer, spans), producer.results[0]->name);
    const Form& form = *schedule_.forms.at(&producer);
    return multiply(producer, on_box(form.prepare(producer, group_), spans), form, {});
  }

  // A tile of a Contract or an ExpContract, accumulated onto the results `before` if there are any.
  State multiply(const Op& producer, Op op, const Form& form, const State& before) {
    if (producer.is<ExpContract>())
      return place_exp_contract(task_, op, producer.results[1]->rank(), form, before);
    return {
        form.place(task_, std::move(op), producer.results[0]->name, before.empty() ? nullptr : before[0])};
  }

  Part part(const Op& producer, const Window& spans) {
    if (!producer.is<TopK>()) return part_from(task_, producer, reduce_block(producer, spans));
    Part items{on_box(producer, spans)};
    make_rows_contiguous(items[0]);
    return items;
  }

  // A reduced axis that takes several blocks.
  struct Cut {
    size_t axis;
    int64_t size;
    Index count;
    Index number;
  };

  // The block at which a mask ends the loop, for a machine that fetches ahead only if no iteration is
  // skipped.
  std::optional<Index> blocks_in_view(const Op& producer, Window spans, const std::vector<Cut>& cuts) {
    const auto mask = facts_.masks.find(&producer);
    if (!backend().traits.shortens_masked_loops || cuts.size() > 1 || mask == facts_.masks.end())
      return std::nullopt;
    const Index number = task_.function.new_symbol("number", kNonNegative);
    spans[cuts[0].axis] = {number * cuts[0].size, cuts[0].size, cuts[0].size};
    const Index in_view = bound_mask(mask->second, producer, spans, {.looks_up = true}).may_keep;
    const std::optional<Index> count = count_in_view(in_view, number);
    return count && !depends_on(*count, number) ? count : std::nullopt;
  }

  State accumulate(ReductionLoop& reduction, const Op& producer, const Window& spans, const Form& form) {
    Op op = on_box(form.prepare(producer, group_), spans);
    const State before = reduction.carry(op, form.innermost_of_sums(op));
    return multiply(producer, std::move(op), form, before);
  }

  // The reduced axis to tile, where a tile can have only one. The last is likeliest to be contiguous.
  static const Axis& tiled_axis(const Op& producer) {
    constexpr int64_t kShort = 32;
    const Axis* last = looped_axes(producer).back();
    return producer.is<Reduce>() && bounds(last->extent).high >= kShort ? *last : depth_axis(producer);
  }

  std::vector<Value> make_reduction(const Op& producer, Window spans) {
    const Form* form = schedule_.forms.contains(&producer) ? schedule_.forms.at(&producer) : nullptr;
    if (form != nullptr && !form->takes(producer)) throw Unschedulable("that form is for other products");
    const bool has_one_depth = (form != nullptr && form->has_one_depth()) ||
                               (backend().traits.has_one_reduced_axis && !producer.is<TopK>());
    // Then a block may be empty, so an axis that never has more than one needs no loop.
    const auto is_fused = [&](const Element* element) { return group_.producer(element->value) != nullptr; };
    const bool reads_only_memory = producer.is<Reduce>() && backend().traits.has_dynamic_tiles &&
                                   std::ranges::none_of(producer.elements(), is_fused);
    std::vector<Cut> cuts;
    Index blocks = 1;
    for (const Axis* axis : looped_axes(producer)) {
      const int64_t size = has_one_depth && axis != &tiled_axis(producer) ? 1 : block(*axis);
      if (is_whole(*axis, size)) continue;
      if (reads_only_memory && provably_at_most(axis->extent, size)) {
        spans[axis - producer.axes.data()].capacity = size;
        continue;
      }
      cuts.push_back(
          {static_cast<size_t>(axis - producer.axes.data()), size, ceil_div(axis->extent, size), 0});
      blocks = blocks * cuts.back().count;
    }
    if (cuts.empty())
      return producer.is<TopK>() ? select_once(task_, producer, part(producer, spans))
                                 : reduce_block(producer, spans);

    // One loop covers the blocks of all the reduced axes, so that a split can divide any of them.
    const bool split = schedule_.split == &producer && std::exchange(may_split_, false);
    if (split && std::ranges::any_of(group_.producers, takes_long_rows))
      throw Unschedulable("each part of a split reduction would repeat a scan or sort of whole rows");
    ReductionLoop reduction(task_, producer, blocks);
    const std::optional<Index> end = blocks_in_view(producer, spans, cuts);
    Index rest = reduction.open(name_of(producer.axes[cuts[0].axis]),
                                split ? std::optional(schedule_.tasks_per_worker) : std::nullopt, end);
    for (auto cut = cuts.rbegin(); cut != cuts.rend(); ++cut) {
      cut->number = cut + 1 == cuts.rend() ? rest : floor_mod(rest, cut->count);
      rest = floor_div(rest, cut->count);
      spans[cut->axis] = {cut->number * cut->size, cut->size, cut->size};
    }
    const auto block_within = [&](const Index& guard) {
      Window exact = spans;
      for (const Cut& cut : cuts) {
        const Axis& axis = producer.axes[cut.axis];
        const Interval range{0, cut.count.constant() ? offset(cut.count) - 1 : Interval{}.high};
        exact[cut.axis] =
            task_.block(axis, cut.size, task_.let(name_of(axis) + "_block", cut.number + guard, range));
      }
      return exact;
    };
    const auto mask = end ? facts_.masks.end() : facts_.masks.find(&producer);
    spans =
        mask == facts_.masks.end()
            ? block_within(0)
            : guard_block(task_, reduction, producer, mask->second, spans,
                          {block_within, [&](const Op& op, const Window& box) { return on_box(op, box); }});
    const bool in_place = form != nullptr && form->accumulates(producer, task_.target);
    State state = in_place ? reduction.close(accumulate(reduction, producer, spans, *form))
                           : reduction.close(part(producer, spans));
    if (split && task_.depth(state[0]) > 0)
      throw Unschedulable("a split reduction stands in a loop, but its tasks can join only once");
    return state;
  }

  TaskBuilder task_;
  const Group& group_;
  const GroupFacts& facts_;
  const Schedule& schedule_;
  std::vector<Tile> tiles_;
  size_t made_ = 0;
  bool may_split_ = true;
};

}  // namespace

Tiling tile_group(Function& function, const Group& group, const GroupFacts& facts, const Schedule& schedule,
                  const Target& target) {
  try {
    return {Tiler(function, group, facts, schedule, target).run()};
  } catch (const Unschedulable& failure) {
    return {.obstacle = failure.what()};
  }
}

}  // namespace tilewright::passes
