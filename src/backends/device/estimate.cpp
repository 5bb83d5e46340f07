// The cycles of one launch on an accelerator. A core overlaps the tasks that it holds, so each task has a
// time for which it keeps the core busy, and a longer one that it takes alone.
#include <bit>
#include <cmath>
#include <utility>

#include "backends/device/estimate.h"
#include "backends/device/placement.h"
#include "backends/device/whole_blocks.h"
#include "ir/access.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;

constexpr double kInstructionsPerCycle = 2.5;  // of the table of functions, whose costs are a CPU's cycles
constexpr double kSectorBytes = 32;            // the least that memory gives
constexpr double kSharedBytes = 128;           // for each cycle
constexpr double kThreadBandwidth =
    0.25;  // what one thread's loads in flight come to, in bytes for each cycle
constexpr double kMostThreadBytes = 208 * 4;  // of registers for tiles, before they spill

// The issue slots that one point takes. Comparisons, choices and bits go at half the rate of sums and
// products.
double instructions_of(const Expr& expr, bool relaxed) {
  double count = 0;
  for (const Node& node : expr.nodes) {
    const auto* apply = std::get_if<Apply>(&node.what);
    if (apply == nullptr) {
      count += std::holds_alternative<Iota>(node.what) ? 1 : 0;
    } else if (apply->fn == Fn::Add || apply->fn == Fn::Sub || apply->fn == Fn::Mul ||
               apply->fn == Fn::Convert) {
      count += 1;
    } else if (relaxed && (apply->fn == Fn::Exp || apply->fn == Fn::Maximum)) {
      count += apply->fn == Fn::Exp ? 3 : 1.5;
    } else {
      count += std::max(kInstructionsPerCycle * info(apply->fn).cost, 1.5);
    }
  }
  return count;
}

struct Time {
  double arithmetic = 0;
  double products = 0;
  double traffic = 0;
  double alone = 0;

  [[nodiscard]] double busy() const {
    const double most = std::max({arithmetic, products, traffic});
    return most + 0.3 * (arithmetic + products + traffic - most);
  }
};

class Estimator {
 public:
  Estimator(const Op& launch, std::vector<int64_t> values, const Target& target)
      : values_(std::move(values)),
        target_(target),
        device_(device_of(target)),
        placement_(launch, device_) {}

  double run(std::span<const Op> ops) {
    double launches = 0;
    for (const Op& op : ops) {
      if (const auto* let = op.as<Let>()) bind(*let);
      if (op.is<Launch>() || (op.is<Store>() && points(op) > 0)) ++launches;
    }
    tasks_ = points(ops.back());
    phases_[0].arithmetic = 3 * device_.operation_cycles;
    phases_[0].alone = 15 * device_.operation_cycles;
    region(ops.back().regions[0], 1, false);

    const double cores = target_.cores * (placement_.products.empty() ? device_.vector_cores : 1);
    const auto phase = [&](const Time& time, double tasks) {
      const double each = std::max(tasks / cores, 1.0) + (tasks > cores ? 0.5 : 0);
      const double busy = each * time.busy();
      // A GPU's last wave of tasks takes as long as any, however few it has.
      const double waves = std::max(each / placement_.resident(), 1.0);
      const double whole_waves = std::max(std::ceil(tasks / cores / placement_.resident()), 1.0);
      const double waiting = (device_.has_threads ? (waves + whole_waves) / 2 : waves) * time.alone;
      // Even on cores that would be idle, work is not quite free.
      return std::max(busy, waiting) + 0.2 * std::min(busy, waiting) + 0.05 * tasks / cores * time.busy();
    };
    const double work = phase(phases_[0], tasks_) + phase(phases_[1], tasks_ / splits_);
    const double memory = memory_cycles();
    return (launches * device_.launch_cycles + std::max(work, memory) + 0.2 * std::min(work, memory)) *
           penalty() * (is_open_ended(ops.back()) ? pettiness() : 1);
  }

 private:
  [[nodiscard]] double value(const Index& index) const {
    return std::max(static_cast<double>(evaluate(index, values_)), 0.0);
  }
  void bind(const Let& let) { values_[symbol_id(let.symbol)] = evaluate(let.value, values_); }

  [[nodiscard]] double points(const Op& op) const {
    double count = 1;
    for (const Axis& axis : op.axes) count *= value(axis.extent);
    return count;
  }

