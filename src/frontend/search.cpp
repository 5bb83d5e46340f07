// Binary search, for all values at once.
#include "frontend/loop.h"
#include "frontend/nest.h"

namespace tilewright {

using namespace frontend;

namespace {

// The order of `sort`, in which NaN comes last.
Tensor comes_before(const Tensor& a, const Tensor& b) {
  if (!ir::is_float(a.dtype()) && !ir::is_float(b.dtype())) return a < b;
  return ~(b <= a) & (a == a);  // NOLINT(misc-redundant-expression): false for NaN
}

// Each row of a batch is searched for its own row of values. The other axes broadcast.
Dims answer_dims(const Operation& op, const Tensor& sorted, const Tensor& values) {
  Dims result = dims(values);
  if (sorted.rank() == 1) return result;
  if (sorted.rank() != values.rank()) {
    op.fail("each row of ", sorted, " is searched for a row of values, so ", values, " needs the same rank");
  }
  for (int axis = 0; axis + 1 < sorted.rank(); ++axis) {
    const Dimension& dim = dims(sorted)[axis];
    if (dim.is_one()) continue;
    const Message otherwise = say(sorted, " and ", values, " differ along axis ", axis);
    result[axis] = result[axis].is_one() ? dim : op.match(result[axis], dim, otherwise);
  }
  return result;
}

}  // namespace

Tensor searchsorted(const Tensor& sorted, const Tensor& values, std::string_view side) {
  const Operation op("searchsorted", {sorted, values});
  if (side != "left" && side != "right") op.fail(R"(side must be "left" or "right", not ")", side, '"');
  if (sorted.rank() == 0) op.fail("it searches a vector or a batch of them, not ", sorted);
  constexpr int64_t kLongest = std::numeric_limits<int32_t>::max();
  const Index size = dims(sorted).back().size;
  op.require(size - kLongest, say(sorted, " is too long: indices are int32, so the limit is ", kLongest));
  Handle attached = handle(values);
  attached.graph = op.graph();
  const Tensor sought = TensorAccess::wrap(std::move(attached));

  // Each answer lies in [first, first + candidates), and all have as many candidates.
  Tensor first = materialize(op, 0, answer_dims(op, sorted, values), DType::Int64);
  first.set_name("first");
  Variables variables = {{"candidates", size + 1}};
  for (LoopTracer loop(op.graph(), std::nullopt); loop.trace(variables);) {
    Tensor& candidates = variables.at("candidates");
    loop.leave_if(candidates <= 1, variables);
    const Tensor half = floor_divide(candidates, 2);
    const Tensor middle = first + (half - 1);
    const Tensor probe = sorted.rank() == 1 ? take(sorted, middle) : take_along_axis(sorted, middle);
    first += where(side == "left" ? comes_before(probe, sought) : ~comes_before(sought, probe), half, 0);
    candidates = candidates - half;
  }
  return first.astype(DType::Int32);
}

}  // namespace tilewright
