// The product with weights that are decoded from packed storage, for any number of rows. The weights' rows
// are in the vector lanes. A routine is compiled for each way of decoding, whatever the sizes.
#include <cmath>

#include "backends/cpu/nest.h"
#include "backends/cpu/product.h"
#include "backends/cpu/products/format_source.h"
#include "ir/access.h"
#include "passes/tiling/layout.h"
#include "passes/tiling/widening.h"
#include "tilelib/shapes.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using namespace passes;

constexpr int64_t kDeepestDecoded = 65536;

const Decoding& decoding_of(const Op& op) { return *op.as<Contract>()->decoding; }
RegisterTile tile_of(const Op& op) { return op.as<Contract>()->tile.value_or(RegisterTile{}); }
bool has_integer_rows(const Op& op) { return op.operands[0].dtype() == DType::Int8; }

// The longest free axis that only the rows have, or only the weights; or -1.
int longest_axis_of(const Op& op, bool weights) {
  int best = -1;
  for (const int a : free_axes(op)) {
    const auto uses = [&](const Expr& operand) { return operand.depends_on(op.axes[a].var); };
    const auto sources = op.operands.begin() + Contract::kFirstSource;
    if (std::any_of(op.operands.begin(), sources, uses) == weights ||
        std::any_of(sources, op.operands.end(), uses) != weights)
      continue;
    if (best < 0 || longest(op.axes[a]) >= longest(op.axes[best])) best = a;
  }
  return best;
}

// The rows' scales, as a tile with one for each block.
Element block_scales(TaskBuilder& task, const Op& op, int depth, int block) {
  Op blocks = op;
  const Axis& weights = op.axes[depth];
  const Span span{0, floor_div(weights.extent, block), floor_div(capacity(weights), block)};
  blocks.axes[depth] = task.local_axis("block", span, Role::Reduced);
  Substitution first;
  first.set(weights.var, blocks.axes[depth].var * block);
  ExprBuilder builder;
  const Expr scale = builder.finish(builder.splice(op.operands[1], first));
  const std::vector<int> order = axes_ending_with(blocks, scale, {depth});
  Op map = map_over(task, blocks, scale, order);
  map.lane = length(order) - 1;
  Element element{place_nest(task, std::move(map), "scales")[0], vars_of(op, order)};
  element.at.back() = floor_div(weights.var, block);
  return element;
}

class DecodedEmitter : Nest {
 public:
  DecodedEmitter(Source& out, std::span<const Op> chain, const Task& task, const Target& target)
      : Nest(out, chain, task, target), op_(ops_[0]), depth_(op_.find(Role::Reduced)), target_(target) {}

  void run() {
    const int row_axis = tile_of(op_).row_axis;
    const Element result = destination(op_);
    const std::string product = routine();
    loops(op_, {row_axis, op_.lane, depth_}, [&] {
      out_.block("", [&] {
        const std::string lists = out_.names.fresh("lists");
        const std::string streams = out_.names.fresh("streams");
        const std::string row_list = out_.names.fresh("rows");
        out_.line("tl::Addresses ", lists, "(scratch + ", out_.index(task_.work), ");");
        out_.block(text("const tl::Stream ", streams, "[] ="), [&] { write_streams(lists); }, ";");
        out_.line("const auto ", row_list, " = ", lists, ".rows(", out_.index(size(op_, row_axis)), ", ",
                  rows(*op_.operands[0].as_element(), op_, row_axis, depth_), ");");
        out_.line(product, "(", start(result, op_, {row_axis, op_.lane}), ", ",
                  out_.index(stride(result, op_, row_axis)), ", ", out_.index(size(op_, row_axis)), ", ",
                  out_.index(size(op_, op_.lane)), ", ", out_.index(size(op_, depth_)), ", ", row_list, ", ",
                  scales(row_axis), ", ", streams, ", ", lists, ".rest());");
      });
    });
  }

 private:
  std::string routine() {
    const std::string rows = type_name(op_.operands[0].dtype());
    const auto define = [&](const std::string& name) {
      Listing listing = format_source(name + "_format", decoding_of(op_), target_);
      append(listing,
             text("constexpr auto ", name, " = ",
                  has_integer_rows(op_) ? text("tl::decoded_integers<", name, "_format>;")
                                        : text("tl::decoded_floats<", name, "_format, ", rows, ">;")));
      return listing;
    };
    return out_.routine(decoding_of(op_).digest + rows, "decoded", text("tl::DecodedProduct<", rows, ">"),
                        define);
  }

  std::string scales(int row_axis) {
    const Element* tile = op_.operands[1].as_element();
    if (tile == nullptr) return "nullptr, 0";
    return text(start(*tile, op_, {row_axis, depth_}), ", ", out_.index(stride(*tile, op_, row_axis)));
  }

  void write_streams(const std::string& lists) {
    const Decoding& decoding = decoding_of(op_);
    for (size_t s = 0; s < decoding.sources.size(); ++s) {
      const Decoding::Source& source = decoding.sources[s];
      const Element& first = *op_.operands[Contract::kFirstSource + s].as_element();
      const auto address_at = [&](int weight) {
        Substitution at;
        at.set(op_.axes[depth_].var, weight);
        return address({first.value, at(first.at)});
      };
      const Index pitch =
          source.is_table ? first.value->strides[source.axis] : address_at(decoding.period) - address_at(0);
      // A tile of one turn has no pitch, and any will do.
      out_.line(lists, ".stream(", source.is_table ? "1" : out_.index(size(op_, op_.lane)), ", ",
                out_.index(pitch == 0 && source.moves ? source.items * source.step : pitch), ", ",
                rows(first, op_, source.is_table ? -1 : op_.lane, depth_), "),");
    }
  }

