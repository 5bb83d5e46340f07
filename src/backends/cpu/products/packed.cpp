// The packed matmul, for many rows and columns. One operand is copied into panels with its columns in the
// vector lanes, and the rows of the other are broadcast from where they lie.
#include "backends/cpu/products/packed.h"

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

constexpr int64_t kDeepestPacked = 8192;
// The most arithmetic, in cycles per vector, for which an epilogue is unrolled over the registers of a tile.
constexpr double kLightEpilogue = 12;

// Whether its rows lie in a narrower type than it multiplies.
bool widens_rows(const Op& op) { return op.is<Contract>() && op.operands[0].as_element() == nullptr; }

// Whether its columns are read from a window, where they lie.
bool is_shifted(const Op& op) { return op.is<Contract>() && op.operands[1].as_element()->value->panel == 0; }

// Where the item at this depth lies, from the start of its row.
Index offset_in_row(const Element& element, const Axis& depth, const Index& position) {
  const auto address_at = [&](const Index& at) {
    Substitution moved;
    moved.set(depth.var, at);
    return moved(address(element));
  };
  return address_at(position) - address_at(0);
}

// ---- Layouts.

// Of a depth x columns matrix, as tilelib/pack.h lays it out.
Index packed_bytes(DType dtype, int64_t depth, const Index& columns, const Target& target) {
  const int lanes = target.vector_bytes / item_size(accumulator_type(dtype));
  const int64_t column = round_up(depth, dot_group(dtype)) * item_size(dtype) + 4;
  return ceil_div(ceil_div(columns, lanes) * lanes * column, 64) * 64;
}

// As many accumulators as leave registers for a step's operands, and as square as the tile allows: each step
// loads rows + vectors values for rows * vectors multiplications.
RegisterTile register_tile(const Op& op, std::vector<int> row_axes, int lanes, bool shifts,
                           const Target& target) {
  const int accumulators = target.vector_registers * 3 / 4;
  int64_t rows = 1;
  for (const int a : row_axes) rows *= longest(op.axes[a]);
  const int widest = target.vector_registers / 8;
  const int64_t available = ceil_div(longest(op.axes[op.lane]), lanes);
  int64_t vectors = ceil_div(available, ceil_div(available, widest));
  // Columns that do not fill a panel go one vector at a time, so a narrower panel may leave fewer of those.
  if (const auto columns = op.axes[op.lane].extent.constant(); columns && vectors > 2 && !shifts) {
    const auto left_over = [&](int64_t width) { return *columns % (width * lanes); };
    if (left_over(vectors) - left_over(vectors - 1) > available * lanes / 4) --vectors;
  }
  const int64_t most_rows =
      std::min<int64_t>(accumulators / vectors, target.vector_registers >= 32 && vectors == 1 ? 12 : 8);
  int64_t best = ceil_div(rows, ceil_div(rows, most_rows));
  // A tile with slightly fewer rows is as fast, so take one if it wastes less on the remainder.
  for (int64_t fewer = best - 1; fewer * vectors * 3 >= int64_t{2} * accumulators && rows < 8 * best;
       --fewer) {
    if (round_up(rows, fewer) < round_up(rows, best)) best = fewer;
  }
  const int row_axis = row_axes.back();
  row_axes.pop_back();
  return {row_axis, op.lane, static_cast<int>(best), static_cast<int>(vectors), std::move(row_axes)};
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
  const Index matrix =
      packed_bytes(tile->dtype, longest(op.axes[depth]), capacity(op.axes[op.lane]), task.target);
  tile->packed_bytes = product(std::span(tile->capacity).first(tile->rank() - 2)) * matrix;
  Index stride = floor_div(matrix, item_size(tile->dtype));
  std::ranges::fill(tile->strides, 0);
  for (int d = tile->rank() - 3; d >= 0; --d) stride = (tile->strides[d] = stride) * tile->capacity[d];
  map.results = {tile};
  map.form = op.form;
  task.place(std::move(map));
  return {tile, vars_of(op, order)};
}

