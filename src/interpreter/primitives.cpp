#include "interpreter/primitives.h"

#include <cmath>

#include "interpreter/failure.h"
#include "ir/decoding.h"
#include "support/interrupt.h"
#include "support/support.h"

namespace tilewright::interpreter {
namespace {

using namespace ir;

// Floats accumulate in float64, and are rounded once.
DType wide(DType dtype) { return is_float(dtype) ? DType::Float64 : DType::Int64; }

Scalar apply(Fn fn, Scalar a, Scalar b) {
  const DType dtype = wide(b.dtype);
  return evaluate(fn, std::array{convert(a, dtype), convert(b, dtype)}, dtype);
}

Scalar reduce_items(Fn fn, Scalar total, const Scalars& items) {
  for (const Scalar item : items) total = apply(fn, total, item);
  return total;
}

Scalar add_products(Scalar total, const Scalars& a, const Scalars& b) {
  if (is_float(total.dtype)) {
    double sum = to_double(total);
    for (size_t i = 0; i < a.size(); ++i) sum += to_double(a[i]) * to_double(b[i]);
    return from_double(DType::Float64, sum);
  }
  auto sum = static_cast<uint64_t>(to_integer(total));  // unsigned, so that it wraps
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<uint64_t>(to_integer(a[i])) * to_integer(b[i]);
  return {DType::Int64, sum};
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

class Primitives {
 public:
  Primitives(const Function& function, Memory& memory) : function_(function), memory_(memory) {}

  void run(const Op& op) {
    for (const Value& result : op.results) memory_.allocate(result);
    std::visit([&](const auto& kind) { execute(op, kind); }, op.kind);
  }

 private:
  using Axes = std::span<const Axis>;

  // Covers the axes with lines along the last.
  void for_each_line(Axes axes, const std::function<void(const Line&)>& visit) {
    if (axes.empty()) return visit({});
    constexpr int64_t kLongest = 1024;
    const int64_t count = memory_.value(axes.back().extent);
    if (count <= 0) return;
    memory_.for_each_point(axes.first(axes.size() - 1), [&] {
      for (int64_t first = 0; first < count; first += kLongest) {
        check_interrupt();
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

  void execute(const Op& op, const Store& store) {
    const auto is_target = [&](const Element* element) { return *element == store.target; };
    if (has_lookup(store.target) && std::ranges::any_of(op.elements(), is_target)) {
      // A point may read what an earlier one wrote.
      memory_.for_each_point(op.axes, [&] { copy(op.operands[0], store.target, {}); });
    } else {
      copy(op.operands[0], store.target, op.axes);
    }
  }

  void execute(const Op& op, const Validate& validate) {
    const int64_t size = memory_.value(validate.size);
    const Element out = result(op);
    for_each_line(op.axes, [&](const Line& line) {
      const Scalars items = memory_.evaluate(op.operands[0], line);
      for (const Scalar item : items) {
        const int64_t index = to_integer(item);
        if (index < (validate.optional ? -1 : 0) || index >= size) {
          throw_failure(function_.failures[validate.failure], std::array{index, size});
        }
      }
      memory_.store(out, line, items);
    });
  }

  void execute(const Op& op, const Concat& concat) {
    std::vector<Axis> others = op.axes;
    others.erase(others.begin() + concat.axis);
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const int64_t first = memory_.value(concat.cuts[i]);
      const Line line{op.axes[concat.axis].var, first, memory_.value(concat.cuts[i + 1]) - first};
      if (line.count <= 0) continue;
      memory_.for_each_point(
          others, [&] { memory_.store(result(op), line, memory_.evaluate(op.operands[i], line)); });
    }
  }

  // `step` combines one line's items into the total.
  void reduce(const Op& op, Fn combine, const std::function<Scalar(Scalar, const Line&)>& step) {
    const Element out = result(op);
    const std::vector<Axis> reduced = axes_with(op, Role::Reduced);
    memory_.for_each_point(axes_with(op, Role::Free), [&] {
      Scalar total = op.inputs.empty() ? identity(combine, out.value->dtype)
                                       : memory_.load({op.inputs[0], out.at}, {})[0];
      for_each_line(reduced, [&](const Line& line) { total = step(total, line); });
      memory_.store(out, {}, {convert(total, out.value->dtype)});
    });
  }

  void execute(const Op& op, const Reduce& kind) {
    reduce(op, kind.combine, [&](Scalar total, const Line& line) {
      return reduce_items(kind.combine, total, memory_.evaluate(op.operands[0], line));
    });
  }

  // The weights of the turn that the depth's variable is in.
  std::vector<double> decode_turn(const Op& op, const Decoding& decoding) {
    std::vector<Scalars> runs;
    for (const Decoding::Source& source : decoding.sources) {
      Element element = *op.operands[Contract::kFirstSource + runs.size()].as_element();
      for (Index& index : element.at) index = memory_.value(index);
      Scalars& run = runs.emplace_back(memory_.load(element, {}));
      while (length(run) < source.items) {
        element.at[source.axis] = element.at[source.axis] + source.step;
        run.push_back(memory_.load(element, {})[0]);
      }
    }
    const auto bit = [&](const Bit& x) {
      const int width = 8 * item_size(decoding.sources[x.source].dtype);
      return (runs[x.source][x.position / width].bits >> x.position % width & 1) != 0;
    };
    return decoding.weights({bit, [&](int table, int64_t at) { return runs[table].at(at); }});
  }

  void multiply_decoded(const Op& op, const Decoding& decoding) {
    const Axis& depth = op.axes[op.find(Role::Reduced)];
    memory_.for_each_point(axes_with(op, Role::Free), [&] {
      double total = 0;
      for (Line turn{depth.var, 0, decoding.period}; turn.first < memory_.value(depth.extent);
           turn.first += turn.count) {
        const Scalars items = memory_.evaluate(op.operands[0], turn);
        const Scalars scales = memory_.evaluate(op.operands[1], turn);
        memory_.set(depth.var, turn.first);
        const std::vector<double> weights = decode_turn(op, decoding);
        for (size_t k = 0; k < weights.size(); ++k)
          total += to_double(items[k]) * to_double(scales[k]) * weights[k];
      }
      memory_.store(result(op), {}, {from_double(DType::Float32, total)});
    });
  }

  void execute(const Op& op, const Contract& kind) {
    if (kind.decoding) return multiply_decoded(op, *kind.decoding);
    reduce(op, Fn::Add, [&](Scalar total, const Line& line) {
      const Scalars left = memory_.evaluate(op.operands[0], line);
      return add_products(total, left, memory_.evaluate(op.operands[1], line));
    });
  }

  void execute(const Op& op, const ExpContract& /*unused*/) {
    const Axis& reduced = op.axes[op.find(Role::Reduced)];
    const Line line{reduced.var, 0, std::max<int64_t>(memory_.value(reduced.extent), 0)};
    const std::vector<Axis> free = axes_with(op, Role::Free);
    const int leading = op.results[1]->rank();
    const Scalar zero = identity(Fn::Add, DType::Float32);
    const auto put = [&](int i, Scalar value) {
      Element out = result(op, i);
      out.at.resize(out.value->rank());
      memory_.store(out, {}, {convert(value, DType::Float32)});
    };
    memory_.for_each_point(Axes(free).first(leading), [&] {
      Scalars weights = memory_.evaluate(op.operands[0], line);
      const Scalar maximum = reduce_items(Fn::Maximum, lowest(DType::Float32), weights);
      const double shift = std::isinf(to_double(maximum)) ? 0 : to_double(maximum);
      for (Scalar& x : weights) x = from_double(DType::Float32, std::exp(to_double(x) - shift));
      put(1, maximum);
      put(2, reduce_items(Fn::Add, zero, weights));
      for (Scalar& x : weights) x = convert(x, op.operands[1].dtype());
      memory_.for_each_point(Axes(free).subspan(leading), [&] {
        put(0, add_products(zero, weights, memory_.evaluate(op.operands[1], line)));
      });
    });
  }

  void execute(const Op& op, const Scan& kind) {
    const Element out = result(op);
    memory_.for_each_point(axes_with(op, Role::Free), [&] {
      Scalar total = identity(kind.combine, out.value->dtype);
      for_each_line(axes_with(op, Role::Ordered), [&](const Line& line) {
        Scalars items = memory_.evaluate(op.operands[0], line);
        for (Scalar& item : items) item = convert(total = apply(kind.combine, total, item), item.dtype);
        memory_.store(out, line, items);
      });
    });
  }

  // Collects each row's items, lets `arrange` order them, and writes as many as the results hold.
  void rearrange(const Op& op, const std::function<void(std::vector<Item>&)>& arrange) {
    const int axis = op.find(Role::Ordered);
    const Line out{op.axes[axis].var, 0, std::max<int64_t>(memory_.value(op.result_shape()[axis]), 0)};
    const Item padding{lowest(op.results[0]->dtype), from_integer(DType::Int32, -1)};
    memory_.for_each_point(axes_with(op, Role::Free), [&] {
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

  template <class K>
  void execute(const Op& op, const K& /*unused*/) {
    internal_error("a ", name(op.kind), " has operands");
  }

  const Function& function_;
  Memory& memory_;
};

}  // namespace

void run_primitive(const Function& function, const Op& op, Memory& memory) {
  Primitives(function, memory).run(op);
}

}  // namespace tilewright::interpreter
