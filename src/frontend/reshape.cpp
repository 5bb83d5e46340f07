// Reshaping, as a view.
#include "frontend/nest.h"
#include "frontend/view.h"

namespace tilewright {
namespace frontend {
namespace {

// Runs of axes, [begin, end) of the old shape and of the new, that hold the same number of elements.
struct Run {
  int old_begin, old_end, new_begin, new_end;
};

Index volume(const Shape& shape, int begin, int end) {
  return ir::product(std::span(shape).subspan(begin, end - begin));
}

// The shortest run from these axes on. Short runs leave the axes that a reshape does not touch free of
// division.
Run next_run(const Shape& from, const Shape& to, int old_begin, int new_begin) {
  if (old_begin < length(from) && from[old_begin] == 1)
    return {old_begin, old_begin + 1, new_begin, new_begin};
  if (new_begin < length(to) && to[new_begin] == 1) return {old_begin, old_begin, new_begin, new_begin + 1};
  for (int old_end = old_begin + 1; old_end <= length(from); ++old_end) {
    for (int new_end = new_begin + 1; new_end <= length(to); ++new_end) {
      if (volume(from, old_begin, old_end) == volume(to, new_begin, new_end)) {
        return {old_begin, old_end, new_begin, new_end};
      }
    }
  }
  return {old_begin, length(from), new_begin, length(to)};
}

// Each reshape of a transposed reshape multiplies the size of the indices, so a long chain is cut by a copy.
// NumPy copies there too.
bool is_tangled(const Tensor& x) {
  constexpr int kMaxSymbols = 48;
  int symbols = 0;
  for (const Index& index : handle(x).at) ir::for_each_symbol(index, [&](const ir::Atom&) { ++symbols; });
  return symbols > kMaxSymbols;
}

Tensor reshaped(const Operation& op, const Tensor& x, Dims target) {
  const Shape from = x.shape();
  const Shape to = sizes(target);
  std::vector<Run> runs;
  for (Run run{}; run.old_end < length(from) || run.new_end < length(to); runs.push_back(run)) {
    run = next_run(from, to, run.old_end, run.new_end);
    const bool untouched = run.old_end - run.old_begin == 1 && run.new_end - run.new_begin == 1;
    if (untouched) target[run.new_begin].name = dims(x)[run.old_begin].name;
  }
  const auto source = [&](const std::vector<Index>& point) {
    std::vector<Index> at;
    for (const Run& run : runs) {
      Index flat;
      for (int axis = run.new_begin; axis < run.new_end; ++axis) {
        if (!target[axis].is_one()) flat = flat * to[axis] + point[axis];
      }
      for (int axis = run.old_begin; axis < run.old_end; ++axis) {
        const Index quotient = floor_div(flat, volume(from, axis + 1, run.old_end));
        at.push_back(axis == run.old_begin ? quotient : floor_mod(quotient, from[axis]));
      }
    }
    return at;
  };
  return view(op, is_tangled(x) ? materialize(op, x, dims(x), x.dtype()) : x, target, source,
              Access::ReadOnly);
}

// The size that stands for -1. Dynamic sizes on both sides cancel, so that it is right even where they are 0.
Index infer(Shape from, const Shape& known) {
  Shape divisors;
  for (const Index& size : known) {
    const auto same = std::ranges::find(from, size);
    if (same == from.end()) {
      divisors.push_back(size);
    } else {
      from.erase(same);
    }
  }
  return floor_div(ir::product(from), ir::product(divisors));
}

}  // namespace

Tensor flatten(const Operation& op, const Tensor& x) { return reshaped(op, x, {{ir::product(x.shape())}}); }

}  // namespace frontend

using namespace frontend;

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Operation op("reshape", {x});
  const Message otherwise = say("cannot reshape ", x, " to shape ", shape);
  Shape known = shape;
  if (std::erase(known, Index(-1)) > 1) op.fail("only one size can be -1, but the shape is ", shape);
  Dims target = op.dims(known);
  if (known.size() < shape.size()) {
    if (contains(known, Index(0))) op.fail("-1 could be any size in ", shape);
    const auto unknown = std::ranges::find(shape, Index(-1)) - shape.begin();
    target.insert(target.begin() + unknown,
                  Dimension{op.extent(infer(x.shape(), sizes(target)), ir::product(x.shape()))});
  }
  op.check_rank(target);
  op.match({ir::product(x.shape())}, {ir::product(sizes(target))}, otherwise);
  return reshaped(op, x, std::move(target));
}

}  // namespace tilewright
