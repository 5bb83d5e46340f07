// Sums of scaled rows, for a few rows times a wide matrix that lies with its columns contiguous. Its columns
// are in the vector lanes, nothing is packed, and narrow items are widened in registers.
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

constexpr int64_t kNarrowestMatrix = 256;  // a narrower one is packed within L1, which costs little
constexpr int64_t kMostSums = 16;
constexpr int64_t kMostScaledRows = 8192;

// The operand that is read where it lies.
struct WideMatrix {
  int side;
  int lane;
  Element element;
};

std::optional<WideMatrix> wide_matrix(const Op& op, int64_t least_width) {
  std::optional<WideMatrix> widest;
  for (const int side : {0, 1}) {
    const std::optional<Element> element = widened_element(op.operands[side]);
    if (!element || element->value->space != Space::Buffer || element->value->dtype == DType::Bool) continue;
    for (int a = 0; a < length(op.axes); ++a) {
      const Axis& axis = op.axes[a];
      if (axis.role != Role::Free || op.operands[1 - side].depends_on(axis.var)) continue;
      if (longest(axis) < least_width || !guards(*element).empty() || !is_contiguous(*element, axis))
        continue;
      widest = {side, a, *element};
      least_width = longest(axis);
    }
  }
  return widest;
}

class ScaledRowsEmitter : Nest {
 public:
  using Nest::Nest;

  void run() {
    const Op& op = ops_[0];
    const int sums = op.as<Contract>()->tile.value_or(RegisterTile{}).row_axis;
    const int depth = depth_of(op);
    const Element result = destination(op);
    loops(op, {sums, op.lane, depth}, [&] {
      out_.line("tl::scaled_rows(", start(result, op, {sums, op.lane}), ", ",
                out_.index(stride(result, op, sums)), ", ", out_.index(size(op, sums)), ", ",
                out_.index(size(op, op.lane)), ", ", out_.index(size(op, depth)), ", ",
                rows(*op.operands[0].as_element(), op, sums, depth), ", ",
                rows(*op.operands[1].elements()[0], op, depth, op.lane), ");");
    });
  }
};

class ScaledRows : public Product {
 public:
  constexpr ScaledRows() : Product("scaled_rows", "sums of scaled rows of the wide operand, as it lies") {}

  [[nodiscard]] bool takes(const Op& producer) const override {
    if (!producer.is<Contract>() || decodes(producer)) return false;
    const DType dtype = producer.operands[0].dtype();
    return is_float(dtype) && item_size(dtype) < 8 && wide_matrix(producer, kNarrowestMatrix);
  }

  [[nodiscard]] DType operand_type(DType /*operand*/, const Target& /*target*/) const override {
    return DType::Float32;
  }

  [[nodiscard]] std::vector<int64_t> first_blocks(const Op& producer) const override {
    std::vector<int64_t> blocks(producer.axes.size());
    const int lane = wide_matrix(producer, 1).value_or(WideMatrix{}).lane;
    for (int a = 0; a < length(producer.axes); ++a)
      blocks[a] = a == lane ? 2048 : producer.axes[a].role == Role::Reduced ? 256 : 8;
    return blocks;
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const override {
    const std::optional<WideMatrix> matrix = wide_matrix(op, 2);
    if (!matrix) throw Unschedulable("scaled rows must be contiguous in memory");
    const Expr factors = op.operands[1 - matrix->side];
    const int sums = own_axis(op, factors, op.operands[matrix->side], 1, kLongAxis);
    const int depth = static_cast<int>(&depth_axis(op) - op.axes.data());
    if (sums >= 0 && longest(op.axes[sums]) > kMostSums) throw Unschedulable("scaled rows suit few sums");
    if (longest(op.axes[depth]) == 1) throw Unschedulable("scaled rows need a depth");
    if (longest(op.axes[depth]) > kMostScaledRows) throw Unschedulable("a block has too many rows to sum");
    op.lane = matrix->lane;
    op.kind = Contract{RegisterTile{sums, op.lane, tl::shapes::kScaledSums, 1}};
    op.form = this;
    op.operands = {read(contiguous(task, op, converted(factors, DType::Float32), depth)),
                   converted(read(matrix->element), DType::Float32)};
    op.results = {new_tile(task, op, result, DType::Float32, op.lane)};
    return task.place(std::move(op))[0];
  }

  [[nodiscard]] Price price(const Op& op, const Sizes& sizes) const override {
    const int axis = op.as<Contract>()->tile.value_or(RegisterTile{}).row_axis;
    const double sums = axis < 0 ? 1 : sizes.of(op.axes[axis].extent);
    const double width = sizes.of(op.axes[op.lane].extent);
    double depth = 1;
    for (const Axis& each : op.axes) depth *= each.role == Role::Reduced ? sizes.of(each.extent) : 1;
    const double repeats = sizes.points(op) / std::max(sums * width * depth, 1.0);
    const DType narrow = op.operands[1].elements()[0]->value->dtype;
    const double widening = is_float(narrow) && item_size(narrow) == 1 ? 2.5 : 0.7;
    const double groups = std::ceil(sums / tl::shapes::kScaledSums);
    const double passes = repeats * std::ceil(depth / tl::shapes::kScaledRows);
    const double vectors = std::ceil(width / lane_count(op, sizes.target));
    const double each_vector = tl::shapes::kScaledRows * (0.6 * sums + widening * groups) + 1.5 * sums;
    const double sum_bytes = sums * vectors * sizes.target.vector_bytes;
    return {kStartCycles + passes * (groups * 60 + vectors * each_vector), passes * sum_bytes, sum_bytes};
  }

  [[nodiscard]] bool takes_epilogue() const override { return false; }
  [[nodiscard]] bool hides_memory() const override { return false; }
  [[nodiscard]] std::optional<Fetch> wants_fetched(const Op& /*op*/) const override { return std::nullopt; }

  void emit(Source& out, std::span<const Op> chain, const Task& task, const Target& target) const override {
    ScaledRowsEmitter(out, chain, task, target).run();
  }
};

}  // namespace

const Product& scaled_rows() {
  static const ScaledRows kForm;
  return kForm;
}

}  // namespace tilewright::cpu
