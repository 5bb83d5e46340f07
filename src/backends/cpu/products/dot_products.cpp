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

// Whether some calls have enough columns to pack them instead. A fixed number could have had a packed form.
bool may_pack(const Op& op) {
  constexpr int64_t kLeastDepth = 512;
  const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
  if (tile.column_axis < 0 || op.axes[tile.column_axis].extent.constant()) return false;
  const Element& rows = *op.operands[0].elements()[0];
  return longest(op.axes[tile.column_axis]) == tl::shapes::kPackedColumns && guards(rows).empty() &&
         stride_along(rows, op.axes[tile.row_axis].var) && capacity(op.axes[op.lane]).constant() &&
         longest(op.axes[op.lane]) >= kLeastDepth &&
         longest(op.axes[tile.row_axis]) >= 2 * tl::shapes::kPackedColumns;
}

class DotEmitter : Nest {
 public:
  using Nest::Nest;

  void run(const Target& target) {
    const Op& op = ops_[0];
    const auto plain = [&] {
      with_fetchers([&](const std::string& fetchers) { dot_products(op, fetchers); });
    };
    if (!may_pack(op)) return plain();
    const Index columns = size(op, op.as<Contract>()->tile.value_or(RegisterTile{}).column_axis);
    out_.block(text("if (", out_.index(columns), " < ", tl::shapes::fewest_packed(target.vector_bytes), ")"),
               plain);
    out_.block("else", [&] { few_columns(op); });
  }

 private:
  void few_columns(const Op& op) {
    const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
    const Element result = destination(op);
    const Element& streamed = *op.operands[0].elements()[0];
    const std::string routine =
        out_.routine(text("tl::multiply_few_columns<", type_name(streamed.value->dtype), ", ",
                          type_name(op.operands[0].dtype()), ">"));
    loops(op, {tile.row_axis, tile.column_axis, op.lane}, [&] {
      out_.line("tl::few_columns(", routine, ", ", start(result, op, {tile.row_axis, tile.column_axis}), ", ",
                out_.index(stride(result, op, tile.column_axis)), ", ", out_.index(size(op, tile.row_axis)),
                ", ", out_.index(size(op, tile.column_axis)), ", ", out_.index(size(op, op.lane)), ", ",
                start(streamed, op, {tile.row_axis, op.lane}), ", ",
                out_.index(stride(streamed, op, tile.row_axis)), ", ",
                rows(*op.operands[1].as_element(), op, tile.column_axis, op.lane), ", scratch + ",
                out_.index(task_.work), ");");
    });
  }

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
    const double repeats = sizes.points(op) / std::max(rows * columns * depth, 1.0);
    const double column_bytes = steps * columns * target.vector_bytes;
    if (may_pack(op) && columns >= tl::shapes::fewest_packed(target.vector_bytes)) {
      constexpr double kWidth = tl::shapes::kPackedColumns;
      const double each_row = 40 + steps * (0.65 * kWidth + (narrow == wide ? 0 : 2));
      return {repeats * (kStartCycles + steps * kWidth * 2 * transpose_cycles(target) + rows * each_row),
              repeats * rows / 12 * column_bytes, column_bytes};
    }
    const double each = (std::fmod(depth, line) == 0 ? 60 : 300) + (groups > 1 ? 60 : 0);
    const double tile_bytes = column_bytes + tile.rows * depth * item_size(narrow);
    // Several groups of columns that do not fit in L1 come from L2 for each tile of rows.
    const double fetch = groups > 1 && tile_bytes > static_cast<double>(target.l1_bytes)
                             ? columns * target.vector_bytes / kL2Rate
                             : 0;
    const double blocks = repeats * std::ceil(rows / tile.rows);
    const double step = fetch + std::max(4 * groups, tile.rows * (0.5 * columns + widening * groups));
    return {kStartCycles + blocks * (groups * each + steps * step), blocks * column_bytes, column_bytes};
  }

  [[nodiscard]] Index work_bytes(const Op& op) const override {
    if (!may_pack(op)) return 0;
    const Expr& rows = op.operands[0];
    const int widened = rows.as_element() == nullptr ? tl::shapes::kMostWidenedRows : 0;
    return (ceil_div(longest(op.axes[op.lane]) * item_size(rows.dtype()), 64) + 1) * 64 *
           (tl::shapes::kPackedColumns + widened);
  }

  [[nodiscard]] bool takes_epilogue() const override { return false; }
  [[nodiscard]] bool hides_memory() const override { return false; }

  [[nodiscard]] std::optional<Fetch> wants_fetched(const Op& /*op*/) const override {
    return Fetch{.longest_row = kShortRow};
  }

  void emit(Source& out, std::span<const Op> chain, const Task& task, const Target& target) const override {
    DotEmitter(out, chain, task, target).run(target);
  }
};

}  // namespace

const Product& dot_products() {
  static const DotProducts kForm;
  return kForm;
}

}  // namespace tilewright::cpu