  // A plan that does not fit has a price too, so that a search can find its way to one that does.
  [[nodiscard]] double penalty() const {
    double factor = 1;
    for (size_t m = 0; m < kMemoryCount; ++m) {
      const auto memory = static_cast<Memory>(m);
      auto room = static_cast<double>(device_.bytes[memory]);
      if (memory == Memory::Registers && device_.has_threads)
        room = std::min(0.8 * room, kMostThreadBytes * placement_.threads);
      // Selecting takes about as many registers again as the items that it holds.
      if (memory == Memory::Registers && device_.has_threads && selects_) room /= 2;
      const auto used = static_cast<double>(placement_.bytes[memory]);
      if (used > room) factor *= 1000 * used / room;
    }
    return factor;
  }

  [[nodiscard]] bool is_open_ended(const Op& launch) const {
    return device_.has_threads &&
           std::ranges::any_of(launch.axes, [](const Axis& x) { return !x.extent.constant(); });
  }

  // Sizes are only guessed. If they prove large, a GPU cannot start tiny tasks fast enough to keep memory
  // busy.
  [[nodiscard]] double pettiness() const {
    constexpr double kEnoughPoints = 1024;
    double most = 1;
    walk(placement_.task, [&](const Op& op) {
      if (op.is_primitive()) most = std::max(most, static_cast<double>(placement_.nest(op).points()));
    });
    return 1 + 0.05 * std::max(std::log2(kEnoughPoints / most), 0.0);
  }

  // Loops are priced by their first iteration, in which every variable is 0.
  void region(const Region& body, double times, bool pipelined) {
    for (const Op& op : body.ops) {
      if (const auto* let = op.as<Let>()) {
        bind(*let);
      } else if (op.is<Loop>()) {
        const double iterations = times * std::max(points(op), 1.0);
        const auto stages = placement_.pipelines.find(&op);
        if (stages == placement_.pipelines.end()) {
          region(op.regions[0], iterations, false);
        } else {
          pipeline(op, stages->second, times, iterations);
        }
      } else if (const auto* branch = op.as<If>()) {
        region(op.regions[value(branch->condition) > 0 ? 0 : 1], times, false);
      } else if (const auto* join = op.as<Join>()) {
        phases_[0].alone += 2 * device_.load_cycles;
        splits_ = value(join->count);
        phase_ = 1;
      } else if (pipelined && device_.has_threads && op.is<Map>() && has_whole_version(op, placement_)) {
        const std::optional<WholeBlock> whole = whole_block({&op, 1}, placement_);
        primitive(whole ? whole->ops[0] : op, times, false);
      } else if (op.is_primitive()) {
        primitive(op, times, pipelined && placement_.is_fetch(op));
      }
    }
  }

  void pipeline(const Op& loop, int stages, double times, double iterations) {
    const Time before = std::exchange(phases_[phase_], {});
    region(loop.regions[0], iterations, true);
    Time& own = phases_[phase_];
    // With copy warps no thread waits for another, so one warp group multiplies while the other computes.
    if (placement_.has_copy_warps) own.alone = own.busy();
    // A slot is refilled only once it has been used, so one stage fewer is in flight.
    const double arriving = (iterations * device_.load_cycles + own.traffic) / (stages - 1);
    own.alone = std::max(own.alone, arriving) + 0.1 * std::min(own.alone, arriving);
    own = {before.arithmetic + own.arithmetic, before.products + own.products, before.traffic + own.traffic,
           before.alone + own.alone + times * device_.load_cycles};
  }

  void primitive(const Op& op, double times, bool is_ahead) {
    selects_ = selects_ || op.is<TopK>();
    Time own = !device_.has_threads ? instruction(op) : op.is<Contract>() ? product(op) : arithmetic(op);
    if (is_ahead && device_.has_threads) {  // a few instructions for each 16 bytes, or none
      const auto bytes = static_cast<double>(placement_.nest(op).points() * item_size(op.results[0]->dtype));
      const double cycles = placement_.has_copy_warps ? 0 : bytes / 16 * 8 / device_.lanes;
      own = {.arithmetic = cycles,
             .alone = placement_.has_copy_warps ? 0 : cycles + 2 * device_.operation_cycles};
    }
    std::vector<const Element*> elements = op.elements();
    const bool loads =
        std::ranges::any_of(elements, [&](const Element* x) { return placement_.find(x->value) == nullptr; });
    if (op.is<Store>()) elements.push_back(&op.as<Store>()->target);
    for (const Element* element : elements) {
      if (placement_.find(element->value) != nullptr) continue;
      const double bytes = bytes_moved(op, *element);
      own.traffic += bytes / device_.core_bandwidth;
      moved_[element->value] += bytes * times * tasks_ / (phase_ == 0 ? 1 : splits_);
    }
    const double starved =
        device_.has_threads ? std::max(device_.core_bandwidth / (kThreadBandwidth * placement_.threads), 1.0)
                            : 1;
    own.alone += is_ahead ? 0.5 * own.traffic : own.traffic * starved + (loads ? device_.load_cycles : 0);
    Time& time = phases_[phase_];
    time.arithmetic += times * own.arithmetic;
    time.products += times * own.products;
    time.traffic += times * own.traffic;
    time.alone += times * own.alone;
  }

