// New tensors that are put together from the elements of others.
#include "frontend/nest.h"
#include "frontend/types.h"
#include "frontend/view.h"

namespace tilewright {

using namespace frontend;

namespace {

Operation joining(std::string_view name, const std::vector<Tensor>& parts) {
  if (parts.empty()) throw CompileError(text(name, ": it needs at least one tensor"));
  Operation op(name, parts);
  if (length(parts) > kMaxOperations) op.fail("it takes at most ", kMaxOperations, " tensors");
  return op;
}

// The dimensions that the parts share. They may differ along the axis `except`.
Dims shared_dims(const Operation& op, const std::vector<Tensor>& parts, int except) {
  Dims shared = dims(parts[0]);
  for (const Tensor& part : parts) {
    if (part.rank() != length(shared)) op.fail(parts[0], " and ", part, " differ in rank");
    for (int axis = 0; axis < part.rank(); ++axis) {
      if (axis == except) continue;
      shared[axis] =
          op.match(shared[axis], dims(part)[axis], say(parts[0], " and ", part, " differ along axis ", axis));
    }
  }
  return shared;
}

Tensor concat(const Operation& op, std::vector<Tensor> parts, Dims result, int axis, DType dtype) {
  std::erase_if(parts, [&](const Tensor& part) { return dims(part)[axis].size == 0; });
  std::vector<Index> cuts = {0};
  for (const Tensor& part : parts) {
    cuts.push_back(cuts.back() + dims(part)[axis].size);
    if (cuts.back().constant()) op.limit({cuts.back()});
  }
  result[axis].size = cuts.back();
  if (parts.size() < 2) return materialize(op, parts.empty() ? Tensor(0) : parts[0], result, dtype);

  Nest nest(op, result);
  std::vector<Item> operands;
  for (int i = 0; i < length(parts); ++i) {
    std::vector<Index> point = nest.point();
    point[axis] = point[axis] - cuts[i];
    operands.push_back(nest.read(parts[i], dtype, point));
  }
  return nest.emit(ir::Concat{axis, cuts}, operands, dtype);
}

// A weak scalar goes straight to the result's type, where a view would give it the default one first.
Tensor strengthen(const Operation& op, const Tensor& x, DType dtype) {
  return handle(x).weak ? convert(op, x, dtype) : x;
}

Tensor fill_like(std::string_view name, const Tensor& x, const Tensor& value, std::optional<DType> dtype) {
  const Operation op(name, {x, value});
  op.require_broadcast(value, dims(x));
  return materialize(op, value, dims(x), dtype.value_or(x.dtype()));
}

// A choice by a comparison of positions, so that as a mask it lets whole tiles be skipped.
Tensor triangle(std::string_view name, const Tensor& x, const Index& diagonal, bool lower) {
  const Operation op(name, {x});
  op.check(diagonal);
  if (x.rank() == 0) op.fail("it takes a vector, a matrix or a batch of matrices, not ", x);
  Dims result = dims(x);
  if (x.rank() == 1) result.push_back(dims(x)[0]);
  Nest nest(op, result);
  const std::vector<Index>& point = nest.point();
  const Item own = nest.iota(point.back() - point[point.size() - 2]);
  const Item border = nest.iota(diagonal);
  const Item kept = lower ? call(Fn::LessEqual, own, border) : call(Fn::LessEqual, border, own);
  const Item item = nest.read(x, x.dtype());
  return nest.map(x.dtype() == DType::Bool ? call(Fn::BitAnd, kept, item)
                                           : select(kept, item, item.constant(0)));
}

}  // namespace

Tensor concatenate(const std::vector<Tensor>& parts, std::optional<int> axis) {
  const Operation op = joining("concatenate", parts);
  const DType dtype = strong_type(parts);
  std::vector<Tensor> pieces = parts;
  if (!axis) {
    for (Tensor& piece : pieces) piece = flatten(op, strengthen(op, piece, dtype));
  }
  const int along = op.axis(axis.value_or(0), pieces[0].rank());
  return concat(op, pieces, shared_dims(op, pieces, along), along, dtype);
}

Tensor stack(const std::vector<Tensor>& parts, int axis) {
  const Operation op = joining("stack", parts);
  const DType dtype = strong_type(parts);
  Dims result = shared_dims(op, parts, -1);
  axis = op.axis(axis, length(result) + 1);
  result.insert(result.begin() + axis, Dimension{});
  std::vector<Tensor> pieces = parts;
  for (Tensor& piece : pieces) piece = with_axes(op, strengthen(op, piece, dtype), {axis});
  return concat(op, pieces, result, axis, dtype);
}

Tensor repeat(const Tensor& x, const Index& count, std::optional<int> axis) {
  const Operation op("repeat", {x});
  const Along along(op, x, axis);
  const Index times = op.size(count);
  Dims result = dims(along.x);
  Index& size = result[along.axis].size;
  op.limit({size, times});
  size = size * times;

  Nest nest(op, result);
  std::vector<Index> point = nest.point();
  point[along.axis] = floor_div(point[along.axis], times);
  return nest.map(nest.read(along.x, x.dtype(), point));
}

Tensor tril(const Tensor& x, const Index& k) { return triangle("tril", x, k, true); }
Tensor triu(const Tensor& x, const Index& k) { return triangle("triu", x, k, false); }

Tensor copy(const Tensor& x) { return fill_like("copy", x, x, std::nullopt); }
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) {
  return fill_like("zeros_like", x, 0, dtype);
}
Tensor ones_like(const Tensor& x, std::optional<DType> dtype) { return fill_like("ones_like", x, 1, dtype); }
Tensor full_like(const Tensor& x, const Tensor& value, std::optional<DType> dtype) {
  return fill_like("full_like", x, value, dtype);
}

}  // namespace tilewright
