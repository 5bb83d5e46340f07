#include "backends/cpu/build_graphs.h"

#include <utility>

#include <bitset>
#include "ir/effects.h"
#include "passes/tiling/window.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using passes::SymbolRange;

// A graph is allocated on the stack, which limits its size.
constexpr size_t kLargestGraph = 512;
// Dependencies on individual tasks reach only this many launches back.
constexpr int kRecent = 16;

// The least and greatest index along one dimension.
using Reach = std::pair<Index, Index>;

// The range of a buffer that a launch's tasks access, as a function of the launch's first `kept` axes.
class ReachFinder {
 public:
  ReachFinder(const Op& launch, size_t kept, Value buffer, int dimension, bool writes_only)
      : buffer_(std::move(buffer)), dimension_(dimension), writes_only_(writes_only) {
    for (const Axis& axis : std::span(launch.axes).subspan(kept))
      ranges_.push_back({axis.var, 0, axis.extent - 1});
    visit(launch.regions[0]);
  }

  [[nodiscard]] std::optional<Reach> result() const { return known_ ? reach_ : std::nullopt; }

 private:
  void visit(const Region& region) {
    const size_t mark = ranges_.size();
    for (const Op& op : region.ops) {
      if (const auto* let = op.as<Let>()) {
        const Interval range = bounds(let->symbol);
        const bool is_small = range.low >= 1 && range.high != Interval{}.high;  // a block's size
        ranges_.push_back(
            {let->symbol, is_small ? range.low : let->value, is_small ? range.high : let->value});
      }
      const size_t inner = ranges_.size();
      for (const Axis& axis : op.axes) ranges_.push_back({axis.var, 0, axis.extent - 1});
      if (const auto* store = op.as<Store>()) add(store->target);
      if (!writes_only_) {
        for (const Element* element : op.elements()) add(*element);
        for_each_index(op, [&](const Index& index) {
          for_each_lookup(index, [&](const Atom& atom) { add(looked_up(atom)); });
        });
      }
      for (const Region& body : op.regions) visit(body);
      ranges_.resize(inner);
    }
    ranges_.resize(mark);
  }

  void add(const Element& element) {
    if (element.value != buffer_) return;
    const auto low = least(element.at[dimension_], ranges_);
    const auto high = greatest(element.at[dimension_], ranges_);
    if (!low || !high || has_lookup(*low) || has_lookup(*high)) {
      known_ = false;
    } else {
      reach_ = reach_ ? Reach{min(reach_->first, *low), max(reach_->second, *high)} : Reach{*low, *high};
    }
  }

  Value buffer_;
  int dimension_;
  bool writes_only_;
  std::vector<SymbolRange> ranges_;
  std::optional<Reach> reach_;
  bool known_ = true;
};

struct Pending {
  const Op* launch;  // null once the symbols that tell its tasks apart are out of scope
  Effects effects;
  std::bitset<kLargestGraph> ancestors;  // all that have finished once it has
};

