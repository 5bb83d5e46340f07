#include "passes/tiling/reduction_loop.h"

#include "ir/access.h"
#include "passes/backend.h"
#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

Fn combiner(const Op& producer) { return producer.is<Reduce>() ? producer.as<Reduce>()->combine : Fn::Add; }

// Creates the results of `part`, and returns matching tiles that hold the initial state.
State start(TaskBuilder& task, const Op& producer, Part& part, DType dtype) {
  std::vector<Scalar> values{identity(combiner(producer), dtype)};
  if (producer.is<TopK>()) values = {lowest(dtype), from_integer(DType::Int32, -1)};
  if (producer.is<ExpContract>()) values = {values[0], lowest(dtype), values[0]};
  State initial;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& hint = producer.results[i]->name;
    const std::string name = !hint.empty()          ? hint
                             : !producer.is<TopK>() ? "total"
                             : i == 0               ? "top_values"
                                                    : "top_indices";
    Op& maker = part[std::min(i, part.size() - 1)];
    const Value& result =
        maker.results.emplace_back(new_tile(task, maker, name, values[i].dtype, maker.lane));
    Op map = nest_over(task, producer, *result, Map{});
    map.operands = {fill(values[i])};
    map.results = {new_tile(task, map, name, values[i].dtype, -1)};
    map.results[0]->strides = result->strides;
    initial.push_back(task.place(std::move(map))[0]);
  }
  return initial;
}

// A top-k then only gathers candidates in its loop.
bool make_shortlist(Op& op, const Backend& backend) {
  auto* top = std::get_if<TopK>(&op.kind);
  const int64_t size =
      top == nullptr ? 0 : backend.shortlist_size(top->k, offset(capacity(op.axes[op.lane])));
  if (size > 0) *top = {.k = size, .enough = top->k};
  return size > 0;
}

// The producer's TopK over the items in two tiles.
Part items_of(TaskBuilder& task, const Op& producer, const State& tiles) {
  Op op = nest_over(task, producer, *tiles[0], producer.kind);
  op.lane = producer.find(Role::Ordered);
  op.axes[op.lane].role = Role::Ordered;
  for (const Value& tile : tiles) op.operands.push_back(read({tile, op.result_vars()}));
  return {std::move(op)};
}

// Reads a tile that has the leading axes of `op`, at the current point.
int read_at(ExprBuilder& builder, const Value& tile, const Op& op) {
  std::vector<Index> at = op.result_vars();
  at.resize(tile->rank());
  return builder.element({tile, at});
}

}  // namespace

Part part_from(TaskBuilder& task, const Op& producer, const State& block) {
  Part part;
  for (const Value& tile : block) {
    Op& map = part.emplace_back(nest_over(task, producer, *tile, Map{}));
    map.operands = {read({tile, map.result_vars()})};
  }
  return part;
}

State select_once(TaskBuilder& task, const Op& producer, Part part) {
  part[0].inputs = start(task, producer, part, producer.results[0]->dtype);
  return task.place(std::move(part[0]));
}

ReductionLoop::ReductionLoop(TaskBuilder& task, const Op& producer, const Index& blocks)
    : task_(task), producer_(producer), blocks_(blocks), carried_(producer.results[0]->dtype) {
  // Blocks are summed pairwise inside; with float64 between them, a sum's error does not grow with its
  // length.
  constexpr int kFewBlocks = 8;
  if (producer.is<Reduce>() && combiner(producer) == Fn::Add && carried_ == DType::Float32 &&
      !provably_at_most(blocks, kFewBlocks) && traits_of(task.target).sums_blocks_in_float64) {
    carried_ = DType::Float64;
  }
}

