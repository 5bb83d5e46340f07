// A block's total is the last item of its own scan, so the next block starts from the very bits that this one
// ends with. That keeps a running sum from falling, or from moving at a zero.
#include "passes/split_scans.h"

#include <bit>
#include <utility>

#include "ir/access.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

constexpr int64_t kLeastItems = 1 << 17;
constexpr int64_t kBlockItems = 4096;

// The points beside each position of the scanned axis, if those are few and the scan is long.
std::optional<int64_t> few_beside(const Op& scan, const Target& target) {
  const int along = scan.find(Role::Ordered);
  // One block's product may overflow where the running product does not.
  if (scan.as<Scan>()->combine == Fn::Mul && is_float(scan.results[0]->dtype)) return std::nullopt;
  const std::span<const Index> shape = scan.results[0]->shape;
  const std::optional<int64_t> outer = product(shape.first(along)).constant();
  const std::optional<int64_t> inner = product(shape.subspan(along + 1)).constant();
  if (!outer || !inner || *outer * ceil_div(*inner, 64) >= target.cores || length(shape) >= kMaxRank ||
      provably_at_most(product(shape), kLeastItems - 1) || provably_at_most(shape[along], kBlockItems))
    return std::nullopt;
  return inner;
}

class ScanSplitter {
 public:
  ScanSplitter(Function& function, const Op& scan, int64_t beside, std::vector<Op>& ops)
      : function_(function),
        scan_(scan),
        ops_(ops),
        along_(scan.find(Role::Ordered)),
        combine_(scan.as<Scan>()->combine),
        dtype_(scan.results[0]->dtype),
        wide_(combine_ == Fn::Add && is_float(dtype_) ? DType::Float64 : dtype_),
        block_(static_cast<int64_t>(
            std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(kBlockItems / beside, 16))))),
        blocks_(ceil_div(scan.axes[along_].extent, block_)) {}

  void run() {
    const Value items = padded();
    const Value starts = starts_of(scan_blocks(items, max(blocks_ - 1, 0)));
    const Value own = scan_blocks(items, blocks_);
    Op sums = over(Map{}, scan_.axes[along_].extent);
    const Index position = sums.axes[along_].var;
    ExprBuilder builder;
    const int before = builder.element(at(starts, sums, {floor_div(position, block_)}));
    const int within =
        builder.element(at(own, sums, {floor_div(position, block_), floor_mod(position, block_)}));
    sums.operands = {builder.finish(builder.convert(builder.apply(combine_, {before, within}), dtype_))};
    sums.results = scan_.results;
    ops_.push_back(std::move(sums));
  }

 private:
  // An operation with the scan's other axes, and one of this extent in place of the scanned one.
  Op over(Kind kind, const Index& extent) {
    Op op{.kind = std::move(kind), .location = scan_.location, .label = scan_.label};
    for (const Axis& axis : scan_.axes)
      op.axes.push_back(
          function_.new_axis(as_symbol(axis.var)->name, axis.role == Role::Ordered ? extent : axis.extent));
    return op;
  }

  // At the point of an operation from `over`, but for these indices in place of the scanned axis.
  [[nodiscard]] Element at(const Value& array, const Op& op, const std::vector<Index>& instead) const {
    Element element{array, op.result_vars()};
    element.at.insert(element.at.erase(element.at.begin() + along_), instead.begin(), instead.end());
    return element;
  }

  Value add(Op op, const std::string& name) {
    op.results = {function_.new_tensor(name, op.operands[0].dtype(), op.result_shape())};
    return ops_.emplace_back(std::move(op)).results[0];
  }

  // What changes nothing. For a sum that is -0, since adding 0 would change -0.
  [[nodiscard]] Expr nothing(DType dtype) const {
    return fill(combine_ == Fn::Add && is_float(dtype) ? from_double(dtype, -0.0)
                                                       : identity(combine_, dtype));
  }

  Value padded() {
    const Index size = scan_.axes[along_].extent;
    Op op = over(Map{}, blocks_ * block_);
    Substitution same;
    for (size_t a = 0; a < op.axes.size(); ++a) same.set(scan_.axes[a].var, op.axes[a].var);
    op.operands = substitute(scan_, same).operands;
    op.inlined = scan_.inlined;
    if (size != blocks_ * block_) {
      op.kind = Concat{along_, {0, size, blocks_ * block_}};
      op.operands.push_back(nothing(dtype_));
    }
    return add(std::move(op), "items");
  }

  Value scan_blocks(const Value& items, const Index& count) {
    Op op = over(scan_.kind, count);
    const Axis step = function_.new_axis("step", block_, Role::Ordered);
    ExprBuilder builder;
    const int item = builder.element(at(items, op, {op.axes[along_].var * block_ + step.var}));
    op.operands = {builder.finish(builder.convert(item, wide_))};
    op.axes.insert(op.axes.begin() + along_ + 1, step);
    // The lanes decide the order of a sum, so both scans must have the same.
    op.lane = provably_at_most(8, op.axes.back().extent) ? length(op.axes) - 1 : along_ + 1;
    return add(std::move(op), scan_.results[0]->name);
  }

  // What precedes each block, from the scans of all blocks but the last.
  Value starts_of(const Value& scans) {
    const Index count = scans->shape[along_];
    Op last = over(Map{}, count);
    last.operands = {read(at(scans, last, {last.axes[along_].var, block_ - 1}))};
    Shape shape = last.result_shape();
    const Value totals = allocate("totals", shape);
    last.kind = Store{{totals, last.result_vars()}};
    ops_.push_back(std::move(last));

    shape[along_] = count + 1;
    Value starts = allocate("starts", shape);
    Op first = over(Map{}, 1);
    first.kind = Store{at(starts, first, {0})};
    first.operands = {nothing(wide_)};
    ops_.push_back(std::move(first));

    const Axis block = function_.new_axis("block", count);
    Op sum = over(Map{}, 1);
    ExprBuilder builder;
    sum.operands = {builder.finish(builder.apply(combine_, {builder.element(at(starts, sum, {block.var})),
                                                            builder.element(at(totals, sum, {block.var}))}))};
    sum.results = {function_.new_tensor("start", wide_, sum.result_shape())};
    Op next = over(Map{}, 1);
    next.kind = Store{at(starts, next, {block.var + 1})};
    next.operands = {read(at(sum.results[0], next, {0}))};
    ops_.push_back({.kind = Loop{},
                    .axes = {block},
                    .regions = {{.ops = {std::move(sum), std::move(next)}}},
                    .location = scan_.location});
    return starts;
  }

  Value allocate(const std::string& name, const Shape& shape) {
    return ops_.emplace_back(Op{.kind = Alloc{}, .results = {function_.new_buffer(name, wide_, shape)}})
        .results[0];
  }

  Function& function_;
  const Op& scan_;
  std::vector<Op>& ops_;
  int along_;
  Fn combine_;
  DType dtype_;
  DType wide_;  // that it accumulates in
  int64_t block_;
  Index blocks_;
};

}  // namespace

bool split_scans(Function& function, const Target& target) {
  bool changed = false;
  for (Op& op : std::exchange(function.body.ops, {})) {
    const std::optional<int64_t> beside = op.is<Scan>() ? few_beside(op, target) : std::nullopt;
    if (beside)
      ScanSplitter(function, op, *beside, function.body.ops).run();
    else
      function.body.ops.push_back(std::move(op));
    changed = changed || beside.has_value();
  }
  return changed;
}

}  // namespace tilewright::passes