// The tasks of `earlier` whose accesses to `buffer` overlap those of a task of `later`, if not all do. This
// needs a dimension along which the earlier launch's first axis advances in even steps.
std::optional<std::pair<Index, Index>> tasks_met(const Pending& earlier, const Pending& later,
                                                 const Value& buffer) {
  const Op& first = *earlier.launch;
  if (first.axes.empty() || first.as<Launch>()->nests || later.launch->as<Launch>()->nests)
    return std::nullopt;
  const Index& row = first.axes[0].var;
  Index per_row = 1;
  for (const Axis& axis : std::span(first.axes).subspan(1)) per_row = per_row * axis.extent;
  for (int d = 0; d < buffer->rank(); ++d) {
    const auto made = ReachFinder(first, 1, buffer, d, !later.effects.writes.contains(buffer)).result();
    const auto needed = ReachFinder(*later.launch, later.launch->axes.size(), buffer, d,
                                    !earlier.effects.writes.contains(buffer))
                            .result();
    if (!made || !needed) continue;
    const std::optional<Index> step = slope(made->first, row);
    if (!step || step->constant().value_or(0) <= 0 || slope(made->second, row) != step) continue;
    const Index begin = ceil_div(needed->first - (made->second - row * *step), *step);
    const Index end = floor_div(needed->second - (made->first - row * *step), *step) + 1;
    return std::pair(begin * per_row, end * per_row);
  }
  return std::nullopt;
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const Function& function) {
    walk(function.body, [&](const Op& op) {
      if (op.is<Alloc>() && op.as<Alloc>()->reuses) storage_[op.results[0]] = storage(op.as<Alloc>()->reuses);
    });
  }

  void build(Region& region) {
    std::vector<Op> ops;
    ops.reserve(2 * region.ops.size() + 1);  // `pending` points into it
    std::vector<Pending> pending;
    const auto run = [&] {
      if (!std::exchange(pending, {}).empty()) ops.push_back({.kind = Run{}});
    };
    for (Op& op : region.ops) {
      if (op.is<Launch>() || is_banded(op)) {
        const size_t more = op.is<Launch>() ? 1 : op.regions[0].ops.size();
        if (pending.size() + more > kLargestGraph) run();
        add(ops.emplace_back(std::move(op)), pending);
        continue;
      }
      for (Region& inner : op.regions) build(inner);
      const Pending next{&op, effects_of(op)};
      const auto conflicts = [&](const Pending& earlier) { return !shared(earlier, next).empty(); };
      if (is_control(op) || std::ranges::any_of(pending, conflicts)) run();
      ops.push_back(std::move(op));
    }
    run();
    region.ops = std::move(ops);
  }

 private:
  // A launch, or those of a loop over bands. The rest of such a loop only sets up its launches.
  void add(Op& op, std::vector<Pending>& pending) {
    if (is_banded(op)) {
      const size_t first = pending.size();
      for (Op& inner : op.regions[0].ops) {
        if (inner.is<Launch>()) add(inner, pending);
      }
      for (Pending& each : std::span(pending).subspan(first)) each.launch = nullptr;
      return;
    }
    auto& launch = std::get<Launch>(op.kind);
    launch.stage = ++stages_;
    if (launch.nests) build(op.regions[0]);
    Pending next{&op, effects_of(op)};
    launch.waits = waits(pending, next);
    pending.push_back(std::move(next));
  }

  [[nodiscard]] Value storage(const Value& buffer) const {
    const auto found = storage_.find(buffer);
    return found == storage_.end() ? buffer : found->second;
  }

  // The pairs of buffers in the same memory, one from each side, of which at least one is written.
  [[nodiscard]] std::vector<std::pair<Value, Value>> shared(const Pending& earlier,
                                                            const Pending& later) const {
    std::vector<std::pair<Value, Value>> found;
    const auto add = [&](const Values& left, const Values& right) {
      for (const Value& a : left) {
        for (const Value& b : right) {
          if (storage(a) == storage(b) && !contains(found, std::pair(a, b))) found.emplace_back(a, b);
        }
      }
    };
    add(earlier.effects.writes, later.effects.reads);
    add(earlier.effects.writes, later.effects.writes);
    add(earlier.effects.reads, later.effects.writes);
    return found;
  }

  // From the latest launch back, since waiting for all of one is waiting for its ancestors too.
  [[nodiscard]] std::vector<Wait> waits(const std::vector<Pending>& pending, Pending& next) const {
    std::vector<Wait> all;
    std::bitset<kLargestGraph> implied;
    for (int position = length(pending) - 1; position >= 0; --position) {
      const bool is_recent = position + kRecent >= length(pending);
      if (!is_recent && implied[position]) continue;
      const Pending& earlier = pending[position];
      std::vector<Wait> found;
      for (const auto& [theirs, ours] : shared(earlier, next)) {
        // A wait for data stays even if it is implied, since explanations show it.
        if (implied[position] && theirs != ours) continue;
        const auto tasks = is_recent && earlier.launch != nullptr && theirs == ours
                               ? tasks_met(earlier, next, ours)
                               : std::nullopt;
        if (!tasks) {
          found = {{position, std::nullopt}};
          implied |= earlier.ancestors;
          break;
        }
        if (std::ranges::count(found, tasks, &Wait::tasks) == 0) found.push_back({position, tasks});
      }
      if (!found.empty()) (next.ancestors |= earlier.ancestors).set(position);
      all.insert(all.begin(), found.begin(), found.end());
    }
    return all;
  }

  std::map<Value, Value> storage_;
  int stages_ = 0;
};

}  // namespace

void build_graphs(Function& function) { GraphBuilder(function).build(function.body); }

}  // namespace tilewright::cpu