  const Op& op_;
  int depth_;
  const Target& target_;
};

class DecodedProduct : public Product {
 public:
  constexpr DecodedProduct()
      : Product("decoded", "the weights are decoded in registers, and scaled once a block") {}

  [[nodiscard]] bool takes(const Op& producer) const override { return decodes(producer); }

  [[nodiscard]] DType operand_type(DType operand, const Target& target) const override {
    return operand == DType::Int8 ? operand : dot_type(operand, target);
  }

  Value place(TaskBuilder& task, Op op, const std::string& result, const Value& /*onto*/) const override {
    const Decoding& decoding = decoding_of(op);
    const int depth = op.find(Role::Reduced);
    if (longest(op.axes[depth]) % decoding.period != 0 || longest(op.axes[depth]) > kDeepestDecoded)
      throw Unschedulable("a block of the depth must be whole turns of its weights' format");
    const int row_axis = longest_axis_of(op, false);
    op.lane = longest_axis_of(op, true);
    if (op.lane < 0) throw Unschedulable("a product with decoded weights needs several rows of them");
    const DType dtype = operand_type(op.operands[0].dtype(), task.target);
    op.operands[0] = read(contiguous(task, op, converted(op.operands[0], dtype), depth));
    if (has_integer_rows(op)) op.operands[1] = read(block_scales(task, op, depth, decoding.block));
    std::get<Contract>(op.kind).tile = {row_axis, op.lane,
                                        tl::shapes::decoded_rows(task.target.vector_registers),
                                        tl::shapes::kDecodedVectors};
    op.form = this;
    op.results = {new_tile(task, op, result, DType::Float32, op.lane)};
    return task.place(std::move(op))[0];
  }

  [[nodiscard]] Price price(const Op& op, const Sizes& sizes) const override {
    const Target& target = sizes.target;
    const Decoding& decoding = decoding_of(op);
    const int row_axis = tile_of(op).row_axis;
    const double rows = row_axis < 0 ? 1 : sizes.of(op.axes[row_axis].extent);
    const double columns = sizes.of(op.axes[op.lane].extent);
    const double depth = sizes.of(op.axes[op.find(Role::Reduced)].extent);
    const double side_by_side = rows == 1 && has_integer_rows(op) ? 1 : tl::shapes::kDecodedVectors;
    const double panels = std::ceil(columns / (side_by_side * target.vector_bytes / 4));

    // The cycles for a register of codes, which is four steps of the depth.
    double transposed = 0;
    int staged = 0;
    const bool has_whole_vectors = longest(op.axes[op.lane]) % (target.vector_bytes / 4) == 0;
    for (const Decoding::Source& source : decoding.sources) {
      if (source.apart() == target.vector_bytes && has_whole_vectors) continue;
      transposed += source.moves ? source.bytes() : 0;
      ++staged;
    }
    double decode = 1.5 + 3 * transposed / decoding.period;
    double each_row = (target.dot_int8 ? 0.5 : 1) + 4.0 / decoding.block;
    if (!has_integer_rows(op)) {
      decode += rows > tl::shapes::kFewFloatRows ? 10 : 4;
      each_row = rows > tl::shapes::kFewFloatRows && op.operands[0].dtype() == DType::BFloat16 ? 1.1 : 2.2;
    }
    // Each panel starts its sources anew, and ends those that it transposes with an almost empty square.
    const double ends = side_by_side * (20.0 * length(decoding.sources) + 30.0 * staged + 4 * rows);
    const double packing = rows * (40 + depth / 6);
    const double repeats = sizes.points(op) / std::max(rows * columns * depth, 1.0);
    const double packed = 1.4 * rows * depth * item_size(op.operands[0].dtype());
    return {repeats * (kStartCycles + packing +
                       panels * (ends + side_by_side * depth / 4 * (decode + rows * each_row))),
            repeats * panels * packed, packed};
  }

  [[nodiscard]] Index work_bytes(const Op& op) const override {
    using namespace tl::shapes;
    const Decoding& decoding = decoding_of(op);
    const int64_t rows = tile_of(op).row_axis < 0 ? 1 : longest(op.axes[tile_of(op).row_axis]);
    const int64_t depth = round_up(longest(op.axes[op.find(Role::Reduced)]),
                                   decoded_chunk(decoding.period * repeats_of(decoding)));
    const int64_t addresses =
        length(decoding.sources) * (longest(op.axes[op.lane]) + kSpareRows) + rows + kSpareRows;
    return round_up(8 * addresses, 64) + 64 + room_of(decoding) +
           rows * (int64_t{kDecodedVectors} * kWidestVector + depth * kDecodedItemBytes);
  }

  [[nodiscard]] bool takes_epilogue() const override { return false; }
  [[nodiscard]] bool hides_memory() const override { return false; }
  [[nodiscard]] std::optional<Fetch> wants_fetched(const Op& /*op*/) const override { return std::nullopt; }

  void emit(Source& out, std::span<const Op> chain, const Task& task, const Target& target) const override {
    DecodedEmitter(out, chain, task, target).run();
  }
};

}  // namespace

const Product& decoded_product() {
  static const DecodedProduct kForm;
  return kForm;
}

}  // namespace tilewright::cpu