// Rows are broadcast from where they lie if each is contiguous. Within scratch any constant step will do. The
// matmul itself widens narrow ones, a few at a time.
Expr stream(TaskBuilder& task, const Op& op, const Expr& operand, int depth) {
  const Element* element = operand.as_element();
  if (element != nullptr && has_offsets(*element, op.axes[depth])) return operand;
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

// ---- Cost.

Price price_pack(const Op& op, const Sizes& sizes) {
  const double width = std::max(sizes.of(op.axes[op.lane].extent), 1.0);
  const double vectors = sizes.points(op) / width * std::ceil(width / lane_count(op, sizes.target));
  const double each = op.lane + 1 == length(op.axes) ? 1 : transpose_cycles(sizes.target);
  return {vectors * each / dot_group(op.results[0]->dtype)};
}

Price price_matmul(const Op& op, const Sizes& sizes) {
  const Target& target = sizes.target;
  const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
  double rows = 1;
  for (const int a : tile.row_axes()) rows *= sizes.of(op.axes[a].extent);
  const double columns = sizes.of(op.axes[op.lane].extent);
  double depth = 1;
  for (const Axis& axis : op.axes) depth *= axis.role == Role::Reduced ? sizes.of(axis.extent) : 1;
  const double steps = std::ceil(depth / dot_group(op.operands[0].dtype()));
  const double vectors = std::ceil(columns / lane_count(op, target));
  const bool panel_in_l1 =
      2 * steps * tile.vectors * target.vector_bytes <= static_cast<double>(target.l1_bytes);
  const double loads = is_shifted(op) ? 2 : 1;  // a vector that spans two lines counts twice
  const auto block = [&](double width) {
    // With fewer sums, the loads and the loop's own instructions leave gaps between the multiplications.
    constexpr double kSlowdown = 0.15;
    const double spare = std::max(1 - tile.rows * width / (target.vector_registers * 3 / 4.0), 0.0);
    constexpr double kLatency = 4.5;  // four cycles, and the slack that eight sums lack
    constexpr double kLoadsPerCycle = 1.6;
    const double fetch = panel_in_l1 ? 0 : width * target.vector_bytes / kL2Rate;
    return 30 + steps * std::max({tile.rows * width / 2 * (1 + kSlowdown * spare),
                                  (tile.rows + loads * width) / kLoadsPerCycle, kLatency, fetch});
  };
  const double repeats = sizes.points(op) / std::max(rows * columns * depth, 1.0);
  const double row_blocks = repeats * std::ceil(rows / tile.rows);
  const double widening = widens_rows(op) ? repeats * rows * (5 + 2 * steps / lane_count(op, target)) : 0;
  const double panels = std::floor(columns / (tile.vectors * lane_count(op, target)));
  const double rest = vectors - panels * tile.vectors;
  const double remainder = is_shifted(op) && rest > 0 ? block(rest) : rest * block(1);
  return {widening + repeats * kStartCycles + row_blocks * (panels * block(tile.vectors) + remainder),
          row_blocks * steps * vectors * target.vector_bytes};
}

// ---- Code.

class PackedEmitter : Nest {
 public:
  using Nest::Nest;

  void run() {
    const Op& op = ops_[0];
    with_fetchers([&](const std::string& fetchers) {
      if (!op.is<Contract>()) return pack(op, fetchers);
      const int depth = depth_of(op);
      const bool has_table = is_shifted(op) || (depth >= 0 && has_offsets(*op.elements()[0], op.axes[depth]));
      if (!has_table || !fetchers.empty()) return matmul(op, fetchers);
      out_.block("", [&] { matmul(op, fetchers); });  // which scopes the table's name
    });
  }

 private:
  void matmul(const Op& op, const std::string& fetchers) {
    const RegisterTile tile = op.as<Contract>()->tile.value_or(RegisterTile{});
    const int depth = depth_of(op);
    const Element& streamed = *op.elements()[0];
    const Op& last = ops_.back();
    const std::string shape =
        text(tile.rows, ", ", tile.vectors, ", ", cost_ <= kLightEpilogue ? "true" : "false", ">(");
    const std::vector<int> row_axes = tile.row_axes();
    std::vector<int> inner = row_axes;
    inner.insert(inner.end(), {op.lane, depth});
    const std::string step = depth >= 0 && has_offsets(streamed, op.axes[depth])
                                 ? offsets(streamed, op.axes[depth])
                                 : out_.extent(stride(streamed, op, depth));
    const Element& packed = *op.operands[1].as_element();
    const std::string shifts = is_shifted(op) ? offsets(packed, op.axes[depth]) : "";
    loops(op, inner, [&] {
      if (reduces_rows()) {
        const Expr start = fill(identity(last.as<Reduce>()->combine, last.results[0]->dtype));
        vector_lambda(text("tl::for_vectors<", lanes_, ">(", out_.extent(size(op, op.lane)), ", "), op, "",
                      [&](VectorBody& body) { body.store(destination(last), body.evaluate(start)); });
      }
      const std::string call = last.is<Reduce>() && !reduces_rows()
                                   ? text("tl::matmul_reduce<", combiner(last), ", ", shape,
                                          start(destination(last), op, {tile.row_axis}), ", ")
                                   : text(is_shifted(op) ? "tl::matmul_shifted<" : "tl::matmul<", shape);
      const std::string columns =
          is_shifted(op) ? text(start(packed, op, {op.lane, depth}), ", ", shifts) : out_.pointer(packed);
      std::string row_at = rows(streamed, op, row_axes, depth);
      if (widens_rows(op)) {
        row_at = text("tl::widened<", type_name(op.operands[0].dtype()), ">(scratch + ",
                      out_.index(task_.work), ", ", row_at, ")");
      }
      const std::string sums = out_.names.fresh("sums");
      vector_block(
          text(call, out_.index(size(op, row_axes)), ", ", out_.extent(size(op, op.lane)), ", ",
               out_.extent(size(op, depth)), ", ", row_at, ", ", step, ", ", columns, ", ",
               stacked_lambda(op, row_axes), ", ", parameter(op, op.lane), ", auto lanes, auto ", sums, ")"),
          op, [&](VectorBody& body) { statements(body, sums); },
          text(std::string(tile.outer_rows.size(), ')'), fetchers, ");"));
    });
  }

  // Declares the table for such rows.
  std::string offsets(const Element& element, const Axis& depth) {
    const std::string name = out_.names.fresh("offsets");
    const int group = dot_group(element.value->dtype);
    const Index bytes = offset_in_row(element, depth, group * depth.var) * item_size(element.value->dtype);
    out_.line("static constexpr tl::Offsets<", longest(depth) / group, "> ", name, "([](tl::index ",
              out_.index(depth.var), ") { return ", out_.index(bytes), "; });");
    return name + ".bytes";
  }

  void pack(const Op& op, const std::string& fetchers) {
    const int columns = length(op.axes) - 1;
    const int depth = columns - 1;
    loops(op, {depth, columns}, [&] {
      out_.line(op.lane == depth ? "tl::pack_rows<" : "tl::pack_columns<", op.results[0]->panel, ">(",
                out_.pointer(destination(op)), ", ", out_.extent(size(op, columns)), ", ",
                out_.extent(size(op, depth)), ", ",
                rows(*op.elements()[0], op, op.lane == depth ? columns : depth, op.lane), fetchers, ");");
    });
  }
};

class Packed : public Product {
 public:
  constexpr Packed(int packed, std::string_view name, std::string_view description)
      : Product(name, description), packed_(packed) {}

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return dot_type(operand, target);
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const override {
    const int row_axis = own_axis(op, op.operands[1 - packed_], op.operands[packed_], 1, kLongAxis);
    if (row_axis < 0) throw Unschedulable("a packed product needs both rows and columns");
    return place_packed(task, std::move(op), packed_, {row_axis}, result);
  }

  [[nodiscard]] Price price(const Op& op, const Sizes& sizes) const override {
    return op.is<Contract>() ? price_matmul(op, sizes) : price_pack(op, sizes);
  }

  [[nodiscard]] Index work_bytes(const Op& op) const override {
    if (!widens_rows(op)) return 0;
    Index depth = 1;
    for (const Axis& axis : op.axes) depth = depth * (axis.role == Role::Reduced ? capacity(axis) : 1);
    return (ceil_div(depth * item_size(op.operands[0].dtype()), 64) + 1) * 64 * tl::shapes::kMostWidenedRows;
  }

  [[nodiscard]] bool takes_epilogue() const override { return true; }
  [[nodiscard]] bool hides_memory() const override { return true; }
  [[nodiscard]] bool is_brief(const Op& product) const override {
    const RegisterTile tile = product.as<Contract>()->tile.value_or(RegisterTile{});
    return tile.outer_rows.empty() && longest(product.axes[tile.row_axis]) <= tile.rows;
  }

  [[nodiscard]] std::optional<Fetch> wants_fetched(const Op& op) const override {
    if (!op.is<Contract>()) return Fetch{};
    if (!widens_rows(op)) return std::nullopt;
    return Fetch{.first_rows = tl::shapes::kMostWidenedRows / 2};  // it fetches the rest itself
  }

  void emit(Source& out, std::span<const Op> chain, const Task& task, const Target& target) const override {
    PackedEmitter(out, chain, task, target).run();
  }

 private:
  int packed_;
};

}  // namespace

