#include "interpreter/interpreter.h"

#include <cmath>

#include "interpreter/memory.h"
#include "ir/support.h"

namespace tilewright {
namespace {

using namespace ir;
using interpreter::Block;
using interpreter::Line;
using interpreter::Scalars;

// Floats accumulate in float64, and are rounded once.
DType wide(DType dtype) { return is_float(dtype) ? DType::Float64 : DType::Int64; }

Scalar apply(Fn fn, Scalar a, Scalar b) {
  const DType dtype = wide(b.dtype);
  return evaluate(fn, std::array{convert(a, dtype), convert(b, dtype)}, dtype);
}

struct Item {
  Scalar value;
  Scalar index;
  [[nodiscard]] bool absent() const { return to_integer(index) == -1; }
  [[nodiscard]] bool is_nan() const { return std::isnan(to_double(value)); }
};

bool comes_before(const Item& a, const Item& b, bool descending) {
  if (a.absent() || b.absent()) return !a.absent();
  if (a.is_nan() || b.is_nan()) return !a.is_nan();
  const std::array operands{descending ? b.value : a.value, descending ? a.value : b.value};
  return evaluate(Fn::Less, operands, DType::Bool).bits != 0;
}

class Interpreter {
 public:
  Interpreter(const Function& function, std::span<void* const> data, std::span<const int64_t> integers)
      : function_(function), memory_(function) {
    constexpr int kPretendedWorkers = 3;  // so that work is split as it would be
    for (size_t i = 0; i < integers.size(); ++i) memory_.set(function.integers[i], integers[i]);
    if (function.workers) memory_.set(*function.workers, kPretendedWorkers);
    size_t next = 0;
    for (const auto* buffers : {&function.arguments, &function.results}) {
      for (const Value& buffer : *buffers) memory_.attach(buffer, data[next++]);
    }
  }

  // False if the task ended at a Join.
  bool run(const Region& region) {
    return std::ranges::all_of(region.ops, [&](const Op& op) {
      if (op.is_primitive()) {
        for (const Value& result : op.results) memory_.allocate(result);
      }
      if (const auto* join = op.as<Join>()) return arrive(*join);
      if (const auto* branch = op.as<If>()) return choose(op, *branch);
      std::visit([&](const auto& kind) { execute(op, kind); }, op.kind);
      return true;
    });
  }

 private:
  using Axes = std::span<const Axis>;

  void for_each_point(Axes axes, const std::function<void()>& visit) {
    if (axes.empty()) return visit();
    if (std::ranges::any_of(axes, [&](const Axis& axis) { return memory_.value(axis.extent) <= 0; })) return;
    const int64_t count = memory_.value(axes[0].extent);
    for (int64_t i = 0; i < count; ++i) {
      memory_.set(axes[0].var, i);
      for_each_point(axes.subspan(1), visit);
    }
  }

  // Covers the axes with lines along the last.
  void for_each_line(Axes axes, const std::function<void(const Line&)>& visit) {
    if (axes.empty()) return visit({});
    constexpr int64_t kLongest = 1024;
    const int64_t count = memory_.value(axes.back().extent);
    if (count <= 0) return;
    for_each_point(axes.first(axes.size() - 1), [&] {
      for (int64_t first = 0; first < count; first += kLongest) {
        visit({axes.back().var, first, std::min(kLongest, count - first)});
      }
    });
  }

  static std::vector<Axis> axes_with(const Op& op, Role role) {
    std::vector<Axis> axes;
    std::ranges::copy_if(op.axes, std::back_inserter(axes),
                         [&](const Axis& axis) { return axis.role == role; });
    return axes;
  }

  static Element result(const Op& op, int i = 0) { return {op.results[i], op.result_vars()}; }

  void copy(const Expr& from, const Element& to, Axes axes) {
    for_each_line(axes, [&](const Line& line) { memory_.store(to, line, memory_.evaluate(from, line)); });
  }

  void execute(const Op& op, const Map& /*unused*/) { copy(op.operands[0], result(op), op.axes); }
  void execute(const Op& op, const Store& store) { copy(op.operands[0], store.target, op.axes); }

  void execute(const Op& op, const Concat& concat) {
    std::vector<Axis> others = op.axes;
    others.erase(others.begin() + concat.axis);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const int64_t first = memory_.value(concat.cuts[i]);
      const Line line{op.axes[concat.axis].var, first, memory_.value(concat.cuts[i + 1]) - first};
      if (line.count <= 0) continue;
      for_each_point(others,
                     [&] { memory_.store(result(op), line, memory_.evaluate(op.operands[i], line)); });
    }
  }

  void reduce(const Op& op, Fn combine, const std::function<Scalars(const Line&)>& items) {
    const Element out = result(op);
    const std::vector<Axis> reduced = axes_with(op, Role::Reduced);
    for_each_point(axes_with(op, Role::Free), [&] {
      Scalar total = identity(combine, out.value->dtype);
      for_each_line(reduced, [&](const Line& line) {
        for (const Scalar item : items(line)) total = apply(combine, total, item);
      });
      memory_.store(out, {}, {convert(total, out.value->dtype)});
    });
  }

  void execute(const Op& op, const Reduce& kind) {
    reduce(op, kind.combine, [&](const Line& line) { return memory_.evaluate(op.operands[0], line); });
  }

