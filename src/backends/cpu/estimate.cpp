// The cycles of one launch. The constants are those of a recent x86 server core; only their ratios matter.
#include <cmath>
#include <numeric>
#include <utility>

#include "backends/cpu/estimate.h"
#include "backends/cpu/product.h"
#include "backends/cpu/skipping.h"
#include "ir/chain.h"
#include "ir/decoding.h"
#include "ir/effects.h"
#include "passes/tiling/layout.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;
using passes::access_cost;

// Bytes for one core in one cycle.
constexpr double kL3Rate = 16;
constexpr double kMemoryRate = 6;
constexpr double kNodeRate = 64;   // for all the cores of a memory node together
constexpr double kRunBytes = 256;  // what starting a contiguous run costs, before the prefetcher catches on
constexpr double kDecodedRunBytes = 4096;  // more for a decoded product, which prefetches best in one stream
constexpr double kStreamRunBytes = 1536;   // and for parts of long rows, which dot products wait for

constexpr double kNestCycles = 10;
constexpr double kGuardCycles = 10;
constexpr double kTaskCycles = 100;
constexpr double kLaunchCycles = 200;
constexpr double kJoinCycles = 500;

struct Time {
  double compute = 0;
  double memory = 0;
  // The two overlap, but not fully.
  [[nodiscard]] double cycles() const { return std::max(compute, memory) + 0.5 * std::min(compute, memory); }
};

class Estimator {
 public:
  Estimator(std::vector<int64_t> values, const Target& target)
      : values_(std::move(values)),
        target_(target),
        l2_(0.6 * static_cast<double>(target.l2_bytes)),
        l3_(0.5 * static_cast<double>(target.l3_bytes)) {}

  double run(std::span<const Op> ops) {
    for (const Op& op : ops) {
      if (const auto* let = op.as<Let>()) bind(*let);
    }
    const Op& launch = ops.back();
    const double tasks = points(launch);
    for (const Axis& axis : launch.axes) definitions_.emplace_back(&axis);
    walk(launch.regions[0],
         [&](const Op& op) { is_split_ |= op.is<Join>() && value(op.as<Join>()->count) > 1; });
    region(launch.regions[0], 1);
    charge_memory();

    const double cores = target_.cores;
    const double task = phases_[0].cycles() + kTaskCycles;
    const double ending = phases_[1].cycles();
    const double alone = tasks * task + tasks / splits_ * ending;
    // The last task to finish leaves the other cores idle.
    const auto turns = [&](double count) { return count <= 1 ? 1 : std::max(count / cores, 1.0) + 0.5; };
    const double ceiling = tasks * memory_bytes_ / (kNodeRate * target_.memory_nodes);
    // Even when the cores wait for memory, their own work still counts for half.
    const double tasks_alone = task * turns(tasks);
    const double together = target_.start_cycles + std::max(tasks_alone, ceiling + tasks_alone / 2) +
                            ending * turns(tasks / splits_);
    // Scratch that is reserved but seldom touched still counts a little.
    return (kLaunchCycles + std::min(alone, together)) * (1 + reserved_ / (256 << 20));
  }

 private:
  struct Open {
    std::vector<Index> symbols;  // the loop's variable, and the symbols derived from it
    double iterations;
  };
  struct Traffic {
    double distinct = 0;  // bytes that one task touches
    std::array<double, 2> total{};
    double times = 0;        // how often the last access runs
    bool is_copied = false;  // into a tile, in a pass that has little else to do meanwhile
  };

  [[nodiscard]] Sizes sizes() const { return {values_, target_}; }
  [[nodiscard]] double value(const Index& index) const { return sizes().of(index); }
  [[nodiscard]] double points(const Op& op) const { return sizes().points(op); }

  void bind(const Let& let) {
    values_[symbol_id(let.symbol)] = evaluate(let.value, values_);
    if (!loops_.empty()) loops_.back().symbols.push_back(let.symbol);
  }

  [[nodiscard]] double bytes(const Value& array) const {
    double count = item_size(array->dtype);
    for (const Index& size : array->shape) count *= value(size);
    return count;
  }

