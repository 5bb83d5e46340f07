#include "backends/device/distribute.h"

#include "ir/access.h"
#include "passes/loops/independent_axis.h"
#include "support/support.h"

namespace tilewright::device {
namespace {

using namespace ir;
using namespace passes;

// Bounds on the indices within a launch, in terms of what is known before it.
class Ceilings {
 public:
  explicit Ceilings(const Op& launch) {
    const auto note = [&](const Op& op) {
      for (const Axis& axis : op.axes) inner_[symbol_id(axis.var)] = axis.extent - 1;
      if (const auto* let = op.as<Let>()) inner_[symbol_id(let->symbol)] = let->value;
    };
    note(launch);
    walk(launch.regions[0], note);
  }

  [[nodiscard]] bool is_invariant(const Index& index) const {
    bool holds = !has_lookup(index);
    for_each_symbol(index, [&](const Atom& symbol) { holds = holds && !inner_.contains(symbol.id); });
    return holds;
  }

  std::optional<Index> of(const Index& index) {
    Index sum = offset(index);
    for (const Term& term : terms(index)) {
      const Index part = from_term({term.atom, 1});
      const std::optional<Index> end = is_invariant(part) ? part
                                       : term.factor > 0  ? of(*term.atom)
                                                          : modest(term.atom->bounds.low);
      if (!end) return std::nullopt;
      sum = sum + *end * term.factor;
    }
    return sum;
  }

 private:
  static std::optional<Index> modest(int64_t bound) {
    constexpr int64_t kLargest = 1 << 16;  // that of a type is no use
    return -kLargest <= bound && bound <= kLargest ? std::optional<Index>(bound) : std::nullopt;
  }
  static std::optional<Index> lesser(const std::optional<Index>& a, const std::optional<Index>& b) {
    return a && b ? min(*a, *b) : a ? a : b;
  }

  std::optional<Index> of(const Atom& atom) {
    std::optional<Index> own = modest(atom.bounds.high);
    if (--steps_ < 0 || atom.kind == Atom::Kind::Lookup) return own;
    if (atom.kind == Atom::Kind::Symbol) return lesser(own, of(inner_.at(atom.id)));
    const std::vector<Index>& parts = atom.operands;
    std::optional<Index> all = of(parts[0]);
    if (atom.kind == Atom::Kind::Div && all && parts[1].constant().value_or(0) > 0)
      return floor_div(*all, parts[1]);
    if (atom.kind == Atom::Kind::Min) return lesser(all, of(parts[1]));
    const bool grows = atom.kind == Atom::Kind::Product &&
                       std::ranges::all_of(parts, [](const Index& part) { return bounds(part).low >= 0; });
    if (!grows && atom.kind != Atom::Kind::Max) return own;
    for (const Index& part : std::span(parts).subspan(1)) {
      const std::optional<Index> next = of(part);
      if (!all || !next) return own;
      all = grows ? *all * *next : max(*all, *next);
    }
    return all;
  }

  std::map<int, Index> inner_;  // each symbol that the launch defines is at most this
  int steps_ = 20000;           // indices share parts, and this walks them as trees
};

class Distributor {
 public:
  Distributor(Function& function, const Op& launch)
      : function_(function), outer_(launch), ceilings_(launch) {}

  std::optional<std::vector<Op>> run() {
    if (!survey(outer_.regions[0]) || inner_.empty() || intersect(scalar_reads_, tasks_.writes))
      return std::nullopt;
    for (const Op* alloc : allocs_) {
      const Value& buffer = alloc->results[0];
      if (!tasks_.writes.contains(buffer) && buffer->rank() == 0) {
        variables_.insert(buffer);
      } else if (!widen(buffer)) {
        return std::nullopt;
      }
    }
    // Scalar code may run any number of times only if its writes are its own.
    if (!std::ranges::includes(variables_, scalar_writes_, ValueLess())) return std::nullopt;
    for (const Op* inner : inner_) {
      Op launch{.kind = Launch{}, .axes = outer_.axes, .location = inner->location, .label = inner->label};
      Region task = path_to(*inner, outer_.regions[0], launch.axes);
      if (!bounded_) return std::nullopt;
      use_widened(task);
      launch.regions.push_back(std::move(task));
      out_.push_back(std::move(launch));
    }
    return std::move(out_);
  }

