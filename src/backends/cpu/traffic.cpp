#include "backends/cpu/traffic.h"

#include "backends/cpu/product.h"
#include "ir/chain.h"
#include "support/support.h"

namespace tilewright::cpu {
namespace {

using namespace ir;

// Shorter runs leave lines half written, and end before the processor's own prefetcher has caught on.
constexpr int64_t kShortestRun = 1024;

// The contiguous bytes of `element` along the lanes, if it is in a buffer; or else 0.
int64_t run_bytes(const Op& op, const Element& element) {
  if (element.value->space != Space::Buffer || op.lane < 0 || has_lookup(element) ||
      stride_along(element, op.axes[op.lane].var) != Index(1))
    return 0;
  return capacity(op.axes[op.lane]).constant().value_or(0) * item_size(element.value->dtype);
}

bool is_pass(const Op& op) {
  return (op.is<Map>() || op.is<Reduce>() || op.is<Store>()) && !op.chained && op.form == nullptr &&
         !transposed_axis(op);
}

bool same_points(const Op& a, const Op& b) {
  return a.lane == b.lane && std::ranges::equal(a.axes, b.axes, {}, &Axis::extent, &Axis::extent);
}

Element moved(const Element& element, const Index& var, int64_t by) {
  Substitution next;
  next.set(var, var + by);
  return {element.value, next(element.at)};
}

// A later pass over a tile fetches what the next task's first pass will read.
void fetch_in_later_pass(const Op& launch, Traffic& traffic) {
  const Index& task = launch.axes.back().var;
  const std::vector<Op>& ops = launch.regions[0].ops;
  const auto is_fresh = [&](const Op& op, const Element* element) {
    return run_bytes(op, *element) >= kShortestRun && depends_on(address(*element), task);
  };
  const auto first = std::ranges::find_if(ops, [&](const Op& op) {
    return is_pass(op) &&
           std::ranges::any_of(op.elements(), [&](const Element* e) { return is_fresh(op, e); });
  });
  if (first == ops.end()) return;
  const Op* busiest = nullptr;
  for (const Op& later : std::span(first + 1, ops.end())) {
    if (!is_pass(later) || !same_points(*first, later)) continue;
    if (busiest == nullptr || arithmetic_cost(later.operands[0]) > arithmetic_cost(busiest->operands[0]))
      busiest = &later;
  }
  if (busiest == nullptr) return;
  Substitution rename;
  for (size_t a = 0; a < first->axes.size(); ++a)
    rename.set(first->axes[a].var, is_unit(first->axes[a]) ? 0 : busiest->axes[a].var);
  for (const Element* element : first->elements()) {
    if (is_fresh(*first, element))
      traffic.ahead[busiest].push_back(moved({element->value, rename(element->at)}, task, 1));
  }
}

// A task that updates a block in several passes prefetches the next task's block, an equal part in each pass,
// so that memory is never idle.
void fetch_in_update(const Op& launch, const Values& written, Traffic& traffic) {
  constexpr int64_t kSmallestBlock = 8192;
  struct Pass {
    const Op* op;
    const Element* element;
    const Axis* rows;
  };
  const Index& task = launch.axes.back().var;
  std::map<Value, std::vector<Pass>, ValueLess> passes;
  walk(launch.regions[0], [&](const Op& op) {
    for (const Element* element : op.elements()) {
      if (!is_pass(op) || op.lane < 0 || !written.contains(element->value) ||
          !depends_on(address(*element), task))
        continue;
      const auto rows = std::ranges::find_if(op.axes, [&](const Axis& axis) {
        return &axis != &op.axes[op.lane] && depends_on(address(*element), axis.var);
      });
      if (rows != op.axes.end() && provably_at_most(kSmallestBlock, rows->extent * run_bytes(op, *element)))
        passes[element->value].push_back({&op, element, &*rows});
    }
  });
  for (const auto& [buffer, all] : passes) {
    const int count = length(all);
    for (int p = 0; p < count && count > 1; ++p) {
      const auto& [op, element, rows] = all[p];
      const Axis& lane = op->axes[op->lane];
      Substitution part;
      part.set(task, task + 1);
      part.set(rows->var, floor_div(rows->extent * p + rows->var, count));
      part.set(lane.var, floor_div(floor_mod(rows->var, count) * lane.extent + lane.var, count));
      traffic.ahead[op].push_back({buffer, part(element->at)});
    }
  }
}

// Short runs that lie far apart are fetched a few steps ahead: of the pass's own rows, or of the loop around
// it.
void fetch_short_runs(const Region& region, const std::optional<Index>& loop, const Values& inputs,
                      Traffic& traffic) {
  constexpr int64_t kSteps = 8;
  const auto is_long = [](const Op& op) {
    return op.is<Loop>() && !op.axes.empty() && !provably_at_most(op.axes[0].extent, kSteps);
  };
  for (const Op& op : region.ops) {
    for (const Region& inner : op.regions)
      fetch_short_runs(inner, is_long(op) ? op.axes[0].var : loop, inputs, traffic);
    if (!is_pass(op)) continue;
    for (const Element* element : op.elements()) {
      const int64_t bytes = run_bytes(op, *element);
      if (bytes == 0 || bytes >= kShortestRun || !inputs.contains(element->value)) continue;
      std::optional<Index> step = loop;
      for (const Axis& axis : op.axes) {
        if (&axis != &op.axes[op.lane] && depends_on(address(*element), axis.var)) step = axis.var;
      }
      if (!step) continue;
      const auto uses_step = [&](const Index& at) { return depends_on(at, *step); };
      const auto last = std::find_if(element->at.rbegin(), element->at.rend(), uses_step);
      if (last == element->at.rend()) continue;
      // Supposing that the buffer is dense.
      const Index apart = product(std::span(element->value->shape).last(last - element->at.rbegin()));
      if (provably_at_most(kShortestRun, apart * item_size(element->value->dtype)))
        traffic.ahead[&op].push_back(moved(*element, *step, kSteps));
    }
  }
}

// If a task checks a stretch of indices and then gathers by its copy of them: where each index came from.
struct CheckedCopy {
  Element source;
  Index var;     // of the check
  Index origin;  // in the copy, of the index at which `var` is 0
};

std::map<Value, CheckedCopy> checked_copies(const Op& launch, const Values& inputs) {
  std::map<Value, const Op*> checks;
  std::map<Value, CheckedCopy> copies;
  walk(launch.regions[0], [&](const Op& op) {
    const Element* read = op.axes.size() == 1 && op.is_primitive() ? op.operands[0].as_element() : nullptr;
    if (read == nullptr || has_lookup(*read)) return;
    if (op.is<Validate>() && inputs.contains(read->value)) checks[op.results[0]] = &op;
    if (!op.is<Store>() || !checks.contains(read->value) || destination(op).at.size() != 1) return;
    const Op& check = *checks.at(read->value);
    copies[destination(op).value] = {*check.operands[0].as_element(), check.axes[0].var,
                                     destination(op).at[0] - op.axes[0].var};
  });
  return copies;
}

// The index for a position of the copy, or the last of its source. Nothing if that needs the check's loops.
std::optional<Index> later_index(const CheckedCopy& copy, const Index& position) {
  Substitution moved;
  moved.set(copy.var, position - copy.origin);
  Element source{copy.source.value, moved(copy.source.at)};
  bool is_in_scope = !depends_on(copy.origin, copy.var);
  for (size_t d = 0; d < source.at.size(); ++d) {
    for_each_symbol(copy.origin, [&](const Atom& symbol) {
      is_in_scope = is_in_scope && !depends_on(source.at[d], make_symbol(symbol.id, "", {}));
    });
    if (!depends_on(copy.source.at[d], copy.var)) continue;
    is_in_scope = is_in_scope && slope(copy.source.at[d], copy.var) == Index(1);
    source.at[d] = min(source.at[d], source.value->shape[d] - 1);
  }
  return is_in_scope ? std::optional(lookup(source, {})) : std::nullopt;
}

// A short gather fetches the rows of the indices that follow its own, which the next tasks will probably
// take. Those are not checked yet, but a prefetch needs no valid address.
void fetch_later_gathers(const Op& launch, const Values& inputs, Traffic& traffic) {
  constexpr int64_t kIndicesAhead = 16;
  const std::map<Value, CheckedCopy> copies = checked_copies(launch, inputs);
  if (copies.empty()) return;
  walk(launch.regions[0], [&](const Op& op) {
    if (!is_pass(op) || op.lane < 0) return;
    for (const Element* element : op.elements()) {
      int found = 0;
      int missed = 0;
      Substitution ahead;
      ahead.on_lookup = [&](const Atom& atom) -> Index {
        const auto copy = copies.find(atom.array);
        const std::optional<Index> later =
            copy == copies.end() ? std::nullopt : later_index(copy->second, atom.operands[0] + kIndicesAhead);
        ++(later ? found : missed);
        return later.value_or(0);
      };
      const Element later{element->value, ahead(element->at)};
      if (found > 0 && missed == 0 && stride_along(later, op.axes[op.lane].var) == Index(1))
        traffic.ahead[&op].push_back(later);
    }
  });
}

// The epilogue of one register tile fetches what that of the next will read from memory, or write there.
void fetch_in_epilogues(const Region& region, Traffic& traffic) {
  for (size_t i = 0; i < region.ops.size(); i += chain_at(region.ops, i).size()) {
    const Op& head = region.ops[i];
    for (const Region& inner : head.regions) fetch_in_epilogues(inner, traffic);
    if (!head.is<Contract>() || !product_of(head)->takes_epilogue()) continue;
    const RegisterTile tile = head.as<Contract>()->tile.value_or(RegisterTile{});
    const std::span<const Op> chain = chain_at(region.ops, i);
    for (size_t member = 1; member < chain.size(); ++member) {
      const Op& op = chain[member];
      const Alignment alignment = align(chain.first(member), op).value_or(Alignment{});
      Substitution next;
      for (size_t a = 0; a < alignment.size(); ++a) {
        const int along = alignment[a];
        next.set(op.axes[a].var,
                 along < 0 ? 0 : head.axes[along].var + (along == tile.row_axis ? tile.rows : 0));
      }
      for_each_access(op, [&](const Element& element) {
        const Element later{element.value, next(element.at)};
        if (run_bytes(op, element) > 0 && read(later).depends_on(head.axes[tile.row_axis].var) &&
            !contains(traffic.ahead[&head], later))
          traffic.ahead[&head].push_back(later);
      });
    }
  }
}

void plan_streams(const Region& region, const Values& unread, Traffic& traffic) {
  for (size_t i = 0; i < region.ops.size(); i += chain_at(region.ops, i).size()) {
    for (const Region& inner : region.ops[i].regions) plan_streams(inner, unread, traffic);
    if (!is_pass(region.ops[i])) continue;  // a matmul writes a few lines of many rows
    for (const Op& op : chain_at(region.ops, i)) {
      if (!op.is<Store>() || !unread.contains(destination(op).value) ||
          run_bytes(op, destination(op)) < kShortestRun)
        continue;
      const Value buffer = destination(op).value;
      const Index bytes = product(buffer->shape) * item_size(buffer->dtype);
      if (!provably_at_most(bytes, kStreamedBytes - 1)) traffic.streamed[&op] = bytes;
    }
  }
}

}  // namespace

Traffic plan_traffic(const Op& launch, const Values& unread) {
  Traffic traffic;
  const Effects effects = effects_of(launch);
  if (!launch.axes.empty()) fetch_in_later_pass(launch, traffic);
  if (!launch.axes.empty() && traffic.ahead.empty()) fetch_in_update(launch, effects.writes, traffic);

  Values inputs;
  std::ranges::set_difference(effects.reads, effects.writes, std::inserter(inputs, inputs.end()),
                              ValueLess{});
  bool multiplies = false;  // if so, its matmuls do the prefetching
  walk(launch.regions[0],
       [&](const Op& op) { multiplies |= op.is<Contract>() && product_of(op)->hides_memory(); });
  if (!multiplies) fetch_short_runs(launch.regions[0], std::nullopt, inputs, traffic);
  fetch_later_gathers(launch, inputs, traffic);
  if (multiplies) fetch_in_epilogues(launch.regions[0], traffic);
  plan_streams(launch.regions[0], unread, traffic);
  return traffic;
}

}  // namespace tilewright::cpu
