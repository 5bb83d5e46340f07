#include "passes/tiling/matmul.h"

#include "ir/access.h"
#include "ir/device.h"
#include "passes/device/products.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// The deepest block of a packed product.
constexpr int64_t kDeepest = 8192;
constexpr int kDotProductRows = 4;  // as in tilelib

// The most points that an axis has in any tile. The whole of a run-time axis counts as long.
int64_t longest(const Axis& axis) { return capacity(axis).constant().value_or(kDeepest); }

// Of the axes that only `operand` has, the one that best fills units of `unit`, up to `enough`; or -1.
int own_axis(const Op& op, const Expr& operand, const Expr& other, int64_t unit, int64_t enough) {
  int best = -1;
  double most = 0;
  for (int a = 0; a < length(op.axes); ++a) {
    const Axis& axis = op.axes[a];
    if (axis.role != Role::Free || !operand.depends_on(axis.var) || other.depends_on(axis.var)) continue;
    const int64_t size = longest(axis);
    const double filled =
        static_cast<double>(std::min(size, enough) * size) / static_cast<double>(round_up(size, unit));
    if (filled >= most) std::tie(best, most) = std::pair(a, filled);
  }
  return best;
}

// As many accumulators as leave registers for a step's operands, and as square as the tile allows: each step
// loads rows + vectors values for rows * vectors multiplications.
RegisterTile register_tile(const Op& op, int row_axis, int lanes, const Target& target) {
  const int accumulators = target.vector_registers * 3 / 4;
  const int widest = target.vector_registers / 8;
  const int64_t available = ceil_div(longest(op.axes[op.lane]), lanes);
  const int64_t vectors = ceil_div(available, ceil_div(available, widest));
  const int64_t most_rows =
      std::min<int64_t>(accumulators / vectors, target.vector_registers >= 32 && vectors == 1 ? 12 : 8);
  const int64_t rows = longest(op.axes[row_axis]);
  int64_t best = ceil_div(rows, ceil_div(rows, most_rows));
  // A few rows fewer are as fast, if they waste less at the end.
  for (int64_t fewer = best - 1; fewer * vectors * 3 >= int64_t{2} * accumulators && rows < 8 * best;
       --fewer) {
    if (round_up(rows, fewer) < round_up(rows, best)) best = fewer;
  }
  return {row_axis, op.lane, static_cast<int>(best), static_cast<int>(vectors)};
}

Element pack(TaskBuilder& task, const Op& op, const Expr& operand, int depth, int vectors) {
  const int along =
      best_lane(Op{.kind = Map{}, .axes = op.axes, .operands = {operand}}, task.target, {depth, op.lane});
  // Packing widens as it goes, to float32.
  const std::optional<Element> narrow =
      operand.dtype() == DType::Float32 ? widened_element(operand) : std::nullopt;
  const bool in_place = narrow && narrow->value->dtype != DType::Bool && is_row_of(op, *narrow, along);
  const Element source = in_place ? *narrow : contiguous(task, op, operand, along);
  const std::vector<int> order = axes_ending_with(op, read(source), {depth, op.lane});
  Op map = map_over(task, op, converted(read(source), operand.dtype()), order);
  map.lane = length(order) - (along == depth ? 2 : 1);  // where the source is contiguous

  const Value tile = new_tile(task, map, source.value->name + "_packed", operand.dtype(), -1);
  tile->panel = vectors;
  Index stride =
      floor_div(packed_bytes(tile->dtype, longest(op.axes[depth]), capacity(op.axes[op.lane]), task.target),
                item_size(tile->dtype));
  std::ranges::fill(tile->strides, 0);
  for (int d = tile->rank() - 3; d >= 0; --d) stride = (tile->strides[d] = stride) * tile->capacity[d];
  map.results = {tile};
  task.place(std::move(map));
  return {tile, vars_of(op, order)};
}

// Rows are broadcast from where they lie if each is contiguous. Within scratch any constant step will do. The
// matmul itself widens narrow ones, a few at a time.
Expr stream(TaskBuilder& task, const Op& op, const Expr& operand, int depth) {
  const Element* element = operand.as_element();
  if (element != nullptr && element->value->space == Space::Tile && guards(*element).empty() &&
      dot_group(operand.dtype()) == 1 && stride_along(*element, op.axes[depth].var)) {
    return operand;
  }
  const std::optional<Element> narrow = widened_element(operand);
  if (narrow && (operand.dtype() == DType::Float32 || operand.dtype() == DType::Int16) &&
      narrow->value->dtype != DType::Bool && is_contiguous(*narrow, op.axes[depth])) {
    return converted(read(*narrow), operand.dtype());
  }
  return read(contiguous(task, op, operand, depth));
}

// What rows of this type are multiplied as, when they are widened in registers.
std::optional<DType> widened_type(DType rows, DType operands, const Target& target) {
  const DType usual = dot_type(operands, target);
  if (rows == DType::Bool || item_size(usual) == 8 || usual == DType::Int32) return std::nullopt;
  if (rows == usual) return usual;
  return is_float(operands) ? DType::Float32 : DType::Int16;
}