  void execute(const Op& op, const Contract& /*unused*/) {
    reduce(op, Fn::Add, [&](const Line& line) {
      Scalars products = memory_.evaluate(op.operands[0], line);
      std::ranges::transform(products, memory_.evaluate(op.operands[1], line), products.begin(),
                             [](Scalar a, Scalar b) { return apply(Fn::Mul, a, b); });
      return products;
    });
  }

  void execute(const Op& op, const Scan& /*unused*/) {
    const Element out = result(op);
    for_each_point(axes_with(op, Role::Free), [&] {
      Scalar total = identity(Fn::Add, out.value->dtype);
      for_each_line(axes_with(op, Role::Ordered), [&](const Line& line) {
        Scalars items = memory_.evaluate(op.operands[0], line);
        for (Scalar& item : items) item = convert(total = apply(Fn::Add, total, item), item.dtype);
        memory_.store(out, line, items);
      });
    });
  }

  // Collects each row's items, lets `arrange` order them, and writes as many as the results hold.
  void rearrange(const Op& op, const std::function<void(std::vector<Item>&)>& arrange) {
    const int axis = op.find(Role::Ordered);
    const Line out{op.axes[axis].var, 0, std::max<int64_t>(memory_.value(op.result_shape()[axis]), 0)};
    const Item padding{lowest(op.results[0]->dtype), from_integer(DType::Int32, -1)};
    for_each_point(axes_with(op, Role::Free), [&] {
      std::vector<Item> items;
      const auto collect = [&](const Scalars& values, const Scalars& indices) {
        for (size_t i = 0; i < values.size(); ++i) items.push_back({values[i], indices[i]});
      };
      if (!op.inputs.empty()) {
        collect(memory_.load({op.inputs[0], op.result_vars()}, out),
                memory_.load({op.inputs[1], op.result_vars()}, out));
      }
      for_each_line(Axes(op.axes).subspan(axis, 1), [&](const Line& line) {
        collect(memory_.evaluate(op.operands[0], line), memory_.evaluate(op.operands[1], line));
      });
      std::erase_if(items, [](const Item& item) { return item.absent(); });
      arrange(items);
      items.resize(out.count, padding);
      for (const int i : {0, 1}) {
        Scalars column;
        for (const Item& item : items) column.push_back(i == 0 ? item.value : item.index);
        memory_.store(result(op, i), out, column);
      }
    });
  }

  static void sort(std::vector<Item>& items, bool descending) {
    std::ranges::stable_sort(items,
                             [&](const Item& a, const Item& b) { return comes_before(a, b, descending); });
  }

  void execute(const Op& op, const Sort& kind) {
    rearrange(op, [&](std::vector<Item>& items) { sort(items, kind.descending); });
  }

  void execute(const Op& op, const TopK& kind) {
    const auto by_index = [](const Item& a, const Item& b) {
      return to_integer(a.index) < to_integer(b.index);
    };
    rearrange(op, [&](std::vector<Item>& items) {
      expect(std::ranges::is_sorted(items, by_index), "top-k's indices do not ascend");
      sort(items, true);
      items.resize(std::min<size_t>(items.size(), kind.k));
      std::ranges::sort(items, by_index);
    });
  }

  void execute(const Op& op, const Alloc& /*unused*/) {
    if (!contains(function_.results, op.results[0])) memory_.allocate(op.results[0]);
  }

  void execute(const Op& /*unused*/, const Let& let) { memory_.set(let.symbol, memory_.value(let.value)); }

  // All at once: a loop may swap what it carries.
  void assign(const std::vector<Value>& to, const std::vector<Value>& from) {
    std::vector<Block> blocks;
    blocks.reserve(from.size());
    for (const Value& value : from) blocks.push_back(memory_.block(value));
    for (size_t i = 0; i < to.size(); ++i) memory_.block(to[i]) = std::move(blocks[i]);
  }

  void execute(const Op& op, const Loop& /*unused*/) {
    const Region& body = op.regions[0];
    assign(body.parameters, op.inputs);
    for_each_point(op.axes, [&] {
      expect(run(body), "a task ended inside a loop");
      assign(body.parameters, body.yields);
    });
    assign(op.results, body.parameters);
  }

  void execute(const Op& op, const Launch& /*unused*/) {
    for_each_point(op.axes, [&] { run(op.regions[0]); });
  }

  template <class K>
  void execute(const Op& op, const K& /*unused*/) {
    internal_error("cannot interpret ", name(op.kind));
  }

  bool choose(const Op& op, const If& branch) {
    const Region& taken = op.regions[memory_.value(branch.condition) > 0 ? 0 : 1];
    if (!run(taken)) return false;
    assign(op.results, taken.yields);
    return true;
  }

  bool arrive(const Join& join) {
    const int64_t arrived = to_integer(memory_.load(join.counter, {})[0]) + 1;
    memory_.store(join.counter, {}, {from_integer(DType::Int32, arrived)});
    return arrived == memory_.value(join.count);
  }

  const Function& function_;
  interpreter::Memory memory_;
};

}  // namespace

void interpret(const Function& function, std::span<void* const> data, std::span<const int64_t> integers) {
  Interpreter(function, data, integers).run(function.body);
}

}  // namespace tilewright
