#include "passes/tiling/fold.h"

#include "ir/access.h"
#include "ir/support.h"
#include "passes/tiling/layout.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// Enough tasks that a slow worker does not hold up the rest.
constexpr int kTasksPerWorker = 8;

Fn combiner(const Op& stage) { return stage.is<Reduce>() ? stage.as<Reduce>()->combine : Fn::Add; }

// Gives `part` its results, and returns tiles like them that hold the state before any block.
State start(TaskBuilder& task, const Op& stage, Op& part, DType dtype) {
  std::vector<Scalar> values{identity(combiner(stage), dtype)};
  if (stage.is<TopK>()) values = {lowest(dtype), from_integer(DType::Int32, -1)};
  State initial;
  for (size_t i = 0; i < values.size(); ++i) {
    const std::string& hint = stage.results[i]->name;
    const std::string name = !hint.empty()       ? hint
                             : !stage.is<TopK>() ? "total"
                             : i == 0            ? "top_values"
                                                 : "top_indices";
    const Value& result = part.results.emplace_back(new_tile(task, part, name, values[i].dtype, part.lane));
    Op map = nest_over(task, stage, *result, Map{});
    map.operands = {fill(values[i])};
    map.results = {new_tile(task, map, name, values[i].dtype, -1)};
    map.results[0]->strides = result->strides;
    initial.push_back(task.place(std::move(map))[0]);
  }
  return initial;
}

}  // namespace

Fold::Fold(TaskBuilder& task, const Op& stage, const Index& blocks)
    : task_(task), stage_(stage), blocks_(blocks), carried_(stage.results[0]->dtype) {
  // Blocks are summed pairwise inside; with float64 between them, a sum's error does not grow with its
  // length.
  constexpr int kFewBlocks = 8;
  if (stage.is<Reduce>() && combiner(stage) == Fn::Add && carried_ == DType::Float32 &&
      !provably_at_most(blocks, kFewBlocks)) {
    carried_ = DType::Float64;
  }
}

Index Fold::open(const std::string& name, bool split) {
  if (!split) return task_.open_loop(name + "_block", blocks_);
  tiles_ = 1;
  for (const Axis& axis : task_.grid()) {
    tile_ = tile_ * axis.extent + axis.var;
    tiles_ = tiles_ * axis.extent;
  }
  // Where the shares fall changes a float sum, so there it may follow the machine but not the thread count.
  const bool exact = stage_.is<TopK>() || combiner(stage_) != Fn::Add || !is_float(carried_);
  const Index workers = exact ? task_.function.workers.value_or(1) : task_.target.cores;
  const Index wanted = max(floor_div(workers * kTasksPerWorker, max(tiles_, 1)), 1);
  const Index each =
      task_.let_before_launch("blocks_per_share", max(ceil_div(blocks_, wanted), 1), {.low = 1});
  shares_ = task_.let_before_launch("shares", max(ceil_div(blocks_, each), 1), {.low = 1});
  share_ = task_.add_grid_axis("share", shares_);
  const Index turn = task_.open_loop("turn", min(each, blocks_ - share_ * each));
  return task_.let(name + "_block", share_ * each + turn, kNonNegative);
}

State Fold::absorb(Op part) {
  State state;
  for (const Value& initial : start(task_, stage_, part, carried_)) state.push_back(task_.carry(initial));
  if (part.is<TopK>()) {
    part.inputs = state;
  } else {
    ExprBuilder builder;
    const int sofar = builder.element({state[0], part.result_vars()});
    const int more = builder.convert(builder.splice(part.operands[0]), carried_);
    part.operands[0] = builder.finish(builder.apply(combiner(stage_), {sofar, more}));
  }
  return task_.close_loop(task_.place(std::move(part)));
}

// Each task leaves its state in workspace. The last to finish takes them all in, in order, and carries on
// alone: no barrier, no second launch, and the same bits whichever task that is.
State Fold::combine_shares(const State& own) {
  const Index shared_tiles = tiles_ * min(shares_ - 1, 1);
  const auto allocate = [&](const std::string& name, DType dtype, Shape shape) {
    Value buffer = task_.function.new_buffer(name, dtype, std::move(shape));
    task_.before_launch({.kind = Alloc{}, .results = {buffer}});
    return buffer;
  };
  std::vector<Value> buffers;
  for (const Value& tile : own) {
    Shape shape = tile->capacity;
    shape.insert(shape.begin(), shared_tiles * shares_);
    const Value& buffer = buffers.emplace_back(allocate("shared_" + tile->name, tile->dtype, shape));
    std::ranges::copy(tile->strides, buffer->strides.begin() + 1);
  }
  const Value arrivals = buffers.emplace_back(allocate("arrivals", DType::Int32, {shared_tiles}));
  const Axis counter = task_.function.new_axis("i", shared_tiles);
  task_.before_launch({.kind = Store{{arrivals, {counter.var}}},
                       .axes = {counter},
                       .operands = {fill(from_integer(DType::Int32, 0))},
                       .lane = 0});

  const auto slot = [&](size_t i, const Index& share, const Op& op) {
    Element element{buffers[i], op.result_vars()};
    element.at.insert(element.at.begin(), tile_ * shares_ + share);
    return element;
  };
  task_.open_if(shares_ - 1, buffers);
  for (size_t i = 0; i < own.size(); ++i) {
    Op store = nest_over(task_, stage_, *own[i], Map{});
    store.operands = {read({own[i], store.result_vars()})};
    store.kind = Store{slot(i, share_, store)};
    task_.place(std::move(store));
  }
  task_.place({.kind = Join{{arrivals, {tile_}}, shares_}});
  const Index other = task_.open_loop("other", shares_);
  Op part = nest_over(task_, stage_, *own[0], stage_.is<TopK>() ? stage_.kind : Map{});
  if (stage_.is<TopK>()) part.axes[part.lane = stage_.find(Role::Ordered)].role = Role::Ordered;
  for (size_t i = 0; i < own.size(); ++i) part.operands.push_back(read(slot(i, other, part)));
  return task_.close_if(absorb(std::move(part)), own);
}

State Fold::close(Op part) {
  State state = absorb(std::move(part));
  if (shares_ != 1) state = combine_shares(state);
  const DType dtype = stage_.results[0]->dtype;
  if (carried_ == dtype) return state;
  Op map = nest_over(task_, stage_, *state[0], Map{});
  ExprBuilder builder;
  map.operands = {builder.finish(builder.convert(builder.element({state[0], map.result_vars()}), dtype))};
  return place_nest(task_, std::move(map), stage_.results[0]->name);
}

State Fold::select_once(TaskBuilder& task, const Op& stage, Op part) {
  part.inputs = start(task, stage, part, stage.results[0]->dtype);
  return task.place(std::move(part));
}

}  // namespace tilewright::passes