// The operand with more rows is streamed, from where it lies.
Value place_dot_products(TaskBuilder& task, Op op, const std::string& name) {
  const auto own = [&](int side) {
    return own_axis(op, op.operands[side], op.operands[1 - side], 1, kDeepest);
  };
  const auto count = [&](int axis) { return axis < 0 ? 1 : longest(op.axes[axis]); };
  const int side = count(own(0)) > count(own(1)) ? 0 : 1;
  const RegisterTile tile{own(side), own(1 - side), kDotProductRows, 1};
  op.lane = static_cast<int>(&depth_axis(op) - op.axes.data());
  if (tile.row_axis < 0 || count(op.lane) == 1 || count(op.lane) > 4 * kDeepest) return nullptr;

  std::optional<Element> rows = widened_element(op.operands[side]);
  Expr columns = op.operands[1 - side];
  // A scale that all the rows share is cheaper to apply to the columns.
  const std::optional<Scaled> scaled = scaled_element(op.operands[side]);
  if (scaled && !scaled->factor.depends_on(op.axes[tile.row_axis].var) && item_size(columns.dtype()) < 8) {
    ExprBuilder builder;
    columns = builder.finish(builder.apply(
        Fn::Mul, {builder.splice(converted(columns, DType::Float32)), builder.splice(scaled->factor)}));
    rows = scaled->element;
  }
  if (!rows || !is_contiguous(*rows, op.axes[op.lane])) return nullptr;
  const std::optional<DType> dtype = widened_type(rows->value->dtype, columns.dtype(), task.target);
  if (!dtype) return nullptr;

  op.kind = Contract{tile};
  op.operands = {converted(read(*rows), *dtype),
                 read(contiguous(task, op, converted(columns, *dtype), op.lane))};
  op.results = {new_tile(task, op, name, accumulator_type(*dtype), tile.row_axis)};
  return task.place(std::move(op))[0];
}

}  // namespace

DType dot_type(DType operand, const Target& target) {
  if (target.device && contains(target.device->multiplied, operand)) return operand;
  if (fits_bfloat16(operand) && target.dot_bfloat16) return DType::BFloat16;
  switch (operand) {
    case DType::Bool:
    case DType::Int8:
      if (target.dot_int8) return DType::Int8;
      [[fallthrough]];
    case DType::UInt8:
    case DType::Int16: return target.dot_int16 ? DType::Int16 : DType::Int32;
    default: return accumulator_type(operand);
  }
}

const Axis& depth_axis(const Op& contract) {
  const Axis* deepest = nullptr;
  const auto size = [](const Axis& axis) { return axis.extent.constant().value_or(kDeepest); };
  for (const Axis& axis : contract.axes) {
    if (axis.role == Role::Reduced && (deepest == nullptr || size(axis) >= size(*deepest))) deepest = &axis;
  }
  if (deepest == nullptr) internal_error("a contraction has no reduced axis");
  return *deepest;
}

Value place_contraction(TaskBuilder& task, Op op, Form form, const std::string& name) {
  if (task.target.device && form != Form::Plain) return place_matrix_product(task, std::move(op), form, name);
  if (form == Form::DotProducts) return place_dot_products(task, std::move(op), name);
  if (form == Form::Plain) {
    if (const auto axes = task.target.device ? matrix_axes(op, form) : std::nullopt)
      stage_operands(task, op, *axes);
    op.operands = {contraction_term(op)};
    op.kind = Reduce{Fn::Add};
    return place_nest(task, std::move(op), name)[0];
  }
  const DType dtype = dot_type(op.operands[0].dtype(), task.target);
  for (Expr& operand : op.operands) operand = converted(operand, dtype);
  const Expr& streamed = op.operands[form == Form::PackRight ? 0 : 1];
  const Expr& packed = op.operands[form == Form::PackRight ? 1 : 0];
  const int lanes = task.target.vector_bytes / item_size(accumulator_type(dtype));
  const int depth = static_cast<int>(&depth_axis(op) - op.axes.data());
  const int row_axis = own_axis(op, streamed, packed, 1, kDeepest);
  op.lane = own_axis(op, packed, streamed, lanes, int64_t{4} * lanes);
  if (row_axis < 0 || op.lane < 0 || longest(op.axes[depth]) > kDeepest) return nullptr;

  const RegisterTile tile = register_tile(op, row_axis, lanes, task.target);
  const Element columns = pack(task, op, packed, depth, tile.vectors);
  const Expr rows = stream(task, op, streamed, depth);
  op.kind = Contract{tile};
  op.operands = {rows, read(columns)};
  op.results = {new_tile(task, op, name, accumulator_type(dtype), op.lane)};
  return task.place(std::move(op))[0];
}

}  // namespace tilewright::passes
