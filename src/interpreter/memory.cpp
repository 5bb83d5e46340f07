#include "interpreter/memory.h"

#include <cmath>
#include <cstring>

#include "runtime/memory.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright::interpreter {
namespace {

template <class Bits>
ir::Scalar read_as(DType dtype, const char* address) {
  Bits bits = 0;
  std::memcpy(&bits, address, sizeof bits);
  return {dtype, bits};
}

// The commonest types without a call: this is the inner loop of a matmul.
ir::Scalar read(DType dtype, const char* address) {
  if (dtype == DType::Float32) return read_as<uint32_t>(dtype, address);
  if (dtype == DType::BFloat16) return read_as<uint16_t>(dtype, address);
  return ir::load_scalar(dtype, address);
}

// The factor of `var`, if it occurs in no other term.
std::optional<int64_t> plain_step(const Index& index, const Index& var) {
  const int id = ir::symbol_id(var);
  int64_t step = 0;
  for (const ir::Term& term : ir::terms(index)) {
    if (term.atom->id == id) step = term.factor;
    for (const Index& operand : term.atom->operands) {
      if (ir::depends_on(operand, var)) return std::nullopt;
    }
  }
  return step;
}

}  // namespace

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

void Memory::for_each_point(std::span<const ir::Axis> axes, const std::function<void()>& visit) {
  if (axes.empty()) return visit();
  if (std::ranges::any_of(axes, [&](const ir::Axis& axis) { return value(axis.extent) <= 0; })) return;
  const int64_t count = value(axes[0].extent);
  for (int64_t i = 0; i < count; ++i) {
    check_interrupt();
    set(axes[0].var, i);
    for_each_point(axes.subspan(1), visit);
  }
}

int64_t Memory::value(const Index& index) {
  const std::optional<int64_t> found = position(index);
  expect(found.has_value(), index, " looks up -1");
  return *found;
}

std::optional<int64_t> Memory::position(const Index& index) {
  bool absent = false;
  const int64_t found = ir::evaluate(index, symbols_, [&](const ir::Atom& atom) -> int64_t {
    const char* address = absent ? nullptr : addresses(ir::looked_up(atom), {}, false)[0];
    const int64_t item = address == nullptr ? -1 : ir::to_integer(read(atom.array->dtype, address));
    absent = address == nullptr || (atom.optional && item == -1);
    expect(absent || (atom.bounds.low <= item && item <= atom.bounds.high), "a lookup in ", atom.array->name,
           " gives ", item, ", outside its bounds");
    return item;
  });
  return absent ? std::nullopt : std::optional(found);
}

template <class Visit>
void Memory::for_each_position(const Index& index, const Line& line, const Visit& visit) {
  if (line.count <= 0) return;
  if (!line.var) return visit(0, position(index));
  int64_t& var = symbols_[ir::symbol_id(*line.var)] = line.first;
  if (const auto step = plain_step(index, *line.var)) {
    std::optional<int64_t> at = position(index);
    for (int64_t i = 0; i < line.count; ++i) {
      visit(i, at);
      if (at) *at = static_cast<int64_t>(static_cast<uint64_t>(*at) + *step);
    }
    return;
  }
  for (int64_t i = 0; i < line.count; ++i, ++var) visit(i, position(index));
}

std::vector<char*> Memory::addresses(const ir::Element& element, const Line& line, bool writing) {
  const Block& b = block(element.value);
  // An index is checked only where no other index of its point is absent.
  enum class State : uint8_t { Inside, Outside, Absent };
  struct Point {
    int64_t bytes = 0;
    int64_t number = 0;  // in row-major order
    State state = State::Inside;
  };
  std::vector<Point> points(line.count);
  for (size_t d = 0; d < element.at.size(); ++d) {
    const int64_t size = b.shape[d];
    const int64_t stride = b.strides[d];
    for_each_position(element.at[d], line, [&](int64_t i, std::optional<int64_t> at) {
      Point& point = points[i];
      if (at && *at >= 0 && *at < size) {
        point.bytes += *at * stride;
        point.number = point.number * size + *at;
      } else {
        point.state = std::max(point.state, at ? State::Outside : State::Absent);
      }
    });
  }
  std::vector<char*> all(line.count);
  for (int64_t i = 0; i < line.count; ++i) {
    if (points[i].state == State::Absent) continue;
    if (points[i].state == State::Outside) {
      internal_error(element.value->name, "[", join(element.at), "] is outside its shape (", join(b.shape),
                     ")");
    }
    all[i] = b.data + points[i].bytes;
    if (observe) observe(element.value, points[i].number, writing);
  }
  return all;
}

Scalars Memory::load(const ir::Element& element, const Line& line) {
  const DType dtype = element.value->dtype;
  const std::vector<char*> all = addresses(element, line, false);
  Scalars values(all.size());
  std::ranges::transform(all, values.begin(), [&](const char* address) {
    return address == nullptr ? ir::Scalar{dtype, 0} : read(dtype, address);
  });
  return values;
}

void Memory::store(const ir::Element& element, const Line& line, const Scalars& values) {
  const std::vector<char*> all = addresses(element, line, true);
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i] != nullptr) ir::store_scalar(values[i], all[i]);
  }
}

Scalars Memory::evaluate(const ir::Expr& expr, const Line& line) {
  if (const ir::Element* element = expr.as_element()) return load(*element, line);
  std::vector<Scalars> results;
  results.reserve(expr.nodes.size());
  for (const ir::Node& node : expr.nodes) {
    Scalars out(line.count);
    std::visit(Match{
                   [&](const ir::Scalar& x) { std::ranges::fill(out, x); },
                   [&](const ir::Iota& x) {
                     for_each_position(x.index, line, [&](int64_t i, std::optional<int64_t> at) {
                       out[i] = ir::from_integer(node.dtype, at.value_or(0));
                     });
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
