#include "passes/decode_products.h"

#include <cmath>
#include <utility>

#include "passes/decoding/analysis.h"
#include "passes/decoding/operands.h"
#include "passes/tiling/widening.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int kLongestBlock = 32;
constexpr int64_t kFewestColumns = 8;

// Whether `expr` is the same within each aligned run of `size` points of the depth.
bool is_steady(const Expr& expr, const Axis& depth, int size) {
  // These two symbols are temporary, so they use ids that no function allocates.
  const Index within = make_symbol(-3, "within", {0, size - 1});
  Substitution split;
  split.set(depth.var, make_symbol(-2, "block", kNonNegative) * size + within);
  bool moves = false;
  expr.for_each_index([&](const Index& index) { moves = moves || depends_on(split(index), within); });
  return !moves;
}

// Whether some rows of the weights have one scale. The other forms then multiply by it once for each tile.
bool rows_share(const Expr& scale, const Axis& rows) { return is_steady(scale, rows, kFewestColumns); }

// Whether a sum that is made in float32 is the exact integer.
bool is_exact(const Decoding& decoding, int64_t depth) {
  constexpr double kExact = 1 << 24;
  const Step& scale = decoding.steps[decoding.scales[0]];
  if (!decoding.integers || decoding.steps.size() != 1 || scale.kind != Step::Kind::Constant) return false;
  const int64_t largest = std::max(-decoding.integers->low, decoding.integers->high);
  return 128 * static_cast<double>(largest * depth) * std::abs(to_double(scale.scalars[0])) <= kExact;
}

class ProductDecoder {
 public:
  explicit ProductDecoder(Function& function)
      : function_(function), formulas_(function), analysis_(function, formulas_) {}

  bool run() {
    std::map<const Op*, std::vector<Op>> replacements;
    walk(function_.body, [&](const Op& op) {
      for (const Operands& operands : as_products(function_, formulas_, op)) {
        std::vector<Op> ops = rewrite(op, operands);
        if (ops.empty()) continue;
        replacements[&op] = std::move(ops);
        break;
      }
    });
    if (replacements.empty()) return false;
    std::map<Value, std::vector<Op>> by_result;
    for (auto& [op, ops] : replacements) by_result[op->results[0]] = std::move(ops);
    for_each_region(function_.body, [&](Region& region) {
      for (Op& op : std::exchange(region.ops, {})) {
        const auto found = op.results.empty() ? by_result.end() : by_result.find(op.results[0]);
        if (found == by_result.end()) {
          region.ops.push_back(std::move(op));
        } else {
          std::ranges::move(found->second, std::back_inserter(region.ops));
        }
      }
    });
    return true;
  }

 private:
  // An operation like `original`, over axes of its own. If it has a depth, that is `count` points from
  // `first`.
  Op make(const Op& original, Kind kind, std::span<const Axis> axes, std::vector<Expr> operands, DType dtype,
          int64_t first = 0, int64_t count = 0) {
    Op op{.kind = std::move(kind),
          .operands = std::move(operands),
          .location = original.location,
          .label = original.label};
    Substitution rename;
    for (const Axis& axis : axes) {
      const bool is_depth = axis.role == Role::Reduced;
      op.axes.push_back(
          function_.new_axis(as_symbol(axis.var)->name, is_depth ? count : axis.extent, axis.role));
      rename.set(axis.var, op.axes.back().var + (is_depth ? first : 0));
    }
    op.results = {function_.new_tensor(original.results[0]->name, dtype, op.result_shape())};
    return substitute(std::move(op), rename);
  }

  // Ends `ops` with the original's result: the sum of theirs, times `factor`.
  std::vector<Op> finish(std::vector<Op> ops, const Op& original, const Operands& operands,
                         const std::optional<Expr>& factor = std::nullopt) {
    const DType dtype = original.results[0]->dtype;
    if (ops.size() > 1 || factor || dtype != DType::Float32) {
      const auto free = std::span(operands.axes).first(operands.axes.size() - 1);
      std::vector<Index> at;
      for (const Axis& axis : free) at.push_back(axis.var);
      ExprBuilder b;
      int total = -1;
      for (const Op& op : ops) {
        const int term = b.convert(b.element({op.results[0], at}), dtype);
        total = total < 0 ? term : b.apply(Fn::Add, {total, term});
      }
      if (factor) total = b.apply(Fn::Mul, {total, b.splice(*factor)});
      ops.push_back(make(original, Map{}, free, {b.finish(total)}, dtype));
    }
    ops.back().results = original.results;
    return ops;
  }

  std::vector<Op> rewrite(const Op& op, const Operands& operands) {
    const auto& [axes, x, weights, rows] = operands;
    const Axis& depth = axes.back();
    const int64_t count = offset(depth.extent);
    if (axes[rows].extent.constant().value_or(kFewestColumns) < kFewestColumns) return {};
    std::optional<Scaled> codes = as_scaled(formulas_, x);
    if (codes && codes->element.value->dtype != DType::Int8) codes.reset();
    int block = kLongestBlock;
    if (codes) {
      while (block >= 8 && !is_steady(codes->factor, depth, block)) block /= 2;
      if (block < 8) std::tie(codes, block) = std::pair(std::nullopt, kLongestBlock);
    }
    while (count % block != 0 && count % 8 == 0) block /= 2;

    // Whole bytes need no decoding, unless their scales are too fine for the other forms.
    const std::optional<Scaled> bytes = as_scaled(formulas_, weights);
    const bool is_integral = is_integer(op.results[0]->dtype);
    const auto is_code = [&](const Index& at) {
      return has_lookup(at) && depends_on(at, operands.axes.back().var);
    };
    if (bytes && bytes->element.value->space == Space::Buffer &&
        std::ranges::none_of(bytes->element.at, is_code) &&
        (is_integral || !codes || is_float(bytes->element.value->dtype))) {
      if (is_integral || rows_share(bytes->factor, axes[rows])) return {};
      if (!bytes->factor.depends_on(depth.var)) {
        const Expr widened = converted(read(bytes->element), x.dtype());
        return finish({make(op, Contract{}, axes, {x, widened}, DType::Float32, 0, count)}, op, operands,
                      bytes->factor);
      }
    }

    const std::optional<Decoded> decoded = analysis_.find(weights, axes, block);
    if (!decoded) return {};
    const Decoding& decoding = *decoded->decoding;
    if (!decoding.integers) codes.reset();
    if (is_integral && !(codes && is_exact(decoding, count))) return {};
    const auto varies = [&](const Element& source) { return read(source).depends_on(axes[rows].var); };
    if (std::ranges::none_of(decoded->sources, varies)) return {};

    std::vector<Expr> parts{x.dtype() == DType::BFloat16 ? x : converted(x, DType::Float32),
                            fill(from_double(DType::Float32, 1))};
    if (codes) parts = {read(codes->element), codes->factor};
    for (const Element& source : decoded->sources) parts.push_back(read(source));
    const int64_t whole = count - count % decoding.period;
    std::vector<Op> ops{
        make(op, Contract{.decoding = decoded->decoding}, axes, std::move(parts), DType::Float32, 0, whole)};
    if (whole < count)
      ops.push_back(
          make(op, Contract{}, axes, {x, weights}, accumulator_type(x.dtype()), whole, count - whole));
    return finish(std::move(ops), op, operands);
  }

  Function& function_;
  Formulas formulas_;
  DecodingAnalysis analysis_;
};

}  // namespace

bool decode_products(Function& function) { return ProductDecoder(function).run(); }

}  // namespace tilewright::passes
