#include "passes/cut_layers.h"

#include <numeric>
#include "ir/access.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// A shorter region compiles quickly as it is, and may become one group.
constexpr int kLongRegion = 25;
constexpr int kShortestLayer = 4;

constexpr uint64_t kMultiplier = 0x9E3779B97F4A7C15;

// A hash that is equal for operations of the same kind on the same shapes. A collision affects only speed.
uint64_t likeness(const Op& operation) {
  uint64_t hash = operation.kind.index();
  const auto add = [&](uint64_t word) { hash = (hash ^ (hash >> 29) ^ word) * kMultiplier + 1; };
  for (const Axis& axis : operation.axes) add(axis.extent.constant().value_or(-1));
  for (const Expr& operand : operation.operands) {
    for (const Node& node : operand.nodes) {
      add(node.what.index() << 8 | static_cast<uint64_t>(node.dtype));
      if (const auto* apply = std::get_if<Apply>(&node.what)) add(static_cast<uint64_t>(apply->fn));
    }
  }
  return hash;
}

// A run-time size is assumed to be a few dozen.
double nominal_bytes(const Array& tensor) {
  double bytes = item_size(tensor.dtype);
  for (const Index& size : tensor.shape) bytes *= static_cast<double>(size.constant().value_or(48));
  return bytes;
}

// A cut is identified by the number of operations before it.
class Cutter {
 public:
  explicit Cutter(Region& region) : region_(region) {
    for (Op& op : region.ops) {
      for (const Value& array : effects_of(op).reads) {
        if (const auto life = lives_.find(array); life != lives_.end())
          life->second.last = length(operations_);
      }
      if (!op.is_primitive()) continue;
      const uint64_t kind = likeness(op);
      prefixes_.push_back(prefixes_.back() * kMultiplier + kind);
      powers_.push_back(powers_.back() * kMultiplier);
      products_.push_back(products_.back() + (op.is<Contract>() || op.is<ExpContract>() ? 1 : 0));
      operations_.push_back(&op);
      alike_[kind].push_back(length(operations_));
      for (const Value& result : op.results) lives_[result] = {length(operations_), 0};
    }
  }

  void run(Function& function, const Values& unchanged, Values& kept) {
    if (length(operations_) < kLongRegion) return;
    const std::set<int> cuts = choose();
    if (cuts.empty()) return;
    for (const auto& [tensor, life] : lives_) {
      const auto cut = cuts.lower_bound(life.first);
      if (cut != cuts.end() && *cut <= life.last) kept.insert(tensor);
    }
    copy_inputs(function, unchanged, kept, *cuts.begin());
  }

 private:
  // The range of cuts across which a tensor is live.
  struct Life {
    int first;
    int last;
  };

  struct Cutting {
    std::set<int> cuts;
    int covered = 0;  // the operations in repeated parts
  };

  [[nodiscard]] uint64_t likeness_of(int begin, int end) const {
    return prefixes_[end] - prefixes_[begin] * powers_[end - begin];
  }

  // Cuts at each of `ends` that closes a part which is long enough and has a product.
  [[nodiscard]] Cutting after(const std::vector<int>& ends) const {
    Cutting cutting;
    std::map<uint64_t, int> copies;
    int begin = 0;
    for (const int end : ends) {
      if (end - begin < kShortestLayer || products_[end] == products_[begin]) continue;
      const int count = ++copies[likeness_of(begin, end)];
      cutting.covered += (end - begin) * (count == 1 ? 0 : count == 2 ? 2 : 1);
      cutting.cuts.insert(begin = end);
    }
    return cutting;
  }

  // Among the cuttings that cover the most repeated code, the one with the fewest bytes live across a cut.
  [[nodiscard]] std::set<int> choose() const {
    std::vector<double> crossing(operations_.size() + 2);
    for (const auto& [tensor, life] : lives_) {
      if (life.last < life.first) continue;
      crossing[life.first] += nominal_bytes(*tensor);
      crossing[life.last + 1] -= nominal_bytes(*tensor);
    }
    std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());

    std::vector<Cutting> cuttings;
    int most = 0;
    for (const auto& [kind, ends] : alike_) most = std::max(most, cuttings.emplace_back(after(ends)).covered);
    if (3 * most < length(operations_)) return {};
    const auto cost = [&](const Cutting& cutting) {
      double bytes = 2 * cutting.covered > most ? 0 : std::numeric_limits<double>::infinity();
      for (const int cut : cutting.cuts) bytes += crossing[cut] / length(cutting.cuts);
      return std::pair(bytes, -cutting.covered);
    };
    return std::ranges::min_element(cuttings, {}, cost)->cuts;
  }

  // Finds the arguments that `operation` reads where a similar operation in a later layer reads a kept
  // tensor.
  void find_inputs(const Op& operation, int cut, const Values& unchanged, const Values& kept,
                   Values& inputs) const {
    constexpr size_t kMostCompared = 8;
    const std::vector<const Element*> own = operation.elements();
    const std::vector<int>& ends = alike_.at(likeness(operation));
    const std::span later(std::ranges::upper_bound(ends, cut), ends.end());
    for (const int end : later.first(std::min(later.size(), kMostCompared))) {
      const std::vector<const Element*> theirs = operations_[end - 1]->elements();
      for (size_t i = 0; i < std::min(own.size(), theirs.size()); ++i) {
        const Value& array = own[i]->value;
        if (unchanged.contains(array) && kept.contains(theirs[i]->value) &&
            array->shape == theirs[i]->value->shape && guards(*own[i]).empty())
          inputs.insert(array);
      }
    }
  }

  void copy_inputs(Function& function, const Values& unchanged, Values& kept, int first_cut) {
    Values inputs;
    for (const Op* operation : std::span(operations_).first(first_cut))
      find_inputs(*operation, first_cut, unchanged, kept, inputs);
    std::vector<Op> copies;
    for (const Value& input : inputs) {
      const Value tensor = function.new_tensor(input->name, input->dtype, input->shape);
      kept.insert(tensor);
      Op& copy =
          copies.emplace_back(Op{.kind = Map{}, .results = {tensor}, .location = operations_[0]->location});
      for (const Index& size : input->shape) copy.axes.push_back(function.new_axis("i", size));
      copy.operands = {read({input, copy.result_vars()})};
      for (Op* operation : operations_) {
        if (!contains(arrays_read(*operation), input)) continue;
        for (Expr& operand : operation->operands) {
          ExprBuilder builder;
          operand = builder.finish(builder.splice(operand, {}, [&](const Element& element) {
            const bool moves = element.value == input && guards(element).empty();
            return builder.element({moves ? tensor : element.value, element.at});
          }));
        }
      }
    }
    region_.ops.insert(region_.ops.begin(), copies.begin(), copies.end());
  }

  Region& region_;
  std::vector<Op*> operations_;
  std::map<uint64_t, std::vector<int>> alike_;  // the cut after each operation, by its likeness
  std::map<Value, Life, ValueLess> lives_;
  // For each cut: the rolling hash of the operations before it, the multiplier raised to their number, and
  // how many of them are products.
  std::vector<uint64_t> prefixes_{0};
  std::vector<uint64_t> powers_{1};
  std::vector<int> products_{0};
};

}  // namespace

Values cut_layers(Function& function) {
  Values unchanged(function.arguments.begin(), function.arguments.end());
  walk(function.body, [&](const Op& op) {
    if (const auto* store = op.as<Store>()) unchanged.erase(store->target.value);
  });
  Values kept;
  for_each_region(function.body, [&](Region& region) { Cutter(region).run(function, unchanged, kept); });
  return kept;
}

}  // namespace tilewright::passes
