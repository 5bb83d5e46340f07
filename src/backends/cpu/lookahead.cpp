#include "backends/cpu/lookahead.h"

#include <ranges>

#include "backends/cpu/product.h"
#include "backends/cpu/traffic.h"
#include "ir/access.h"
#include "ir/effects.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

constexpr size_t kMostSources = 3;
constexpr int64_t kSmallestCopy = 4096;  // bytes
constexpr int64_t kLargestStack = 512 << 10;

// Puts the axes in the order of the buffer's dimensions, with the lanes' last. So matrices whose rows are
// interleaved, as heads are, are fetched from start to end, although they are read one at a time.
void order_as_in_memory(Op& source, const Element& element) {
  const Index lane = source.axes[source.lane].var;
  std::ranges::stable_sort(source.axes, {}, [&](const Axis& axis) {
    const auto uses = [&](const Index& at) { return depends_on(at, axis.var); };
    return axis.var == lane ? element.at.end() : std::ranges::find_if(element.at, uses);
  });
  source.lane = length(source.axes) - 1;
}

// The rows that `op` copies from a buffer, if they are worth fetching.
std::optional<Op> source_of(const Op& op) {
  const Product* form = product_of(op);
  const bool is_pass = op.is<Map>() || op.is<Concat>() || (op.is<Store>() && !op.chained);
  if (op.lane < 0 || (form == nullptr && !is_pass)) return std::nullopt;
  const std::optional<Fetch> wanted = form != nullptr ? form->wants_fetched(op) : Fetch{};
  if (!wanted) return std::nullopt;
  // A line has to be fetched before it can be written, too.
  for (const Element* element : op.is<Store>() ? std::vector{&op.as<Store>()->target} : op.elements()) {
    // A piece's lookups are valid only within it.
    if (element->value->space != Space::Buffer ||
        ((op.is<Concat>() || op.is<Store>()) && has_lookup(*element)))
      continue;
    Substitution units;
    for (const Axis& axis : op.axes) units.set(axis.var, is_unit(axis) ? 0 : axis.var);
    Op source{.kind = Map{}, .operands = {read({element->value, units(element->at)})}};
    Index bytes = item_size(element->value->dtype);
    for (const Axis& axis : op.axes) {
      if (is_unit(axis) || !source.operands[0].depends_on(axis.var)) continue;
      if (source.lane < 0 && stride_along(*element, axis.var) == Index(1)) source.lane = length(source.axes);
      source.axes.push_back(axis);
      bytes = bytes * capacity(axis);
    }
    if (source.lane < 0 || !provably_at_most(kSmallestCopy, bytes)) continue;
    const Index whole = product(element->value->shape) * item_size(element->value->dtype);
    if (op.is<Store>() && !provably_at_most(whole, kStreamedBytes - 1)) continue;
    order_as_in_memory(source, *element);
    // Fetching past a tail does no harm, unless that looks something up.
    for (int a = 1; a < source.lane && !has_lookup(*element); ++a)
      source.axes[a].extent = capacity(source.axes[a]);
    const auto is_fixed = [](const Axis& axis) { return axis.extent.constant().has_value(); };
    const bool is_stack = source.lane > 1 &&
                          std::all_of(source.axes.begin() + 1, source.axes.end() - 1, is_fixed) &&
                          !wanted->first_rows && provably_at_most(bytes, kLargestStack);
    if (source.axes.size() != 2 && !is_stack) continue;
    Index& rows = source.axes[0].extent;
    if (wanted->first_rows) rows = min(rows, *wanted->first_rows);
    if (!wanted->longest_row || provably_at_most(capacity(source.axes[source.lane]), *wanted->longest_row))
      return source;
  }
  return std::nullopt;
}

class Planner {
 public:
  explicit Planner(const Op& launch) : launch_(launch), written_(effects_of(launch).writes) {
    for (const Axis& axis : launch.axes) open_.push_back(&axis);
    visit(launch.regions[0]);
  }

  Lookahead plan;