Index ReductionLoop::open(const std::string& name, std::optional<int> tasks_per_worker,
                          const std::optional<Index>& end) {
  const Index last = end ? min(blocks_, *end) : blocks_;
  const auto iterations = [&](const Index& count) {
    return end ? task_.let("iterations", max(count, 0), kNonNegative) : count;
  };
  if (!tasks_per_worker) return task_.open_loop(name + "_block", iterations(last));
  tiles_ = 1;
  for (const Axis& axis : task_.grid()) {
    tile_ = tile_ * axis.extent + axis.var;
    tiles_ = tiles_ * axis.extent;
  }
  // The boundaries of the splits change a float sum, so for one they may depend on the machine but not on the
  // thread count.
  const bool rounds = combiner(producer_) == Fn::Add || combiner(producer_) == Fn::Mul;
  const bool exact = producer_.is<TopK>() || !rounds || !is_float(carried_);
  const Index workers = exact ? task_.function.workers.value_or(1) : task_.target.cores;
  const Index wanted = max(floor_div(workers * *tasks_per_worker, max(tiles_, 1)), 1);
  // Where one row takes a whole task to order, merging a split costs as much as a block does.
  const int fewest = producer_.is<TopK>() && traits_of(task_.target).orders_apart ? 4 : 1;
  const Index& each = share_ =
      task_.let_before_launch("blocks_per_split", max(ceil_div(blocks_, wanted), fewest), {.low = 1});
  splits_ = task_.let_before_launch("splits", max(ceil_div(blocks_, each), 1), {.low = 1});
  split_ = task_.add_grid_axis("split", splits_);
  const auto limit = traits_of(task_.target).bounds_block_numbers ? std::optional(blocks_) : std::nullopt;
  const Index first = limit ? task_.let("first_block", split_ * each, kNonNegative, limit) : split_ * each;
  const Index iteration = task_.open_loop("iteration", iterations(min(each, last - first)));
  return task_.let(name + "_block", first + iteration, kNonNegative, limit);
}

// A loop of one iteration or none, rather than a branch, so that the state is updated in place either way.
Index ReductionLoop::only_if(const Index& condition, double kept) {
  ++loops_;
  return task_.open_loop("unmasked", task_.let("in_view", min(condition, 1), {}), {.kept = kept});
}

// Rescales the sums of the state and of the block to the greater of their maxima, and adds them.
State ReductionLoop::merge_exponentials(Part part, const State& state) {
  const auto place = [&](Op map, const std::function<int(ExprBuilder&, const Op&)>& formula) {
    ExprBuilder builder;
    map.operands = {builder.finish(formula(builder, map))};
    return task_.place(std::move(map))[0];
  };
  const auto per_row = [&](const std::string& name, const Expr& value) {
    Op map = map_over(task_, part[1], value, all_axes(part[1]));
    map.lane = part[1].lane;
    return place_nest(task_, std::move(map), name)[0];
  };
  ExprBuilder rows;
  const int before = read_at(rows, state[1], part[1]);
  const int block = rows.splice(part[1].operands[0]);
  const int peak = rows.apply(Fn::Maximum, {before, block});
  const auto factor = [&](const std::string& name, int own) {
    return per_row(name,
                   rows.finish(rows.apply(Fn::Exp, {rows.apply(Fn::Sub, {own, softmax_shift(rows, peak)})})));
  };
  const Value keep = factor("keep", before);
  const Value take = factor("take", block);
  part[1].operands = {rows.finish(peak)};
  State next{nullptr, task_.place(std::move(part[1]))[0], nullptr};
  for (const int i : {2, 0}) {
    next[i] = place(std::move(part[i]), [&](ExprBuilder& b, const Op& map) {
      return b.apply(Fn::Add, {b.apply(Fn::Mul, {read_at(b, state[i], map), read_at(b, keep, map)}),
                               b.apply(Fn::Mul, {b.splice(map.operands[0]), read_at(b, take, map)})});
    });
  }
  return next;
}

State ReductionLoop::absorb(Part part, int loops) {
  const bool shortlists = make_shortlist(part[0], *task_.target.backend);
  State state;
  for (const Value& initial : start(task_, producer_, part, carried_))
    state.push_back(task_.carry(initial, loops));
  if (producer_.is<ExpContract>()) {
    state = merge_exponentials(std::move(part), state);
  } else {
    Op& op = part[0];
    if (producer_.is<TopK>()) {
      op.inputs = state;
    } else {
      ExprBuilder builder;
      const int more = builder.convert(builder.splice(op.operands[0]), carried_);
      op.operands[0] =
          builder.finish(builder.apply(combiner(producer_), {read_at(builder, state[0], op), more}));
    }
    state = task_.place(std::move(op));
  }
  while (loops-- > 0) state = task_.close_loop(state);
  return shortlists ? select_once(task_, producer_, items_of(task_, producer_, state)) : state;
}

