// The bytes of a tensor as a type of another size.
#include "frontend/nest.h"

namespace tilewright {

using namespace frontend;

namespace {

DType integer_like(DType dtype) {
  const int bytes = item_size(dtype);
  return bytes == 1 ? DType::UInt8 : bytes == 2 ? DType::Int16 : bytes == 4 ? DType::Int32 : DType::Int64;
}

}  // namespace

Tensor reinterpret(const Tensor& x, DType dtype) {
  const Operation op("view", {x});
  const int from = item_size(x.dtype());
  const int to = item_size(dtype);
  if (x.dtype() == DType::Bool || dtype == DType::Bool)
    op.fail("bool has no bits to reinterpret; use astype");
  if (from == to) return bitcast(x, dtype);
  if (x.rank() == 0) op.fail("only a tensor with an axis can become a type of another size");
  Dims result = dims(x);
  const Index bytes = result.back().size * from;
  result.back() = {op.extent(floor_div(bytes, to), bytes)};
  op.match({result.back().size * to}, {bytes},
           say("the last axis of ", x, " has ", bytes, " bytes, but ", dtype, " needs a multiple of ", to));

  // Shifts are made in 32 bits or more, as vectors make them anyway.
  const DType wide = std::max(from, to) == 8 ? DType::Int64 : DType::Int32;
  Nest nest(op, result);
  const Index position = nest.point().back();
  const auto bits_at = [&](const Index& at) {
    std::vector<Index> point = nest.point();
    point.back() = at;
    return nest.read(x, x.dtype(), point).bitcast(integer_like(x.dtype())).to(wide);
  };
  if (from > to) {
    const Item shift = nest.iota(floor_mod(position, from / to) * (int64_t{8} * to)).to(wide);
    const Item part = call(Fn::ShiftRight, bits_at(floor_div(position, from / to)), shift);
    return nest.map(part.to(integer_like(dtype)).bitcast(dtype));
  }
  const auto part = [&](int i) {
    const auto mask = static_cast<double>((int64_t{1} << 8 * from) - 1);
    return call(Fn::BitAnd, bits_at(position * (to / from) + i), mask);
  };
  Item whole = part(0);
  for (int i = 1; i < to / from; ++i)
    whole = call(Fn::BitOr, whole, call(Fn::ShiftLeft, part(i), 8 * from * i));
  return nest.map(whole.to(integer_like(dtype)).bitcast(dtype));
}

}  // namespace tilewright