 private:
  void visit(const Region& region) {
    const size_t mark = lets_.size();
    std::vector<Op> leading;  // what is copied before the first matmul
    const Op* matmul = nullptr;
    const Op* copy = nullptr;     // the latest that a form makes from memory
    const Op* slowest = nullptr;  // the last matmul, or its copy if that takes longer
    size_t known = 0;             // how many of the Lets come before it
    for (const Op& op : region.ops) {
      if (const auto* let = op.as<Let>()) lets_.push_back(let);
      if (op.is<Loop>() && op.axes.empty()) continue;
      if (op.is<If>()) is_plain_ = false;
      if (op.is<Loop>()) open_.push_back(op.axes.data());
      for (const Region& inner : op.regions) visit(inner);
      if (op.is<Loop>()) open_.pop_back();
      // In a loop that runs as one task, what comes later may depend on a branch, a check or what is stored.
      if (op.is<Check>() || op.is<Break>() || (op.is<Let>() && has_lookup(op.as<Let>()->value)))
        is_plain_ = false;
      const std::optional<Op> source = source_of(op);
      if (source && matmul == nullptr && !op.is<Store>()) leading.push_back(*source);
      if (source && matmul != nullptr) add(matmul, without_lets(*source, known));
      if (source && op.form != nullptr && op.is<Map>()) copy = &op;
      if (!op.is<Contract>()) continue;
      std::tie(matmul, known) = std::pair(&op, lets_.size());
      // Prefetches that come faster than memory can serve them are dropped.
      slowest = copy != nullptr && product_of(op)->is_brief(op) ? copy : matmul;
      copy = nullptr;
    }
    if (matmul != nullptr && !product_of(*matmul)->hides_memory()) leading.clear();
    for (const Op& source : leading) {
      if (const std::optional<Op> next = next_iteration(without_lets(source, 0))) add(slowest, *next);
    }
    lets_.resize(mark);
  }

  void add(const Op* matmul, Op source) {
    // Its indices must not be written by this task, or they may not exist yet.
    const auto is_written = [&](const Value& array) {
      return written_.contains(array) && has_lookup(*source.elements()[0]);
    };
    if (matmul == nullptr || !is_plain_ || std::ranges::any_of(arrays_read(source), is_written)) return;
    if (std::ranges::any_of(source.axes, is_unit))
      return;  // the last iteration is known to have one row or column
    if (plan[matmul].size() < kMostSources) plan[matmul].push_back(std::move(source));
  }

  static Op moved(Op source, const Substitution& substitution) {
    for (Axis& axis : source.axes) axis.extent = substitution(axis.extent);
    return substitute(std::move(source), substitution);
  }

  [[nodiscard]] Op without_lets(Op source, size_t first) const {
    for (size_t i = lets_.size(); i-- > first;) {
      Substitution expand;
      expand.set(lets_[i]->symbol, lets_[i]->value);
      source = moved(std::move(source), expand);
    }
    return source;
  }

  // The source one step ahead: in the next iteration of the innermost loop that it depends on, or else in the
  // next task, which this worker is likely to take.
  [[nodiscard]] std::optional<Op> next_iteration(const Op& source) const {
    if (!has_lookup(*source.elements()[0])) return carried_on(source);
    for (size_t level = open_.size(); level-- > 0;) {
      const Axis& axis = *open_[level];
      if (!moves_with(source, axis)) continue;
      // Another task's indices may not have been written yet.
      if (level < launch_.axes.size()) return std::nullopt;
      Substitution next;
      next.set(axis.var, min(axis.var + 1, axis.extent - 1));
      return moved(source, next);
    }
    return std::nullopt;
  }

  // The same, where the end of a short loop carries over into the one around it.
  [[nodiscard]] std::optional<Op> carried_on(const Op& source) const {
    constexpr int64_t kShortLoop = 16;
    Substitution next;
    std::optional<Index> carry;
    for (const Axis* axis : std::views::reverse(open_)) {
      if (!moves_with(source, *axis)) continue;
      const Index position = axis->var + carry.value_or(1);
      if (!axis->extent.constant() || offset(axis->extent) > kShortLoop) {
        next.set(axis->var, min(position, axis->extent - 1));
        return moved(source, next);
      }
      next.set(axis->var, floor_mod(position, axis->extent));
      carry = floor_div(position, axis->extent);
    }
    return carry ? std::optional(moved(source, next)) : std::nullopt;
  }

  [[nodiscard]] bool moves_with(const Op& source, const Axis& axis) const {
    return bounds(axis.extent).high > 1 && !is_mask(axis) && source.operands[0].depends_on(axis.var);
  }

  // A loop of one iteration or none.
  [[nodiscard]] bool is_mask(const Axis& axis) const {
    return std::ranges::any_of(
        lets_, [&](const Let* let) { return let->symbol == axis.extent && bounds(let->value).high <= 1; });
  }

  const Op& launch_;
  Values written_;
  std::vector<const Axis*> open_;
  std::vector<const Let*> lets_;
  bool is_plain_ = true;
};

}  // namespace

Lookahead plan_lookahead(const Op& launch) { return Planner(launch).plan; }

}  // namespace tilewright::cpu