// Each task stores its partial result in workspace. The last to finish combines them in order, and continues
// alone. This needs no barrier or second launch, and gives the same bits whichever task is last.
State ReductionLoop::combine(const State& own, const Parties& parties) {
  const Index split_tiles = parties.sets * min(parties.most - 1, 1);
  const auto allocate = [&](const std::string& name, DType dtype, Shape shape) {
    Value buffer = task_.function.new_buffer(name, dtype, std::move(shape));
    task_.before_launch({.kind = Alloc{}, .results = {buffer}});
    return buffer;
  };
  std::vector<Value> buffers;
  for (const Value& tile : own) {
    Shape shape = tile->capacity;
    shape.insert(shape.begin(), split_tiles * parties.most);
    const Value& buffer = buffers.emplace_back(allocate("partial_" + tile->name, tile->dtype, shape));
    std::ranges::copy(tile->strides, buffer->strides.begin() + 1);
  }
  const Value arrivals = buffers.emplace_back(allocate("arrivals", DType::Int32, {split_tiles}));
  const Axis counter = task_.function.new_axis("i", split_tiles);
  task_.before_launch({.kind = Store{{arrivals, {counter.var}}},
                       .axes = {counter},
                       .operands = {fill(from_integer(DType::Int32, 0))},
                       .lane = 0});

  const auto slot = [&](size_t i, const Index& split, const Op& op) {
    Element element{buffers[i], op.result_vars()};
    element.at.insert(element.at.begin(), parties.set * parties.most + split);
    return element;
  };
  task_.open_if(parties.count - 1, buffers);
  for (size_t i = 0; i < own.size(); ++i) {
    Op store = nest_over(task_, producer_, *own[i], Map{});
    store.operands = {read({own[i], store.result_vars()})};
    store.kind = Store{slot(i, parties.own, store)};
    task_.place(std::move(store));
  }
  task_.place({.kind = Join{{arrivals, {parties.set}}, parties.count, share_}});
  const Index other = task_.open_loop("other", parties.count);
  Part part = producer_.is<TopK>() ? items_of(task_, producer_, own) : part_from(task_, producer_, own);
  size_t next = 0;
  for (Op& reader : part) {
    for (Expr& operand : reader.operands) {
      operand = read(slot(next++, other, reader));
      if (reader.is<TopK>()) operand = read(task_.target.backend->row(task_, reader, operand));
    }
  }
  return task_.close_if(absorb(std::move(part), 1), own);
}

// With many cores, one task would take too long over all the splits, so they are combined in sets first.
// Not on an accelerator, which has no registers to spare for a second stage.
State ReductionLoop::combine_splits(const State& own) {
  constexpr int kSet = 12;
  if (task_.target.cores <= 8 || !traits_of(task_.target).nests_launches)
    return combine(own, {tiles_, tile_, splits_, splits_, split_});
  const Index sets = task_.let_before_launch("sets", ceil_div(splits_, kSet), {.low = 1});
  const Index set = task_.let("set", floor_div(split_, kSet), kNonNegative);
  const Index count = task_.let("members", min(splits_ - set * kSet, kSet), {1, kSet});
  const State first =
      combine(own, {tiles_ * sets, tile_ * sets + set, min(splits_, kSet), count, split_ - set * kSet});
  return combine(first, {tiles_, tile_, sets, sets, set});
}

State ReductionLoop::carry(const Op& op, int innermost) {
  Part like;
  for (const Value& result : producer_.results) {
    std::vector<int> axes = free_axes(op);
    axes.resize(result->rank());
    Op& map = like.emplace_back(map_over(task_, op, fill(from_integer(carried_, 0)), axes));
    if (like.size() == 1) map.lane = static_cast<int>(std::ranges::find(axes, innermost) - axes.begin());
  }
  State state;
  for (const Value& initial : start(task_, producer_, like, carried_))
    state.push_back(task_.carry(initial, loops_));
  return state;
}

State ReductionLoop::close(State updated) {
  for (int loop = 0; loop < loops_; ++loop) updated = task_.close_loop(updated);
  return finish(std::move(updated));
}

State ReductionLoop::close(Part part) { return finish(absorb(std::move(part), loops_)); }

State ReductionLoop::finish(State state) {
  if (splits_ != 1) state = combine_splits(state);
  const DType dtype = producer_.results[0]->dtype;
  if (carried_ == dtype) return state;
  Op map = nest_over(task_, producer_, *state[0], Map{});
  ExprBuilder builder;
  map.operands = {builder.finish(builder.convert(builder.element({state[0], map.result_vars()}), dtype))};
  return place_nest(task_, std::move(map), producer_.results[0]->name);
}

}  // namespace tilewright::passes
