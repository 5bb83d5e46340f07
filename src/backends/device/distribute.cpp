#include "backends/device/distribute.h"

#include "backends/device/shared_splits.h"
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
  Distributor(Function& function, Op launch, std::optional<OwnRows> rows)
      : function_(function), outer_(std::move(launch)), ceilings_(outer_), rows_(std::move(rows)) {}

  std::optional<std::vector<Op>> run() {
    if (rows_) note_owners(outer_.regions[0]);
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
      if (const auto ragged = ragged_axis(*inner)) find_iteration(ragged->block, task, launch.axes);
      use_widened(task);
      launch.regions.push_back(std::move(task));
      out_.push_back(std::move(launch));
    }
    return std::move(out_);
  }

 private:
  struct Ragged {
    const Axis* axis;
    int64_t block;
  };

  // The axis that counts blocks of the iteration's own rows, in a launch whose empty tasks would be dear.
  [[nodiscard]] std::optional<Ragged> ragged_axis(const Op& inner) const {
    bool is_heavy = false;
    walk(inner.regions[0], [&](const Op& op) { is_heavy = is_heavy || op.is<Contract>() || op.is<TopK>(); });
    for (const Axis& axis : inner.axes) {
      const auto block = is_heavy && rows_ ? block_of(axis.extent, rows_->count) : std::nullopt;
      if (block) return Ragged{&axis, *block};
    }
    return std::nullopt;
  }

  [[nodiscard]] bool holds_ragged(const Op& op) const {
    if (op.is<Launch>()) return ragged_axis(op).has_value();
    return op.is<If>() && std::ranges::any_of(op.regions, [&](const Region& region) {
             return std::ranges::any_of(region.ops, [&](const Op& inner) { return holds_ragged(inner); });
           });
  }

  // Adds a launch that notes which iteration each row belongs to, before the launches that need to know.
  void note_owners(Region& region) {
    const auto holds = [&](const Op& op) { return holds_ragged(op); };
    const auto first = std::ranges::find_if(region.ops, holds);
    if (first == region.ops.end()) return;
    if (first->is<If>() && std::none_of(first + 1, region.ops.end(), holds)) {
      const auto has = [&](int r) { return std::ranges::any_of(first->regions[r].ops, holds); };
      if (has(0) != has(1)) return note_owners(first->regions[has(0) ? 0 : 1]);
    }
    constexpr int64_t kBlock = 512;
    owners_ = function_.new_buffer("owners", DType::Int32, {rows_->total + 1});
    const Axis row = function_.new_axis("row", owners_->shape[0]);
    out_.push_back({.kind = Alloc{}, .results = {owners_}});
    out_.push_back({.kind = Store{{owners_, {row.var}}},
                    .axes = {row},
                    .operands = {fill(from_integer(DType::Int32, 0))},
                    .lane = 0});
    const Axis block = function_.new_axis("block", ceil_div(rows_->count, kBlock));
    const Index size = function_.new_symbol("size", {1, kBlock});
    const Axis within{function_.new_symbol("row", {0, kBlock - 1}, size), size};
    ExprBuilder builder;
    const Op store{.kind = Store{{owners_, {rows_->start + kBlock * block.var + within.var}}},
                   .axes = {within},
                   .operands = {builder.finish(builder.iota(outer_.axes[0].var, DType::Int32))},
                   .lane = 0};
    const Op name_size{.kind = Let{size, min(rows_->count - kBlock * block.var, kBlock)}};
    const Op loop{.kind = Loop{}, .axes = {block}, .regions = {{.ops = {name_size, store}}}};
    region.ops.insert(first, {.kind = Launch{}, .regions = {{.ops = {loop}}}, .location = outer_.location});
  }

  // The grid has a slot for each iteration's first block, and then one for each `block` of all the rows. A
  // whole block of an iteration holds the first row of just one such slot, which takes the block after it.
  void find_iteration(int64_t block, Region& task, std::vector<Axis>& grid) {
    const Axis iteration = grid[0];
    grid[0] = function_.new_axis("slot",
                                 iteration.extent + min(iteration.extent, 1) * ceil_div(rows_->total, block));
    const Index later = grid[0].var - iteration.extent;
    const Index owner = lookup({owners_, {slot_row_}}, kNonNegative);
    task.ops.insert(task.ops.begin(),
                    {{.kind = Let{is_later_, min(max(later + 1, 0), 1)}},
                     {.kind = Let{slot_row_, max(later, 0) * block}},
                     {.kind = Let{iteration.var, grid[0].var + is_later_ * (owner - grid[0].var)}}});
  }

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
    const auto own = rows_ ? std::ranges::find(buffer->shape, rows_->count) : buffer->shape.end();
    Shape shape;
    if (own == buffer->shape.end()) {
      for (const Axis& axis : outer_.axes) shape.push_back(axis.extent);
    } else {
      row_dimensions_[buffer] = own - buffer->shape.begin();
    }
    int unknown = 0;
    for (auto size = buffer->shape.begin(); size != buffer->shape.end(); ++size) {
      const std::optional<Index> most = size == own ? rows_->total : ceilings_.of(*size);
      if (!most) return false;
      unknown += size == own || ceilings_.is_invariant(*size) ? 0 : 1;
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
      if (op.is<If>() && copy.regions[0].ops.empty() && copy.regions[1].ops.empty()) path.ops.pop_back();
    }
    return path;
  }

  void enter(const Op& inner, Region& path, std::vector<Axis>& grid) {
    Index room = 1;  // positive in the tasks that exist
    Region task;
    const std::optional<Ragged> ragged = ragged_axis(inner);
    for (const Axis& axis : inner.axes) {
      if (ragged && &axis == ragged->axis) {
        const Index block = function_.new_symbol("own_block");
        path.ops.push_back(
            {.kind = Let{block, is_later_ * (floor_div(slot_row_ - rows_->start, ragged->block) + 1)}});
        room = min(room, min(axis.extent - block, block + 1 - is_later_));
        task.ops.push_back({.kind = Let{axis.var, block}});
        continue;
      }
      const std::optional<Index> most = ceilings_.of(axis.extent);
      bounded_ = bounded_ && most;
      // The last launch always has a task, since it runs checks that no other does.
      const Index extent = max(most.value_or(0), &inner == inner_.back() ? 1 : 0);
      grid.push_back(extent == axis.extent ? axis : function_.new_axis("place", extent));
      if (extent == axis.extent) continue;
      room = min(room, axis.extent - grid.back().var);
      task.ops.push_back({.kind = Let{axis.var, grid.back().var}});
    }
    if (grid.size() == outer_.axes.size()) grid.push_back(function_.new_axis("only", 1));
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
      if (const auto rows = row_dimensions_.find(element.value); rows != row_dimensions_.end()) {
        element.at[rows->second] = rows_->start + element.at[rows->second];
        return Element{wide->second, element.at};
      }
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
  Op outer_;
  Ceilings ceilings_;
  std::optional<OwnRows> rows_;
  Value owners_;
  std::map<Value, size_t> row_dimensions_;  // of the workspace in which iterations have their own rows
  const Index is_later_ = function_.new_symbol("is_later", {0, 1});  // than an iteration's first block
  const Index slot_row_ = function_.new_symbol("slot_row", kNonNegative);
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

std::optional<std::vector<Op>> distribute(Function& function, Op launch, const std::optional<OwnRows>& rows,
                                          int cores) {
  SharedSplits splits(function);
  if (!splits.bound(launch.regions[0])) return std::nullopt;
  std::optional<std::vector<Op>> flat = Distributor(function, std::move(launch), rows).run();
  if (!flat) return std::nullopt;
  std::vector<Op> ops;
  for (Op& op : *flat) {
    if (op.is<Launch>()) splits.place(op, ops, cores);
    ops.push_back(std::move(op));
  }
  return ops;
}

}  // namespace tilewright::device
