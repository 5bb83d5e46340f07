// Dot products, for a few columns at the speed of memory. The depth is in the vector lanes, nothing is
// packed, and narrow rows are widened in registers.
#include <cmath>

#include "backends/cpu/nest.h"
#include "backends/cpu/product.h"
#include "ir/access.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/widening.h"
#include "tilelib/shapes.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using namespace passes;

constexpr int64_t kDeepestDot = 32768;
constexpr int64_t kShortRow = 256;  // the hardware prefetcher handles longer rows

// What rows of this type are multiplied as, when they are widened in registers.
std::optional<DType> widened_type(DType rows, DType operands, const Target& target) {
  const DType usual = dot_type(operands, target);
  if (rows == DType::Bool || item_size(usual) == 8 || usual == DType::Int32) return std::nullopt;
  if (rows == usual) return usual;
  return is_float(operands) ? DType::Float32 : DType::Int16;
}

class DotEmitter : Nest {
 public:
  using Nest::Nest;

  void run() {
    with_fetchers([&](const std::string& fetchers) { dot_products(ops_[0], fetchers); });
  }

 private:
  void dot_products(const Op& op, const std::string& fetchers) {
    const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
    const Element result = destination(op);
    loops(op, {tile.row_axis, tile.column_axis, op.lane}, [&] {
      out_.line("tl::dot_products(", start(result, op, {tile.row_axis, tile.column_axis}), ", ",
                out_.index(stride(result, op, tile.column_axis)), ", ", out_.index(size(op, tile.row_axis)),
                ", ", out_.index(size(op, tile.column_axis)), ", ", out_.extent(size(op, op.lane)), ", ",
                rows(*op.operands[0].elements()[0], op, tile.row_axis, op.lane), ", ",
                rows(*op.operands[1].as_element(), op, tile.column_axis, op.lane), fetchers, ");");
    });
  }
};

class DotProducts : public Product {
 public:
  constexpr DotProducts() : Product("dot_products", "dot products of the operands as they lie") {}

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return dot_type(operand, target);
  }

  // Inlines the producers that scale narrow operands, so that `place` can move the scales.
  [[nodiscard]] Op prepare(const Op& producer, const Group& group) const override {
    Op op = producer;
    for (Expr& operand : op.operands) {
      const Element* element = operand.as_element();
      const Op* maker = element != nullptr ? group.producer(element->value) : nullptr;
      if (maker == nullptr || !maker->is<Map>() || !scaled_element(maker->operands[0])) continue;
      Substitution bind;
      for (size_t a = 0; a < maker->axes.size(); ++a) bind.set(maker->axes[a].var, element->at[a]);
      operand = substitute(*maker, bind).operands[0];
    }
    return op;
  }

  // The operand with more rows is streamed, without a copy.
  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const override {
    const auto own = [&](int side) {
      return own_axis(op, op.operands[side], op.operands[1 - side], 1, kLongAxis);
    };
    const auto count = [&](int axis) { return axis < 0 ? 1 : longest(op.axes[axis]); };
    const int side = count(own(0)) > count(own(1)) ? 0 : 1;
    const RegisterTile tile{own(side), own(1 - side), tl::shapes::kDotRows, 1};
    op.lane = static_cast<int>(&depth_axis(op) - op.axes.data());
    if (tile.row_axis < 0 || count(op.lane) == 1) throw Unschedulable("dot products need rows and a depth");
    if (count(op.lane) > kDeepestDot) throw Unschedulable("a block is too deep for dot products");

    std::optional<Element> rows = widened_element(op.operands[side]);
    Expr columns = op.operands[1 - side];
    // When all rows of the tile have one scale, multiply the columns by it once, so the inner loop only
    // widens.
    const std::optional<Scaled> scaled = scaled_element(op.operands[side]);
    if (scaled && !scaled->factor.depends_on(op.axes[tile.row_axis].var) && item_size(columns.dtype()) < 8) {
      ExprBuilder builder;
      columns = builder.finish(builder.apply(
          Fn::Mul, {builder.splice(converted(columns, DType::Float32)), builder.splice(scaled->factor)}));
      rows = scaled->element;
    }
    if (!rows || !is_contiguous(*rows, op.axes[op.lane]))
      throw Unschedulable("dot products need rows that are contiguous in memory");
    const std::optional<DType> dtype = widened_type(rows->value->dtype, columns.dtype(), task.target);
    if (!dtype) throw Unschedulable("there are no dot products of this type");
    op.kind = Contract{tile};
    op.form = this;
    op.operands = {converted(read(*rows), *dtype),
                   read(contiguous(task, op, converted(columns, *dtype), op.lane))};
    op.results = {new_tile(task, op, result, accumulator_type(*dtype), tile.row_axis)};
    return task.place(std::move(op))[0];
  }

  [[nodiscard]] Price price(const Op& op, const Sizes& sizes) const override {
    const Target& target = sizes.target;
    const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
    const double rows = sizes.of(op.axes[tile.row_axis].extent);
    const double columns = tile.column_axis < 0 ? 1 : sizes.of(op.axes[tile.column_axis].extent);
    const double depth = sizes.of(op.axes[op.lane].extent);
    const DType narrow = op.operands[0].elements()[0]->value->dtype;
    const DType wide = op.operands[0].dtype();
    const double line = 64.0 / item_size(narrow);
    const double steps = std::ceil(depth / line) * line * item_size(wide) / target.vector_bytes;
    const double groups = std::ceil(columns / tl::shapes::dot_columns(target.vector_registers));
    const double widening = narrow == wide ? 0.5 : is_float(narrow) && item_size(narrow) == 1 ? 1.5 : 0.7;
    const double each = std::fmod(depth, line) == 0 ? 60 : 300;
    const double blocks =
        sizes.points(op) / std::max(rows * columns * depth, 1.0) * std::ceil(rows / tile.rows);
    return {kStartCycles +
                blocks * (groups * each +
                          steps * std::max(4 * groups, tile.rows * (0.5 * columns + widening * groups))),
            blocks * steps * columns * target.vector_bytes, steps * columns * target.vector_bytes};
  }

  [[nodiscard]] bool takes_epilogue() const override { return false; }
  [[nodiscard]] bool hides_memory() const override { return false; }

  [[nodiscard]] std::optional<Fetch> wants_fetched(const Op& /*op*/) const override {
    return Fetch{.longest_row = kShortRow};
  }

  void emit(Source& out, std::span<const Op> chain, const Task& task, const Target& target) const override {
    DotEmitter(out, chain, task, target).run();
  }
};

}  // namespace

const Product& dot_products() {
  static const DotProducts kForm;
  return kForm;
}

}  // namespace tilewright::cpu