int dot_group(DType operand) { return item_size(accumulator_type(operand)) / item_size(operand); }

bool has_offsets(const Element& element, const Axis& depth) {
  const int group = dot_group(element.value->dtype);
  if (element.value->space != Space::Tile || has_lookup(element) || !capacity(depth).constant() ||
      stride_along(element, depth.var) || floor_mod(depth.extent, group) != 0)
    return false;
  bool is_fixed = provably_at_most(tile_bytes(*element.value), std::numeric_limits<int32_t>::max());
  for_each_symbol(offset_in_row(element, depth, depth.var),
                  [&](const Atom& symbol) { is_fixed = is_fixed && symbol.id == symbol_id(depth.var); });
  return is_fixed && (group == 1 || stride_in_vector(element, depth.var, group) == Index(1));
}

Value place_packed(TaskBuilder& task, Op op, int side, const std::vector<int>& row_axes,
                   const std::string& result, int shifted_lane) {
  const DType dtype = dot_type(op.operands[0].dtype(), task.target);
  for (Expr& operand : op.operands) operand = converted(operand, dtype);
  const Expr& streamed = op.operands[1 - side];
  const Expr& packed = op.operands[side];
  const int lanes = task.target.vector_bytes / item_size(accumulator_type(dtype));
  const int depth = static_cast<int>(&depth_axis(op) - op.axes.data());
  const bool shifts = shifted_lane >= 0;
  op.lane = shifts ? shifted_lane : own_axis(op, packed, streamed, lanes, int64_t{4} * lanes);
  if (op.lane < 0) throw Unschedulable("a packed product needs both rows and columns");
  if (longest(op.axes[depth]) > kDeepestPacked) throw Unschedulable("a block is too deep to pack");
  op.form = &packed_product(side);
  const RegisterTile tile = register_tile(op, row_axes, lanes, shifts, task.target);
  const Element columns = shifts ? *packed.as_element() : pack(task, op, packed, depth, tile.vectors);
  const Expr rows = stream(task, op, streamed, depth);
  op.kind = Contract{tile};
  op.operands = {rows, read(columns)};
  op.results = {new_tile(task, op, result, accumulator_type(dtype), op.lane)};
  return task.place(std::move(op))[0];
}

const Product& packed_product(int packed) {
  static const Packed kLeft(0, "pack_left", "the left operand is packed, and the right streamed past it");
  static const Packed kRight(1, "pack_right", "the right operand is packed, and the left streamed past it");
  return packed == 0 ? kLeft : kRight;
}

}  // namespace tilewright::cpu
