#include "passes/split_loops.h"

#include "passes/backend.h"
#include "passes/loops/local_copy.h"
#include "passes/tiling/cost.h"
#include "passes/tiling/serial.h"
#include "support/support.h"

namespace tilewright::passes {
namespace {

using namespace ir;

// How much of an iteration's work the blocks may repeat.
constexpr double kMostRepeated = 0.15;
constexpr int64_t kNominal = 48;
constexpr size_t kLargestLoop = 256;  // operations
constexpr int64_t kLongestAxis = 1 << 20;

class Splitter {
 public:
  Splitter(Function& function, const Target& target, const Options& options)
      : function_(function), target_(target), options_(options) {}

  // Outermost first, so that splitting a loop also splits all the loops within it.
  void run(Region& region, bool in_bands = false) {
    for (Op& op : region.ops) {
      const bool is_serial = op.is<Loop>() && !op.as<Loop>()->parallel && !op.axes.empty();
      const bool has_bands = is_serial && keeps_bands(LoopFacts(op));
      const bool is_split = is_serial && split(op);
      if (is_serial && in_bands && !is_split && !has_bands && copy_state(op)) continue;
      for (Region& inner : op.regions) run(inner, in_bands || (is_split && has_bands));
    }
  }

 private:
  // A run-time size is assumed to be a few dozen.
  [[nodiscard]] double nominal(const Index& index) const {
    return static_cast<double>(evaluate(index, std::vector<int64_t>(function_.next_id, kNominal)));
  }

  // The bytes that an iteration writes of each buffer that a later iteration reads.
  [[nodiscard]] std::map<Value, double, ValueLess> carried(const LoopFacts& facts) const {
    std::map<Value, double, ValueLess> bytes;
    for (const Op* op : facts.ops) {
      const Value buffer = op->is<Store>() ? op->as<Store>()->target.value : nullptr;
      if (!buffer || facts.defined.contains(buffer) || !facts.effects.reads.contains(buffer)) continue;
      bytes[buffer] =
          std::max(bytes[buffer], nominal(product(op->result_shape())) * item_size(buffer->dtype));
    }
    return bytes;
  }

  // Whether each iteration prepares a band of rows, which a task must hold in a memory of fixed size.
  [[nodiscard]] bool keeps_bands(const LoopFacts& facts) const {
    return !traits_of(target_).has_dynamic_tiles &&
           std::ranges::any_of(facts.defined, [](const Value& x) { return !product(x->shape).constant(); });
  }

  [[nodiscard]] bool bands_fit(const LoopFacts& facts, const IndependentAxis& independent,
                               int64_t size) const {
    double bytes = 0;
    for (const Value& array : facts.defined) {
      if (product(array->shape).constant()) continue;
      if (array->space == Space::Buffer) return false;
      const bool is_cut = independent.dimensions.contains(array) && independent.size.constant();
      bytes += most_bytes(*array) * (is_cut ? static_cast<double>(size) / nominal(independent.size) : 1);
    }
    return bytes <= static_cast<double>(traits_of(target_).most_band_bytes);
  }

  // The loop over a band's rows keeps its state in registers.
  bool copy_state(Op& loop) {
    const LoopFacts facts(loop);
    std::vector<Value> copied;
    for (const auto& [buffer, bytes] : carried(facts)) {
      const auto items = static_cast<int64_t>(bytes) / item_size(buffer->dtype);
      if (items <= traits_of(target_).most_serial_items && can_copy_locally(loop, facts, buffer))
        copied.push_back(buffer);
    }
    if (!copied.empty()) loop = with_local_copies(function_, std::move(loop), copied);
    return !copied.empty();
  }

  // The most blocks for which little work is repeated. Each block repeats the operations and reads that lack
  // the independent axis.
  [[nodiscard]] double most_blocks(const LoopFacts& facts, const IndependentAxis& independent) const {
    constexpr double kBytesPerCycle = 8;
    double divided = 0;
    double repeated = 1;
    // An operation on a whole band counts as one on each of its rows.
    const bool has_bands = keeps_bands(facts);
    const std::vector<int64_t> sizes(function_.next_id, has_bands ? 1 : kNominal);
    for (const Op* op : facts.ops) {
      const auto axis = independent.axes.find(op);
      (axis == independent.axes.end() ? repeated : divided) +=
          static_cast<double>(evaluate(rough_cycles(*op, target_), sizes));
      if (axis == independent.axes.end()) continue;
      for (const Element* element : op->elements()) {
        const Expr item = read(*element);
        double bytes = item.depends_on(op->axes[axis->second].var) ? 0 : item_size(item.dtype());
        for (const Axis& other : op->axes) bytes *= item.depends_on(other.var) ? nominal(other.extent) : 1;
        repeated += bytes / kBytesPerCycle;
      }
    }
    return 1 + kMostRepeated * (has_bands ? 2 : 1) * divided / repeated;
  }

