#include "interpreter/memory.h"

#include <cstring>

#include "ir/support.h"
#include "runtime/memory.h"

namespace tilewright::interpreter {

void Memory::set(const Index& symbol, int64_t value) {
  // The simplifier has relied on these bounds.
  const ir::Interval range = ir::bounds(symbol);
  expect(range.low <= value && value <= range.high, symbol, " is ", value, ", outside its bounds");
  symbols_[ir::symbol_id(symbol)] = value;
}

void Memory::attach(const ir::Value& buffer, void* data) {
  Block& b = block(buffer) = {.dtype = buffer->dtype, .data = static_cast<char*>(data)};
  for (const Index& size : buffer->shape) b.shape.push_back(value(size));
  for (const Index& stride : buffer->strides) b.strides.push_back(value(stride * item_size(b.dtype)));
}

void Memory::allocate(const ir::Value& array) {
  Block& b = block(array) = {.dtype = array->dtype};
  b.shape.resize(array->rank());
  b.strides.resize(array->rank());
  int64_t bytes = item_size(b.dtype);
  for (int d = array->rank() - 1; d >= 0; --d) {
    b.shape[d] = std::max<int64_t>(value(array->shape[d]), 0);
    b.strides[d] = bytes;
    if (__builtin_mul_overflow(bytes, b.shape[d], &bytes)) bytes = int64_t{1} << 62;
    expect(array->space != ir::Space::Tile || b.shape[d] <= value(array->capacity[d]), "tile ", array->name,
           " exceeds its capacity");
  }
  b.owner = std::shared_ptr<void>(runtime::allocate(bytes), [bytes](void* p) { runtime::release(p, bytes); });
  b.data = static_cast<char*>(b.owner.get());
  // A read of unwritten workspace should show, as NaN or -1.
  if (array->space == ir::Space::Buffer && bytes > 0) std::memset(b.data, 0xff, bytes);
}

std::vector<int64_t> Memory::positions(const Index& index, const Line& line) {
  if (!line.var || !ir::depends_on(index, *line.var)) return std::vector<int64_t>(line.count, value(index));
  std::vector<int64_t> all(line.count);
  int64_t& var = symbols_[ir::symbol_id(*line.var)];
  for (int64_t i = 0; i < line.count; ++i) {
    var = line.first + i;
    all[i] = value(index);
  }
  return all;
}

std::vector<char*> Memory::addresses(const ir::Element& element, const Line& line) {
  const Block& b = block(element.value);
  std::vector<char*> all(line.count, b.data);
  for (size_t d = 0; d < element.at.size(); ++d) {
    const std::vector<int64_t> at = positions(element.at[d], line);
    for (int64_t i = 0; i < line.count; ++i) {
      if (at[i] < 0 || at[i] >= b.shape[d]) {
        internal_error("axis ", d, " of ", element.value->name, " has size ", b.shape[d],
                       " but is indexed at ", at[i]);
      }
      all[i] += at[i] * b.strides[d];
    }
  }
  return all;
}

Scalars Memory::load(const ir::Element& element, const Line& line) {
  Scalars values;
  values.reserve(line.count);
  for (const char* address : addresses(element, line))
    values.push_back(ir::load_scalar(element.value->dtype, address));
  return values;
}

void Memory::store(const ir::Element& element, const Line& line, const Scalars& values) {
  const std::vector<char*> all = addresses(element, line);
  for (size_t i = 0; i < all.size(); ++i) ir::store_scalar(values[i], all[i]);
}

Scalars Memory::evaluate(const ir::Expr& expr, const Line& line) {
  std::vector<Scalars> results;
  results.reserve(expr.nodes.size());
  for (const ir::Node& node : expr.nodes) {
    Scalars out(line.count);
    std::visit(Match{
                   [&](const ir::Scalar& x) { std::ranges::fill(out, x); },
                   [&](const ir::Iota& x) {
                     std::ranges::transform(positions(x.index, line), out.begin(),
                                            [&](int64_t at) { return ir::from_integer(node.dtype, at); });
                   },
                   [&](const ir::Element& x) { out = load(x, line); },
                   [&](const ir::Apply& x) {
                     const size_t arity = ir::info(x.fn).arity;
                     std::array<ir::Scalar, 3> operands;
                     for (int64_t i = 0; i < line.count; ++i) {
                       for (size_t j = 0; j < arity; ++j) operands[j] = results[x.operands[j]][i];
                       out[i] = ir::evaluate(x.fn, std::span(operands).first(arity), node.dtype);
                     }
                   },
               },
               node.what);
    results.push_back(std::move(out));
  }
  return std::move(results.back());
}

}  // namespace tilewright::interpreter
