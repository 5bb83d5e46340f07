#include "passes/separate_short_iterations.h"

#include <utility>

#include "ir/copy.h"
#include "ir/effects.h"
#include "passes/tiling/serial.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// Where an iteration this long is already worth a graph, a second version would only cost compile time.
constexpr int64_t kLeastBound = 128;
constexpr int64_t kFewIterations = 64;

bool is_scalar_code(const Op& op) { return op.is<Let>() || op.is<Check>(); }

class Separator {
 public:
  Separator(Function& function, const Op& loop)
      : function_(function),
        loop_(loop),
        head_(loop.regions[0].ops.begin(), std::ranges::find_if_not(loop.regions[0].ops, is_scalar_code)),
        rest_(std::span(loop.regions[0].ops).subspan(head_.size())) {}

  std::optional<std::vector<Op>> run(const Target& target) {
    if (!find_lengths()) return std::nullopt;
    const Value is_long = function_.new_buffer("is_long", DType::Int32, {loop_.axes[0].extent});
    for (int64_t bound = kLongestSerialAxis; bound >= kLeastBound; bound /= 2) {
      Op first = short_iterations(is_long, bound);
      if (!has_small_iterations(first, target)) continue;
      std::vector<Op> ops{made(Alloc{}), std::move(first)};
      ops[0].results = {is_long};
      add_long_iterations(is_long, ops);
      return ops;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] Op made(Kind kind) const {
    return {.kind = std::move(kind), .location = loop_.location, .label = loop_.label};
  }

  // Whether the iteration is straight-line code, whose run-time extents are all known at its start.
  bool find_lengths() {
    bool is_ragged = false;
    for (const Op& op : rest_) {
      if (!op.regions.empty()) return false;
      for (const Axis& axis : op.axes) {
        if (axis.extent.constant() || contains(lengths_, axis.extent)) continue;
        const auto defines = [&](const Op& let) {
          return let.is<Let>() && let.as<Let>()->symbol == axis.extent;
        };
        if (as_symbol(axis.extent) == nullptr || std::ranges::any_of(rest_, defines)) return false;
        is_ragged |= std::ranges::any_of(head_, defines);
        lengths_.push_back(axis.extent);
      }
    }
    return is_ragged;
  }

  Op short_iterations(const Value& is_long, int64_t bound) {
    Copier copy(function_);
    Op loop = made(loop_.kind);
    loop.axes = {{copy.define(loop_.axes[0].var), loop_.axes[0].extent}};
    std::vector<Op>& body = loop.regions.emplace_back().ops;
    for (const Op& op : head_) body.push_back(copy(op));

    Index longest;
    Region bounded;
    for (const Index& length : lengths_) {
      longest = max(longest, copy(length));
      const Index known = function_.new_symbol(as_symbol(length)->name, {0, bound});
      bounded.ops.push_back(made(Let{known, copy(length)}));
      copy.bind(length, known);
    }
    for (const Op& op : rest_) bounded.ops.push_back(copy(op));

    ExprBuilder flag;
    body.push_back(made(Store{{is_long, {loop.axes[0].var}}}));
    body.back().operands = {flag.finish(flag.iota(min(max(longest - bound, 0), 1), DType::Int32))};
    body.push_back(made(If{bound + 1 - longest}));
    body.back().regions = {std::move(bounded), {}};
    return loop;
  }

  // Adds operations that run only if the flag is set.
  void add_guarded(const Element& flag, std::vector<Op> guarded, std::vector<Op>& ops) {
    const Interval values{std::numeric_limits<int32_t>::min(), 1};  // the maximum of no flags is the lowest
    const Index symbol = function_.new_symbol("is_long", values);
    ops.push_back(made(Let{symbol, lookup(flag, values)}));
    ops.push_back(made(If{symbol}));
    ops.back().regions = {{.ops = std::move(guarded)}, {}};
  }

  void add_long_iterations(const Value& is_long, std::vector<Op>& ops) {
    Op any = made(Reduce{Fn::Maximum});
    any.axes = {function_.new_axis("i", loop_.axes[0].extent, Role::Reduced)};
    any.operands = {read({is_long, {any.axes[0].var}})};
    any.results = {function_.new_tensor("is_long", DType::Int32, {})};
    ops.push_back(any);

    Op loop = loop_;
    add_guarded({is_long, {loop.axes[0].var}}, std::exchange(loop.regions[0].ops, {}), loop.regions[0].ops);
    add_guarded({any.results[0], {}}, {std::move(loop)}, ops);
  }

  Function& function_;
  const Op& loop_;
  std::span<const Op> head_;  // the scalar code at its start
  std::span<const Op> rest_;
  std::vector<Index> lengths_;
};

}  // namespace

bool separate_short_iterations(Function& function, const Target& target) {
  bool changed = false;
  for_each_region(function.body, [&](Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      const bool has_graphs = op.is<Loop>() && op.as<Loop>()->parallel && !has_small_iterations(op, target);
      auto separate = has_graphs && !provably_at_most(op.axes[0].extent, kFewIterations)
                          ? Separator(function, op).run(target)
                          : std::nullopt;
      changed |= separate.has_value();
      if (separate) {
        std::ranges::move(*separate, std::back_inserter(region.ops));
      } else {
        region.ops.push_back(std::move(op));
      }
    }
  });
  return changed;
}

}  // namespace tilewright::passes