  // Loops are priced by their first iteration, in which every variable is 0.
  void region(const Region& body, double times) {
    const size_t outer = definitions_.size();
    for (size_t i = 0; i < body.ops.size(); ++i) {
      const Op& op = body.ops[i];
      if (const auto* let = op.as<Let>()) {
        bind(*let);
        definitions_.emplace_back(let);
      } else if (op.is<Loop>() && op.as<Loop>()->kept) {
        guarded(op, times);
      } else if (op.is<Loop>()) {
        const double iterations = std::max(points(op), 1.0);
        loops_.push_back({{op.axes[0].var}, iterations});
        definitions_.emplace_back(op.axes.data());
        region(op.regions[0], times * iterations);
        definitions_.pop_back();
        loops_.pop_back();
      } else if (const auto* branch = op.as<If>()) {
        region(op.regions[value(branch->condition) > 0 ? 0 : 1], times);
      } else if (const auto* join = op.as<Join>()) {
        phases_[0].compute += kJoinCycles;
        if (phase_ == 0) splits_ = value(join->count);
        phase_ = 1;
      } else if (op.is_primitive()) {
        primitive(body, i, times);
      }
    }
    definitions_.resize(outer);
  }

  // The blocks of the innermost loop that a mask keeps. A split's share of those could be anything.
  void guarded(const Op& guard, double times) {
    double share = guard.as<Loop>()->kept.value_or(1);
    if (share == 0) share = is_split_ ? 1 : share_kept(condition_of(guard), definitions_, values_);
    phases_[phase_].compute += times * kGuardCycles;
    const double all = loops_.back().iterations;
    loops_.back().iterations *= share;
    region(guard.regions[0], times * share);
    loops_.back().iterations = all;
  }

  [[nodiscard]] Index condition_of(const Op& guard) const {
    for (const Definition& definition : definitions_) {
      const auto* const* let = std::get_if<const Let*>(&definition);
      if (let != nullptr && (*let)->symbol == guard.axes[0].extent) return (*let)->value;
    }
    return guard.axes[0].extent;
  }

  void primitive(const Region& body, size_t position, double times) {
    const Op& op = body.ops[position];
    phases_[phase_].compute += times * (compute(op) + (op.chained ? 0 : kNestCycles));
    for (int i = 0; i < length(op.operands); ++i) {
      for (const Element* element : op.operands[i].elements()) {
        if (decodes(op) && i >= Contract::kFirstSource) {
          touch(op, *element, source_runs(op, i), times);
        } else if (element->value->space == Space::Buffer) {
          touch(op, *element, runs_of(op, *element), times);
        } else if (!op.chained || !contains(body.ops[position - 1].results, element->value)) {
          note_read(element->value);
        }
      }
    }
    if (const auto* store = op.as<Store>()) touch(op, store->target, runs_of(op, store->target), times);
    const bool heads_chain = position + 1 < body.ops.size() && body.ops[position + 1].chained;
    if (op.results.empty() || (heads_chain && !outlives_chain(body, position))) return;
    for (const Value& tile : op.results) {
      const double size = bytes(tile);

      reserved_ += value(tile_bytes(*tile));
      // Written once and read once; the larger it is, the less of that stays in L1.
      scratch_traffic_[phase_] +=
          2 * size * times * std::min(1.0, size / static_cast<double>(target_.l1_bytes));
      phases_[phase_].compute += times * size / target_.vector_bytes;
    }
    work_ = std::max(work_, value(work_bytes(op)) / 3);
    for (const Value& state : op.inputs) note_read(state);
  }

  void note_read(const Value& tile) {
    if (phase_ == 0) tiles_read_[loops_.empty() ? 0 : 1].insert(tile);
  }