  [[nodiscard]] Time product(const Op& op) const {
    const Allocation& sums = placement_.allocations.at(op.results[0]);
    const Element& left = *op.elements()[0];
    const auto rows = static_cast<double>(sums.shape[0]);
    const auto columns = static_cast<double>(sums.shape[1]);
    const double depth = static_cast<double>(placement_.allocations.at(left.value).items()) / rows;
    const double bytes = depth * item_size(left.value->dtype);
    // Each 64 rows read the right operand anew, and fewer take a slower instruction. Warps that share rows
    // each read them.
    const bool is_at_hand = placement_.allocations.at(left.value).memory == Memory::Registers;
    const double left_rows = is_at_hand ? 0 : std::max(rows, placement_.threads / 2.0);
    const double fed = bytes * (left_rows + columns * std::max(rows / 64, 1.0)) / kSharedBytes;
    const double multiplied = rows * columns * bytes / 2 / device_.products * (rows < 64 ? 1.6 : 1);
    const double cycles = std::max(multiplied, fed);
    return {.products = cycles, .alone = cycles + 4 * device_.operation_cycles};
  }

  [[nodiscard]] Time arithmetic(const Op& op) const {
    const Nest nest = placement_.nest(op);
    auto count = static_cast<double>(nest.points());
    double each = 0;
    double steps = 0;  // at which all the threads wait for each other
    for (const Expr& operand : op.operands) each += instructions_of(operand, op.relaxed);
    // Four threads hold each item along the rows of a product.
    if (!placement_.products.empty() && nest.axes.size() == 1 && !op.is<TopK>()) count *= 4;
    std::vector<Value> arrays = op.results;
    for (const Element* element : op.elements()) arrays.push_back(element->value);
    for (const Value& array : arrays) {
      const Allocation* allocation = placement_.find(array);
      if (allocation != nullptr && allocation->memory == Memory::Registers) continue;
      each += nest.serial < 0 ? 0.5 : allocation != nullptr ? 0.3 : 8;
      steps += allocation != nullptr ? 1 : 0;
      if (allocation != nullptr && nest.serial < 0) each += 1;
    }
    for (const Element* element : op.elements()) each += bank_conflicts(*element, op, nest);
    if (const auto* top = op.as<TopK>()) {
      // A shortlist selects after about one block in eight.
      const double selections = top->enough != 0 ? 0.125 : 1;
      const double filtered = top->enough != 0 ? 25 * count : 0;
      count = static_cast<double>(placement_.selected_from(op));
      each = 90 * selections + filtered / count;
      steps = 100 * selections + (top->enough != 0 ? 15 : 0);
    } else if (op.is<Sort>() || op.is<Scan>()) {
      steps = op.is<Sort>() ? std::pow(std::log2(count), 2) / 2 : 2 * std::log2(count);
      each = 10 * steps;
    } else if (nest.serial >= 0) {
      each *= value(op.axes[nest.serial].extent);
    } else if (op.is<Reduce>() && !nest.axes.empty()) {
      // Along the rows of a product the threads are neighbours. Otherwise they meet in shared memory.
      const bool is_local = placement_.products.empty()
                                ? nest.axes.size() == 2 && op.axes[nest.axes[1]].role == Role::Reduced &&
                                      nest.sizes[0] * 32 >= placement_.threads
                                : placement_.is_within_warps(op);
      const auto results = static_cast<double>(placement_.allocations.at(op.results[0]).items());
      // Along its columns, each thread has a quarter of the results, and they meet one result at a time.
      const bool is_across = !placement_.products.empty() && op.axes[nest.axes[0]].role == Role::Reduced;
      const double meetings = is_local ? 0 : is_across ? results / 4 : 2;
      each += 1.5 + ((is_local ? 24 : 100) * results + 12 * meetings * placement_.threads) / count;
      steps += 2 + 4 * meetings;
    }
    const double threads = placement_.threads;
    const double cycles = std::max(count, threads) * each / device_.lanes;
    return {.arithmetic = cycles,
            .alone = cycles * std::max(2 * device_.lanes / threads, 1.0) + steps * device_.operation_cycles};
  }

  // In issue slots for each point. The threads of a warp wait for each other if they read down a column.
  [[nodiscard]] double bank_conflicts(const Element& element, const Op& op, const Nest& nest) const {
    constexpr int64_t kBanks = 32;
    const Allocation* tile = placement_.find(element.value);
    if (tile == nullptr || tile->memory != Memory::Shared || tile->shape.size() != 2 ||
        nest.axes.size() < 2 || !depends_on(element.at[tile->dimensions[0]], op.axes[nest.axes.back()].var))
      return 0;
    const int64_t ways =
        std::min({tile->shape[1] * item_size(element.value->dtype) / 4, nest.sizes.back(), kBanks});
    return static_cast<double>(ways) * device_.lanes / kBanks;
  }

