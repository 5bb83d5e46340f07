// Top-k, sorting, and argmax, which is a top-1.
#include "frontend/reduction.h"
#include "frontend/types.h"
#include "frontend/view.h"

namespace tilewright {

using namespace frontend;

namespace {

constexpr int64_t kMaxItems = std::numeric_limits<int32_t>::max();

// Orders the items along an axis by `key`, a function of the widened item.
TopKResult order(const Operation& op, const ir::Kind& kind, const Along& along,
                 const std::optional<Tensor>& where, const std::function<Item(Item)>& key = std::identity{}) {
  const auto& [x, axis] = along;
  op.require(dims(x)[axis].size - kMaxItems,
             say("axis ", axis, " of ", x, " is too long: indices are int32, so the limit is ", kMaxItems));
  Nest nest(op, dims(x), {axis}, ir::Role::Ordered);
  const Item values = key(nest.read(x, reduction_type(x.dtype())));
  const Item positions = nest.iota(nest.point()[axis], DType::Int32);
  return nest.order(kind, values, nest.mask(where, positions, ir::from_integer(DType::Int32, -1)));
}

// Turns the order of numbers round, and is its own inverse. Unlike negation, it suits the least integer.
Item mirrored(Item x) { return call(ir::is_float(x.dtype()) ? Fn::Neg : Fn::BitNot, x); }

// An integer that is largest for the item that argmax or argmin picks: NaN beats all, and -0 ties with +0.
Item rank_key(Item x, bool smallest) {
  if (!ir::is_float(x.dtype())) return smallest ? mirrored(x) : x;
  const Item bits = x.bitcast(x.dtype() == DType::Float32 ? DType::Int32 : DType::Int64);
  const Item highest = bits.constant(ir::highest(bits.dtype()));
  const Item magnitude = call(Fn::BitAnd, bits, highest);
  const Item negated = -magnitude;
  const Item negative = call(Fn::Less, bits, 0);
  const Item key = smallest ? select(negative, magnitude, negated) : select(negative, negated, magnitude);
  return select(call(Fn::NotEqual, x, x), highest, key);
}

Tensor position_of_extreme(std::string_view name, const Tensor& x, const ReduceOptions& options,
                           bool smallest) {
  const Reduction reduction(name, x, options);
  const Operation& op = reduction.op;
  const bool flat = !options.axis.list;
  if (!flat && reduction.axes.size() != 1) op.fail("it takes one axis or none, not ", reduction.axes.size());
  reduction.require_items();

  const Along along(op, x, flat ? std::nullopt : std::optional(reduction.axes[0]));
  std::optional<Tensor> where = options.where;
  if (where && flat) where = flatten(op, broadcast_view(op, *where, dims(x)));
  const auto key = [&](Item item) { return rank_key(item, smallest); };
  std::vector<Subscript> first(along.axis, Slice{});
  first.emplace_back(Index(0));
  return reduction.finish(order(op, ir::TopK{1}, along, where, key).indices[first]);
}

}  // namespace

TopKResult topk(const Tensor& x, int64_t k, const TopKOptions& options) {
  const Operation op("topk", x, options.where);
  const Along along(op, x, options.axis);
  if (k < 0 || k > kMaxItems) op.fail("k must be from 0 to ", kMaxItems, ", not ", k);
  op.require_mask(options.where, x);
  // The result is padded with -inf, which not every narrow float has.
  const DType dtype = traits(x.dtype()).has_infinity ? x.dtype() : arithmetic_type(x.dtype());
  if (k == 0) {
    Dims none = dims(x);
    none[along.axis] = {0};
    return {materialize(op, 0, none, dtype), materialize(op, 0, none, DType::Int32)};
  }

  const auto key = [&](Item item) { return options.largest ? item : mirrored(item); };
  TopKResult best = order(op, ir::TopK{k}, along, options.where, key);
  if (options.sorted && k > 1) {
    Nest nest(op, dims(best.values), {along.axis}, ir::Role::Ordered);
    const Item values = nest.read(best.values, best.values.dtype());
    best = nest.order(ir::Sort{.descending = true}, values, nest.read(best.indices, DType::Int32));
  }
  if (!options.largest) {
    Nest nest(op, dims(best.values));
    best.values = nest.map(mirrored(nest.read(best.values, best.values.dtype())));
  }
  return {narrow(op, best.values, dtype), best.indices};
}

Tensor sort(const Tensor& x, std::optional<int> axis, bool descending) {
  const Operation op("sort", {x});
  return convert(op, order(op, ir::Sort{descending}, {op, x, axis}, std::nullopt).values, x.dtype());
}

Tensor argsort(const Tensor& x, std::optional<int> axis, bool descending) {
  const Operation op("argsort", {x});
  return order(op, ir::Sort{descending}, {op, x, axis}, std::nullopt).indices;
}

Tensor argmax(const Tensor& x, const ReduceOptions& options) {
  return position_of_extreme("argmax", x, options, false);
}
Tensor argmin(const Tensor& x, const ReduceOptions& options) {
  return position_of_extreme("argmin", x, options, true);
}

}  // namespace tilewright