  // A divisor of `size`, in multiples of `unit`: as near to `size / wanted` as `most` blocks allow.
  static std::optional<int64_t> block_size(int64_t size, int64_t unit, double wanted, double most) {
    std::optional<int64_t> best;
    for (int64_t blocks = 2; blocks * unit <= size && static_cast<double>(blocks) <= most; ++blocks) {
      if (size % (blocks * unit) != 0) continue;
      best = size / blocks;
      if (static_cast<double>(blocks) >= wanted) break;
    }
    return best;
  }

  int64_t tuned_size(int64_t whole, int64_t unit, int64_t chosen) {
    const std::string key = text("recurrence(", whole, ") #", splits_++);
    const auto fits = [&](int64_t size) {
      return size > 0 && size < whole && whole % size == 0 && size % unit == 0;
    };
    const auto found = options_.settings.find(key);
    if (found != options_.settings.end() && found->second.blocks.size() == 1 && fits(found->second.blocks[0]))
      chosen = found->second.blocks[0];
    for (int64_t size = ceil_div(chosen, 4); options_.exploration && size <= 4 * chosen; ++size) {
      if (size != chosen && fits(size))
        options_.exploration->proposals.push_back({key, {.blocks = {size}}, {.blocks = {chosen}}, 1, true});
    }
    return chosen;
  }

  // Wraps `loop` in a parallel loop over blocks of an independent axis, if that pays.
  bool split(Op& loop) {
    const LoopFacts facts(loop);
    const auto bytes = carried(facts);
    double total = 0;
    for (const auto& entry : bytes) total += entry.second;
    const double room = 0.67 * static_cast<double>(target_.l1_bytes);
    const double wanted = total / room;
    if (wanted <= 1 || facts.ops.size() > kLargestLoop) return false;
    const bool has_bands = keeps_bands(facts);

    const Value largest = std::ranges::max_element(bytes, {}, [](const auto& e) { return e.second; })->first;
    for (int d = 0; d < largest->rank(); ++d) {
      const std::optional<IndependentAxis> independent = find_independent_axis(facts, largest, d);
      if (!independent) continue;
      const bool is_strip = largest->strides[d] == 1;
      const double most = most_blocks(facts, *independent);
      const int64_t unit = is_strip ? target_.vector_bytes / 2 : 1;
      std::optional<int64_t> size;
      if (provably_at_most(independent->size, kLongestAxis) && independent->size.constant()) {
        size = block_size(offset(independent->size), unit, wanted, most);
      } else if (!is_strip && most >= nominal(independent->size) &&
                 std::ranges::none_of(facts.ops, can_fail)) {
        size = 1;
      }
      std::vector<Value> copied;
      for (const auto& entry : bytes) {
        if ((is_strip || traits_of(target_).copies_loop_state) && can_copy_locally(loop, facts, entry.first))
          copied.push_back(entry.first);
      }
      if (!size ||
          (has_bands ? !bands_fit(facts, *independent, *size) : is_strip && !contains(copied, largest)))
        continue;

      if (independent->size.constant()) size = tuned_size(offset(independent->size), unit, *size);
      const Axis block = function_.new_axis("block", floor_div(independent->size, *size));
      cut_independent_axis(function_, loop, facts, *independent, block.var * *size, *size);
      // On an accelerator the copy lies in registers, so the last split makes one in any case.
      const bool is_last = total * static_cast<double>(*size) <= nominal(independent->size) * room;
      const bool is_copied = (is_strip || is_last) && !copied.empty();
      Op outer{.kind = Loop{true},
               .axes = {block},
               .regions = {{}},
               .location = loop.location,
               .label = loop.label};
      outer.regions[0].ops.push_back(is_copied ? with_local_copies(function_, std::move(loop), copied)
                                               : std::move(loop));
      loop = std::move(outer);
      return true;
    }
    return false;
  }

  // If there were no blocks, such a check would never run.
  static bool can_fail(const Op* op) { return op->is<Check>() || op->is<Validate>(); }

  Function& function_;
  const Target& target_;
  const Options& options_;
  int splits_ = 0;
};

}  // namespace

void split_loops(Function& function, const Target& target, const Options& options) {
  Splitter(function, target, options).run(function.body);
}

}  // namespace tilewright::passes