 private:
  // Sorts the operations into launches and scalar code. False if a loop holds a launch.
  bool survey(const Region& region, bool in_loop = false) {
    return std::ranges::all_of(region.ops, [&](const Op& op) {
      if (op.is<Launch>()) {
        inner_.push_back(&op);
        tasks_.writes.merge(effects_of(op).writes);
        return !in_loop;
      }
      if (op.is<Alloc>()) allocs_.push_back(&op);
      if (const auto* store = op.as<Store>()) scalar_writes_.insert(store->target.value);
      for (const Value& array : arrays_read(op)) scalar_reads_.insert(array);
      return std::ranges::all_of(
          op.regions, [&](const Region& inner) { return survey(inner, in_loop || op.is<Loop>()); });
    });
  }

  bool widen(const Value& buffer) {
    Shape shape;
    for (const Axis& axis : outer_.axes) shape.push_back(axis.extent);
    int unknown = 0;
    for (const Index& size : buffer->shape) {
      const std::optional<Index> most = ceilings_.of(size);
      if (!most) return false;
      unknown += ceilings_.is_invariant(size) ? 0 : 1;
      shape.push_back(max(*most, 0));
    }
    // Bounds on two such sizes, as of queries and keys, would multiply what each wastes.
    if (unknown > 1 || length(shape) > kMaxRank) return false;
    widened_[buffer] = function_.new_buffer(buffer->name, buffer->dtype, shape);
    out_.push_back({.kind = Alloc{}, .results = {widened_[buffer]}});
    return true;
  }

  // The scalar code of `region` that runs before `inner`, and then its task. The last launch takes the rest
  // too.
  Region path_to(const Op& inner, const Region& region, std::vector<Axis>& grid) {
    Region path;
    for (const Op& op : region.ops) {
      if (&op == &inner) enter(inner, path, grid);
      if (op.is<Launch>() || (op.is<Alloc>() && widened_.contains(op.results[0]))) continue;
      if (grid.size() > outer_.axes.size() && &inner != inner_.back()) break;
      Op& copy = path.ops.emplace_back(Op{op});
      for (size_t r = 0; r < op.regions.size(); ++r) copy.regions[r] = path_to(inner, op.regions[r], grid);
    }
    return path;
  }

  void enter(const Op& inner, Region& path, std::vector<Axis>& grid) {
    Index room = 1;  // positive in the tasks that exist
    Region task;
    for (const Axis& axis : inner.axes) {
      const std::optional<Index> most = ceilings_.of(axis.extent);
      bounded_ = bounded_ && most;
      // The last launch always has a task, since it runs checks that no other does.
      const Index extent = max(most.value_or(0), &inner == inner_.back() ? 1 : 0);
      grid.push_back(extent == axis.extent ? axis : function_.new_axis("place", extent));
      if (extent == axis.extent) continue;
      room = min(room, axis.extent - grid.back().var);
      task.ops.push_back({.kind = Let{axis.var, grid.back().var}});
    }
    if (inner.axes.empty()) grid.push_back(function_.new_axis("only", 1));
    std::ranges::copy(inner.regions[0].ops, std::back_inserter(task.ops));
    if (room == 1) {
      std::ranges::move(task.ops, std::back_inserter(path.ops));
    } else {
      path.ops.push_back({.kind = If{room}, .regions = {std::move(task), {}}});
    }
  }

  void use_widened(Region& task) const {
    const auto move = [&](Element element) {
      const auto wide = widened_.find(element.value);
      if (wide == widened_.end()) return element;
      const std::vector<Index> iteration = outer_.result_vars();
      element.at.insert(element.at.begin(), iteration.begin(), iteration.end());
      return Element{wide->second, element.at};
    };
    Substitution lookups;
    lookups.on_lookup = [&](const Atom& atom) {
      return lookup(move(looked_up(atom)), atom.bounds, atom.optional);
    };
    for_each_region(task, [&](Region& region) {
      for (Op& op : region.ops) {
        move_accesses(op, {}, move);
        if (auto* let = std::get_if<Let>(&op.kind)) let->value = lookups(let->value);
      }
    });
  }

  Function& function_;
  const Op& outer_;
  Ceilings ceilings_;
  std::vector<const Op*> inner_;
  std::vector<const Op*> allocs_;
  Effects tasks_;
  Values scalar_reads_, scalar_writes_;
  Values variables_;  // scalars that each task keeps for itself
  std::map<Value, Value> widened_;
  bool bounded_ = true;
  std::vector<Op> out_;
};

}  // namespace

std::optional<std::vector<Op>> distribute(Function& function, const Op& launch) {
  return Distributor(function, launch).run();
}

}  // namespace tilewright::device