  // On a device without threads. What moves to and from the task's own tensors is counted apart.
  [[nodiscard]] Time instruction(const Op& op) const {
    constexpr double kScalarCycles = 10;  // for a node of an expression
    const Nest nest = placement_.nest(op);
    const double vectors = static_cast<double>(nest.points()) / device_.lanes;
    const double rows = nest.axes.size() == 2 ? value(op.axes[nest.axes[0]].extent) : 1;
    const double step = device_.operation_cycles;
    const auto vector = [](double cycles) { return Time{.arithmetic = cycles, .alone = cycles}; };
    const Element target = op.is<Store>() ? destination(op) : Element{};
    switch (const Instruction own = placement_.instruction(op)) {
      case Instruction::Clear:
      case Instruction::Fetch: return {};
      case Instruction::Product: {
        const auto items = static_cast<double>(placement_.allocations.at(op.elements()[0]->value).items());
        const double cycles = items * static_cast<double>(placement_.allocations.at(op.results[0]).shape[1]);
        return {.products = cycles / device_.products, .alone = cycles / device_.products + 8 * step};
      }
      case Instruction::Send:
      case Instruction::Receive: {
        const double cycles = 2 * points(op) * item_size(op.results[0]->dtype) / device_.core_bandwidth;
        return {.traffic = cycles, .alone = cycles + 3 * device_.load_cycles};
      }
      case Instruction::Load:
      case Instruction::Save: {
        const Element& far = own == Instruction::Load ? *op.operands[0].as_element() : target;
        return vector(2 * step * (Accesses{op, placement_.local}.row_dimension(far, nest.axes) ? 1 : rows));
      }
      case Instruction::Spread:
        return vector(3 * vectors +
                      step * (op.results.empty() || op.results[0]->dtype == DType::Float32 ? 3 : rows));
      case Instruction::Reduce: return vector(3 * vectors + step * (4 + rows / 4));
      case Instruction::Select: return vector(3 * vectors + 2 * step);
      case Instruction::Order: {
        const double items = points(op) + (op.is<TopK>() ? static_cast<double>(op.as<TopK>()->k) : 0);
        return vector(op.is<TopK>() ? 4 * kScalarCycles * items + 400 * step
                                    : 8 * kScalarCycles * items * std::log2(items + 1));
      }
      case Instruction::Scalar: {
        const bool saves = target.value && placement_.find(target.value) == nullptr;
        const double each = kScalarCycles * (length(op.operands[0].nodes) + 1);
        return vector(2 * step + points(op) * (each + (saves ? device_.load_cycles : 0)));
      }
      default: return vector(vectors + step);
    }
  }

  // In runs along the buffer's last axis.
  [[nodiscard]] double bytes_moved(const Op& op, const Element& element) const {
    double run = item_size(element.value->dtype);
    double runs = 1;
    for (const Axis& axis : op.axes) {
      const auto moves = [&](const Index& at) { return depends_on(at, axis.var); };
      if (std::ranges::none_of(element.at, moves)) continue;
      const bool is_last = moves(element.at.back()) && !has_lookup(element.at.back());
      (is_last ? run : runs) *= value(axis.extent);
    }
    return runs * (std::max(run, kSectorBytes) + kSectorBytes / 2);
  }

  // Tasks that run side by side read much the same, so most of what is read again comes from the shared
  // cache.
  [[nodiscard]] double memory_cycles() const {
    double bytes = 0;
    for (const auto& [buffer, moved] : moved_) {
      double size = item_size(buffer->dtype);
      for (const Index& extent : buffer->shape) size *= value(extent);
      const double again = size > static_cast<double>(target_.l2_bytes) ? 0.15 : 0;
      bytes += std::min(moved, size) + again * std::max(moved - size, 0.0);
    }
    return bytes / device_.memory_bandwidth;
  }

  std::vector<int64_t> values_;
  const Target& target_;
  const Device& device_;
  Placement placement_;
  double tasks_ = 1;
  std::array<Time, 2> phases_;  // up to a Join, which every task runs, and after it
  int phase_ = 0;
  double splits_ = 1;
  bool selects_ = false;                      // the task has a TopK
  std::map<Value, double, ValueLess> moved_;  // by all the tasks
};

}  // namespace

double estimate(std::span<const Op> ops, std::vector<int64_t> values, const Target& target) {
  return Estimator(ops.back(), std::move(values), target).run(ops);
}

}  // namespace tilewright::device
