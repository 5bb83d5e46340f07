#include "frontend/nest.h"

#include "frontend/scalar.h"
#include "frontend/types.h"

namespace tilewright::frontend {
namespace {

std::string axis_name(const Dimension& dim, int position) {
  if (!dim.name.empty()) return dim.name;
  if (const ir::Atom* symbol = ir::as_symbol(dim.size)) return symbol->name;
  constexpr std::string_view kLetters = "ijklmnpq";
  return {kLetters[position % kLetters.size()]};
}

}  // namespace

Nest::Nest(const Operation& op, Dims dims, const std::vector<int>& special, ir::Role role)
    : op_(op), dims_(std::move(dims)) {
  op.limit(sizes(dims_));
  for (int axis = 0; axis < length(dims_); ++axis) {
    const Dimension& dim = dims_[axis];
    axes_.push_back(op.function().new_axis(axis_name(dim, axis), dim.size,
                                           contains(special, axis) ? role : ir::Role::Free));
    point_.push_back(axes_.back().var);
  }
}

Item Nest::read(const Tensor& x, DType dtype, const std::vector<Index>& point) {
  const Handle& source = handle(x);
  require_fit(op_, x, dtype);
  if (source.constant) return Item(builder_, builder_.constant(*source.constant)).to(dtype);
  if (source.symbolic) {
    const bool fits = dtype == DType::Int32 && (source.weak || promote(source.dtype, dtype) == dtype);
    return iota(*source.symbolic, fits ? dtype : DType::Int64).to(dtype);
  }
  return read(source.element({point.end() - x.rank(), point.end()})).to(dtype);
}

Item Nest::mask(const std::optional<Tensor>& where, Item item, ir::Scalar absent) {
  if (!where) return item;
  const Item present = read(*where, DType::Bool);
  return select(present, item, item.constant(absent));
}

std::vector<Tensor> Nest::finish(ir::Kind kind, const std::vector<Item>& operands,
                                 const std::vector<DType>& dtypes) {
  ir::Op op{.kind = std::move(kind), .axes = axes_};
  for (const Item& operand : operands) op.operands.push_back(operand.expr());
  Dims kept;
  for (int axis = 0; axis < length(dims_); ++axis) {
    const bool selected = op.is<ir::TopK>() && axes_[axis].role == ir::Role::Ordered;
    if (axes_[axis].role == ir::Role::Reduced) continue;
    kept.push_back(selected ? Dimension{op.as<ir::TopK>()->k} : dims_[axis]);
  }
  std::vector<Tensor> results;
  for (const DType dtype : dtypes) {
    op.results.push_back(op_.function().new_tensor("", dtype, sizes(kept)));
    results.push_back(op_.wrap(op.results.back(), kept));
    if (kept.empty()) handle(results.back()).access = Access::Scalar;
  }
  op_.emit(std::move(op));
  return results;
}

Tensor Nest::emit(ir::Kind kind, const std::vector<Item>& operands, DType dtype) {
  return finish(std::move(kind), operands, {dtype})[0];
}

TopKResult Nest::order(const ir::Kind& kind, Item values, Item indices) {
  const std::vector<Tensor> results = finish(kind, {values, indices}, {values.dtype(), DType::Int32});
  return {results[0], results[1]};
}

void Nest::store(ir::Element target, Item item) { finish(ir::Store{std::move(target)}, {item}, {}); }

Tensor map(const Operation& op, const std::vector<Tensor>& operands,
           const std::function<Item(Nest&)>& formula) {
  Nest nest(op, op.broadcast(operands));
  const Item item = formula(nest);
  if (!all_weak(operands)) return nest.map(item);

  const ir::Expr expr = item.expr();
  if (const auto* folded = std::get_if<ir::Scalar>(&expr.nodes.back().what)) {
    return TensorAccess::wrap(
        {.graph = op.graph(), .dtype = item.dtype(), .weak = true, .constant = *folded});
  }
  Tensor result = nest.map(item);
  handle(result).weak = true;
  return result;
}

Tensor materialize(const Operation& op, const Tensor& x, const Dims& dims, DType dtype) {
  Nest nest(op, dims);
  Tensor result = nest.map(nest.read(x, dtype));
  handle(result).access = Access::Writable;
  return result;
}

Tensor convert(const Operation& op, const Tensor& x, DType dtype) {
  if (!handle(x).weak && x.dtype() == dtype) return x;
  Nest nest(op, dims(x));
  return nest.map(nest.read(x, dtype));
}

}  // namespace tilewright::frontend
