// Random numbers. Each is a function of the seed and of its own position, so it is a Map like any other.
#include <numbers>

#include "frontend/nest.h"
#include "frontend/scalar.h"

namespace tilewright {

using namespace frontend;

namespace {

// 64 bits, as two int32.
struct Words {
  Item low;
  Item high;
};

// Shifts right, and brings in zeros.
Item shift_down(Item x, int count) {
  const int kept = 8 * item_size(x.dtype()) - count;
  const Item mask = x.constant(ir::from_integer(x.dtype(), (int64_t{1} << kept) - 1));
  return call(Fn::BitAnd, call(Fn::ShiftRight, x, count), mask);
}

Item unsigned_word(Item word) { return call(Fn::BitAnd, word.to(DType::Int64), 0xffffffff); }

Words words_of(Item x) { return {x.to(DType::Int32), call(Fn::ShiftRight, x, 32).to(DType::Int32)}; }

Item joined_words(const Words& words) {
  const Item high = call(Fn::ShiftLeft, words.high.to(DType::Int64), 32);
  return call(Fn::BitOr, high, unsigned_word(words.low));
}

// Threefry-2x32 with 20 rounds, of Salmon, Moraes, Dror and Shaw. It only adds, rotates and xors 32 bits,
// which every vector unit does well.
Words threefry(const Words& key, const Words& counter) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  constexpr int kRounds = 20;
  const Item parity = call(Fn::BitXor, call(Fn::BitXor, key.low, key.high), 0x1bd11bda);
  const std::array keys{key.low, key.high, parity};
  Words x{counter.low + key.low, counter.high + key.high};
  for (int round = 0; round < kRounds; ++round) {
    const int rotation = kRotations[round % kRotations.size()];
    x.low = x.low + x.high;
    const Item raised = call(Fn::ShiftLeft, x.high, rotation);
    x.high = call(Fn::BitXor, call(Fn::BitOr, raised, shift_down(x.high, 32 - rotation)), x.low);
    if (round % 4 < 3) continue;
    const int injection = round / 4 + 1;
    x = {x.low + keys[injection % 3], x.high + (injection + keys[(injection + 1) % 3])};
  }
  return x;
}

// A tensor whose items are `formula` of their own 64 bits.
Tensor draw(const Operation& op, const RandomStream& stream, const Shape& shape,
            const std::function<Item(Nest&, const Words&)>& formula) {
  const Dims result = op.dims(shape);
  for (const auto& [what, x] : {std::pair("seed", stream.seed), std::pair("offset", stream.offset)}) {
    if (!ir::is_integer(x.dtype())) op.fail("the ", what, " must be an integer, not ", x.dtype());
    op.require_broadcast(x, result);
  }
  Nest nest(op, result);
  Index position;
  for (int axis = 0; axis < length(result); ++axis)
    position = position * result[axis].size + nest.point()[axis];
  const Words key = words_of(nest.read(stream.seed, DType::Int64));
  const Item offset = nest.read(stream.offset, DType::Int64);
  const Item counter = nest.iota(position) + offset;
  return nest.map(formula(nest, threefry(key, words_of(counter))));
}

void require_wide_float(const Operation& op, DType dtype) {
  if (dtype != DType::Float32 && dtype != DType::Float64) {
    op.fail("it gives float32 or float64, not ", dtype, "; convert the result with astype");
  }
}

}  // namespace

Tensor random_bits(const RandomStream& stream, const Shape& shape) {
  const Operation op("random.bits", {stream.seed, stream.offset});
  return draw(op, stream, shape, [](Nest&, const Words& bits) { return joined_words(bits); });
}

Tensor random_uniform(const RandomStream& stream, const Shape& shape, DType dtype) {
  const Operation op("random.uniform", {stream.seed, stream.offset});
  require_wide_float(op, dtype);
  return draw(op, stream, shape, [&](Nest&, const Words& bits) {
    if (dtype == DType::Float32) return 0x1p-24 * shift_down(bits.high, 8).to(dtype);
    return 0x1p-53 * shift_down(joined_words(bits), 11).to(dtype);
  });
}

// Box and Muller's transform. One word gives the radius, through a number in (0, 1], and the other the angle.
Tensor random_normal(const RandomStream& stream, const Shape& shape, DType dtype) {
  const Operation op("random.normal", {stream.seed, stream.offset});
  require_wide_float(op, dtype);
  return draw(op, stream, shape, [&](Nest&, const Words& bits) {
    const Item fraction = 0x1p-31 * (0.5 + shift_down(bits.high, 1).to(dtype));
    const Item radius = call(Fn::Sqrt, -2 * call(Fn::Log, fraction));
    return radius * call(Fn::Cos, 0x1p-31 * std::numbers::pi * bits.low.to(dtype));
  });
}

// The whole part of span * bits / 2^64. No chance is off by more than one part in 2^32.
Tensor random_integers(const RandomStream& stream, const Shape& shape, const Index& low, const Index& high) {
  const Operation op("random.integers", {stream.seed, stream.offset, low, high});
  constexpr int64_t kWidest = int64_t{1} << 32;
  // The language's own subtraction, which checks for overflow.
  const Index span = index_of(op, index_scalar(op, high, DType::Int64, true) - low);
  op.require(1 - span, say("low must be less than high, but they are ", low, " and ", high));
  op.require(span - kWidest, say("high - low may be at most ", kWidest, ", but is ", span));
  return draw(op, stream, shape, [&](Nest& at, const Words& bits) {
    const Item count = at.iota(span);
    const Item carry = shift_down(unsigned_word(bits.low) * count, 32);
    const Item above = shift_down(unsigned_word(bits.high) * count + carry, 32);
    return above + at.iota(low);
  });
}

}  // namespace tilewright
