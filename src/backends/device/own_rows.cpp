#include "backends/device/own_rows.h"

#include "passes/loops/independent_axis.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;
using passes::LoopFacts;

// All that decides where a Store writes. Checked indices are followed to where they came from.
struct Address {
  Address(const Op& store, const LoopFacts& facts) : reads{store.as<Store>()->target} {
    for (const Index& at : store.as<Store>()->target.at) add(at, facts);
  }

  void add(const Index& index, const LoopFacts& facts) {
    Substitution without_checked;
    without_checked.on_lookup = [&](const Atom& atom) -> Index {
      is_always_used = is_always_used && !atom.optional;
      const auto makes = [&](const Op* op) { return op->is<Validate>() && op->results[0] == atom.array; };
      const auto check = std::ranges::find_if(facts.ops, makes);
      if (check == facts.ops.end()) {
        reads.push_back(looked_up(atom));
        return lookup(reads.back(), atom.bounds);
      }
      Substitution at;
      for (size_t a = 0; a < atom.operands.size(); ++a) at.set((*check)->axes[a].var, atom.operands[a]);
      ExprBuilder builder;
      const Expr source = builder.finish(builder.splice((*check)->operands[0], at));
      for (const Element* element : source.elements()) reads.push_back(*element);
      source.for_each_index([&](const Index& inner) { add(inner, facts); });
      return 0;
    };
    const Index rest = without_checked(index);
    indices.push_back(rest);
  }

  std::vector<Element> reads;  // after the target itself
  std::vector<Index> indices;
  bool is_always_used = true;
};

// If the places that it writes follow from `start + i` alone, two iterations with a common row would write
// the same place, which a parallel loop does not.
std::optional<OwnRows> rows_written(const Op& store, const Axis& axis, const LoopFacts& facts) {
  const auto has_points = [&](const Axis& x) { return &x == &axis || x.extent.constant().value_or(0) > 0; };
  if (as_symbol(axis.extent) == nullptr || facts.is_invariant(axis.extent) ||
      !std::ranges::all_of(store.axes, has_points))
    return std::nullopt;
  const Address address(store, facts);
  const auto changes = [&](const Element& x) {
    return facts.defined.contains(x.value) ||
           (&x != &address.reads[0] && facts.effects.writes.contains(x.value));
  };
  if (!address.is_always_used || std::ranges::any_of(address.reads, changes)) return std::nullopt;
  for (const auto& [array, indices] : address.reads) {
    for (size_t d = 0; d < indices.size(); ++d) {
      const Index start = indices[d] - axis.var;
      if (as_symbol(start) == nullptr || !facts.is_invariant(array->shape[d])) continue;
      Substitution from_zero;
      from_zero.set(axis.var, axis.var - start);
      bool varies = false;
      for (const Index& at : from_zero(address.indices)) {
        for_each_symbol(at, [&](const Atom& symbol) {
          const auto is_own = [&](const Axis& x) { return symbol_id(x.var) == symbol.id; };
          varies = varies || (facts.symbols.contains(symbol.id) && std::ranges::none_of(store.axes, is_own));
        });
      }
      if (!varies) return OwnRows{start, axis.extent, array->shape[d]};
    }
  }
  return std::nullopt;
}

// Whether every operation on those rows comes after their start is named, and runs only if `region` does.
bool covers_their_uses(const OwnRows& rows, const Region& region, const LoopFacts& facts) {
  std::set<const Op*> within;
  walk(region, [&](const Op& op) { within.insert(&op); });
  bool is_named = false;
  return std::ranges::all_of(facts.ops, [&](const Op* op) {
    is_named = is_named || (op->is<Let>() && op->as<Let>()->symbol == rows.start);
    const bool uses = contains(op->result_shape(), rows.count) ||
                      (op->is<Alloc>() && contains(op->results[0]->shape, rows.count));
    return !uses || (is_named && within.contains(op));
  });
}

std::optional<OwnRows> find_within(const Region& region, const LoopFacts& facts) {
  for (const Op& op : region.ops) {
    for (size_t a = 0; op.is<Store>() && a < op.axes.size(); ++a) {
      auto rows = rows_written(op, op.axes[a], facts);
      if (rows && covers_their_uses(*rows, region, facts)) return rows;
    }
    for (size_t r = 0; op.is<If>() && r < op.regions.size(); ++r) {
      if (auto rows = find_within(op.regions[r], facts)) return rows;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<OwnRows> find_own_rows(const Op& loop) { return find_within(loop.regions[0], LoopFacts(loop)); }

std::optional<int64_t> block_of(const Index& extent, const Index& count) {
  constexpr int64_t kLargestBlock = 1 << 18;
  constexpr int64_t kMostOfFewRows = 256;
  for (int64_t block = 1; block <= kLargestBlock && depends_on(extent, count); block *= 2) {
    if (extent == ceil_div(count, block)) return block;
    for (int64_t most = block + 1; most <= kMostOfFewRows; ++most) {
      if (extent == ceil_div(min(count, most), block)) return block;
    }
  }
  return std::nullopt;
}

}  // namespace tilewright::device