  double compute(const Op& op) {
    if (const Product* form = product_of(op)) {
      const Price price = form->price(op, sizes());
      packed_traffic_ += price.reread_bytes * iterations();
      reread_ = std::max(reread_, price.reread_size);
      return price.cycles;
    }
    const double width = op.lane < 0 ? 1 : std::max(value(op.axes[op.lane].extent), 1.0);
    const double rows = points(op) / width;
    if (const auto* top = op.as<TopK>()) {
      return rows * (100 + (top->enough != 0 ? width : 0.55 * width + 2.5 * static_cast<double>(top->k)));
    }
    if (op.is<Sort>()) return rows * (100 + 10 * width);

    const int lanes = lane_count(op, target_);
    const double vectors = std::ceil(width / lanes);
    if (const std::optional<int> along = transposed_axis(op)) {
      // Rows that lie a multiple of 2 kB apart fall into one or two sets of L1.
      const Index pitch = stride_along(destination(op), op.axes[*along].var).value_or(1);
      const bool crowds = floor_mod(pitch * item_size(op.operands[0].dtype()), 2048) == 0;
      return rows * vectors * transpose_cycles(target_) * (crowds ? 3 : 1);
    }
    double each = 0;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      double cycles = arithmetic_cost(op.operands[i]);
      for (const Element* element : op.operands[i].elements())
        cycles += op.lane < 0 ? 0 : access_cost(*element, op.axes[op.lane].var, lanes);
      each += cycles * share(op, i);
    }
    if (op.lane < 0) return rows * (each + 10);
    const Axis& lane = op.axes[op.lane];
    if (const auto* store = op.as<Store>()) each += 2 * access_cost(store->target, lane.var, lanes);
    if (op.is<Reduce>() || op.is<Scan>())
      each += lane.role == Role::Ordered ? 6 : lane.role == Role::Free ? 1 : 0.5;
    // Horizontal steps are cheap for many rows at once.
    const double across_lanes = lane.role == Role::Reduced ? 12 + 2 * rows : 0;
    // A row that is a fraction of a vector is stored in pieces.
    const bool is_scrap = op.is<Map>() && width > 1 && 2 * width <= lanes && lane.extent.constant();
    return rows * (vectors * each + (op.chained ? 0 : is_scrap ? 4 : 1)) + across_lanes;
  }

  // Of the points at which an operand is evaluated. Other tiles than the first may be all of one piece.
  [[nodiscard]] double share(const Op& op, size_t operand) const {
    const auto* concat = op.as<Concat>();
    const Index size = concat != nullptr ? concat->cuts[operand + 1] - concat->cuts[operand] : 0;
    if (concat == nullptr || (!size.constant() && !op.operands[operand].elements().empty())) return 1;
    return value(size) / std::max(value(concat->cuts.back()), 1.0);
  }

  [[nodiscard]] double iterations() const {
    double count = 1;
    for (const Open& loop : loops_) count *= loop.iterations;
    return count;
  }

  // The contiguous runs that an operation touches, supposing that the buffer is dense.
  struct Runs {
    double bytes;  // of each
    double count;
    double pitch;  // the bytes from one to the next, or 0 if that is unknown
  };

  // Of the storage that a product decodes, whose operand is only the first item of a turn.
  [[nodiscard]] Runs source_runs(const Op& op, int operand) const {
    const Decoding& decoding = *op.as<Contract>()->decoding;
    const Decoding::Source& source = decoding.sources[operand - Contract::kFirstSource];
    const Value& buffer = op.operands[operand].as_element()->value;
    Runs runs{static_cast<double>(source.bytes() * source.step), 1.0 / source.step, 0};
    for (const Axis& axis : op.axes) {
      if (!op.operands[operand].depends_on(axis.var)) continue;
      if (axis.role == Role::Free) runs.count *= value(axis.extent);
      if (axis.role == Role::Reduced) runs.bytes *= value(axis.extent) / decoding.period;
    }
    const double row = (source.axis < 0 ? 1 : value(buffer->shape[source.axis])) * item_size(source.dtype);
    runs.count = std::ceil(std::min(runs.count, bytes(buffer) / std::max(row, 1.0)));
    if (runs.bytes >= row) return {row * runs.count, 1, 0};
    return {runs.bytes + kDecodedRunBytes, runs.count, runs.count > 1 ? row : 0};
  }

  [[nodiscard]] Runs runs_of(const Op& op, const Element& element) const {
    const Array& buffer = *element.value;
    double run = item_size(buffer.dtype);
    double runs = 1;
    bool dense = true;
    double left = 1;
    double below = run;  // the bytes of the dimensions so far
    double pitch = 0;    // between runs
    for (const Axis& axis : op.axes) {
      const auto uses = [&](const Index& at) { return depends_on(at, axis.var); };
      if (std::ranges::any_of(element.at, uses)) left *= value(axis.extent);
    }
    const int unit = static_cast<int>(std::ranges::find(buffer.strides, Index(1)) - buffer.strides.begin());
    const auto add = [&](int d) {
      double touched = 1;
      for (const Axis& axis : op.axes)
        touched *= depends_on(element.at[d], axis.var) ? value(axis.extent) : 1;
      const double size = value(buffer.shape[d]);
      // A reshape or a page table spreads one axis over two dimensions, and its points count once.
      touched = std::min({touched, size, std::max(left, 1.0)});
      left /= std::max(touched, 1.0);
      dense = dense && !has_lookup(element.at[d]);
      if (!dense && touched > 1 && pitch == 0 && !has_lookup(element.at[d])) pitch = below;
      below *= size;
      (dense ? run : runs) *= touched;
      dense = dense && touched >= size;
    };
    if (unit < buffer.rank()) add(unit);
    for (int d = buffer.rank() - 1; d >= 0; --d) {
      if (d != unit) add(d);
    }
    return {run, runs, pitch};
  }

  void touch(const Op& op, const Element& element, Runs touched, double times) {
    const auto [run, runs, pitch] = touched;
    const bool breaks_stream = op.form == &dot_products() && pitch > 0 && run >= kStreamRunBytes;
    const double once = runs * (std::max(run, 64.0) + (breaks_stream ? kStreamRunBytes : kRunBytes));
    // Runs that lie a large power of two apart map to few sets of L2, and evict prefetched lines.
    constexpr int64_t kPage = 4096;
    if (const auto step = static_cast<double>(std::gcd(static_cast<int64_t>(std::min(pitch, 1e15)), kPage));
        pitch > 0 && step > run)
      phases_[phase_].compute += once * times * misses(2 * runs * step) / kL3Rate;
    double distinct = once;
    for (const Open& loop : loops_) {
      const auto moves = [&](const Index& at) {
        return std::ranges::any_of(loop.symbols, [&](const Index& symbol) { return depends_on(at, symbol); });
      };
      if (std::ranges::any_of(element.at, moves)) distinct *= loop.iterations;
    }
    Traffic& traffic = traffic_[element.value];
    traffic.distinct = std::max(traffic.distinct, distinct);

    // A second access in the same iteration finds a small block still in L2.
    if (std::exchange(traffic.times, times) == times && 2 * once <= l2_) {
      phases_[phase_].memory += once * times / kL2Rate;
    } else {
      traffic.total[phase_] += once * times;
      traffic.is_copied = traffic.is_copied || op.is<Map>();
    }
  }

  // The fraction of a working set that does not stay in L2.
  [[nodiscard]] double misses(double bytes) const {
    return bytes <= l2_ ? 0 : std::min(1.0, (bytes - l2_) / l2_);
  }

  // The tiles that are in use together: those that the loops read, or those that the rest does.
  [[nodiscard]] double working_set() const {
    double most = 0;
    for (const auto& tiles : tiles_read_) {
      double sum = 0;
      for (const Value& tile : tiles) sum += bytes(tile);
      most = std::max(most, sum);
    }
    return most + work_;
  }

  void charge_memory() {
    const double footprint = working_set();
    for (const auto& [buffer, traffic] : traffic_) {
      const double size = bytes(buffer);
      const double far = 1 / (2 * size <= l2_ ? kL2Rate : size <= l3_ ? kL3Rate : kMemoryRate);
      const double again = 1 / kL2Rate + misses(traffic.distinct + footprint) * far;
      double unseen = traffic.distinct;
      for (const int phase : {0, 1}) {
        const double first = std::min(unseen, traffic.total[phase]);
        unseen -= first;
        if (phase == 0 && size > l3_)
          memory_bytes_ += first + (traffic.total[phase] - first) * misses(traffic.distinct + footprint);
        // A matmul hides its own traffic, but not that of the copies before it.
        Time& time = phases_[phase];
        (traffic.is_copied && packed_traffic_ > 0 ? time.compute : time.memory) +=
            first * far + (traffic.total[phase] - first) * again;
      }
    }
    const auto spill = [&](double size) {
      return misses(size) / (size <= l3_ / target_.l3_cores ? kL3Rate : kMemoryRate);
    };
    for (const int phase : {0, 1})
      phases_[phase].memory += scratch_traffic_[phase] * (1 / kL2Rate + spill(footprint));
    phases_[0].compute += packed_traffic_ * spill(std::max(footprint, reread_));  // a matmul stalls on these
  }

  std::vector<int64_t> values_;
  const Target& target_;
  double l2_;                // what a task can count on keeping there
  double l3_;                // and a launch there
  double memory_bytes_ = 0;  // that a task moves beyond the caches
  std::vector<Open> loops_;
  std::vector<Definition> definitions_;
  bool is_split_ = false;
  std::array<Time, 2> phases_;  // up to a Join, which every task runs, and after it
  int phase_ = 0;
  double splits_ = 1;
  std::map<Value, Traffic, ValueLess> traffic_;
  std::array<double, 2> scratch_traffic_{};
  double packed_traffic_ = 0;
  double reread_ = 0;
  std::array<Values, 2> tiles_read_;  // up to a Join: outside loops, and inside
  double work_ = 0;
  double reserved_ = 0;
};

}  // namespace

double estimate(std::span<const Op> ops, std::vector<int64_t> values, const Target& target) {
  return Estimator(std::move(values), target).run(ops);
}

}  // namespace tilewright::cpu
